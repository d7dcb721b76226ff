"""What the sections of a report share while it is being written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.domains.properties import Property
from unrectify.graph.arrays import Rows
from unrectify.graph.data_sets import DataSet
from unrectify.graph.network import Network
from unrectify.support.budget import Budget, Portions
from unrectify.support.errors import DataError
from unrectify.support.spelling import either
from unrectify.support.summary import Status
from unrectify.views.page.content import Measure, Section, Statement

# The most that each part may take. A property comes first, and the other shares are of the budget
# that it leaves. The searches of ``plan.py`` divide all that is left after these.
SHARES = {
    "property": 0.6,
    "slice": 0.24,
    "surface": 0.35,
    "stability": 0.04,
    "audit": 0.2,
    # These cannot stop midway, so they get as many samples or regions as their share can evaluate.
    "check": 0.008,
    "regions drawn": 0.04,
    "stages": 0.04,
    "probes": 0.01,
    "fit": 0.05,
    "census": 0.03,
    "gains": 0.0012,
}


def more_time_could(gain: str, function: str, command: str) -> str:
    """What more time could bring, and the function or command that does only that."""
    tool = either(f"unrectify.{function}", f"`unrectify {command}`")
    return f"More time could {gain}. {tool} gives all its time to that."


@dataclass
class ReportDraft:
    """``where`` has words for the ``domain``. Sections add ``measures``, to colour the graph by."""

    net: Network
    rows: Rows | None
    labels: np.ndarray | None
    domain: Domain | None
    portions: Portions
    seed: int
    prop: Property | None = None
    where: str = ""
    spanning: Sequence[int] = ()  # The samples that define the domain.
    layout: tuple[int, ...] = ()  # The shape of a sample as it was given.
    targets: np.ndarray | None = None  # A regressor has these in place of labels.
    holds: bool | None = None
    counterexample: np.ndarray | None = None
    global_bound: float = math.inf  # On the Lipschitz constant.
    measures: list[Measure] = field(default_factory=list)

    def take(self, data: DataSet) -> None:
        """From here on, the network is in the terms of the ``data``."""
        notes = tuple(dict.fromkeys([*data.network.notes, *data.notes]))
        self.net = replace(data.network, notes=notes)
        self.rows, self.labels, self.targets = data.rows, data.labels, data.targets

    def say(
        self, section: Section, text: str, status: Status | None, is_warning: bool = False
    ) -> None:
        section.statements.append(Statement(text, status, section.key, is_warning))

    def budget(self, part: str) -> Budget:
        return self.portions.take(SHARES[part])

    def affordable(self, part: str, most: int) -> int:
        """How many samples a part's share can evaluate. A multiply-add is two operations."""
        return int(min(most, max(2, self.budget(part).operations_left / (2 * self.net.cost))))

    @property
    def samples(self) -> Rows:
        if self.rows is None:
            name = either("samples=", "--data")
            raise DataError("This analysis needs samples.", remedy=f"Give them with {name}.")
        return self.rows

    def choose(self, count: int) -> np.ndarray:
        """The numbers of at most so many samples, at random."""
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.samples))[:count])

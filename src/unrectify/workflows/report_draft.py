"""What the sections of a report share while it is being written."""

import math
from dataclasses import dataclass, field

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.domains.properties import Property
from unrectify.graph.arrays import Rows
from unrectify.graph.network import Network
from unrectify.support.errors import DataError
from unrectify.support.spelling import either
from unrectify.support.summary import Status
from unrectify.views.report_page import Measure, Section, Statement

_WORK_A_SECOND = 4e9  # Multiply-adds, to size what has no time budget of its own.


@dataclass
class ReportDraft:
    """Sections add to the ``findings``, and to the ``measures`` that colour the graph."""

    net: Network
    rows: Rows | None
    labels: np.ndarray | None
    domain: Domain | None
    seconds: float
    seed: int
    prop: Property | None = None
    holds: bool | None = None
    global_bound: float = math.inf  # On the Lipschitz constant.
    findings: list[Statement] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)

    def say(
        self, section: Section, text: str, status: Status | None, is_warning: bool = False
    ) -> None:
        self.findings.append(Statement(text, status, section.key, is_warning))

    def affordable(self, share: float) -> int:
        """How many samples can be evaluated in a share of the time."""
        return max(2, int(min(share * self.seconds * _WORK_A_SECOND / self.net.cost, 1e18)))

    @property
    def samples(self) -> Rows:
        if self.rows is None:
            name = either("samples=", "--data")
            raise DataError("This analysis needs samples.", remedy=f"Give them with {name}.")
        return self.rows

    def choose(self, count: int) -> np.ndarray:
        """The numbers of at most so many samples, at random."""
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.samples))[:count])

"""What the methods share while they bracket one Lipschitz constant."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unrectify.domains.domain import MAX_DIMENSION, Domain
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.branching.folding import Folded, fold
from unrectify.lipschitz_bounds.ellipsoid.blocks import Tuned
from unrectify.lipschitz_bounds.metric import Metric, longest_change
from unrectify.lipschitz_bounds.restating import restated
from unrectify.lipschitz_bounds.witness_search import WitnessSearch
from unrectify.lipschitz_bounds.witnesses import Slope, Witnesses
from unrectify.propagation.jacobians import UnitSlopes
from unrectify.search.driver import ONE_THREAD, Resources
from unrectify.support.budget import Budget

# Branching goes on until the two ends agree to this factor, well within an exact bracket's gap.
_AGREEMENT = 1 + 1e-9
_FEW_INPUTS = 4


class Bound(NamedTuple):
    """A proven upper bound, and the name under which a result shows its method.

    It ``is_tight`` if it is the constant itself, whether or not a witness shows that.
    """

    value: float = math.inf
    method: str = "none"
    is_tight: bool = False


class Task:
    """The goal of every search. ``budget`` limits the measuring of the arcs.

    Witnesses are measured on the ``given`` network, and ``net`` is that restated.
    """

    def __init__(
        self,
        net: Network,
        domain: Domain | None,
        norm: float,
        budget: Budget,
        resources: Resources = ONE_THREAD,
    ) -> None:
        self.given, self.domain, self.norm, self.resources = net, domain, norm, resources
        self.restated = restated(net, domain, budget)
        self.net, self.ranges, self.arcs = (
            self.restated.net,
            self.restated.ranges,
            self.restated.arcs,
        )
        self.metric = Metric(domain, norm)
        self.units = UnitSlopes(self.net, self.ranges)
        self.witnesses = Witnesses(net, self.metric)
        self.search = WitnessSearch(self.witnesses, self.net)
        self.is_free = domain.reach > 0 if domain else np.ones(net.input_size, bool)
        self.length = longest_change(int(self.is_free.sum()), norm)
        self.upper = Bound()  # The best so far.
        self.tuned: Tuned | None = None  # What the ellipsoid leaves for branching to start from.
        # The methods that more time would help, each with about the seconds that it needs if known.
        self.cut_short: dict[str, float | None] = {}
        self._folded: Folded | None = None

    @property
    def has_few_inputs(self) -> bool:
        """Whether a box is worth halving, or else whether the whole space has few regions."""
        return self.witnesses.size <= (MAX_DIMENSION if self.domain else _FEW_INPUTS)

    def folded(self, budget: Budget) -> Folded:
        """The piecewise-linear network as a system. Raises ``LimitError`` if it is too large."""
        self._folded = self._folded or fold(self.net, self.ranges, self.metric, budget)
        return self._folded

    @property
    def floor(self) -> float:
        return self.witnesses.best.gain * _AGREEMENT

    def consider(self, witnesses: Sequence[Slope]) -> None:
        for point, matrix in witnesses:
            self.witnesses.offer_slope(point, matrix)

    def resolve(self, bound: float, cell: object) -> float:
        return bound


Method = Callable[[Task, Budget], Bound]

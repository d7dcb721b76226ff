"""Deciding a trend: a search for a violating pair, then branch and bound on the slope.

A network is continuous, so it keeps a trend on a box if its slope does at almost every input.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.domains.domain import Box, Domain
from unrectify.domains.properties import Trend
from unrectify.graph.network import Network
from unrectify.graph.selection import with_outputs
from unrectify.search.driver import ONE_THREAD, Resources, branch_and_bound
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import DomainError
from unrectify.support.torch_modes import in_plain_torch
from unrectify.verification.monotonicity.bounds import Cell
from unrectify.verification.monotonicity.brancher import SlopeBrancher
from unrectify.verification.monotonicity.circuit import Circuit
from unrectify.verification.monotonicity.lowering import TooLargeError, lowered
from unrectify.verification.monotonicity.pairs import Pair, find_pair
from unrectify.verification.monotonicity.witnesses import Line, lacks_values, suspects

_CLIMBING_SHARE = 0.3
_ONLY_EXACTLY = (
    "The output moves the wrong way between these two inputs in exact arithmetic, but by too "
    "little to show in float32."
)
_NO_VALUE = (
    "The output is NaN on a part of the box, so no trend can be proven there. Give a box on which "
    "the network is defined."
)
_STUCK = (
    "The trend is undecided on a tiny part of the box, where the slope is within rounding of zero "
    "or the network may have no value. Try a box that leaves this part out."
)


@dataclass(frozen=True, eq=False)
class TrendResult:
    """``holds`` is proven either way, or is None if the trend is undecided.

    The two rows of ``pair`` differ only in the trend's input, which is larger in the second, and
    their outputs are proven to move the wrong way. ``bound`` is a proven bound on the slope in the
    wrong direction. It is infinite if a pair was found before any was computed. ``notes``
    say why a trend is undecided, unless that is because the budget ran out.
    """

    holds: bool | None
    pair: np.ndarray | None
    bound: float
    notes: tuple[str, ...] = ()


@in_plain_torch
@np.errstate(all="ignore")
def search_trend(
    net: Network, domain: Domain, trend: Trend, budget: Budget, resources: Resources = ONE_THREAD
) -> TrendResult:
    """Sampling is one step of the ``budget``, and so is each batch of cells."""
    if not isinstance(domain, Box):
        raise DomainError(
            f"A trend cannot be decided on a {type(domain).__name__}.",
            remedy="Give a Box, in which one input can move while the others stay.",
        )
    if trend.input not in domain.axes:
        return TrendResult(True, None, 0.0)
    axis = domain.axes.tolist().index(trend.input)
    line = Line(with_outputs(net.to("cpu"), trend.output), domain, axis, trend.sign)
    clock = Budget(budget.moment)  # It ends with the budget, but takes none of its steps.
    goal, bound = _Goal(line, clock), math.inf
    with contextlib.suppress(BudgetSpentError):
        budget.check()
        for points in suspects(line, clock.share(_CLIMBING_SHARE)):
            goal.consider(list(points))
            if goal.pair and goal.pair.survives:
                break
        if goal.pair is None and (circuit := goal.circuit):
            roots = [(math.inf, Cell.of_box(circuit, domain.low, domain.high))]
            bound = branch_and_bound(SlopeBrancher(circuit, line), goal, roots, budget, resources)
    if goal.pair:
        notes = () if goal.pair.survives else (_ONLY_EXACTLY,)
        return TrendResult(False, goal.pair.inputs, bound, notes)
    if bound <= 0:
        return TrendResult(True, None, bound + 0.0)
    return TrendResult(None, None, bound, () if budget.is_spent else (goal.refusal or _STUCK,))


class _Goal:
    """Cells matter while their slope may be wrong, and none does once there is a violating pair."""

    def __init__(self, line: Line, budget: Budget) -> None:
        self.line, self.budget, self.refusal = line, budget, ""
        self.pair: Pair | None = None

    @cached_property
    def circuit(self) -> Circuit | None:
        """It is None where no proof can be tried, and ``refusal`` then says why."""
        line = self.line
        if lacks_values(line):
            self.refusal = _NO_VALUE
            return None
        try:
            return Circuit(lowered(line.net, line.box, self.budget), line.axis, -line.sign)
        except TooLargeError as error:
            self.refusal = str(error)
            return None

    @property
    def floor(self) -> float:
        return 0.0 if self.pair is None else math.inf

    def consider(self, witnesses: Sequence[np.ndarray]) -> None:
        for point in witnesses:
            if self.pair and self.pair.survives:
                return
            found = find_pair(self.line, point, lambda: self.circuit, self.budget)
            if found and (found.survives or self.pair is None):
                self.pair = found

    def resolve(self, bound: float, cell: Cell) -> float:
        return bound

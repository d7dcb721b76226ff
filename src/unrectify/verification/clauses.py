"""Whether any input of one domain meets an unsafe clause."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.domains.properties import Case
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.numerics.rounding import TINY
from unrectify.regions.proofs import rational
from unrectify.search.driver import Resources
from unrectify.search.problem import Part, Problem
from unrectify.support.budget import UNLIMITED, Budget, BudgetSpentError
from unrectify.verification.conditions import Conditions
from unrectify.verification.counterexamples import Judge, Runtime, are_unsafe
from unrectify.verification.exact.search import Level, SmoothUnitError
from unrectify.verification.searching import Searcher, outputs_at

_CLIMBING_SHARE = 0.1  # The most that gradient steps take before the search.
# The search for a counterexample that survives float32 may take so long.
_DEEPENING_STEPS, _DEEPENING_SHARE = 300, 0.25

_BETWEEN_FLOATS = (
    "The property fails in exact arithmetic, at an input that float64 cannot hold. The "
    "counterexample is that input rounded, and misses the unsafe outputs by rounding."
)
_ONLY_EXACTLY = (
    "The counterexample violates the property in exact arithmetic, but {} rounds its outputs to "
    "safe ones. No input was found that survives that rounding."
)
_TOO_CLOSE = (
    "The outputs come within rounding of the unsafe set, where a smooth function keeps exact "
    "arithmetic from settling it. Move the condition by a small margin."
)


@dataclass(frozen=True, eq=False)
class Finding:
    """The answer for a part of a property. ``bound`` is a proven upper bound on its margin."""

    holds: bool | None = None
    counterexample: np.ndarray | None = None
    bound: float = math.inf
    replayed: bool | None = None
    timed_out: bool = False
    notes: tuple[str, ...] = ()


class ClauseSearch:
    """It is the goal of its own searches.

    Cells are first dropped where the margin is negative. Once a counterexample is known that
    float32 would lose, they are dropped where the margin is not twice as large.
    """

    def __init__(self, net: Network, case: Case, resources: Resources, runtime: Runtime) -> None:
        self.domain, self.conditions = case.domain, Conditions.of(net, case.unsafe)
        self.groups, self.resources = range(len(self.conditions.groups)), resources
        self.judge = Judge(net, case, self.conditions, runtime)
        self.finding, self.floor = Finding(timed_out=True), -TINY
        self.budget, self.turns = Budget(), 0

    @cached_property
    def searcher(self) -> Searcher:
        problem = Problem(self.conditions.net, self.domain, self.conditions.groups)
        return Searcher(problem, self.resources)

    def advance(self, budget: Budget) -> bool:
        if not self.groups:
            self.finding = Finding(True, bound=-math.inf)
            return True
        self.budget, bound = budget, math.inf
        with suppress(BudgetSpentError):
            if not self.turns:
                self.consider(self.searcher.random_points())
            if self.finding.holds is None:
                bound = self._search(budget, _CLIMBING_SHARE)
            if self.finding.holds is False:
                self._search(budget.share(_DEEPENING_SHARE).limited(_DEEPENING_STEPS), 0.5)
        self.turns += 1
        if self.finding.holds is None:
            self.finding = self._without_counterexample(min(bound, self.finding.bound), budget)
        return not self.finding.timed_out

    def outputs_at(self, point: np.ndarray) -> np.ndarray:
        """Where float64 would round the outputs to safe ones, they are computed exactly."""
        net, unsafe = self.judge.net, self.judge.case.unsafe
        outputs = net(point[None])
        if are_unsafe(unsafe, point[None], outputs)[0] or not rational.can_take(net):
            return outputs[0]
        return rational.ExactNetwork(net, None, UNLIMITED).outputs_at(point)

    def _search(self, budget: Budget, climbing_share: float) -> float:
        self.budget, floor = budget, self.floor
        if floor < math.inf and self.searcher.gains_from_climbing:
            share = budget.share(climbing_share)
            self.consider(self.searcher.climb(self.groups, floor, share, self.turns))
        return self.searcher.bound(self, self.groups, budget) if self.floor < math.inf else math.inf

    def _without_counterexample(self, bound: float, budget: Budget) -> Finding:
        if bound <= self.floor:
            # Exact arithmetic shows only that no clause is met, and not by how much.
            return Finding(True, bound=bound if bound < self.floor else 0.0)
        if budget.is_spent:
            return Finding(bound=bound, timed_out=True, notes=self.searcher.notes)
        return Finding(bound=bound, notes=self.searcher.notes or (_TOO_CLOSE,))

    def consider(self, witnesses: Sequence[np.ndarray] | np.ndarray) -> None:
        if not len(witnesses) or self.floor == math.inf:
            return
        points, sums = outputs_at(self.conditions.net, self.domain, witnesses)
        margins = self.searcher.problem.margins(as_tensor(sums)).amax(1).numpy()
        is_new = are_unsafe(self.conditions.sufficient, points, sums) & (margins > self.floor)
        if is_new.any():
            best = np.where(is_new, margins, -math.inf).argmax()
            self._accept(points[best], float(margins[best]))

    def settle(self, bound: float, part: Part, budget: Budget) -> float:
        if self.finding.holds is False:
            return bound
        rows = [(n, self.conditions.rows[n]) for n in self.conditions.groups[part.group]]
        needed = [Level(number, 0, row.strict) for number, row in rows]
        enough = [Level(number, row.slack, row.strict or row.slack > 0) for number, row in rows]
        with suppress(SmoothUnitError):
            if self._finds(self.searcher.exact.points(part, enough, budget)):
                return bound
            near = self.searcher.exact.points(part, needed, budget)
            if needed == enough or next(near, None) is None:
                return self.floor
        return bound

    def _finds(self, violations: Iterator[np.ndarray]) -> bool:
        point = None
        for point in violations:
            if self._accept(point, 0.0):
                return True
        if point is not None:
            replayed = self.judge.replays(point)
            self.finding = Finding(False, point, replayed=replayed, notes=(_BETWEEN_FLOATS,))
            self.floor = TINY
        return point is not None

    def _accept(self, point: np.ndarray, margin: float) -> bool:
        """Whether the input is a counterexample, rounded to float32 or as it is."""
        near = self.judge.rounded(point)
        if not self.judge.proves(near, self.budget):
            if np.array_equal(near, point) or not self.judge.proves(point, self.budget):
                return False
            near = point
        replayed = self.judge.replays(near)
        survives = replayed is not False and self.judge.survives_float32(near)
        runtime = "float32" if replayed is None else "onnxruntime"
        notes = () if survives or replayed else (_ONLY_EXACTLY.format(runtime),)
        if replayed or not self.finding.replayed:
            self.finding = Finding(False, near, replayed=replayed, notes=notes)
        self.floor = math.inf if survives else max(2 * margin, self.floor, TINY)
        return True

"""Each output's range on a domain: proven ends, and the inputs that come nearest to them."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from unrectify.domains.domain import Domain, check_domain
from unrectify.graph import ops
from unrectify.graph.decisions.tails import Line, Share
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.names import Names
from unrectify.graph.network import Network
from unrectify.graph.node import Unit
from unrectify.graph.scores import tail_of
from unrectify.graph.selection import Outputs, output_indices
from unrectify.propagation.intervals import output_bounds
from unrectify.search.driver import MAX_MEMORY, Progress, Resources
from unrectify.search.problem import Part, Problem
from unrectify.support.budget import Budget
from unrectify.support.errors import InconsistencyError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch
from unrectify.verification.conditions import values_of
from unrectify.verification.exact.search import Level, SmoothUnitError
from unrectify.verification.rows import through_tail
from unrectify.verification.searching import Searcher, in_turns, outputs_at

# The search aims to close each gap to the first share of the range's width. At the second, an end
# counts as exact. No gap can be closed below the third share of the value itself.
_AIM, _AGREEMENT, _ROUNDING = 1e-9, 1e-6, 1e-13
_CLIMBING_SHARE = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class OutputRange(Presentable):
    """Each of the ``outputs`` is proven to stay from ``lower`` to ``upper``.

    It is ``lowest`` at its row of ``lower_inputs``, and ``highest`` at its row of ``upper_inputs``.
    ``names`` are those of these outputs, if they have any.
    """

    outputs: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    lower_inputs: np.ndarray
    upper_inputs: np.ndarray
    notes: tuple[str, ...] = ()
    input_names: Names | None = None
    names: Names | None = None

    @property
    def exact_outputs(self) -> np.ndarray:
        """For each output, whether both ends are reached to within a millionth of its range."""
        with np.errstate(invalid="ignore"):
            gaps = np.maximum(self.lowest - self.lower, self.upper - self.highest)
            return gaps <= _tolerance(self.lowest, self.highest, _AGREEMENT)

    @property
    def exact(self) -> bool:
        return bool(self.exact_outputs.all())

    def summary(self) -> Summary:
        inputs = {"lower_inputs": self.lower_inputs, "upper_inputs": self.upper_inputs}
        summary = Summary("Range of the outputs", notes=list(self.notes), details=inputs)
        summary.add("exact", "The proven ends are reached", self.exact)
        columns = [
            Field("output", "Output"),
            Field("lower", "At least", Status.PROVEN, -1),
            Field("lowest", "Lowest found", Status.SAMPLED),
            Field("highest", "Highest found", Status.SAMPLED),
            Field("upper", "At most", Status.PROVEN, 1),
            Field("exact", "Exact"),
        ]
        values = self.outputs, self.lower, self.lowest, self.highest, self.upper, self.exact_outputs
        table = Table("ranges", columns, list(zip(*(v.tolist() for v in values))))
        summary.tables.append(table.with_names("output", dict(zip(values[0], self.names or ()))))
        summary.name(self.input_names)
        return summary

    def __repr__(self) -> str:
        return f"OutputRange(lower={self.lower}, upper={self.upper}, exact={self.exact})"


def _tolerance(lowest: Any, highest: Any, share: float) -> Any:
    size = np.maximum(np.abs(lowest), np.abs(highest))
    return np.nan_to_num(share * (highest - lowest) + _ROUNDING * size, posinf=0, neginf=0)


@in_plain_torch
def output_range(
    net: Network,
    domain: Domain,
    *,
    outputs: Outputs = None,
    seconds: float | Budget = 60,
    workers: int | None = None,
    executor: Executor | None = None,
    max_memory: float = MAX_MEMORY,
    progress: Callable[[Progress], None] | None = None,
) -> OutputRange:
    """The range of the chosen ``outputs`` of ``net`` on ``domain``, as far as ``seconds`` allow.

    ``workers``, ``executor``, ``max_memory`` and ``progress`` are as in ``verify``.
    """
    check_domain(net, domain)
    net, budget, chosen = net.to("cpu"), Budget.of(seconds), output_indices(net, outputs)
    sources = [_Source.of(net, output) for output in chosen.tolist()]
    units = sorted({source.unit for source in sources})
    resources = Resources(workers, executor, max_memory, progress)
    extremes = _Extremes(values_of(net, units), domain, resources)
    extremes.search(budget)
    ends, points = np.empty((2, len(chosen))), np.empty((2, len(chosen), net.input_size))
    for number, source in enumerate(sources):
        sides = units.index(source.unit) + np.array([len(units), 0])
        ends[:, number] = source.mapped(*([-1, 1] * extremes.bounds[sides]))
        points[:, number] = extremes.points[sides[:: source.direction]]
    reached = np.stack([net(rows)[np.arange(len(chosen)), chosen] for rows in points])
    names = tuple(titles[output] for output in chosen) if (titles := net.output_titles) else None
    result = replace(
        OutputRange(chosen, *ends, *reached, *points), input_names=net.input_names, names=names
    )
    if result.exact:
        return result
    note = "Rounding keeps some proven ends from meeting the values that were found."
    if budget.is_spent:
        note = "The time ran out. More seconds or a smaller domain narrow the gaps."
    return replace(result, notes=(note, *extremes.searcher.notes))


@dataclass(frozen=True)
class _Source:
    """An output is a ``unit``, or else a ``line`` of an increasing ``curve`` of one.

    A unit that ``is_probability`` comes from a softmax, and so lies between 0 and 1.
    """

    unit: Unit
    curve: ops.Pointwise | None = None
    line: Line = field(default_factory=Line)
    is_probability: bool = False

    @classmethod
    def of(cls, net: Network, output: int) -> "_Source":
        found = through_tail(net, tail_of(net), output)
        if found and isinstance(found[1], str):
            return cls(found[2], ops.Pointwise(found[1]), found[0])
        match found:
            case line, Share(op=ops.Softmax(log=False)), _ if line == Line():
                return cls(Unit(len(net.nodes) - 1, output), is_probability=True)
        return cls(Unit(len(net.nodes) - 1, output))

    @property
    def direction(self) -> int:
        return 1 if self.line.slope > 0 else -1

    def mapped(self, lower: float, upper: float) -> list[float]:
        """Proven bounds on the output, from bounds on the unit."""
        if self.curve is None:
            return [max(lower, 0.0), min(upper, 1.0)] if self.is_probability else [lower, upper]
        ends = self.curve.value_range(*torch.tensor([[lower], [upper]], dtype=torch.float64))
        values = [float(end) for end in ends][:: self.direction]
        return [self._along_line(value, side) for value, side in zip(values, (-math.inf, math.inf))]

    def _along_line(self, value: float, side: float) -> float:
        with suppress(OverflowError):
            return math.nextafter(self.line.slope * Fraction(value) + self.line.offset, side)
        return side


class _Extremes:
    """The largest values of some outputs, followed by those of their negatives."""

    def __init__(self, net: Network, domain: Domain, resources: Resources) -> None:
        def both(draft: Draft, values: list[Value]) -> list[Value]:
            return [values[-1], draft.scale(values[-1], -1.0)]

        self.net, self.domain, count = derive(net, both), domain, 2 * net.output_size
        groups = tuple((number,) for number in range(count))
        self.searcher = Searcher(Problem(self.net, domain, groups), resources)
        self.bounds, self.best = np.full(count, math.inf), np.full(count, -math.inf)
        self.points = np.tile(domain.inner_point, (count, 1))

    def search(self, budget: Budget) -> None:
        self.consider(self.searcher.random_points())
        self.bounds = self.searcher.first_bounds(budget)
        ends = [_End(self, number) for number in range(len(self.best))]
        for _ in in_turns(ends, len(ends), budget):
            pass
        for number in np.flatnonzero(self.best > self.bounds):  # Rounding explains that, if at all.
            if output_bounds(self.net, self.points[number])[0][number] > self.bounds[number]:
                raise InconsistencyError("An output exceeds its proven bound. Please report this.")

    def consider(self, witnesses: Sequence[np.ndarray] | np.ndarray) -> None:
        if len(witnesses):
            self.offer(*outputs_at(self.net, self.domain, witnesses))

    def offer(self, points: np.ndarray, values: np.ndarray) -> None:
        if len(points):
            values = np.where(np.isnan(values), -math.inf, values)
            is_better = values.max(0) > self.best
            self.points[is_better] = points[values.argmax(0)[is_better]]
            self.best = np.maximum(self.best, values.max(0))

    def beyond(self, number: int, share: float) -> float:
        """The best value of an end, and half of the tolerance at this share of the width."""
        opposite = self.best[number - len(self.best) // 2]
        with np.errstate(all="ignore"):
            return float(self.best[number] + _tolerance(-opposite, self.best[number], share) / 2)


class _End:
    """The search for one end, and its goal."""

    def __init__(self, extremes: _Extremes, number: int) -> None:
        self.extremes, self.number, self.searcher = extremes, number, extremes.searcher
        self.turns = 0

    def consider(self, witnesses: Sequence[np.ndarray] | np.ndarray) -> None:
        self.extremes.consider(witnesses)

    @property
    def floor(self) -> float:
        return self.extremes.beyond(self.number, _AIM)

    def advance(self, budget: Budget) -> bool:
        bounds = self.extremes.bounds
        if bounds[self.number] > self.floor:
            if self.searcher.gains_from_climbing:
                share = budget.share(_CLIMBING_SHARE)
                self.consider(self.searcher.climb([self.number], math.inf, share, self.turns))
            found = self.searcher.bound(self, [self.number], budget)
            bounds[self.number] = min(bounds[self.number], found)
        self.turns += 1
        return bounds[self.number] <= self._enough or not budget.is_spent

    def settle(self, bound: float, part: Part, budget: Budget) -> float:
        """Exact arithmetic is spent only where rounding would keep the end from being exact."""
        with suppress(SmoothUnitError):
            while bound > (level := self._enough) > -math.inf:
                above = [
                    *self.searcher.exact.points(part, [Level(self.number, level, True)], budget)
                ]
                if not above:
                    return level
                self.extremes.offer(np.stack(above), self.extremes.net(np.stack(above)))
                if self._enough <= level:  # The value is higher only between two floats.
                    break
        return bound

    @property
    def _enough(self) -> float:
        return self.extremes.beyond(self.number, _AGREEMENT)

"""Proven ranges of a circuit's steps on a batch of cells.

Intervals come first, since they keep signs and zeros. The ends that matter are then tightened by
substitution and a linear program. One that is left within rounding of a breakpoint or of zero is
bounded again in exact arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from unrectify.numerics.rounding import gamma
from unrectify.support.budget import Budget
from unrectify.support.sizes import CACHE_VALUES, batch_length
from unrectify.verification.exact.simplex import Form, Inequality, Simplex
from unrectify.verification.monotonicity.activations import Curve
from unrectify.verification.monotonicity.arithmetic import Range
from unrectify.verification.monotonicity.circuit import Circuit
from unrectify.verification.monotonicity.planes import Planes
from unrectify.verification.monotonicity.substitution import Relaxation, Term, rounded_up

_MAX_WORK = 2e10  # Multiply-adds to tighten one step in one cell. Beyond it, intervals must do.
_MAX_EXACT_WEIGHTS = 1e6


@dataclass(frozen=True, eq=False)
class Cell:
    """The inputs at which the circuit's kept steps lie between two rows of ``ends``.

    Only the box and the ends that ``is_cut`` marks define it. The others follow from those.
    """

    ends: np.ndarray
    is_cut: np.ndarray

    @classmethod
    def of_box(cls, circuit: Circuit, low: np.ndarray, high: np.ndarray) -> "Cell":
        ends = np.full((2, circuit.starts[-1]), math.inf) * [[-1], [1]]
        ends[:, circuit.columns[0]] = low, high
        return cls(ends, np.zeros(ends.shape, bool))


class Bounds(Relaxation):
    """``ends`` has the cells' tightened ends. They mean nothing for a cell that ``is_empty``."""

    def __init__(self, circuit: Circuit, cells: Sequence[Cell], budget: Budget) -> None:
        super().__init__(circuit.steps)
        self.circuit, self.budget = circuit, budget
        self.ends = np.stack([cell.ends for cell in cells], 1)
        self.is_cut = np.stack([cell.is_cut for cell in cells], 1)
        self.is_empty, self.is_undefined = np.zeros((2, len(cells)), bool)
        self.ranges.append(Range(*self.ends[..., circuit.columns[0]]))
        capacity = int(self.is_cut.sum((0, 2)).max())
        # A term is rounded in one sum of units, in one sum over steps, and in one over planes.
        self.widest = max(step.size for step in self.steps)
        rounding = gamma(4 * (self.widest + len(self.steps)) + capacity)
        self.planes = Planes(self.ranges[0], capacity, rounding)
        for index, step in enumerate(self.steps[1:], 1):
            budget.check()
            lower, upper = step.enclose(self.ranges)
            ends = np.fmax(lower, -math.inf), np.fmin(upper, math.inf)  # NaN says nothing.
            self.ranges.append(Range(*ends))
            if index in circuit.columns:
                self._narrow(index)
            if isinstance(step, Curve):
                self.is_undefined |= step.is_undefined(self.ranges[step.sources[0]]).any(1)

    @property
    def focus(self) -> Range:
        """For each cell, the range of a number with the sign of the circuit's slope."""
        circuit = self.circuit
        ends = (
            circuit.focus_sign * end[:, circuit.focus_unit] for end in self.ranges[circuit.focus]
        )
        return Range(*list(ends)[:: circuit.focus_sign])

    def _narrow(self, index: int) -> None:
        columns = self.circuit.columns[index]
        self.ends[..., columns] = self.ranges[index].meet(Range(*self.ends[..., columns]))
        self.ranges[index] = Range(*self.ends[..., columns])  # These are views, which tighten too.
        self._add_planes(index)
        needed = np.zeros(self.ranges[index].lower.shape, bool)
        for reader in self.circuit.readers[index]:
            needed |= reader.needs(self.ranges, index)
        if needed.sum(1).max() * (self.circuit.weight_count + 8 * self.widest) > _MAX_WORK:
            needed[:] = False
        if index == self.circuit.focus:
            needed[:, self.circuit.focus_unit] |= self.focus.upper > 0
        cells, units = np.nonzero(needed & ~self.is_empty[:, None])
        length = batch_length(self.widest, CACHE_VALUES)
        for start in range(0, len(cells), length):
            self.budget.check()
            self._tighten(index, cells[start : start + length], units[start : start + length])
        self.is_empty |= (self.ranges[index].width < 0).any(1)

    def _add_planes(self, index: int) -> None:
        """A cut says that a signed unit is at least its signed end, and so is a form above it."""
        columns = self.circuit.columns[index]
        cells, sides, units = np.nonzero(self.is_cut[..., columns].transpose(1, 0, 2))
        if len(cells):
            signs, ends = 1 - 2 * sides, self.ends[..., columns][sides, cells, units]
            forms = self.upper_forms(index, np.ascontiguousarray(cells), units, signs)
            forms[:, -2:] += np.column_stack([-signs * ends, np.abs(ends)])
            self.planes.add(
                cells, forms, np.column_stack([np.full_like(units, index), units, signs])
            )

    def _tighten(self, index: int, cells: np.ndarray, units: np.ndarray) -> None:
        ends = self.ends[..., self.circuit.columns[index]]
        cells, units, sides = cells.repeat(2), units.repeat(2), np.tile([0, 1], len(cells))
        signs = 2 * sides - 1
        forms = self.upper_forms(index, cells, units, signs)
        bounds, slack, multipliers = self.planes.maxima(cells, forms)
        bounds = np.minimum(bounds, signs * ends[sides, cells, units])
        excess = bounds - signs * self.circuit.levels(index)[:, units]
        is_tie = ((excess > 0) & (excess <= 2 * slack)).any(0) & np.isfinite(slack)
        if self.circuit.weight_count <= _MAX_EXACT_WEIGHTS:
            for row in np.flatnonzero(is_tie):
                target = index, int(units[row]), float(signs[row])
                exact = self._exact_bound(cells[row], target, multipliers[row])
                bounds[row] = rounded_up(min(exact, Fraction(bounds[row])))
        ends[sides, cells, units] = signs * bounds

    def _exact_bound(self, cell: int, target: Term, multipliers: np.ndarray) -> Fraction:
        """Any multipliers will do. Rounding them recovers the simple ones that a tie needs."""
        self.budget.check()
        terms, constant = [target], Fraction(0)
        fractions, exponents = np.frexp(multipliers)
        rounded = np.ldexp(fractions.astype(np.float32).astype(float), exponents)
        for place in np.flatnonzero(rounded).tolist():
            (index, unit, sign), level = self._cut(cell, place)
            terms.append((index, unit, sign * float(rounded[place])))
            constant -= Fraction(rounded[place]) * level
        return self.exact_maximum(cell, terms) + constant

    def _cut(self, cell: int, place: int) -> tuple[Term, Fraction]:
        """A signed unit, and what it is at least."""
        index, unit, sign = self.planes.names[cell, place].tolist()
        end = self.ranges[index][sign < 0][cell, unit]
        return (index, unit, float(sign)), sign * Fraction(end)

    def is_flat(self, cell: int) -> bool:
        """Whether exact arithmetic shows that a cell has no interior, and so no say in a trend."""
        if self.circuit.weight_count > _MAX_EXACT_WEIGHTS:
            return False
        inequalities, simplex = [], Simplex(self.budget)
        for axis, (low, high) in enumerate(zip(*(end[cell] for end in self.ranges[0]))):
            simplex.declare(axis, Fraction(low), Fraction(high))
        for place in np.flatnonzero(self.planes.scaled[cell, :, :-1].any(1)).tolist():
            term, level = self._cut(cell, place)
            *_, (pending, constant) = self.exact_walk(cell, [term])
            numbers, below = pending[0]
            terms: dict = {axis: Fraction(n, below) for axis, n in enumerate(numbers) if n}
            inequalities.append(Inequality(Form(terms, constant - level), strict=bool(terms)))
        # Strict inequalities that hold on the box's boundary also hold just inside it.
        return simplex.solve(inequalities) is None

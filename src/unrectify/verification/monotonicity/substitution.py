"""Bounding sums of units by affine forms of the inputs, by going back through the steps' lines."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from unrectify.numerics.dyadic import Exact, as_exact, exact_dot, exact_sum
from unrectify.numerics.rounding import TINY
from unrectify.verification.monotonicity.arithmetic import Range
from unrectify.verification.monotonicity.kernels import through_lines
from unrectify.verification.monotonicity.steps import Linear, Lines, Nonlinear, Step

Term = tuple[int, int, float]  # A step, a unit and its factor.


class Relaxation:
    """The ranges and lines of a circuit's first steps on a batch of cells. More can be added."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.ranges: list[Range] = []
        self.lines: dict[int, Lines] = {}
        self._tables: dict[int, list[np.ndarray]] = {}
        self._sizes: dict[int, np.ndarray] = {}

    def upper_forms(
        self, index: int, cells: np.ndarray, units: np.ndarray, signs: np.ndarray
    ) -> np.ndarray:
        """For each signed unit of a step, a form that is at least as large. See ``Planes``."""
        forms = np.zeros((len(cells), self.steps[0].size + 2))
        sums = np.zeros((len(cells), 2))
        for reached, factors in self.walk(index, cells, units, signs, sums):
            if not reached:
                forms[:, :-2] = factors
        forms[:, -2:] = sums
        return forms

    def walk(
        self, index: int, cells: np.ndarray, units: np.ndarray, signs: np.ndarray, sums: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each step on the way back, with its factors. ``sums`` gains the constants and masses."""
        pending = {index: np.zeros((len(cells), self.steps[index].size))}
        pending[index][np.arange(len(cells)), units] = signs
        while pending:
            index = max(pending)
            step, factors = self.steps[index], np.ascontiguousarray(pending.pop(index))
            yield index, factors
            if isinstance(step, Nonlinear):
                earlier = [np.empty_like(factors) for _ in step.sources]
                for table, result in zip(self._tables_of(index), earlier):
                    through_lines(factors, cells, table, result, sums)
            else:
                sums[:, 1] += np.einsum("ij,ij->i", np.abs(factors), self._sizes_of(index)[cells])
                earlier = []
                if isinstance(step, Linear):
                    sums[:, 0] += factors @ step.bias
                    earlier = [factors @ matrix.weights for matrix in step.matrices]
            for source, own in zip(step.sources, earlier):
                pending[source] = pending[source] + own if source in pending else own
                # An underflow in a factor or a sum loses far less than this share of the mass.
                sums[:, 1] += TINY * (1 + self.ranges[source].magnitude.sum(1))[cells]

    def lines_of(self, index: int) -> Lines:
        if index not in self.lines:
            step = self.steps[index]
            assert isinstance(step, Nonlinear)
            self.lines[index] = step.lines(self.ranges)
        return self.lines[index]

    def _tables_of(self, index: int) -> list[np.ndarray]:
        """The table of ``through_lines`` for each source. The first one carries the offsets."""
        if index not in self._tables:
            lines, self._tables[index] = self.lines_of(index), []
            offsets = np.stack(lines.offsets)
            for source, slopes in zip(self.steps[index].sources, lines.slopes):
                sizes = np.abs(slopes).max(0) * self.ranges[source].magnitude
                sizes += np.abs(offsets).max(0) + self.ranges[index].magnitude + TINY
                self._tables[index].append(np.stack([*slopes, *offsets, sizes], 1))
                offsets = np.zeros_like(offsets)
        return self._tables[index]

    def _sizes_of(self, index: int) -> np.ndarray:
        """The summed sizes of the terms of each unit of a linear step, or of the input."""
        if index not in self._sizes:
            step, sizes = self.steps[index], self.ranges[index].magnitude + TINY
            if isinstance(step, Linear):
                sizes += np.abs(step.bias)
                for matrix, source in zip(step.matrices, step.sources):
                    sizes += matrix.reach(self.ranges[source].magnitude)
            self._sizes[index] = sizes
        return self._sizes[index]

    def exact_walk(
        self, cell: int, terms: Sequence[Term]
    ) -> Iterator[tuple[dict[int, Exact], Fraction]]:
        """Ever earlier factors and constants, each of which bounds the sum of ``terms``.

        The last ones have factors for the inputs only. The cell's lines must be finite.
        """
        pending: dict[int, Exact] = {0: (np.zeros(self.steps[0].size, dtype=object), 1)}
        constant = Fraction(0)

        def add(index: int, factors: Exact) -> None:
            pending[index] = exact_sum([pending[index], factors]) if index in pending else factors

        for index, unit, factor in terms:
            numbers = np.zeros(self.steps[index].size, dtype=object)
            numbers[unit], below = factor.as_integer_ratio()
            add(index, (numbers, below))
        while index := max(pending):
            step, (numbers, below) = self.steps[index], pending.pop(index)
            if not numbers.any():
                continue
            if isinstance(step, Linear):
                constant += exact_dot((numbers, below), step.bias)
                earlier = [matrix.exact_adjoint((numbers, below)) for matrix in step.matrices]
            else:
                lines, is_upper = self.lines_of(index), numbers > 0
                offsets, *slopes = (
                    np.where(is_upper, upper[cell], lower[cell])
                    for lower, upper in (lines.offsets, *lines.slopes)
                )
                constant += exact_dot((numbers, below), offsets)
                earlier = [(numbers * own, below * scale) for own, scale in map(as_exact, slopes)]
            for source, factors in zip(step.sources, earlier):
                add(source, factors)
            yield pending, constant
        yield pending, constant

    def exact_maximum(self, cell: int, terms: Sequence[Term]) -> Fraction:
        """The least bound on the sum of ``terms`` that the ranges give at a stage of its walk."""

        def on_ranges(index: int, factors: Exact) -> Fraction:
            lower, upper = self.ranges[index]
            return exact_dot(factors, np.where(factors[0] > 0, upper[cell], lower[cell]))

        return min(
            sum((on_ranges(*item) for item in pending.items()), constant)
            for pending, constant in self.exact_walk(cell, terms)
        )


def rounded_up(number: Fraction) -> float:
    nearest = float(number)
    return nearest if nearest >= number else math.nextafter(nearest, math.inf)

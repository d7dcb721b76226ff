"""The triangular system of switches, and evaluating its rows on a cell."""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined
from unrectify.regions.kernels.lanes import LANES, load, multiply_add, splat, store


class Rows(NamedTuple):
    """Row r is ``z[r] = affine form + sum of coefficient[j] * h[j]``, for first[r] <= j < last[r].

    At ``numbers[begin[r]]`` lie the form, padded as a vertex is, and then the coefficients.

    A switch is ``group[r]`` consecutive rows. Its value is the max of them and zero: h[j] = z[j]
    for the row that wins, which is then *on*, and h[j] = 0 for the rest. A ReLU is a group of one.
    A system is its switches followed by its output rows. A refolded system lies after the one that
    it came from, so the systems form a stack.
    """

    numbers: np.ndarray
    begin: np.ndarray
    first: np.ndarray
    last: np.ndarray
    group: np.ndarray
    tolerance: np.ndarray

    def copy_of(self, base: int, stop: int) -> "Rows":
        """One system of the stack, numbered from 0."""
        own, begin = slice(base, stop), self.begin[base : stop + 1]
        first, last = self.first[own] - base, self.last[own] - base
        numbers, group = self.numbers[begin[0] : begin[-1]].copy(), self.group[own].copy()
        return Rows(numbers, begin - begin[0], first, last, group, self.tolerance[own].copy())


class Trail(NamedTuple):
    """The rows that are on in the current cell, in order, with their affine forms there.

    ``before[r]`` counts those that precede the row r. Going deeper only appends, so going back
    needs no undoing.
    """

    rows: np.ndarray
    forms: np.ndarray
    before: np.ndarray
    flags: np.ndarray  # Two for each row, in which a group remembers its ties.


@inlined
def substitute(
    rows: Rows, trail: Trail, row: int, stride: int, known: int, target: np.ndarray, at: int
) -> None:
    """Write a row's affine form, with the first ``known`` entries of the trail put in."""
    begin, first = rows.begin[row], rows.first[row]
    start, end = trail.before[first], min(known, trail.before[rows.last[row]])
    columns = begin + stride - first
    for lane in range(0, stride, LANES):
        form = load(rows.numbers, begin + lane)
        for entry in range(start, end):
            weight = splat(rows.numbers[np.uint64(columns + trail.rows[np.uint64(entry)])])
            form = multiply_add(weight, load(trail.forms, entry * stride + lane), form)
        store(target, at + lane, form)

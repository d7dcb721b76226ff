"""Trying sixteen points of a cell at once. Nothing here is part of a proof."""

from typing import Any

import numpy as np

from unrectify.numerics.compiling import compact, inlined
from unrectify.search.inputs.blocks import LANES, load, multiply_add, spread, store, where_positive
from unrectify.search.inputs.curves import KIND, RELU, value_and_slope
from unrectify.search.inputs.rows import Span, SparseRows
from unrectify.search.inputs.workspace import Workspace

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _random(seed: int) -> float:
    """A number from 0 to 1 that depends erratically on the seed."""
    bits = np.uint64(seed) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(29))) * _GOLDEN
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@compact
def scatter_points(lows: np.ndarray, highs: np.ndarray, work: Workspace, seed: int) -> None:
    """Fill all lanes but the first with a box's centre and random points, many of them on faces."""
    dimension, values = len(work.witness) - 1, work.values
    for axis in range(dimension):
        low, high = lows[axis], highs[axis]
        values[axis, 1] = (low + high) / 2
        for lane in range(2, LANES):
            share = 2 * _random((seed * dimension + axis) * LANES + lane) - 0.5
            values[axis, lane] = min(max(low + share * (high - low), low), high)


@inlined
def _row_values(rows: SparseRows, row: int, values: np.ndarray) -> Any:
    total = spread(0.0)
    for term in range(rows.begin[row], rows.begin[row + 1]):
        total = multiply_add(rows.weights[term], load(values, rows.columns[term]), total)
    return total


@compact
def evaluate(rows: SparseRows, span: Span, work: Workspace) -> None:
    """Complete the ``values``, with the margins, from those of the coordinates."""
    values, margin = work.values, len(work.witness) - 1
    store(values, margin + 1, 1.0)
    work.spent[0] += 500 + 1.5 * (rows.begin[span.end] - rows.begin[span.head])
    for row in range(span.head, span.end):
        variable, total = rows.variable[row], _row_values(rows, row, values)
        if work.curves[variable, KIND] == RELU:
            store(values, variable, where_positive(total, total, 0.0))
        else:
            store(values, variable, total)
            work.spent[0] += 500.0
            for lane in range(LANES):
                value, _ = value_and_slope(work.curves[variable], values[variable, lane])
                values[variable, lane] = value
    least = spread(np.inf)
    for row in range(span.outputs, span.stop):
        total = _row_values(rows, row, values)
        least = where_positive(multiply_add(-1.0, least, total), least, total)
    store(values, margin, least)


@inlined
def _best_lane(work: Workspace, cuts: np.ndarray, least: float) -> int:
    """The lane with the largest margin above ``least`` whose point is in the domain, or -1."""
    best, margin = -1, len(work.witness) - 1
    for lane in range(LANES):
        is_better = work.values[margin, lane] > least
        for cut in range(len(cuts) if is_better else 0):
            value = cuts[cut, margin + 1] + 4 * cuts[cut, margin + 2]
            for axis in range(margin):
                value += cuts[cut, axis] * work.values[axis, lane]
            is_better &= value >= 0
        if is_better:
            best, least = lane, work.values[margin, lane]
    return best


@compact
def note_best(
    rows: SparseRows, whole: Span, work: Workspace, cuts: np.ndarray, least: float
) -> None:
    """Make the best of the evaluated points the witness, if its margin is above ``least``.

    A cell's system holds only on its polytope, which most points may miss. So the ``whole`` system
    has the last word.
    """
    least = max(least, work.witness[-1])
    if _best_lane(work, cuts, least) >= 0:
        evaluate(rows, whole, work)
        lane = _best_lane(work, cuts, least)
        for axis in range(len(work.witness) if lane >= 0 else 0):
            work.witness[axis] = work.values[axis, lane]

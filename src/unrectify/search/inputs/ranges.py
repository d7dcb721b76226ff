"""Narrowing the ranges of a cell's open units, and enclosing each unit between two lines."""

from typing import Any

import numpy as np

from unrectify.numerics.compiling import compact, inlined
from unrectify.numerics.rounding import TINY
from unrectify.search.inputs.blocks import LANES, store
from unrectify.search.inputs.cells import CONSTRAINTS, OFF, ON, OPEN, Cell, margin_axis
from unrectify.search.inputs.curves import KIND, RELU, enclose
from unrectify.search.inputs.rows import Span, SparseRows
from unrectify.search.inputs.simplex import Tableau, maximise, plain_slack
from unrectify.search.inputs.substitution import rounding_of, substitute
from unrectify.search.inputs.workspace import ABOVE, BELOW, NOISE, SLOPE, Workspace

# The line under a ReLU has the slope 1 if more than this share of its range is positive. On ACAS Xu
# it needs a sixth fewer cells than a half, which gives the smallest area.
_MOSTLY_ON = 0.6
_BLURRED = 2.0  # A ReLU is stable if its range passes 0 by at most so many times its slack.


@inlined
def measure_row(
    rows: SparseRows, row: int, work: Workspace, rounding: float
) -> tuple[float, float]:
    """Note a row's size, and return its range by interval arithmetic."""
    middle = radius = size = 0.0
    for term in range(rows.begin[row], rows.begin[row + 1]):
        column, weight = rows.columns[term], rows.weights[term]
        middle += weight * work.middle[column]
        size += abs(weight * work.middle[column])
        radius += abs(weight) * work.radius[column]
    work.size[rows.variable[row]] = size + radius
    work.spent[0] += 3.0 * (rows.begin[row + 1] - rows.begin[row])
    radius += row_slack(rows, row, work, rounding) + work.underflow
    return (middle - radius, middle + radius) if radius < np.inf else (-np.inf, np.inf)


@inlined
def row_slack(rows: SparseRows, row: int, work: Workspace, rounding: float) -> float:
    """Covers a row's error, and the rounding of adding it to a sum."""
    return rows.error[row] * (1 + rounding) + rounding * work.size[rows.variable[row]]


@inlined
def place_both_signs(rows: SparseRows, row: int, work: Workspace, lane: int, slack: float) -> None:
    """Start the bounds on a row in one lane, and on its negative in the next."""
    columns, weights, sums = rows.columns, rows.weights, work.sums
    first, second = np.uint64(lane), np.uint64(lane + 1)
    for term in range(rows.begin[row], rows.begin[row + 1]):
        column, weight = columns[term], weights[term]
        sums[column, first], sums[column, second] = weight, -weight
    work.slack[0, first] = work.slack[0, second] = slack


@inlined
def _note_values(work: Workspace, variable: int, least: float, most: float) -> None:
    """Halving may underflow, so the radius is a little more."""
    work.middle[variable] = (most + least) / 2
    work.radius[variable] = (most - least) / 2 + TINY


@inlined
def _relax(cell: Cell, work: Workspace, variable: int, slack: float, rounding: float) -> None:
    """Set a unit's lines, and the range of its value. ``slack`` is that of its row."""
    low, high, state = cell.low[variable], cell.high[variable], cell.states[variable]
    least, most, above, below, blur = max(low, 0.0), max(high, 0.0), 0.0, 0.0, 0.0
    if state == OFF:
        slope, lower_slope, steepest, blur = 0.0, 0.0, 0.0, most
    elif state == ON:
        slope, lower_slope, steepest, blur = 1.0, 1.0, 1.0, max(-low, 0.0)
    elif work.curves[variable, KIND] == RELU:
        slope = high / (high - low)
        lower_slope, steepest = 1.0 if slope > _MOSTLY_ON else 0.0, 1.0
        above = max(-slope * low, high - slope * high)
    else:
        slope, below, above, blur, least, most = enclose(work.curves[variable], low, high)
        lower_slope, steepest = slope, abs(slope)
        work.spent[0] += 500.0
    noise = steepest * (slack + rounding * max(-low, high)) + rounding * (abs(above) + abs(below))
    work.lines[variable, SLOPE], work.lines[variable, NOISE] = slope, noise + blur
    work.lines[variable, ABOVE], work.lines[variable, BELOW] = above, below
    _note_values(work, variable, least, most)
    store(work.lower_slopes, variable, lower_slope)


@inlined
def _narrow(
    cell: Cell, work: Workspace, variable: int, low: float, high: float, slack: float
) -> None:
    low = cell.low[variable] = max(cell.low[variable], low)
    high = cell.high[variable] = min(cell.high[variable], high)
    if work.curves[variable, KIND] == RELU and min(high, -low) <= _BLURRED * slack:
        cell.states[variable] = OFF if high <= -low else ON


@inlined
def _note_shares(cell: Cell, work: Workspace, variable: int, lane: int) -> None:
    total = 1e-300
    for axis in range(margin_axis(cell)):
        steepness = abs(work.forms[lane, axis]) + abs(work.forms[lane + 1, axis])
        work.shares[variable, axis] = steepness * (cell.high[axis] - cell.low[axis])
        total += work.shares[variable, axis]
    for axis in range(margin_axis(cell)):
        work.shares[variable, axis] /= total


@inlined
def _narrow_by_forms(
    cell: Cell, work: Workspace, tableau: Tableau, variable: int, lane: int
) -> None:
    """The end that is nearer to 0 goes first, since a stable unit does not need the other."""
    first = int(cell.high[variable] > -cell.low[variable])
    for turn in range(2):
        is_lower = first ^ turn
        if cell.states[variable] == OPEN:
            form, count = work.forms[lane + is_lower], cell.counts[CONSTRAINTS]
            end, slack = maximise(tableau, form, cell.low, cell.high, cell.constraints, count)
            low, high = (-end, np.inf) if is_lower else (-np.inf, end)
            _narrow(cell, work, variable, low, high, plain_slack(slack, form[-1]))
    _note_shares(cell, work, variable, lane)


@inlined
def _last_read(rows: SparseRows, row: int) -> Any:
    begin, end = np.int64(rows.begin[row]), np.int64(rows.begin[row + 1])
    return np.int64(rows.columns[end - 1]) if end > begin else 0


@compact
def narrow_ranges(
    rows: SparseRows, span: Span, cell: Cell, work: Workspace, tableau: Tableau
) -> int:
    """Bound the open units again, in order. Returns how many stay open, or -1 if no point is left.

    Up to eight go together, as long as none of them reads another.
    """
    rounding, remaining, head = rounding_of(span, work), 0, span.head
    for axis in range(margin_axis(cell) + 2):
        _note_values(work, axis, cell.low[axis], cell.high[axis])
    while head < span.end:
        end, lanes = head, 0
        while end < span.end and lanes < LANES and _last_read(rows, end) < rows.variable[head]:
            variable = rows.variable[end]
            if cell.states[variable] != OFF:
                low, high = measure_row(rows, end, work, rounding)
                if cell.states[variable] == OPEN:
                    _narrow(cell, work, variable, low, high, 0.0)
            if cell.states[variable] == OPEN:
                place_both_signs(rows, end, work, lanes, row_slack(rows, end, work, rounding))
                lanes += 2
            end += 1
        if lanes:
            substitute(rows, span, head, work, lanes)
        lane = 0
        for row in range(head, end):
            variable = rows.variable[row]
            if cell.states[variable] == OPEN:
                _narrow_by_forms(cell, work, tableau, variable, lane)
                lane += 2
            if cell.low[variable] > cell.high[variable]:
                return -1
            slack = row_slack(rows, row, work, rounding) if cell.states[variable] != OFF else 0.0
            _relax(cell, work, variable, slack, rounding)
            remaining += cell.states[variable] == OPEN
        head = end
    return remaining

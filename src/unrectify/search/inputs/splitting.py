"""Choosing how to split a cell: by halving an axis, or along the boundary of a unit."""

import numpy as np

from unrectify.numerics.compiling import compact, inlined
from unrectify.search.inputs.blocks import LANES
from unrectify.search.inputs.cells import (
    CONSTRAINTS,
    OFF,
    ON,
    OPEN,
    Cell,
    copy_numbers,
    margin_axis,
)
from unrectify.search.inputs.curves import KIND, RELU
from unrectify.search.inputs.ranges import place_both_signs, row_slack
from unrectify.search.inputs.rows import Span, SparseRows
from unrectify.search.inputs.substitution import rounding_of, substitute
from unrectify.search.inputs.workspace import ABOVE, BELOW, Workspace

_NARROWEST = 1e-14  # No axis is halved below this width.


@inlined
def score_units(rows: SparseRows, span: Span, cell: Cell, work: Workspace) -> None:
    """How much each unit's lines may add to the last bound on the margin."""
    for row in range(span.head, span.end):
        variable = rows.variable[row]
        gap = work.lines[variable, ABOVE] - work.lines[variable, BELOW]
        factor = work.factors[variable, LANES - 1]
        work.scores[variable] = (abs(factor) + 1e-100) * gap


@inlined
def best_axis(rows: SparseRows, span: Span, cell: Cell, work: Workspace) -> int:
    """The coordinate that causes most of the units' scores, or -1 if none can be halved."""
    dimension, scores = margin_axis(cell), work.axis_scores
    for axis in range(dimension):
        scores[axis] = 1e-300 * (cell.high[axis] - cell.low[axis])
    for row in range(span.head, span.end):
        variable = rows.variable[row]
        if cell.states[variable] == OPEN and work.scores[variable] < np.inf:
            for axis in range(dimension):
                scores[axis] += work.scores[variable] * work.shares[variable, axis]
    best = -1
    for axis in range(dimension):
        is_wide = cell.high[axis] - cell.low[axis] > _NARROWEST
        if is_wide and (best < 0 or scores[axis] > scores[best]):
            best = axis
    return best


@compact
def best_unit(rows: SparseRows, span: Span, cell: Cell, work: Workspace) -> int:
    """The row of the best open ReLU whose boundary is a plane, or -1 if there is none.

    Such a unit depends on no open one. It inherits the scores of the units that depend on it.
    """
    first_unit, scores = margin_axis(cell) + 2, work.scores
    for row in range(span.end - 1, span.head - 1, -1):
        variable = rows.variable[row]
        if cell.states[variable] != OFF and scores[variable] > 0:
            share = scores[variable] / work.size[variable]
            for term in range(rows.begin[row], rows.begin[row + 1]):
                column = rows.columns[term]
                scores[column] += share * abs(rows.weights[term]) * work.radius[column]
    best, highest, is_bent = -1, -1.0, work.listed
    for row in range(span.head, span.end):
        variable, reads_bent = rows.variable[row], False
        for term in range(rows.begin[row], rows.begin[row + 1]):
            reads_bent |= rows.columns[term] >= first_unit and is_bent[rows.columns[term]] != 0
        state = cell.states[variable]
        is_bent[variable] = state == OPEN or (state == ON and reads_bent)
        is_plane = state == OPEN and not reads_bent and work.curves[variable, KIND] == RELU
        if is_plane and scores[variable] > highest:
            best, highest = row, scores[variable]
    return best


@inlined
def halve(first: Cell, second: Cell, work: Workspace, axis: int) -> None:
    """Make two copies of a cell its halves. The ``first`` gets the bound's best point."""
    middle = (first.low[axis] + first.high[axis]) / 2
    if work.values[axis, 0] > middle:
        first.low[axis] = second.high[axis] = middle
    else:
        first.high[axis] = second.low[axis] = middle


@inlined
def _fix_unit(cell: Cell, variable: int, is_on: bool, work: Workspace) -> None:
    copy_numbers(work.forms[0 if is_on else 1], cell.constraints[cell.counts[CONSTRAINTS]])
    cell.counts[CONSTRAINTS] += 1
    if is_on:
        cell.states[variable], cell.low[variable] = ON, 0.0
    else:
        cell.states[variable], cell.high[variable] = OFF, 0.0


@inlined
def split_unit(
    rows: SparseRows, span: Span, first: Cell, second: Cell, work: Workspace, row: int
) -> None:
    """Make two copies of a cell its parts on either side of a unit's boundary."""
    place_both_signs(rows, row, work, 0, row_slack(rows, row, work, rounding_of(span, work)))
    substitute(rows, span, row, work, 2)
    variable = rows.variable[row]
    is_on = work.values[variable, 0] > 0
    _fix_unit(first, variable, is_on, work)
    _fix_unit(second, variable, not is_on, work)

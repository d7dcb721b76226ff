"""Bounding the margin on a cell, and shrinking the cell to where it may pass the floor."""

import numpy as np

from unrectify.numerics.compiling import compact, inlined
from unrectify.search.inputs.blocks import LANES, load, spread, store, where_positive
from unrectify.search.inputs.cells import CONSTRAINTS, OPEN, Cell, copy_numbers, margin_axis
from unrectify.search.inputs.curves import KIND, RELU
from unrectify.search.inputs.ranges import measure_row, row_slack
from unrectify.search.inputs.rows import Span, SparseRows, add_row, place_row
from unrectify.search.inputs.simplex import Tableau, best_coordinate, maximise, plain_slack
from unrectify.search.inputs.substitution import rounding_of, substitute
from unrectify.search.inputs.workspace import Workspace

_MIX_GRID = 2.0**30  # Weights that are multiples of its inverse add up without rounding.


@inlined
def _add_bounds(cell: Cell, work: Workspace, lanes: int) -> None:
    """Note that the margin is at most each of the first forms."""
    for lane in range(lanes):
        row = cell.counts[CONSTRAINTS]
        copy_numbers(work.forms[lane], cell.constraints[row])
        cell.constraints[row, margin_axis(cell)] = -1.0
        cell.counts[CONSTRAINTS] += 1


@compact
def _extreme(
    cell: Cell, form: np.ndarray, tableau: Tableau, axis: int, sign: float
) -> tuple[float, float]:
    """A bound on an axis or its negative, and its slack. This overwrites the ``form``."""
    for place in range(len(form)):
        form[place] = sign if place == axis else 0.0
    return maximise(tableau, form, cell.low, cell.high, cell.constraints, cell.counts[CONSTRAINTS])


@inlined
def _solve(cell: Cell, work: Workspace, tableau: Tableau) -> float:
    """Lower the margin's upper end, and return its slack. The first lane gets the best point."""
    margin = margin_axis(cell)
    known = cell.high[margin]
    if known < cell.low[margin]:
        cell.high[margin] = -np.inf
        return 0.0
    # The multipliers only tell of the constraints if the box is not what binds.
    cell.high[margin] += known - cell.low[margin] + 1e-6 * abs(known)
    bound, slack = _extreme(cell, work.forms[0], tableau, margin, 1.0)
    count = cell.counts[CONSTRAINTS]
    for axis in range(margin):
        work.values[axis, 0] = best_coordinate(tableau, cell.low, cell.high, count, axis)
    cell.high[margin] = min(known, bound)
    return slack


@compact
def bound_by_outputs(
    rows: SparseRows, span: Span, cell: Cell, work: Workspace, tableau: Tableau
) -> float:
    """Bound each output alone, and the margin by them all. Returns the slack, and sets ``mix``."""
    rounding, margin = rounding_of(span, work), margin_axis(cell)
    inherited = cell.counts[CONSTRAINTS]
    for first in range(span.outputs, span.stop, LANES):
        lanes = min(LANES, span.stop - first)
        for lane in range(lanes):
            _, most = measure_row(rows, first + lane, work, rounding)
            cell.high[margin] = min(cell.high[margin], most)
            place_row(rows, first + lane, work.sums, lane)
            work.slack[0, lane] = row_slack(rows, first + lane, work, rounding)
        substitute(rows, span, span.end, work, lanes)
        _add_bounds(cell, work, lanes)
    slack, outputs, total = _solve(cell, work, tableau), span.stop - span.outputs, 0.0
    for output in range(outputs):
        work.mix[output] = 1e-30 + max(0.0, tableau.multipliers[inherited + output])
        total += work.mix[output]
    rest = 1.0
    for output in range(1, outputs):
        share = np.floor(work.mix[output] / total * _MIX_GRID) / _MIX_GRID
        work.mix[output] = share if 0 <= share <= rest else 0.0
        rest -= work.mix[output]
    work.mix[0] = rest
    return slack


@compact
def bound_by_mix(
    rows: SparseRows, span: Span, cell: Cell, work: Workspace, tableau: Tableau
) -> float:
    """Bound the margin by a convex combination of the outputs. Returns the slack.

    In each lane, the line under a ReLU is the one that is exact at that lane's point. The last
    lane keeps the usual lines.
    """
    rounding, slack = rounding_of(span, work), 0.0
    for row in range(span.head, span.end):
        variable = rows.variable[row]
        store(work.factors, variable, 0.0)
        if cell.states[variable] == OPEN and work.curves[variable, KIND] == RELU:
            usual = work.lower_slopes[variable, LANES - 1]
            slopes = where_positive(load(work.values, variable), 1.0, 0.0)
            store(work.lower_slopes, variable, slopes)
            work.lower_slopes[variable, LANES - 1] = usual
    for row in range(span.outputs, span.stop):
        weight = work.mix[row - span.outputs]
        add_row(rows, row, spread(weight), work.sums)
        slack += weight * row_slack(rows, row, work, rounding)
    store(work.slack, 0, slack)
    substitute(rows, span, span.end, work, LANES)
    _add_bounds(cell, work, LANES)
    own = work.forms[LANES - 1, -1]
    return max(slack, plain_slack(_solve(cell, work, tableau), own))


@inlined
def keep_binding(cell: Cell, tableau: Tableau, inherited: int, limit: int) -> None:
    """Of the constraints after the ``inherited`` ones, keep those that gave the last bound.

    The others may go since no range rests on them yet.
    """
    count = inherited
    for row in range(inherited, cell.counts[CONSTRAINTS]):
        if tableau.multipliers[row] > 0 and count < limit:
            copy_numbers(cell.constraints[row], cell.constraints[count])
            count += 1
    cell.counts[CONSTRAINTS] = count


@compact
def shrink_box(cell: Cell, work: Workspace, tableau: Tableau) -> float:
    """Fit the box to the polytope. Returns the share of its volume that is left, or -1 for none."""
    share = 1.0
    for axis in range(margin_axis(cell)):
        width = cell.high[axis] - cell.low[axis]
        cell.high[axis] = min(cell.high[axis], _extreme(cell, work.forms[0], tableau, axis, 1.0)[0])
        if cell.low[axis] > cell.high[axis]:
            return -1.0
        cell.low[axis] = max(cell.low[axis], -_extreme(cell, work.forms[0], tableau, axis, -1.0)[0])
        if cell.low[axis] > cell.high[axis]:
            return -1.0
        share *= (cell.high[axis] - cell.low[axis]) / width if width > 0 else 1.0
    return share


@compact
def drop_implied(cell: Cell, work: Workspace, tableau: Tableau, thorough: bool) -> None:
    """Drop the constraints that the box implies, or if ``thorough`` the box and the others."""
    constraints, count, form = cell.constraints, cell.counts[CONSTRAINTS], work.forms[0]
    row = 0
    for _ in range(count):
        count -= 1
        copy_numbers(constraints[row], work.forms[1])
        copy_numbers(constraints[count], constraints[row])
        for place in range(len(form)):
            form[place] = -work.forms[1, place]
        form[-1] = 0.0
        others = count if thorough else 0
        violation, slack = maximise(tableau, form, cell.low, cell.high, constraints, others)
        if violation > 2 * plain_slack(slack, work.forms[1, -1]):
            copy_numbers(constraints[row], constraints[count])
            copy_numbers(work.forms[1], constraints[row])
            row, count = row + 1, count + 1
    cell.counts[CONSTRAINTS] = count

"""The kernel: a depth-first search that stops after a set amount of work."""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, kernel
from unrectify.search.inputs.cells import (
    CONSTRAINTS,
    FEWEST_OPEN,
    GROUP,
    STALLED,
    Cell,
    cell_at,
    copy_cell,
    margin_axis,
)
from unrectify.search.inputs.margins import (
    bound_by_mix,
    bound_by_outputs,
    drop_implied,
    keep_binding,
    shrink_box,
)
from unrectify.search.inputs.ranges import narrow_ranges
from unrectify.search.inputs.rows import Span, SparseRows, without_stable_units
from unrectify.search.inputs.simplex import Tableau
from unrectify.search.inputs.splitting import best_axis, best_unit, halve, score_units, split_unit
from unrectify.search.inputs.witnesses import best_lane, evaluate, scatter_points
from unrectify.search.inputs.workspace import Workspace

_ONLY_ROUNDING = 4.0  # A cell is stuck if its bound is within so many times its slack of the truth.
_FEW_UNITS, _FEW_CONSTRAINTS = 6, 8
_DROPPED, _STUCK, _UNSETTLED = range(3)


class Task(NamedTuple):
    roots: np.ndarray  # The span of each group's whole system.
    cuts: np.ndarray  # The domain's own constraints.
    floor: float
    most_constraints: int  # How many a waiting cell may have.


@inlined
def _span_at(spans: np.ndarray, place: int) -> Span:
    return Span(spans[place, 0], spans[place, 1], spans[place, 2], spans[place, 3])


@inlined
def _try_points(
    rows: SparseRows, span: Span, cell: Cell, work: Workspace, task: Task, slack: float
) -> float:
    """Note the best of the lanes' points if it may reach the floor. Returns the first's margin."""
    margin = margin_axis(cell)
    evaluate(rows, span, work)
    least = max(work.witness[margin], task.floor - _ONLY_ROUNDING * slack)
    if best_lane(work, task.cuts, least) >= 0:
        # The cell's system holds only on its polytope, which most of the points may miss.
        evaluate(rows, _span_at(task.roots, cell.counts[GROUP]), work)
        lane = best_lane(work, task.cuts, least)
        for axis in range(margin + 1 if lane >= 0 else 0):
            work.witness[axis] = work.values[axis, lane]
    return work.values[margin, 0]


@inlined
def _bound(
    rows: SparseRows,
    span: Span,
    cell: Cell,
    work: Workspace,
    tableau: Tableau,
    task: Task,
    seed: int,
) -> int:
    """Bound the margin, look for witnesses, and shrink the cell. Returns what became of it."""
    margin, inherited = margin_axis(cell), cell.counts[CONSTRAINTS]
    slack = bound_by_outputs(rows, span, cell, work, tableau)
    if cell.high[margin] <= task.floor:
        return _DROPPED
    scatter_points(cell, work, seed)
    reached = _try_points(rows, span, cell, work, task, slack)
    slack = bound_by_mix(rows, span, cell, work, tableau)
    if cell.high[margin] <= task.floor:
        return _DROPPED
    keep_binding(cell, tableau, inherited, _FEW_CONSTRAINTS)
    if cell.high[margin] - _ONLY_ROUNDING * slack <= max(task.floor, reached):
        return _STUCK
    return _UNSETTLED


@inlined
def _split(
    rows: SparseRows,
    span: Span,
    cell: Cell,
    spare: Cell,
    work: Workspace,
    task: Task,
    remaining: int,
) -> bool:
    """Split a cell between its own place and a spare one, unless it cannot be split."""
    counts = cell.counts
    counts[STALLED] = 0 if remaining < counts[FEWEST_OPEN] else counts[STALLED] + 1
    counts[FEWEST_OPEN] = min(remaining, counts[FEWEST_OPEN])
    score_units(rows, span, cell, work)
    axis, row = best_axis(rows, span, cell, work), -1
    is_due = remaining <= _FEW_UNITS or counts[STALLED] > 2 * margin_axis(cell) or axis < 0
    if is_due and counts[CONSTRAINTS] < task.most_constraints:
        row = best_unit(rows, span, cell, work)
    if row >= 0:
        counts[FEWEST_OPEN] = 0  # Its parts go on splitting units.
    elif axis < 0:
        return False
    copy_cell(cell, spare)
    if row >= 0:
        split_unit(rows, span, spare, cell, work, row)
    else:
        halve(spare, cell, work, axis)
    return True


@kernel
def search(
    rows: SparseRows,
    stack: Cell,
    spans: np.ndarray,
    height: int,
    work: Workspace,
    tableau: Tableau,
    task: Task,
    effort: float,
) -> tuple[int, int, float, bool]:
    """Work on the stack's top cell, until the ``effort`` is spent or a cell is stuck.

    ``spans`` has the system of each cell. Systems lie in ``rows`` in the order of the stack.
    Returns the height, the cells bounded, the effort left, and whether a stuck cell lies above.
    """
    bounded, first_free = 0, task.roots[-1, 3]
    while effort > 0 and 0 < height < len(spans):
        cell, span = cell_at(stack, height - 1), _span_at(spans, height - 1)
        margin = margin_axis(cell)
        cell.low[margin] = max(cell.low[margin], task.floor)
        units, terms = span.end - span.head, rows.begin[span.end] - rows.begin[span.head]
        cost = 2000.0 + units * (300.0 + 2 * units + terms / 10)
        effort -= cost * (16 if work.witness[margin] > task.floor else 1)
        bounded += 1
        remaining, outcome = -1, _DROPPED
        if cell.high[margin] > task.floor:
            remaining = narrow_ranges(rows, span, cell, work, tableau)
        if remaining >= 0:
            outcome = _bound(rows, span, cell, work, tableau, task, int(effort))
        share = shrink_box(cell, work, tableau) if outcome != _DROPPED else -1.0
        if share < 0:
            height -= 1
            continue
        drop_implied(cell, work, tableau, cell.counts[CONSTRAINTS] >= 12)
        if outcome == _STUCK or remaining == 0:
            return height - 1, bounded, effort, True
        smaller = span
        if remaining < 0.9 * units:
            smaller = without_stable_units(rows, span, max(span.stop, first_free), cell, work)
        for place in range(4):
            spans[height - 1, place] = spans[height, place] = smaller[place]
        if not _split(rows, span, cell, cell_at(stack, height), work, task, remaining):
            return height - 1, bounded, effort, True
        height += 1
    return height, bounded, effort, False

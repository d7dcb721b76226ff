"""The kernel: a depth-first search that stops after a set amount of work."""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import compact, inlined, kernel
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
from unrectify.search.inputs.references import by_reference
from unrectify.search.inputs.rows import Span, SparseRows, without_stable_units
from unrectify.search.inputs.simplex import Tableau
from unrectify.search.inputs.splitting import best_axis, best_unit, halve, score_units, split_unit
from unrectify.search.inputs.witnesses import evaluate, note_best, scatter_points
from unrectify.search.inputs.workspace import Workspace

_ONLY_ROUNDING = 4.0  # A cell is stuck if its bound is within so many times its slack of the truth.
_FEW_UNITS = 5  # A cell is split along boundaries with so many open units for each axis,
_PATIENCE = 0.1  # and also after so many halvings for each open unit have made none stable.
_WORTH_REDUCING = 0.85  # The largest share of a system's units that a smaller system keeps.
_SHRUNK = 0.4  # A box that keeps less than this share of its volume is bounded again, unsplit.
_SAMPLING = 0.04  # The share of the work that goes into random points of the whole domain.
_POLISHING = 2e6  # The work that is still done once a witness is above the floor.
_DROPPED, _STUCK, _UNSETTLED = range(3)


class Task(NamedTuple):
    """What stays the same throughout a call."""

    wholes: np.ndarray  # The span of each group's whole system.
    low: np.ndarray  # The domain's box,
    high: np.ndarray
    cuts: np.ndarray  # and its constraints.
    many_constraints: int  # With so many, a cell takes no more bounds on the margin,
    most_constraints: int  # and with so many it is not split along a unit's boundary.
    floor: float
    seed: int


@inlined
def _span_at(spans: np.ndarray, place: int) -> Span:
    return Span(spans[place, 0], spans[place, 1], spans[place, 2], spans[place, 3])


@inlined
def _sample_domain(rows: SparseRows, whole: Span, work: Workspace, task: Task) -> float:
    """Loose bounds say little of where witnesses are. Returns the work that this took."""
    before = work.spent[0]
    scatter_points(task.low, task.high, work, task.seed + int(before))
    evaluate(rows, whole, work)
    note_best(rows, whole, work, task.cuts, task.floor)
    return work.spent[0] - before


@inlined
def _is_settled(cell: Cell, task: Task) -> bool:
    """Bounds on the margin that have passed each other show the cell to be empty."""
    margin = margin_axis(cell)
    return cell.high[margin] <= task.floor or cell.high[margin] < cell.low[margin]


@compact
def _bound(
    rows: SparseRows, span: Span, cell: Cell, work: Workspace, tableau: Tableau, task: Task
) -> int:
    """Bound the margin, and look for witnesses. Returns what becomes of the cell."""
    margin, inherited = margin_axis(cell), cell.counts[CONSTRAINTS]
    slack = bound_by_outputs(rows, span, cell, work, tableau)
    if _is_settled(cell, task):
        return _DROPPED
    scatter_points(cell.low, cell.high, work, task.seed + int(work.spent[0]))
    evaluate(rows, span, work)
    reached, whole = work.values[margin, 0], _span_at(task.wholes, cell.counts[GROUP])
    note_best(rows, whole, work, task.cuts, task.floor - _ONLY_ROUNDING * slack)
    slack = bound_by_mix(rows, span, cell, work, tableau)
    if _is_settled(cell, task):
        return _DROPPED
    keep_binding(cell, tableau, inherited, task.many_constraints)
    unblurred = cell.high[margin] - _ONLY_ROUNDING * slack
    return _STUCK if unblurred <= task.floor or unblurred <= reached else _UNSETTLED


@inlined
def _is_time_for_units(cell: Cell, remaining: int) -> bool:
    """Halving never makes a unit stable where boundaries meet.

    It still narrows the bound there, so it gets the longer the more units would have to be split.
    """
    counts = cell.counts
    counts[STALLED] = 0 if remaining < counts[FEWEST_OPEN] else counts[STALLED] + 1
    counts[FEWEST_OPEN] = min(remaining, counts[FEWEST_OPEN])
    dimension = margin_axis(cell)
    patience = min(_PATIENCE * remaining, dimension * np.log2(remaining))
    return remaining <= _FEW_UNITS * dimension or counts[STALLED] > patience


@compact
def _split(
    rows: SparseRows,
    span: Span,
    cell: Cell,
    spare: Cell,
    work: Workspace,
    task: Task,
    remaining: int,
) -> bool:
    """Split a cell between its own place and a spare one. Returns whether that was possible."""
    score_units(rows, span, cell, work)
    axis, row = best_axis(rows, span, cell, work), -1
    has_room = cell.counts[CONSTRAINTS] < task.most_constraints
    if (_is_time_for_units(cell, remaining) or axis < 0) and has_room:
        row = best_unit(rows, span, cell, work)
    if row >= 0:
        cell.counts[FEWEST_OPEN] = 0  # So its parts stay stalled, and go on splitting units.
    copy_cell(cell, spare)
    if row >= 0:
        split_unit(rows, span, spare, cell, work, row)
    elif axis >= 0:
        halve(spare, cell, work, axis)
    return row >= 0 or axis >= 0


@compact
def _work_on_top(
    rows: SparseRows,
    stack: Cell,
    spans: np.ndarray,
    top: int,
    work: Workspace,
    tableau: Tableau,
    task: Task,
) -> int:
    """Replace the top cell by its parts. Returns how many there are, or -1 if it is stuck."""
    cell, span = by_reference(cell_at(stack, top)), _span_at(spans, top)
    cell.low[margin_axis(cell)] = max(cell.low[margin_axis(cell)], task.floor)
    remaining = narrow_ranges(rows, span, cell, work, tableau)
    outcome = _bound(rows, span, cell, work, tableau, task) if remaining >= 0 else _DROPPED
    share = shrink_box(cell, work, tableau) if outcome != _DROPPED else -1.0
    if share < 0:
        return 0
    drop_implied(cell, work, tableau, cell.counts[CONSTRAINTS] >= task.many_constraints)
    if outcome == _STUCK or remaining == 0:
        return -1
    smaller = span
    if remaining <= _WORTH_REDUCING * (span.end - span.head):
        smaller = without_stable_units(rows, span, max(span.stop, task.wholes[-1, 3]), cell, work)
    for place in range(len(smaller)):
        spans[top, place] = spans[top + 1, place] = smaller[place]
    if share < _SHRUNK:
        return 1
    spare = by_reference(cell_at(stack, top + 1))
    return 2 if _split(rows, span, cell, spare, work, task, remaining) else -1


@kernel
def search(
    stack: Cell,
    spans: np.ndarray,
    height: int,
    effort: float,
    given: tuple[SparseRows, Workspace, Tableau, Task],
) -> tuple[int, int, float, bool]:
    """Work on the stack, until a cell is stuck or the work spent reaches the ``effort``.

    ``spans`` has the system of each cell, and those lie in the rows in the order of the stack.
    Returns the height, the cells bounded, the effort, and whether a stuck cell lies just above.
    """
    rows, work = by_reference(given[0]), by_reference(given[1])
    tableau, task = by_reference(given[2]), by_reference(given[3])
    bounded, sampled = 0, _SAMPLING * work.spent[0]
    while 0 < height < len(spans) and (work.spent[0] < effort or not bounded):
        whole = _span_at(task.wholes, stack.counts[height - 1, GROUP])
        while sampled + whole.end * 100.0 < _SAMPLING * work.spent[0]:
            sampled += _sample_domain(rows, whole, work, task)
        parts = _work_on_top(rows, stack, spans, height - 1, work, tableau, task)
        bounded += 1
        work.spent[0] += 2000.0
        if work.witness[-1] > task.floor:
            effort = min(effort, work.spent[0] + _POLISHING)
        if parts < 0:
            return height - 1, bounded, effort, True
        height += parts - 1
    return height, bounded, effort, False

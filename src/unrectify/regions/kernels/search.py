"""The depth-first search that cuts a cell into its regions."""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, kernel
from unrectify.regions.kernels.buffers import BufferFullError, StoppedError
from unrectify.regions.kernels.cuts import (
    DEFERRED,
    DROPPED,
    REGION,
    Cell,
    Found,
    cut,
    exact_cell,
    record,
)
from unrectify.regions.kernels.dropping import list_leader, near_ties
from unrectify.regions.kernels.exact import Exact
from unrectify.regions.kernels.lanes import copy_scaled
from unrectify.regions.kernels.leading import count_rivals
from unrectify.regions.kernels.polytope import Vertices, evaluate
from unrectify.regions.kernels.reduction import Scratch, Span
from unrectify.regions.kernels.refold import WORTH_IT, refold
from unrectify.regions.kernels.system import Rows, Trail, substitute
from unrectify.regions.kernels.winners import winning_part

FRAME_FIELDS = 13

# Tuned on the benchmark's networks. They change the time, never the regions.
_CHOOSING_ROWS = 64  # Choose the most even cut where at least this many switch rows remain,
_CUTS_COMPARED = 256  # among the next so many.
_REFOLD_CUTS = 2  # Try to refold after this many cuts,
_REFOLD_ROWS = 24  # where at least this many switch rows remain.
# The first and the last two again, for a search in which a refold may drop or clip the cell.
_DROPPING_CHOOSING_ROWS, _DROPPING_REFOLD_CUTS, _DROPPING_REFOLD_ROWS = 24, 1, 10
_LARGE_SHARE = 0.25  # A cell is likely to be large if its siblings had this share of the regions.


class Policy(NamedTuple):
    """When to defer cells, which hands them back as new jobs, and what becomes of dropped ones."""

    soft_regions: int  # Past this many regions, defer the cells that are likely to be large.
    hard_regions: int  # Past this many, defer every cell.
    max_cuts: int  # Defer the cells that took this many cuts.
    lists_dropped: bool  # Clip no cell, and list a dropped one as a region that shows its leader.


class Frame(NamedTuple):
    """How far the search has come in a cell that waits on the stack."""

    row: int
    base: int  # The first row of its system.
    end: int  # The row after the last switch. The outputs follow.
    on: int  # The length of the trail.
    depth: int
    since: int  # Cuts since the last attempt to refold.
    choice: int  # At a max, the candidate whose part to cut out next. At a plane, -1.
    regions: int  # How many had been found when its parent was cut.


class Stack(NamedTuple):
    frames: np.ndarray  # Each holds a cell's fields and then a frame's.
    planes: np.ndarray  # For each frame, a padded form and then its tolerance.


@inlined
def _push(stack: Stack, top: int, cell: Cell, frame: Frame) -> int:
    if top + 1 >= len(stack.frames):
        raise BufferFullError("depth")
    slot = stack.frames[top]
    slot[0], slot[1], slot[2], slot[3], slot[4] = cell
    slot[5], slot[6], slot[7], slot[8], slot[9], slot[10], slot[11], slot[12] = frame
    return top + 1


@inlined
def _peek(stack: Stack, top: int) -> tuple[Cell, Frame]:
    s = stack.frames[top]
    frame = Frame(s[5], s[6], s[7], s[8], s[9], s[10], s[11], s[12])
    return Cell(s[0], s[1], s[2], s[3], s[4]), frame


@inlined
def _choose_cut(
    rows: Rows, trail: Trail, pool: Vertices, start: int, size: int, head: int, end: int, on: int
) -> float:
    """Evaluate the row that cuts deepest, of those already affine here. Returns its tolerance.

    Each piece of a large system costs a refold, so thin slivers would cost as much as fat halves.
    """
    at, best, deepest = on * pool.stride, head, 0.0
    for row in range(head, min(end, head + _CUTS_COMPARED)):
        if rows.last[row] > head or rows.group[row] > 1:
            break
        substitute(rows, trail, row, pool.stride, on, trail.forms, at)
        least, most = evaluate(pool, start, size, trail.forms, at)
        if min(most, -least) > rows.tolerance[row]:
            slope = 0.0
            for axis in range(pool.dimension):
                slope += trail.forms[at + axis] ** 2
            if min(most, -least) > deepest * np.sqrt(slope):
                best, deepest = row, min(most, -least) / np.sqrt(slope)
    substitute(rows, trail, best, pool.stride, on, trail.forms, at)
    evaluate(pool, start, size, trail.forms, at)
    return rows.tolerance[best]


@inlined
def _write_map(
    rows: Rows, trail: Trail, pool: Vertices, end: int, on: int, found: Found, region: int
) -> None:
    at = on * pool.stride
    for output in range(found.maps.shape[1]):
        substitute(rows, trail, end + output, pool.stride, on, trail.forms, at)
        for axis in range(pool.dimension + 1):
            found.maps[region, output, axis] = trail.forms[at + axis]


@kernel
def search(
    rows: Rows,
    switches: int,
    trail: Trail,
    scratch: Scratch,
    pool: Vertices,
    exact: Exact,
    stack: Stack,
    found: Found,
    cell: Cell,
    policy: Policy,
    clearance: float | None,
) -> tuple[int, int]:
    """Search the cell of the last node in the tree, which so far is one path.

    Its vertices lie at the start of the pool or, if it is given without any, are found exactly.
    Returns the numbers of nodes and regions. Every leaf is a region or is deferred. Past a limit on
    regions nothing is refolded, so the systems of the cells that it defers stay intact.

    Given the ``clearance`` of ``count_rivals``, a leaf on which one output leads is dropped: it
    counts as a region, but has no map. Without one, numba leaves those branches out.
    """
    stride, outputs, nodes, regions = pool.stride, found.maps.shape[1], cell.node + 1, 0
    row, base, end, on = 0, 0, switches, 0
    depth, since, top, may_refold = 0, cell.node, 0, True
    choosing_rows, refold_cuts, refold_rows = _CHOOSING_ROWS, _REFOLD_CUTS, _REFOLD_ROWS
    if clearance is not None:
        choosing_rows = _DROPPING_CHOOSING_ROWS
        refold_cuts, refold_rows = _DROPPING_REFOLD_CUTS, _DROPPING_REFOLD_ROWS
    if not cell.size:
        cell, _ = exact_cell(pool, exact, found, cell)
    while not pool.stop[0]:
        # Go through the rows until one cuts the cell.
        start, size = cell.start, cell.size
        while row < end:
            trail.before[row] = on
            if since >= refold_cuts and end - row >= refold_rows and may_refold:
                since, stop, drops = 0, end + outputs, clearance is not None
                span = Span(row, end, stop, on)
                kept, is_bounded = refold(rows, trail, scratch, pool, start, size, span, drops)
                if clearance is not None and is_bounded:
                    span, whole = Span(stop, stop + kept, stop + kept + outputs, on), cell
                    cell = near_ties(
                        rows,
                        trail,
                        scratch,
                        pool,
                        exact,
                        found,
                        cell,
                        nodes,
                        span,
                        clearance,
                        not policy.lists_dropped,
                    )
                    start, size, nodes = cell.start, cell.size, max(nodes, cell.node + 1)
                    if not size:
                        found.kinds[cell.node] = DROPPED
                        if policy.lists_dropped:
                            list_leader(rows, trail, scratch, pool, found, whole, span, regions)
                        regions += 1
                        break
                if 0 <= kept <= WORTH_IT * (end - row):
                    row, base, end = stop, stop, stop + kept
                    continue
            if rows.group[row] > 1:
                top = _push(stack, top, cell, Frame(row, base, end, on, depth, since, 0, regions))
                break
            tolerance = rows.tolerance[row]
            substitute(rows, trail, row, stride, on, trail.forms, on * stride)
            lowest, highest = evaluate(pool, start, size, trail.forms, on * stride)
            trail.rows[on] = row
            if lowest < -tolerance and highest > tolerance:
                in_turn = end - row < choosing_rows
                if in_turn:
                    row += 1
                else:  # The row that cuts out of turn will be stable on both sides when reached.
                    tolerance = _choose_cut(rows, trail, pool, start, size, row, end, on)
                below, above = cut(pool, exact, found, cell, trail.forms, on * stride, tolerance)
                for is_on in range(2):  # The on side is popped first, while its form is intact.
                    part, sign = (above, 1.0) if is_on else (below, -1.0)
                    if part.size:
                        at, on_after = top * (stride + 1), on + is_on * in_turn
                        copy_scaled(trail.forms, on * stride, sign, stack.planes, at, stride)
                        stack.planes[at + stride] = tolerance
                        frame = Frame(row, base, end, on_after, depth + 1, since + 1, -1, regions)
                        top = _push(stack, top, part, frame)
                break
            on, row = on + (highest > tolerance), row + 1
        else:
            trail.before[end] = on
            _write_map(rows, trail, pool, end, on, found, regions)
            found.kinds[cell.node] = REGION
            if clearance is not None and not policy.lists_dropped:
                span = Span(end, end, end + outputs, on)
                if not count_rivals(rows, trail, scratch, pool, start, size, span, clearance):
                    found.kinds[cell.node] = DROPPED
            regions += 1
        # Take the next cell that is not empty and not deferred.
        while True:
            if top == 0:
                return nodes, regions
            top -= 1
            whole, frame = _peek(stack, top)
            row, base, end, on, depth, since, choice, earlier = frame
            if choice < 0:
                at = top * (stride + 1)
                record(found, nodes, whole.node, stack.planes, at, stack.planes[at + stride])
                cell = Cell(whole.start, whole.size, whole.free, nodes, whole.is_exact)
            else:
                cell = winning_part(rows, trail, pool, exact, found, nodes, whole, row, on, choice)
                is_cut = cell.node != whole.node
                if choice < rows.group[row] and (is_cut or not cell.size):
                    frame = Frame(row, base, end, on, depth, since, choice + 1, earlier)
                    top = _push(stack, top, whole, frame)
                if not cell.size:
                    continue
                trail.rows[on] = row + choice - 1
                row, on = row + rows.group[row], on + (choice > 0)
                depth, since = depth + is_cut, since + is_cut
                if not is_cut:
                    break
            nodes = cell.node + 1
            is_large = regions - earlier >= _LARGE_SHARE * policy.soft_regions
            limit = policy.soft_regions if is_large else policy.hard_regions
            if regions < limit and depth < policy.max_cuts:
                break
            found.kinds[cell.node] = DEFERRED
            may_refold = depth >= policy.max_cuts
            found.systems[cell.node, 0], found.systems[cell.node, 1] = base, end
    raise StoppedError

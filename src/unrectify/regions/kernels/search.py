"""The depth-first search that cuts a cell into its regions."""

from typing import NamedTuple

import numpy as np

from unrectify.regions.kernels.compiling import OutOfRoomError, inlined, kernel
from unrectify.regions.kernels.lanes import LANES, copy_scaled, splat, store, subtract
from unrectify.regions.kernels.polytope import Vertices, evaluate, split
from unrectify.regions.kernels.refold import Scratch, Span, refold
from unrectify.regions.kernels.system import Rows, Trail, substitute

INNER, REGION, DEFERRED = 0, 1, 2

# Tuned on the benchmark's networks. They change the time, never the regions.
_CHOOSING_ROWS = 64  # Choose the most even cut where at least this many switch rows remain,
_CUTS_COMPARED = 256  # among the next so many.
_REFOLD_CUTS = 2  # Try to refold after this many cuts,
_REFOLD_ROWS = 24  # where at least this many switch rows remain.


class Found(NamedTuple):
    """The tree of cuts in preorder, and the regions' maps.

    A node's cell is its parent's, where the node's plane is not negative. A plane is d + 1
    coefficients and then its tolerance.
    """

    planes: np.ndarray
    parents: np.ndarray
    kinds: np.ndarray
    maps: np.ndarray


class Policy(NamedTuple):
    """When to hand cells back as new jobs."""

    soft_regions: int  # Past this many regions, defer the cells that would lose no refold,
    hard_regions: int  # and past this many, all cells.
    max_cuts: int  # Defer the cells that took this many cuts.


class Frame(NamedTuple):
    """A cell that waits on the stack, and how far the search has come in it."""

    start: int
    size: int
    free: int  # The first unused vertex.
    row: int
    end: int  # Of the switches in its system.
    stop: int  # Of the outputs.
    on: int  # The length of the trail.
    parent: int
    depth: int
    since: int  # Cuts since the last attempt to refold.
    choice: int  # At a group: the candidate whose part to cut out. Else -1: it has a plane.


class Stack(NamedTuple):
    frames: np.ndarray
    planes: np.ndarray  # For each frame, a padded form and then its tolerance.


@inlined
def _push(stack: Stack, top: int, frame: Frame) -> int:
    if top + 1 >= len(stack.frames):
        raise OutOfRoomError
    slot = stack.frames[top]
    slot[0], slot[1], slot[2], slot[3], slot[4], slot[5] = frame[:6]
    slot[6], slot[7], slot[8], slot[9], slot[10] = frame[6:]
    return top + 1


@inlined
def _peek(stack: Stack, top: int) -> Frame:
    s = stack.frames[top]
    return Frame(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10])


@inlined
def _set_plane(
    stack: Stack, top: int, stride: int, forms: np.ndarray, at: int, sign: float, tolerance: float
) -> None:
    copy_scaled(forms, at, sign, stack.planes, top * (stride + 1), stride)
    stack.planes[top * (stride + 1) + stride] = tolerance


@inlined
def _record(found: Found, node: int, parent: int, pool: Vertices, stack: Stack, top: int) -> None:
    """Add a node to the tree, with the plane of a frame."""
    if node >= len(found.kinds):
        raise OutOfRoomError
    at = top * (pool.stride + 1)
    for axis in range(pool.dimension + 1):
        found.planes[node, axis] = stack.planes[at + axis]
    found.planes[node, pool.dimension + 1] = stack.planes[at + pool.stride]
    found.parents[node], found.kinds[node] = parent, INNER


@inlined
def _cut_out_winner(
    rows: Rows,
    trail: Trail,
    pool: Vertices,
    stack: Stack,
    top: int,
    found: Found,
    nodes: int,
    frame: Frame,
) -> tuple[int, int, int, int]:
    """Clip a cell to where one candidate of a group wins, recording each cut as a node.

    Candidate 0 is zero, and candidate c is the group's row c - 1. Returns the part's start, size
    and next free vertex, and the number of cuts. The size is 0 if the candidate never wins.
    """
    stride, members = pool.stride, rows.group[frame.row]
    forms, zero, gap = trail.forms, (frame.on + 1) * stride, frame.on * stride
    for lane in range(0, stride, LANES):
        store(forms, zero + lane, splat(0.0))
    tolerance = 0.0
    for member in range(members):
        row = frame.row + member
        substitute(rows, trail, row, stride, frame.on, forms, zero + (member + 1) * stride)
        tolerance = max(tolerance, rows.tolerance[row])
    start, size, free, cuts = frame.start, frame.size, frame.free, 0
    for rival in range(members + 1):
        if rival == frame.choice:
            continue
        subtract(forms, zero + frame.choice * stride, zero + rival * stride, forms, gap, stride)
        least, most = evaluate(pool, start, size, forms, gap)
        if most <= tolerance and (least < -tolerance or rival < frame.choice):
            return start, 0, free, 0
        if least < -tolerance:
            below, on, above = split(pool, start, size, tolerance, free)
            start, size, free = free + below, on + above, free + below + on + above
            _set_plane(stack, top, stride, forms, gap, 1.0, tolerance)
            _record(
                found, nodes + cuts, nodes + cuts - 1 if cuts else frame.parent, pool, stack, top
            )
            cuts += 1
    copy_scaled(forms, zero + frame.choice * stride, 1.0, forms, gap, stride)
    return start, size, free, cuts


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
    stack: Stack,
    found: Found,
    path: int,
    size: int,
    policy: Policy,
    cancelled: np.ndarray,
) -> tuple[int, int]:
    """Search the cell at the end of the ``path`` nodes already in the tree.

    Its ``size`` vertices lie at the start of the pool. Returns the numbers of nodes and regions.
    Every leaf is a region or is deferred.
    """
    stride, outputs, nodes, regions = pool.stride, found.maps.shape[1], path, 0
    start, free = 0, size
    row, end, stop, on = 0, switches, switches + outputs, 0
    parent, depth, since, top = path - 1, 0, path - 1, 0
    while not cancelled[0]:
        # Go through the rows until one cuts the cell.
        while row < end:
            trail.before[row] = on
            if since >= _REFOLD_CUTS and end - row >= _REFOLD_ROWS:
                since = 0
                kept = refold(rows, trail, scratch, pool, start, size, Span(row, end, stop, on))
                if kept >= 0:
                    row, end, stop = stop, stop + kept, stop + kept + outputs
                    continue
            if rows.group[row] > 1:
                frame = Frame(start, size, free, row, end, stop, on, parent, depth, since, 0)
                top = _push(stack, top, frame)
                break
            tolerance = rows.tolerance[row]
            substitute(rows, trail, row, stride, on, trail.forms, on * stride)
            lowest, highest = evaluate(pool, start, size, trail.forms, on * stride)
            trail.rows[on] = row
            if lowest < -tolerance and highest > tolerance:
                in_turn = end - row < _CHOOSING_ROWS
                if in_turn:
                    row += 1
                else:  # The row that cuts out of turn will be stable on both sides when reached.
                    tolerance = _choose_cut(rows, trail, pool, start, size, row, end, on)
                below, middle, above = split(pool, start, size, tolerance, free)
                free, depth, since = free + below + middle + above, depth + 1, since + 1
                for is_on in range(2):  # The side that is on comes off first, while its form lasts.
                    sign, size = (1.0, middle + above) if is_on else (-1.0, below + middle)
                    _set_plane(stack, top, stride, trail.forms, on * stride, sign, tolerance)
                    start, trailing = free - size - (1 - is_on) * above, on + is_on * in_turn
                    frame = Frame(
                        start, size, free, row, end, stop, trailing, parent, depth, since, -1
                    )
                    top = _push(stack, top, frame)
                break
            on, row = on + (highest > tolerance), row + 1
        else:
            trail.before[end] = on
            _write_map(rows, trail, pool, end, on, found, regions)
            found.kinds[parent] = REGION
            regions += 1
        # Take the next cell that is not empty and not deferred.
        while True:
            if top == 0:
                return nodes, regions
            top -= 1
            frame = _peek(stack, top)
            start, size, free, row, end, stop, on, parent, depth, since, choice = frame
            if choice < 0:
                _record(found, nodes, parent, pool, stack, top)
                cuts = 1
            else:
                start, size, free, cuts = _cut_out_winner(
                    rows, trail, pool, stack, top, found, nodes, frame
                )
                if choice < rows.group[row] and (cuts or not size):
                    stack.frames[top, 10] = choice + 1
                    top += 1
                if not size:
                    continue
                trail.rows[on] = row + choice - 1
                row, on = row + rows.group[row], on + (choice > 0)
                depth, since = depth + min(cuts, 1), since + min(cuts, 1)
                if not cuts:
                    break
            parent, nodes = nodes + cuts - 1, nodes + cuts
            limit = policy.soft_regions if end == switches else policy.hard_regions
            if regions < limit and depth < policy.max_cuts:
                break
            found.kinds[parent] = DEFERRED
    return nodes, regions

"""Bounding, on a cell, where the first largest output can change."""

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.regions.kernels.lanes import LANES, copy_scaled, load, multiply_add, store, subtract
from unrectify.regions.kernels.polytope import Vertices, evaluate
from unrectify.regions.kernels.reduction import Scratch, Span, clear, padded
from unrectify.regions.kernels.system import Rows, Trail, substitute

# A plane that confines the ties stays this far from them, in unit coordinates. A thinner cell would
# have close pairs of vertices, and its cuts would often need exact arithmetic.
_MARGIN = 1e-4


@inlined
def _add_row(rows: Rows, row: int, head: int, stride: int, weight: float, sums: np.ndarray) -> None:
    """Add a multiple of a row to a dense one, whose coefficients are of the rows from ``head``."""
    begin, count = rows.begin[row], rows.last[row] - rows.first[row]
    for lane in range(0, stride, LANES):
        store(sums, lane, multiply_add(weight, load(rows.numbers, begin + lane), load(sums, lane)))
    source, target, whole = begin + stride, stride + rows.first[row] - head, count & -LANES
    for i in range(0, whole, LANES):
        term = load(rows.numbers, source + i)
        store(sums, target + i, multiply_add(weight, term, load(sums, target + i)))
    for i in range(whole, count):
        sums[np.uint64(target + i)] += weight * rows.numbers[np.uint64(source + i)]


@inlined
def _value(rows: Rows, row: int, head: int, stride: int, values: np.ndarray) -> float:
    """A row's value, given a point and then the h of the rows from ``head``."""
    begin, shift, value = rows.begin[row], rows.first[row] - head, 0.0
    for i in range(stride):
        value += rows.numbers[np.uint64(begin + i)] * values[np.uint64(i)]
    for i in range(stride, stride + rows.last[row] - rows.first[row]):
        value += rows.numbers[np.uint64(begin + i)] * values[np.uint64(shift + i)]
    return value


@inlined
def leader_at_centre(
    rows: Rows, trail: Trail, pool: Vertices, start: int, size: int, span: Span, values: np.ndarray
) -> int:
    """The first largest output at the cell's mean vertex. No other can lead on the whole cell."""
    stride, head, row = pool.stride, span.head, span.head
    clear(values, 0, padded(stride + span.end - head) + stride)
    for vertex in range(start, start + size):
        for lane in range(0, stride, LANES):
            point = load(pool.points, vertex * stride + lane)
            store(values, lane, multiply_add(1 / size, point, load(values, lane)))
    while row < span.end:
        winner, largest = row, 0.0
        for member in range(row, row + rows.group[row]):
            value = _value(rows, member, head, stride, values)
            if value > largest:
                winner, largest = member, value
        values[stride + winner - head], row = largest, row + rows.group[row]
    leader, largest = span.end, -np.inf
    for output in range(span.end, span.stop):
        value = 0.0
        if head < span.end:
            value = _value(rows, output, head, stride, values)
        else:
            substitute(rows, trail, output, stride, span.known, values, stride)
            for axis in range(stride):
                value += values[axis] * values[stride + axis]
        if value > largest + rows.tolerance[output] + rows.tolerance[leader]:
            leader, largest = output, value
    return leader


@outlined
def _bound_gap(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    pool: Vertices,
    span: Span,
    ours: int,
    theirs: int,
    gap: np.ndarray,
) -> None:
    """Write an affine form that is at least one output less another, by backward substitution.

    An h with a positive coefficient is replaced by its chord, and any other by a share of its z.
    Those of a group are replaced by the ends of its range.
    """
    stride, head, row = pool.stride, span.head, span.end - 1
    clear(gap, 0, padded(stride + span.end - head) + stride)
    if head == span.end:
        substitute(rows, trail, ours, stride, span.known, gap, 0)
        substitute(rows, trail, theirs, stride, span.known, gap, stride)
        subtract(gap, 0, stride, gap, 0, stride)
        return
    _add_row(rows, ours, head, stride, 1.0, gap)
    _add_row(rows, theirs, head, stride, -1.0, gap)
    while row >= head:
        weight, members = gap[stride + row - head], rows.group[row]
        floor, ceiling = scratch.floor[row - head], scratch.ceiling[row - head]
        if members > 1:
            for member in range(row - members + 1, row):
                ceiling = max(ceiling, scratch.ceiling[member - head])
            gap[pool.dimension] += weight * (ceiling if weight > 0 else max(floor, 0.0))
        elif weight != 0.0:
            slope = ceiling / (ceiling - floor)
            if weight > 0:
                gap[pool.dimension] -= weight * slope * floor
            else:  # Any slope from 0 to 1 is valid. This one leans to the unit's likelier piece.
                slope = min(1.0, max(0.0, 3 * slope - 1))
            _add_row(rows, row, head, stride, weight * slope, gap)
        row -= members


@outlined
def count_rivals(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    pool: Vertices,
    start: int,
    size: int,
    span: Span,
    clearance: float,
) -> int:
    """How many outputs may take the lead from the one that has it at the centre: 0, 1 or else 2.

    The span must be a system whose switches a refold has just bounded, or have none. An earlier
    output is a rival if it may come within ``clearance`` tolerances, a later one if it may pass.
    With one rival, ``scratch.numbers`` starts with two forms that are positive on all their ties.
    """
    stride, planes, gap = pool.stride, scratch.numbers, scratch.numbers[2 * pool.stride :]
    leader, rival = leader_at_centre(rows, trail, pool, start, size, span, gap), -1
    for output in range(span.end, span.stop):
        if output != leader:
            tolerance = rows.tolerance[output] + rows.tolerance[leader]
            _bound_gap(rows, trail, scratch, pool, span, output, leader, gap)
            most = evaluate(pool, start, size, gap, 0)[1]
            if not most <= (-clearance * tolerance if output < leader else tolerance):
                if rival >= 0:
                    return 2
                rival = output
                copy_scaled(gap, 0, 1.0, planes, 0, stride)
    if rival < 0:
        return 0
    _bound_gap(rows, trail, scratch, pool, span, leader, rival, gap)
    copy_scaled(gap, 0, 1.0, planes, stride, stride)
    for at in range(0, 2 * stride, stride):
        margin = 2 * clearance * (rows.tolerance[rival] + rows.tolerance[leader])
        for axis in range(pool.dimension):
            margin += _MARGIN * abs(planes[at + axis])
        planes[at + pool.dimension] += margin
    return 1

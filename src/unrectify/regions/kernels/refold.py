"""Folding a system again on a smaller cell, which drops the units that are stable there."""

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.propagation.relaxation import relu_zonotope
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.lanes import (
    BLOCK,
    LANES,
    copy_scaled,
    load,
    multiply_add,
    parts_by_sign,
    splat,
    subtract,
    total,
)
from unrectify.regions.kernels.polytope import Vertices, evaluate
from unrectify.regions.kernels.reduction import (
    TILE,
    Scratch,
    Span,
    accumulate,
    clear,
    handle_of,
    padded,
    reduce_tile,
    start_reducing,
    starts_tile,
)
from unrectify.regions.kernels.system import Rows, Trail

_KEPT_ANYWAY, _KEPT_SHARE = 24, 0.25  # Bounding stops once more rows than this have been kept.
_PATIENT_SHARE = 0.5  # The same share, where bounds on the outputs are wanted.
WORTH_IT = 0.8  # The largest share of the rows that a refold may leave.
_relu_zonotope = inlined(relu_zonotope)


@inlined
def _swing(scratch: Scratch, coefficients: int, kept: int) -> tuple[float, float]:
    """How far the kept rows' h can move a reduced row down and up."""
    downs, ups, whole = splat(0.0), splat(0.0), kept & -LANES
    for column in range(0, whole, LANES):
        negative, positive = parts_by_sign(load(scratch.numbers, coefficients + column))
        ceilings = load(scratch.ceiling, column)
        downs, ups = multiply_add(negative, ceilings, downs), multiply_add(positive, ceilings, ups)
    down, up = total(downs), total(ups)
    for column in range(np.uint64(whole), np.uint64(kept)):
        swing = scratch.numbers[np.uint64(coefficients) + column] * scratch.ceiling[column]
        down, up = down + min(swing, 0.0), up + max(swing, 0.0)
    return down, up


@inlined
def _relax(scratch: Scratch, stride: int, at: int, width: int, kept: int) -> float:
    """Write the relaxed row after a reduced one, and return the reach of its noise symbols."""
    terms = np.uint64(0)
    for column in range(np.uint64(kept)):
        weight = scratch.numbers[np.uint64(at + stride) + column]
        scratch.weights[terms], scratch.terms[terms] = weight, scratch.kept[column]
        terms += np.uint64(weight != 0.0)
    relaxed = at + width
    clear(scratch.numbers, relaxed, width)
    copy_scaled(scratch.numbers, at, 1.0, scratch.numbers, relaxed, stride)
    accumulate(scratch, relaxed, 0, width, np.int64(terms))
    downs, ups = splat(0.0), splat(0.0)
    for column in range(relaxed + stride, relaxed + width, LANES):
        negative, positive = parts_by_sign(load(scratch.numbers, column))
        downs, ups = multiply_add(1.0, negative, downs), multiply_add(1.0, positive, ups)
    return total(ups) - total(downs)


@inlined
def _append(
    rows: Rows, old: int, new: int, numbers: np.ndarray, at: int, stride: int, base: int, count: int
) -> None:
    """Make ``new`` of the numbers at ``at``: a form, and coefficients from the row ``base`` on."""
    first, last = 0, count
    while first < last and numbers[at + stride + last - 1] == 0.0:
        last -= 1
    while first < last and numbers[at + stride + first] == 0.0:
        first += 1
    begin = rows.begin[new]
    end = begin + stride + last - first
    if new + 2 >= len(rows.begin):
        raise BufferFullError("rows")
    if end + LANES > len(rows.numbers):
        raise BufferFullError("coefficients")
    copy_scaled(numbers, at, 1.0, rows.numbers, begin, stride)
    copy_scaled(numbers, at + stride + first, 1.0, rows.numbers, begin + stride, last - first)
    rows.first[new], rows.last[new], rows.begin[new + 1] = base + first, base + last, end
    rows.tolerance[new], rows.group[new] = rows.tolerance[old], rows.group[old]


@inlined
def _enclose(
    pool: Vertices,
    scratch: Scratch,
    relaxed: int,
    width: int,
    free: int,
    kept: int,
    rivals: int,
    least: float,
    most: float,
) -> int:
    """Write the relaxed h of the last ``rivals`` kept rows at ``free``; return the next free place.

    One row gets the ReLU's zonotope, and a group is enclosed by its range alone.
    Its rows have equal coefficients everywhere, so the first stands for their sum.
    """
    reach, numbers = padded(pool.stride + kept), scratch.numbers
    if rivals == 1:
        slope, radius = _relu_zonotope(least, most)
        clear(numbers, free + width, reach - width)
        copy_scaled(numbers, relaxed, slope, numbers, free, width)
        middle = radius
    else:
        clear(numbers, free, 2 * reach)
        middle, radius = (most + max(least, 0.0)) / 2, (most - max(least, 0.0)) / 2
    numbers[free + pool.dimension] += middle
    numbers[free + pool.stride + kept - rivals] = radius
    for column in range(kept - rivals, kept):
        scratch.kept[column] = handle_of(free if column == kept - rivals else free + reach, reach)
    return free + min(rivals, 2) * reach


@inlined
def _bound_group(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    pool: Vertices,
    start: int,
    size: int,
    span: Span,
    row: int,
    free: int,
    used: int,
    tiled: int,
) -> tuple[int, float, float]:
    """Reduce and bound each row of a group, at intervals of two widths from ``free``.

    Returns the member with the highest lower bound, or -1 if none can be positive; that bound; and
    how far the member can stray from its affine form. The ``tile`` starts at the row ``tiled``.
    """
    stride, width = pool.stride, padded(pool.stride + used)
    leader, floor, leader_stray = -1, -np.inf, 0.0
    for member in range(rows.group[row]):
        at, tolerance = free + 2 * member * width, rows.tolerance[row + member]
        clear(scratch.numbers, at, width)
        terms, stray = 0, np.inf
        if row < tiled + TILE:
            copy_scaled(scratch.tile, (row - tiled) * width, 1.0, scratch.numbers, at, width)
        else:
            terms, stray = start_reducing(rows, trail, scratch, span, row + member, stride, at)
            accumulate(scratch, at, 0, BLOCK, terms)
        least, most = evaluate(pool, start, size, scratch.numbers, at)
        scratch.maxima[member] = 0.0
        if most + stray <= tolerance:  # Half the rows are plainly off, and can stop here.
            continue
        if terms:
            accumulate(scratch, at, BLOCK, width, terms)
        down, up = _swing(scratch, at + stride, used)
        least, most = least + down, most + up
        if most > tolerance and least < -tolerance:
            slack = _relax(scratch, stride, at, width, used)
            if up > down:
                low, high = evaluate(pool, start, size, scratch.numbers, at + width)
                least, most = max(least, low - slack), min(most, high + slack)
        if most > tolerance:
            scratch.maxima[member] = most
            if least > floor:
                leader, floor, leader_stray = member, least, max(up, -down)
    return leader, floor, leader_stray


@inlined
def _may_lead(
    scratch: Scratch,
    pool: Vertices,
    start: int,
    size: int,
    rival: int,
    leader: int,
    used: int,
    tolerance: float,
) -> bool:
    """Whether the reduced row at ``rival`` may exceed that at ``leader``.

    Their ranges alone would never settle that for rows that move together, or that are equal. The
    gap between them takes the place of the rival's relaxed row.
    """
    width = padded(pool.stride + used)
    gap = rival + width
    clear(scratch.numbers, gap, width)
    subtract(scratch.numbers, rival, leader, scratch.numbers, gap, width)
    _, most = evaluate(pool, start, size, scratch.numbers, gap)
    return most + _swing(scratch, gap + pool.stride, used)[1] > tolerance


@inlined
def _carry_over(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    span: Span,
    stride: int,
    begin: int,
    on: int,
    kept: int,
    free: int,
) -> None:
    """Keep all rows from ``begin`` on, the outputs among them, without bounding them."""
    shift = span.stop + kept - begin
    for row in range(begin, span.stop):
        trail.before[row], scratch.kept_before[row] = on, kept + row - begin
        scratch.origin[kept + row - begin] = row
        first, last = rows.first[row], rows.last[row]
        numbers, at, base, count = rows.numbers, rows.begin[row], first + shift, last - first
        if first < begin:
            numbers, at, base = scratch.numbers, free, span.stop
            count = scratch.kept_before[max(last, span.head)]
            clear(numbers, at, padded(stride + count))
            terms, _ = start_reducing(rows, trail, scratch, span, row, stride, at)
            accumulate(scratch, at, 0, padded(stride + count), terms)
        _append(rows, row, row + shift, numbers, at, stride, base, count)


@outlined
def refold(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    pool: Vertices,
    start: int,
    size: int,
    span: Span,
    is_patient: bool,
) -> tuple[int, bool]:
    """Fold a span on a cell. Returns the new system's switch rows, or -1 if it would gain little.

    Bounds loosen with depth. Once too many rows are kept, the rest are carried over as they are.
    The second result says that none was. If it ``is_patient``, bounding goes on for longer, and a
    system whose rows were all bounded is written however little it gains.
    """
    stride, on, kept, used, free, row = pool.stride, span.known, 0, 0, 0, span.head
    tiled, share = -TILE, _PATIENT_SHARE if is_patient else _KEPT_SHARE
    while row < span.end and kept <= _KEPT_ANYWAY + share * (row - span.head):
        trail.before[row], scratch.kept_before[row] = on, kept
        members = rows.group[row]
        for member in range(row, row + members):
            used = max(used, scratch.kept_before[max(rows.last[member], span.head)])
        width = padded(stride + used)
        if row >= tiled + TILE and starts_tile(rows, trail, span, row):
            tiled = row if reduce_tile(rows, trail, scratch, span, row, stride, width) else tiled
        leader, floor, stray = _bound_group(
            rows, trail, scratch, pool, start, size, span, row, free, used, tiled
        )
        rivals, ceiling, at = 0, 0.0, free + 2 * leader * width
        for member in range(members):
            place = free + 2 * member * width
            tolerance = max(rows.tolerance[row + member], rows.tolerance[row + max(leader, 0)])
            if member == leader or (
                scratch.maxima[member] > max(floor, 0.0)
                and _may_lead(scratch, pool, start, size, place, at, used, tolerance)
            ):
                rivals, ceiling = rivals + 1, max(ceiling, scratch.maxima[member])
            else:
                scratch.maxima[member] = 0.0
        if rivals == 1 and floor >= -rows.tolerance[row + leader]:
            trail.rows[on], scratch.strays[on] = row + leader, stray
            scratch.on[on] = handle_of(at, stride + used)
            on, free = on + 1, at + width
        elif rivals:
            for member in range(members):
                if scratch.maxima[member] > 0.0:
                    old, new, place = row + member, span.stop + kept, free + 2 * member * width
                    _append(rows, old, new, scratch.numbers, place, stride, span.stop, used)
                    rows.group[new], scratch.origin[kept] = rivals, old
                    scratch.floor[kept], scratch.ceiling[kept] = floor, scratch.maxima[member]
                    kept += 1
            free += (2 * members - 1) * width
            free = _enclose(pool, scratch, at + width, width, free, kept, rivals, floor, ceiling)
        row += members
    remaining, is_bounded = kept + span.end - row, row == span.end
    if remaining > WORTH_IT * (span.end - span.head) and not (is_patient and is_bounded):
        return -1, False
    _carry_over(rows, trail, scratch, span, stride, row, on, kept, free)
    return remaining, is_bounded

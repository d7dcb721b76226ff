"""Folding a system again on a smaller cell, which drops the units that are stable there."""

from typing import Any, NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.propagation.relaxation import relu_zonotope
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.lanes import LANES, copy_scaled, load, multiply_add, splat, store
from unrectify.regions.kernels.polytope import Vertices, evaluate
from unrectify.regions.kernels.system import Rows, Trail, substitute

BLOCK = 4 * LANES
_PLACE_BITS = 32  # The low bits of a handle hold the place, and the high ones the width.
_PLACE = (1 << _PLACE_BITS) - 1
_KEPT_ANYWAY, _KEPT_SHARE = 24, 0.25  # Bounding stops once more rows than this have been kept.
_WORTH_IT = 0.8  # The largest share of the rows that a refold may leave.
_relu_zonotope = inlined(relu_zonotope)


class Scratch(NamedTuple):
    """Dense rows in ``numbers``, each an affine form and one coefficient for each kept row.

    A *reduced* row gives a z exactly, in terms of the kept rows' h. A *relaxed* row encloses a z
    or an h: its coefficients multiply noise symbols. A row's *handle* packs its place and
    its width, a multiple of BLOCK that never shrinks from one row to the next.
    """

    numbers: np.ndarray
    on: np.ndarray  # The handle of the reduced z of each trail entry that is always on,
    strays: np.ndarray  # and how far it can stray from its affine form.
    kept: np.ndarray  # The handle of each kept row's relaxed h,
    ceiling: np.ndarray  # its largest h,
    origin: np.ndarray  # and the old row that it was.
    kept_before: np.ndarray  # For each old row, how many rows before it were kept.
    terms: np.ndarray  # The handles of the rows about to be summed,
    weights: np.ndarray  # and their weights.
    maxima: np.ndarray  # An upper bound on each row of the current group.


class Span(NamedTuple):
    """What is refolded: switches from ``head`` to ``end``, then outputs up to ``stop``.

    The first ``known`` entries of the trail precede it. The new system begins at ``stop``.
    """

    head: int
    end: int
    stop: int
    known: int


@inlined
def _handle(place: int, width: int) -> int:
    return width << _PLACE_BITS | place


@inlined
def _padded(width: int) -> int:
    return (width + BLOCK - 1) // BLOCK * BLOCK


@inlined
def _clear(numbers: np.ndarray, at: int, width: int) -> None:
    if at + width > len(numbers):
        raise BufferFullError("scratch")
    for column in range(at, at + width, LANES):
        store(numbers, column, splat(0.0))


@inlined
def _accumulate(scratch: Scratch, at: int, begin: int, width: int, count: int) -> None:
    """Add the listed terms to some columns of the row at ``at``, one block at a time."""
    numbers, first = scratch.numbers, 0
    for column in range(begin, width, BLOCK):
        while first < count and scratch.terms[first] >> _PLACE_BITS <= column:
            first += 1
        to = at + column
        a, b = load(numbers, to), load(numbers, to + LANES)
        c, d = load(numbers, to + 2 * LANES), load(numbers, to + 3 * LANES)
        for term in range(np.uint64(first), np.uint64(count)):
            weight, source = splat(scratch.weights[term]), (scratch.terms[term] & _PLACE) + column
            a = multiply_add(weight, load(numbers, source), a)
            b = multiply_add(weight, load(numbers, source + LANES), b)
            c = multiply_add(weight, load(numbers, source + 2 * LANES), c)
            d = multiply_add(weight, load(numbers, source + 3 * LANES), d)
        store(numbers, to, a)
        store(numbers, to + LANES, b)
        store(numbers, to + 2 * LANES, c)
        store(numbers, to + 3 * LANES, d)


@inlined
def _start_reducing(
    rows: Rows, trail: Trail, scratch: Scratch, span: Span, row: int, stride: int, at: int
) -> tuple[Any, float]:
    """Write what a row takes from known and from kept rows, and list its terms from the others.

    Returns the number of terms, and how far the row can stray from its affine form.
    """
    substitute(rows, trail, row, stride, span.known, scratch.numbers, at)
    first, last = max(rows.first[row], span.head), rows.last[row]
    if first >= last:
        return 0, 0.0
    columns, count, stray = rows.begin[row] + stride - rows.first[row], np.uint64(0), 0.0
    for kept in range(np.uint64(scratch.kept_before[first]), np.uint64(scratch.kept_before[last])):
        weight = rows.numbers[np.uint64(columns + scratch.origin[kept])]
        scratch.numbers[np.uint64(at + stride) + kept] = weight
        stray += abs(weight) * scratch.ceiling[kept]
    for entry in range(np.uint64(trail.before[first]), np.uint64(trail.before[last])):
        weight = rows.numbers[np.uint64(columns + trail.rows[entry])]
        if weight != 0.0:
            scratch.weights[count], scratch.terms[count] = weight, scratch.on[entry]
            count += np.uint64(1)
            stray += abs(weight) * scratch.strays[entry]
    return np.int64(count), stray


@inlined
def _swing(scratch: Scratch, coefficients: int, kept: int) -> tuple[float, float, Any]:
    """How far the kept rows' h can move a reduced row down and up. Lists them as terms."""
    terms, down, up = np.uint64(0), 0.0, 0.0
    for column in range(np.uint64(kept)):
        weight = scratch.numbers[np.uint64(coefficients) + column]
        swing = weight * scratch.ceiling[column]
        down, up = down + min(swing, 0.0), up + max(swing, 0.0)
        scratch.weights[terms], scratch.terms[terms] = weight, scratch.kept[column]
        terms += np.uint64(weight != 0.0)
    return down, up, np.int64(terms)


@inlined
def _relax(scratch: Scratch, stride: int, at: int, width: int, terms: int) -> float:
    """Write the relaxed row after a reduced one, and return the reach of its noise symbols."""
    relaxed, slack = at + width, 0.0
    _clear(scratch.numbers, relaxed, width)
    copy_scaled(scratch.numbers, at, 1.0, scratch.numbers, relaxed, stride)
    _accumulate(scratch, relaxed, 0, width, terms)
    for column in range(np.uint64(relaxed + stride), np.uint64(relaxed + width)):
        slack += abs(scratch.numbers[column])
    return slack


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
    reach, numbers = _padded(pool.stride + kept), scratch.numbers
    if rivals == 1:
        slope, radius = _relu_zonotope(least, most)
        _clear(numbers, free + width, reach - width)
        copy_scaled(numbers, relaxed, slope, numbers, free, width)
        middle = radius
    else:
        _clear(numbers, free, 2 * reach)
        middle, radius = (most + max(least, 0.0)) / 2, (most - max(least, 0.0)) / 2
    numbers[free + pool.dimension] += middle
    numbers[free + pool.stride + kept - rivals] = radius
    for column in range(kept - rivals, kept):
        scratch.kept[column] = _handle(free if column == kept - rivals else free + reach, reach)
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
) -> tuple[int, float, float]:
    """Reduce and bound each row of a group, at intervals of two widths from ``free``.

    Returns the member with the highest lower bound, or -1 if none can be positive; that bound; and
    how far the member can stray from its affine form.
    """
    stride, width = pool.stride, _padded(pool.stride + used)
    leader, floor, leader_stray = -1, -np.inf, 0.0
    for member in range(rows.group[row]):
        at, tolerance = free + 2 * member * width, rows.tolerance[row + member]
        _clear(scratch.numbers, at, width)
        terms, stray = _start_reducing(rows, trail, scratch, span, row + member, stride, at)
        _accumulate(scratch, at, 0, BLOCK, terms)
        least, most = evaluate(pool, start, size, scratch.numbers, at)
        scratch.maxima[member] = 0.0
        if most + stray <= tolerance:  # Half the rows are plainly off, and can stop here.
            continue
        _accumulate(scratch, at, BLOCK, width, terms)
        down, up, terms = _swing(scratch, at + stride, used)
        least, most = least + down, most + up
        if most > tolerance and least < -tolerance:
            slack = _relax(scratch, stride, at, width, terms)
            if terms:
                low, high = evaluate(pool, start, size, scratch.numbers, at + width)
                least, most = max(least, low - slack), min(most, high + slack)
        if most > tolerance:
            scratch.maxima[member] = most
            if least > floor:
                leader, floor, leader_stray = member, least, max(up, -down)
    return leader, floor, leader_stray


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
            _clear(numbers, at, _padded(stride + count))
            terms, _ = _start_reducing(rows, trail, scratch, span, row, stride, at)
            _accumulate(scratch, at, 0, _padded(stride + count), terms)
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
) -> int:
    """Fold a span on a cell. Returns the new system's switch rows, or -1 if it would gain little.

    Bounds loosen with depth. Once too many rows are kept, the rest are carried over as they are.
    """
    stride, on, kept, used, free, row = pool.stride, span.known, 0, 0, 0, span.head
    while row < span.end and kept <= _KEPT_ANYWAY + _KEPT_SHARE * (row - span.head):
        trail.before[row], scratch.kept_before[row] = on, kept
        members = rows.group[row]
        for member in range(row, row + members):
            used = max(used, scratch.kept_before[max(rows.last[member], span.head)])
        width = _padded(stride + used)
        leader, floor, stray = _bound_group(
            rows, trail, scratch, pool, start, size, span, row, free, used
        )
        rivals, ceiling = 0, 0.0
        for member in range(members):
            if member == leader or scratch.maxima[member] > max(floor, 0.0):
                rivals, ceiling = rivals + 1, max(ceiling, scratch.maxima[member])
            else:
                scratch.maxima[member] = 0.0
        at = free + 2 * leader * width
        if rivals == 1 and floor >= -rows.tolerance[row + leader]:
            trail.rows[on], scratch.strays[on] = row + leader, stray
            scratch.on[on] = _handle(at, width)
            on, free = on + 1, at + width
        elif rivals:
            for member in range(members):
                if scratch.maxima[member] > 0.0:
                    old, new, place = row + member, span.stop + kept, free + 2 * member * width
                    _append(rows, old, new, scratch.numbers, place, stride, span.stop, used)
                    rows.group[new], scratch.origin[kept] = rivals, old
                    scratch.ceiling[kept] = scratch.maxima[member]
                    kept += 1
            free += (2 * members - 1) * width
            free = _enclose(pool, scratch, at + width, width, free, kept, rivals, floor, ceiling)
        row += members
    remaining = kept + span.end - row
    if remaining > _WORTH_IT * (span.end - span.head):
        return -1
    _carry_over(rows, trail, scratch, span, stride, row, on, kept, free)
    return remaining

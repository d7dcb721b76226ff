"""The sums of a refold, which write a row in terms of the rows that are kept."""

from typing import Any, NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.lanes import (
    BLOCK,
    LANES,
    PAIR,
    load_block,
    load_pair,
    multiply_add,
    splat,
    store,
)
from unrectify.regions.kernels.system import Rows, Trail, substitute

TILE = 4  # Rows that are reduced together. Their sums and one term fit in the registers.
_TILE_TERMS = 16  # Rows with fewer terms gain nothing from a tile.
_PLACE_BITS = 32  # The low bits of a handle hold the place, and the high ones the width.
_PLACE = (1 << _PLACE_BITS) - 1


class Scratch(NamedTuple):
    """Dense rows in ``numbers``, each an affine form and one coefficient for each kept row.

    A *reduced* row gives a z exactly, in terms of the kept rows' h. A *relaxed* row encloses a z
    or an h: its coefficients multiply noise symbols. A row's *handle* packs its place and
    its width, which never shrinks from one row to the next. Zeros pad it to whole blocks.
    """

    numbers: np.ndarray
    on: np.ndarray  # The handle of the reduced z of each trail entry that is always on,
    strays: np.ndarray  # and how far it can stray from its affine form.
    kept: np.ndarray  # The handle of each kept row's relaxed h,
    ceiling: np.ndarray  # its largest h,
    floor: np.ndarray  # its least z, or that of its group's leader,
    origin: np.ndarray  # and the old row that it was.
    kept_before: np.ndarray  # For each old row, how many rows before it were kept.
    terms: np.ndarray  # The handles of the rows about to be summed,
    weights: np.ndarray  # and their weights.
    maxima: np.ndarray  # An upper bound on each row of the current group.
    tile: np.ndarray  # Rows that were reduced together, ahead of their turn.


class Span(NamedTuple):
    """What is refolded: switches from ``head`` to ``end``, then outputs up to ``stop``.

    The first ``known`` entries of the trail precede it. The new system begins at ``stop``.
    """

    head: int
    end: int
    stop: int
    known: int


@inlined
def handle_of(place: int, width: int) -> int:
    return width << _PLACE_BITS | place


@inlined
def padded(width: int) -> int:
    return (width + BLOCK - 1) // BLOCK * BLOCK


@inlined
def clear(numbers: np.ndarray, at: int, width: int) -> None:
    if at + width > len(numbers):
        raise BufferFullError("scratch")
    for column in range(at, at + width, LANES):
        store(numbers, column, splat(0.0))


@inlined
def accumulate(scratch: Scratch, at: int, begin: int, width: int, count: Any) -> None:
    """Add the listed terms to some columns of the row at ``at``, one block at a time."""
    numbers, first = scratch.numbers, 0
    for column in range(begin, width, BLOCK):
        while first < count and scratch.terms[first] >> _PLACE_BITS <= column:
            first += 1
        total = load_block(numbers, at + column)
        for term in range(np.uint64(first), np.uint64(count)):
            source = load_block(numbers, (scratch.terms[term] & _PLACE) + column)
            total = multiply_add(scratch.weights[term], source, total)
        store(numbers, at + column, total)


@inlined
def _write_known_and_kept(
    rows: Rows,
    trail: Trail,
    scratch: Scratch,
    span: Span,
    row: int,
    stride: int,
    target: np.ndarray,
    at: int,
) -> float:
    """Write what a row takes from known and kept rows, and return how far the kept can move it."""
    substitute(rows, trail, row, stride, span.known, target, at)
    first, last = max(rows.first[row], span.head), max(rows.last[row], span.head)
    columns, stray = rows.begin[row] + stride - rows.first[row], 0.0
    for kept in range(np.uint64(scratch.kept_before[first]), np.uint64(scratch.kept_before[last])):
        weight = rows.numbers[np.uint64(columns + scratch.origin[kept])]
        target[np.uint64(at + stride) + kept] = weight
        stray += abs(weight) * scratch.ceiling[kept]
    return stray


@inlined
def _entries_on(rows: Rows, trail: Trail, span: Span, row: int) -> tuple[Any, Any]:
    """The run of the trail that a row reads, past the known entries."""
    first, last = max(rows.first[row], span.head), max(rows.last[row], span.head)
    return np.uint64(trail.before[first]), np.uint64(trail.before[last])


@inlined
def start_reducing(
    rows: Rows, trail: Trail, scratch: Scratch, span: Span, row: int, stride: int, at: int
) -> tuple[Any, float]:
    """Write what a row takes from known and from kept rows, and list its terms from the others.

    Returns the number of terms, and how far the row can stray from its affine form.
    """
    stray = _write_known_and_kept(rows, trail, scratch, span, row, stride, scratch.numbers, at)
    columns, count = rows.begin[row] + stride - rows.first[row], np.uint64(0)
    first, last = _entries_on(rows, trail, span, row)
    for entry in range(first, last):  # It has no branch, since a convolution's zeros are scattered.
        weight = rows.numbers[np.uint64(columns + trail.rows[entry])]
        scratch.weights[count], scratch.terms[count] = weight, entry
        count += np.uint64(weight != 0.0)
    for term in range(count):
        listed = np.uint64(scratch.terms[term])
        stray += abs(scratch.weights[term]) * scratch.strays[listed]
        scratch.terms[term] = scratch.on[listed]
    return np.int64(count), stray


@inlined
def starts_tile(rows: Rows, trail: Trail, span: Span, row: int) -> bool:
    """Whether the next rows are single switches that all read the same long run of the trail."""
    first, last = _entries_on(rows, trail, span, row)
    if row + TILE > span.end or last - first < _TILE_TERMS:
        return False
    for other in range(row, row + TILE):
        is_alike = rows.first[other] == rows.first[row] and rows.last[other] == rows.last[row]
        if rows.group[other] > 1 or not is_alike:
            return False
    return True


@inlined
def reduce_tile(
    rows: Rows, trail: Trail, scratch: Scratch, span: Span, row: int, stride: int, width: int
) -> bool:
    """Reduce four rows into ``tile``, unless most of their weights are zero.

    One row's sum waits on memory. Four rows share each load, as in a matrix product.
    """
    first, last = _entries_on(rows, trail, span, row)
    length = rows.begin[row + 1] - rows.begin[row]
    columns, used = rows.begin[row] + stride - rows.first[row], 0
    for entry in range(first, first + np.uint64(_TILE_TERMS)):
        used += rows.numbers[np.uint64(columns + trail.rows[entry])] != 0.0
    if 2 * used < _TILE_TERMS:
        return False
    tile = scratch.tile
    clear(tile, 0, TILE * width)
    for member in range(TILE):
        _write_known_and_kept(
            rows, trail, scratch, span, row + member, stride, tile, member * width
        )
    for column in range(0, width, PAIR):
        while first < last and scratch.on[first] >> _PLACE_BITS <= column:
            first += np.uint64(1)
        a, b = load_pair(tile, column), load_pair(tile, width + column)
        c, d = load_pair(tile, 2 * width + column), load_pair(tile, 3 * width + column)
        for entry in range(first, last):
            source = load_pair(scratch.numbers, (scratch.on[entry] & _PLACE) + column)
            at = columns + trail.rows[entry]
            a = multiply_add(rows.numbers[np.uint64(at)], source, a)
            b = multiply_add(rows.numbers[np.uint64(at + length)], source, b)
            c = multiply_add(rows.numbers[np.uint64(at + 2 * length)], source, c)
            d = multiply_add(rows.numbers[np.uint64(at + 3 * length)], source, d)
        store(tile, column, a)
        store(tile, width + column, b)
        store(tile, 2 * width + column, c)
        store(tile, 3 * width + column, d)
    return True

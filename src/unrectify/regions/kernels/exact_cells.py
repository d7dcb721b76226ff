"""Batches of exact cells, stored with the planes of their facets."""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import kernel, outlined
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.exact import Exact, split_exactly
from unrectify.regions.kernels.lanes import bit_count, lowest_bit
from unrectify.regions.kernels.polytope import Vertices, append_cell, bits_in_use, load_cell


class Facets(NamedTuple):
    """Bit k of cell i stands for ``planes[starts[i] + k]``. ``errors`` has one for each vertex."""

    planes: np.ndarray
    starts: np.ndarray
    errors: np.ndarray


@outlined
def append_exact_cell(
    pool: Vertices,
    exact: Exact,
    start: int,
    size: int,
    target: Vertices,
    starts: np.ndarray,
    facets: Facets,
    cell: int,
) -> None:
    """Store a cell, with its facets numbered from 0."""
    append_cell(pool, start, size, target, starts, cell)
    words, first, count = pool.words, starts[cell], 0
    for vertex in range(size):
        facets.errors[first + vertex] = exact.errors[start + vertex]
        for word in range(words):
            target.masks[(first + vertex) * words + word] = 0
    for word in range(words):
        used = bits_in_use(pool, start, size, word)
        if facets.starts[cell] + count + bit_count(used) > len(facets.planes):
            raise BufferFullError("facets")
        for vertex in range(size):
            bits = pool.masks[(start + vertex) * words + word]
            while bits:
                new = count + bit_count(used & ((bits & -bits) - 1))
                target.masks[(first + vertex) * words + (new >> 6)] |= 1 << (new & 63)
                bits &= bits - 1
        while used:
            for axis in range(pool.dimension + 1):
                plane = exact.planes[64 * word + lowest_bit(used), axis]
                facets.planes[facets.starts[cell] + count, axis] = plane
            count, used = count + 1, used & (used - 1)
    facets.starts[cell + 1] = facets.starts[cell] + count


@kernel
def clip_exact_cells(
    source: Vertices,
    starts: np.ndarray,
    facets: Facets,
    chosen: np.ndarray,
    planes: np.ndarray,
    pool: Vertices,
    exact: Exact,
    target: Vertices,
    target_starts: np.ndarray,
    target_facets: Facets,
) -> None:
    """Keep the part of each chosen cell where its own plane is positive, which may be empty."""
    target_starts[0] = target_facets.starts[0] = 0
    for i in range(len(chosen)):
        cell = chosen[i]
        size, known = load_cell(source, starts, cell, pool), facets.starts[cell]
        bit = facets.starts[cell + 1] - known  # The new plane follows the cell's facets.
        if bit >= len(exact.planes):
            raise BufferFullError("words")
        for vertex in range(size):
            exact.errors[vertex] = facets.errors[starts[cell] + vertex]
        for axis in range(pool.dimension + 1):
            for facet in range(bit):
                exact.planes[facet, axis] = facets.planes[known + facet, axis]
            exact.planes[bit, axis] = planes[i, axis]
        below, on, above = split_exactly(pool, exact, 0, size, bit, size)
        start, size = size + below, on + above
        append_exact_cell(pool, exact, start, size, target, target_starts, target_facets, i)

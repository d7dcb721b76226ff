"""Cutting cells with exact sign tests, for where float64 cannot tell the sides of a plane apart.

An *exact cell* is the true intersection of its float64 planes, so it is always a polytope. A vertex
that lies on a cutting plane counts as below it, as if the plane had moved by an infinitesimal.
Every vertex is therefore on exactly d facets, and some facets may have no area. Vertices keep
rounded coordinates, each with a proven bound on its error.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.regions.kernels import polytope
from unrectify.regions.kernels.buffers import BufferFullError, StoppedError
from unrectify.regions.kernels.determinants import Minors, coordinate, expand, last_value, set_row
from unrectify.regions.kernels.lanes import lowest_bit
from unrectify.regions.kernels.polytope import Vertices, copy_vertex, find_partners, write_crossing

# Bounds the rounding of a solved coordinate, of an interpolated one and, relative to the sum of a
# form's absolute coefficients, of its value at a vertex. None takes more than 16 roundings.
VERTEX_ROUNDING = 2.0**-48
LEAST_VALUE = 1e-300  # Bounds what underflow can take from a form's value.


@functools.cache
def cube_sides(dimension: int) -> np.ndarray:
    """The planes of the cube's facets, in the order of the bits that ``write_cube`` sets."""
    return np.column_stack([np.kron(np.eye(dimension), [[1], [-1]]) + 0.0, np.ones(2 * dimension)])


class Exact(NamedTuple):
    """What exact cuts need beside a pool of vertices."""

    planes: np.ndarray  # The plane of each mask bit.
    errors: np.ndarray  # For each vertex, the largest error of a coordinate.
    allowed: float  # A vertex with a larger error is solved from its planes.
    path: np.ndarray  # The nodes of a tree of cuts that lead to the current cell.
    minors: Minors

    @classmethod
    def beside(cls, pool: Vertices, allowed: float = 0.0) -> "Exact":
        dimension, bits = pool.dimension, 64 * pool.words
        planes = np.zeros((bits, dimension + 1))
        planes[: 2 * dimension] = cube_sides(dimension)
        errors, path = np.empty(len(pool.values)), np.empty(bits, np.int64)
        return cls(planes, errors, allowed, path, Minors.for_dimension(dimension))


@outlined
def _set_facet_rows(pool: Vertices, exact: Exact, vertex: int) -> None:
    row = 0
    for word in range(pool.words):
        bits = pool.masks[vertex * pool.words + word]
        while bits:
            set_row(exact.minors, row, exact.planes, 64 * word + lowest_bit(bits))
            row, bits = row + 1, bits & (bits - 1)


@inlined
def _find_values(
    pool: Vertices, exact: Exact, start: int, count: int, bit: int
) -> tuple[float, float]:
    """Fill ``values`` for a plane, with true signs.

    A value is off by at most the first result times its vertex's error, plus the second result.
    """
    dimension, slope = pool.dimension, 0.0
    for axis in range(dimension):
        slope += abs(exact.planes[bit, axis])
    rounding = VERTEX_ROUNDING * (slope + abs(exact.planes[bit, dimension])) + LEAST_VALUE
    for vertex in range(start, start + count):
        value = 0.0
        for axis in range(dimension + 1):
            value += exact.planes[bit, axis] * pool.points[vertex * pool.stride + axis]
        # The factor 2 covers the rounding of the error bound itself.
        if abs(value) <= 2 * (slope * exact.errors[vertex] + rounding):
            _set_facet_rows(pool, exact, vertex)
            exponent = set_row(exact.minors, dimension, exact.planes, bit)
            expand(exact.minors, dimension + 1)
            scaled = last_value(exact.minors)
            value = max(abs(math.ldexp(scaled, exponent)), LEAST_VALUE)
            value = value if scaled > 0 else -value
        pool.values[vertex - start] = value
    return slope, rounding


@inlined
def _settle_crossing(
    pool: Vertices, exact: Exact, start: int, a: int, b: int, to: int, slope: float, rounding: float
) -> None:
    """Bound the error of a vertex that was interpolated on an edge, or else solve it."""
    length, inherited = 0.0, max(exact.errors[start + a], exact.errors[start + b])
    for axis in range(pool.dimension):
        ends = (start + a) * pool.stride + axis, (start + b) * pool.stride + axis
        length = max(length, abs(pool.points[ends[0]] - pool.points[ends[1]]))
    # The place along the edge is off by at most the values' error over their true difference.
    error = slope * inherited + rounding
    share = error / max(pool.values[a] - pool.values[b] - 2 * error, error)
    exact.errors[to] = inherited + share * length + VERTEX_ROUNDING
    if not exact.errors[to] <= exact.allowed:
        _set_facet_rows(pool, exact, to)
        expand(exact.minors, pool.dimension)
        for axis in range(pool.dimension):
            place = coordinate(exact.minors, axis)
            pool.points[to * pool.stride + axis] = min(1.0, max(-1.0, place))
        exact.errors[to] = VERTEX_ROUNDING


@inlined
def _copy(pool: Vertices, exact: Exact, vertex: int, to: int) -> None:
    copy_vertex(pool, vertex, pool, to)
    exact.errors[to] = exact.errors[vertex]


@outlined
def split_exactly(
    pool: Vertices, exact: Exact, start: int, count: int, bit: int, to: int
) -> tuple[int, int, int]:
    """Cut an exact cell by the plane of an unused bit, with the layout of ``split``.

    Where the plane misses the cell, one side has no vertex.
    """
    limit = len(pool.values) - count
    if to >= limit:
        raise BufferFullError("pool")
    slope, rounding = _find_values(pool, exact, start, count, bit)
    below = above = 0
    for vertex in range(count):
        pool.below[below] = pool.above[above] = vertex
        below += pool.values[vertex] < 0
        above += pool.values[vertex] > 0
    for i in range(below):
        _copy(pool, exact, start + pool.below[i], to + i)
    end = to + below
    for i in range(above):
        if pool.stop[0]:
            raise StoppedError
        a = pool.above[i]
        for j in range(find_partners(pool, start + a, to, below)):
            if end >= limit:
                raise BufferFullError("pool")
            b = pool.below[pool.partners[j]]
            write_crossing(pool, start, a, b, end)
            pool.masks[end * pool.words + (bit >> 6)] |= 1 << (bit & 63)
            _settle_crossing(pool, exact, start, a, b, end, slope, rounding)
            end += 1
    for i in range(above):
        _copy(pool, exact, start + pool.above[i], end + i)
    return below, end - to - below, above


@inlined
def bit_of_depth(pool: Vertices, exact: Exact, depth: int) -> int:
    """Along a path of cuts, each depth has its own bit, after those of the cube."""
    if 2 * pool.dimension + depth >= len(exact.planes):
        raise BufferFullError("words")
    return 2 * pool.dimension + depth


@outlined
def follow_path(
    pool: Vertices,
    exact: Exact,
    planes: np.ndarray,
    first: int,
    depth: int,
    start: int,
    size: int,
    to: int,
) -> tuple[int, int, int]:
    """The exact cell at the end of ``exact.path``: its start, size and the next free place.

    The given cell must be exact after ``first`` nodes of the path. If ``first`` is 0, the cube is
    taken instead. A cell that only rounding had made shrinks to a point.
    """
    if first == 0:
        if to + (1 << pool.dimension) > len(pool.values):
            raise BufferFullError("pool")
        start, size = to, polytope.write_cube(pool, to)
        to += size
        for vertex in range(start, to):
            exact.errors[vertex] = 0.0
    for step in range(depth):
        bit = bit_of_depth(pool, exact, step)
        for axis in range(pool.dimension + 1):
            exact.planes[bit, axis] = planes[exact.path[step], axis]
        if step < first:
            continue
        below, on, above = split_exactly(pool, exact, start, size, bit, to)
        if above:
            # Only the part above is kept, so it moves down over what is no longer needed.
            target = start if first == 0 else to
            for vertex in range(on + above):
                _copy(pool, exact, to + below + vertex, target + vertex)
            start, size, to = target, on + above, target + on + above
        else:
            highest = 0
            for vertex in range(size):
                highest = vertex if pool.values[vertex] > pool.values[highest] else highest
            start, size = start + highest, 1
    return start, size, to

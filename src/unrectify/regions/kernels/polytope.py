"""Convex cells as vertices with facet masks, and cutting them by a plane."""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.regions.kernels import lanes
from unrectify.regions.kernels.buffers import BufferFullError, StoppedError, stop_flag
from unrectify.regions.kernels.lanes import LANES, bit_count, load, multiply_add, splat, store

# A cut is made in floating point only if rounding cannot change it. See ``_is_ambiguous``.
CLEAR_OF_TOLERANCE = 1e3  # In tolerances.
_CLEAR_OF_PLANE = 1e-6  # This and the next are shares of a form's norm.
_EVALUATION_ROUNDING = 2.0**-51


class Vertices(NamedTuple):
    """A pool of vertices. A cell is a run of them, given by its start and its count.

    A vertex is ``stride`` doubles: its coordinates, a 1, and zeros up to whole vectors, so that an
    affine form is a dot product. Its ``words`` mask words have a bit for each facet that it is on.
    """

    dimension: int
    stride: int
    words: int
    points: np.ndarray
    masks: np.ndarray
    values: np.ndarray  # Scratch, as are the rest: the last form evaluated on a cell.
    below: np.ndarray
    above: np.ndarray
    partners: np.ndarray
    stop: np.ndarray  # Another thread sets this flag to end the work.

    @classmethod
    def empty(cls, dimension: int, count: int, words: int) -> "Vertices":
        stride = stride_of(dimension)
        below, above, partners = np.empty((3, count), np.int64)
        arrays = lanes.aligned(count * stride), np.empty(count * words, np.int64), np.empty(count)
        return cls(dimension, stride, words, *arrays, below, above, partners, stop_flag())


def stride_of(dimension: int) -> int:
    return (dimension // LANES + 1) * LANES


@inlined
def write_cube(pool: Vertices, to: int) -> int:
    """Write [-1, 1]^d, from which every cell is cut, and return its number of vertices."""
    for corner in range(1 << pool.dimension):
        vertex = to + corner
        for word in range(pool.words):
            pool.masks[vertex * pool.words + word] = 0
        for axis in range(pool.stride):
            pool.points[vertex * pool.stride + axis] = 1.0 if axis == pool.dimension else 0.0
        for axis in range(pool.dimension):
            side = (corner >> axis) & 1
            pool.points[vertex * pool.stride + axis] = 2.0 * side - 1.0
            pool.masks[vertex * pool.words] |= 1 << (2 * axis + side)
    return 1 << pool.dimension


@inlined
def norm_of(pool: Vertices, forms: np.ndarray, at: int) -> float:
    """The sum of a form's absolute coefficients, which is the most that it reaches on the cube."""
    norm = 0.0
    for axis in range(pool.dimension + 1):
        norm += abs(forms[at + axis])
    return norm


@inlined
def evaluate(
    pool: Vertices, start: int, count: int, forms: np.ndarray, at: int
) -> tuple[float, float]:
    """Fill ``values`` with a form's value at each vertex, and return the least and the largest."""
    least, most = np.inf, -np.inf
    head, tail = load(forms, at), load(forms, at + pool.stride - LANES)
    for vertex in range(count):
        point = (start + vertex) * pool.stride
        terms = multiply_add(head, load(pool.points, point), splat(0.0))
        if pool.stride > LANES:
            terms = multiply_add(tail, load(pool.points, point + pool.stride - LANES), terms)
        if pool.stride > 2 * LANES:
            terms = multiply_add(load(forms, at + LANES), load(pool.points, point + LANES), terms)
        value = lanes.total(terms)
        pool.values[vertex] = value
        least = value if value < least else least
        most = value if value > most else most
    return least, most


@inlined
def copy_vertex(source: Vertices, vertex: int, target: Vertices, to: int) -> None:
    store(target.points, to * source.stride, load(source.points, vertex * source.stride))
    for lane in range(LANES, source.stride, LANES):
        coordinates = load(source.points, vertex * source.stride + lane)
        store(target.points, to * source.stride + lane, coordinates)
    target.masks[to * source.words] = source.masks[vertex * source.words]
    for word in range(1, source.words):
        target.masks[to * source.words + word] = source.masks[vertex * source.words + word]


@inlined
def append_cell(
    pool: Vertices, start: int, size: int, target: Vertices, starts: np.ndarray, cell: int
) -> None:
    if starts[cell] + size > len(target.values):
        raise BufferFullError("cells")
    for vertex in range(size):
        copy_vertex(pool, start + vertex, target, starts[cell] + vertex)
    starts[cell + 1] = starts[cell] + size


@inlined
def load_cell(source: Vertices, starts: np.ndarray, cell: int, pool: Vertices) -> int:
    """Copy one cell of a batch to the start of a pool, and return its number of vertices."""
    size = starts[cell + 1] - starts[cell]
    if size > len(pool.values):
        raise BufferFullError("pool")
    for vertex in range(size):
        copy_vertex(source, starts[cell] + vertex, pool, vertex)
    return size


@inlined
def shared_facets(pool: Vertices, a: int, b: int) -> int:
    count = 0
    for word in range(pool.words):
        count += bit_count(pool.masks[a * pool.words + word] & pool.masks[b * pool.words + word])
    return count


@inlined
def _no_third_vertex(pool: Vertices, start: int, count: int, a: int, b: int) -> bool:
    """The full edge test: a and b alone lie on all the facets that they share."""
    on_all = 0
    for other in range(start, start + count):
        missing = 0
        for word in range(pool.words):
            shared = pool.masks[a * pool.words + word] & pool.masks[b * pool.words + word]
            missing |= shared & ~pool.masks[other * pool.words + word]
        on_all += missing == 0
    return on_all == 2


@inlined
def bits_in_use(pool: Vertices, start: int, count: int, word: int) -> int:
    bits = 0
    for vertex in range(start, start + count):
        bits |= pool.masks[vertex * pool.words + word]
    return bits


@inlined
def _unused_bit(pool: Vertices, start: int, count: int) -> tuple[int, int]:
    for word in range(pool.words):
        used = bits_in_use(pool, start, count, word)
        if used != -1:
            return word, ~used & (used + 1)
    raise BufferFullError("words")


@inlined
def write_crossing(pool: Vertices, start: int, a: int, b: int, to: int) -> None:
    """Where the edge from a to b meets the plane. Starting at the nearer end loses least."""
    near, far = (a, b) if abs(pool.values[a]) < abs(pool.values[b]) else (b, a)
    share = splat(pool.values[near] / (pool.values[near] - pool.values[far]))
    for lane in range(0, pool.stride, LANES):
        origin = load(pool.points, (start + near) * pool.stride + lane)
        end = load(pool.points, (start + far) * pool.stride + lane)
        edge = multiply_add(splat(-1.0), origin, end)
        store(pool.points, to * pool.stride + lane, multiply_add(share, edge, origin))
    for word in range(pool.words):
        first, second = (start + a) * pool.words + word, (start + b) * pool.words + word
        pool.masks[to * pool.words + word] = pool.masks[first] & pool.masks[second]


@inlined
def find_partners(pool: Vertices, vertex: int, first: int, count: int) -> int:
    """List those of a run of vertices that share d - 1 facets with one vertex."""
    found, needed = 0, pool.dimension - 1
    if pool.words == 1:
        mask, others = pool.masks[vertex], pool.masks[first : first + count]
        for other in range(len(others)):
            pool.partners[np.uint64(found)] = other
            found += bit_count(mask & others[other]) >= needed
    else:
        for other in range(count):
            pool.partners[found] = other
            found += shared_facets(pool, vertex, first + other) >= needed
    return found


@inlined
def _is_ambiguous(
    pool: Vertices, count: int, nearest: float, tolerance: float, norm: float
) -> bool:
    """Whether rounding could make a cut inconsistent, given the nearest value past the tolerance.

    Vertices within the tolerance are snapped onto the plane. That gives a polytope only if they
    truly lie on it, which shows as a wide gap to all other values. An edge with both ends near the
    plane meets it at a place that rounding decides.
    """
    if nearest <= CLEAR_OF_TOLERANCE * tolerance or tolerance < _EVALUATION_ROUNDING * norm:
        return True
    near = 0
    if nearest <= _CLEAR_OF_PLANE * norm:
        for vertex in range(count):
            near += abs(pool.values[vertex]) <= _CLEAR_OF_PLANE * norm
    return near > 1


@outlined
def split(
    pool: Vertices, start: int, count: int, tolerance: float, norm: float, to: int
) -> tuple[int, int, int]:
    """Cut a cell where the form that was last evaluated on it, of this ``norm_of``, is zero.

    From ``to`` on come the vertices below the plane, those on it, and those above it; their
    counts are returned. Each side is thus one run, and the two runs overlap. The counts are all
    zero if the cut needs exact arithmetic.
    """
    limit = len(pool.values) - count
    if to >= limit:
        raise BufferFullError("pool")
    word, bit = _unused_bit(pool, start, count)
    below, above, nearest = 0, 0, np.inf
    for vertex in range(count):
        value = pool.values[vertex]
        pool.below[below] = pool.above[above] = vertex
        below += value < -tolerance
        above += value > tolerance
        distance = abs(value) if abs(value) > tolerance else np.inf
        nearest = distance if distance < nearest else nearest
    if not (below and above) or _is_ambiguous(pool, count, nearest, tolerance, norm):
        return 0, 0, 0
    for i in range(below):
        copy_vertex(pool, start + pool.below[i], pool, to + i)
    end = to + below
    if below + above < count:
        for vertex in range(count):
            if abs(pool.values[vertex]) <= tolerance:
                copy_vertex(pool, start + vertex, pool, end)
                end += 1
    for i in range(above):
        if pool.stop[0]:
            raise StoppedError
        a = pool.above[i]
        # The d facets of a simple vertex are independent, so any d - 1 of them make an edge.
        is_simple = shared_facets(pool, start + a, start + a) == pool.dimension
        for j in range(find_partners(pool, start + a, to, below)):
            b = pool.below[pool.partners[j]]
            if is_simple or _no_third_vertex(pool, start, count, start + a, start + b):
                if end >= limit:
                    raise BufferFullError("pool")
                write_crossing(pool, start, a, b, end)
                end += 1
    for vertex in range(to + below, end):
        pool.masks[vertex * pool.words + word] |= bit
    for i in range(above):
        copy_vertex(pool, start + pool.above[i], pool, end + i)
    return below, end - to - below, above

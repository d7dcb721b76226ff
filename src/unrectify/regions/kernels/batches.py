"""Operations on many cells at once. Cell i is the vertices from starts[i] to starts[i + 1]."""

import numpy as np

from unrectify.numerics.compiling import inlined, kernel
from unrectify.regions.kernels import polytope
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.lanes import bit_count, lowest_bit
from unrectify.regions.kernels.polytope import Vertices, evaluate, norm_of, shared_facets, split
from unrectify.regions.kernels.volume import is_facet, tally_facets


@kernel
def clip_cells(
    source: Vertices,
    starts: np.ndarray,
    chosen: np.ndarray,
    planes: np.ndarray,
    may_snap: np.ndarray,
    pool: Vertices,
    form: np.ndarray,
    target: Vertices,
    target_starts: np.ndarray,
) -> bool:
    """Keep the part of each chosen cell where its own plane is not negative, which may be empty.

    Returns False, and gives up, if a cut needs exact arithmetic.
    """
    last = source.dimension + 1
    target_starts[0] = 0
    for i in range(len(chosen)):
        start, size = 0, polytope.load_cell(source, starts, chosen[i], pool)
        for axis in range(last):
            form[axis] = planes[i, axis]
        least, most = evaluate(pool, 0, size, form, 0)
        tolerance = planes[i, last]
        if least < -tolerance and most <= tolerance:
            size = 0
        elif least < -tolerance:
            below, on, above = split(pool, 0, size, tolerance, norm_of(pool, form, 0), size)
            if not above or (below + above < size and not may_snap[i]):
                return False
            start, size = size + below, on + above
        polytope.append_cell(pool, start, size, target, target_starts, i)
    return True


@kernel
def extremes(
    cells: Vertices, starts: np.ndarray, forms: np.ndarray, least: np.ndarray, most: np.ndarray
) -> None:
    """The range of ``forms[i, j]`` on the cell i."""
    for cell in range(len(forms)):
        for j in range(forms.shape[1]):
            low, high = np.inf, -np.inf
            for vertex in range(starts[cell], starts[cell + 1]):
                value = 0.0
                for axis in range(cells.dimension + 1):
                    value += forms[cell, j, axis] * cells.points[vertex * cells.stride + axis]
                low, high = min(low, value), max(high, value)
            least[cell, j], most[cell, j] = low, high


@inlined
def _cross(cells: Vertices, origin: int, a: int, b: int) -> float:
    """Twice the signed area of a triangle of vertices."""
    p, o, i, j = cells.points, origin * cells.stride, a * cells.stride, b * cells.stride
    return (p[i] - p[o]) * (p[j + 1] - p[o + 1]) - (p[i + 1] - p[o + 1]) * (p[j] - p[o])


@kernel
def order_polygons(
    cells: Vertices, starts: np.ndarray, order: np.ndarray, areas: np.ndarray
) -> None:
    """List each polygon's vertices anticlockwise, by following shared edges, and find its area."""
    for cell in range(len(areas)):
        start, end, area = starts[cell], starts[cell + 1], 0.0
        for vertex in range(start, end):
            order[vertex] = vertex
        for place in range(start + 1, end):
            for other in range(place, end):
                if shared_facets(cells, order[place - 1], order[other]):
                    order[place], order[other] = order[other], order[place]
                    break
            area += _cross(cells, start, order[place - 1], order[place]) / 2
        if area < 0:
            for step in range((end - start) // 2):
                a, b = start + step, end - 1 - step
                order[a], order[b] = order[b], order[a]
        areas[cell] = abs(area)


@kernel
def facet_centres(
    cells: Vertices,
    starts: np.ndarray,
    members: np.ndarray,
    tally: np.ndarray,
    owners: np.ndarray,
    centres: np.ndarray,
) -> int:
    """The mean vertex of every facet of every cell. Returns how many facets there are."""
    count = 0
    for cell in range(len(starts) - 1):
        size = starts[cell + 1] - starts[cell]
        for i in range(size):
            members[i] = starts[cell] + i
        tally_facets(cells, members, 0, size, tally)
        for word in range(cells.words):
            bits = polytope.bits_in_use(cells, starts[cell], size, word)
            for _ in range(bit_count(bits)):
                bit = 64 * word + lowest_bit(bits)
                bits &= bits - 1
                if not is_facet(cells, members, 0, size, tally, bit, size):
                    continue
                if count >= len(owners):
                    raise BufferFullError("facets")
                owners[count] = cell
                for axis in range(cells.dimension):
                    sum_ = 0.0
                    for i in range(size, size + tally[bit]):
                        sum_ += cells.points[members[i] * cells.stride + axis]
                    centres[count, axis] = sum_ / tally[bit]
                count += 1
    return count

"""Making the cuts of a search, and recording them as a tree."""

from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, outlined
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.exact import (
    LEAST_VALUE,
    Exact,
    bit_of_depth,
    follow_path,
    split_exactly,
)
from unrectify.regions.kernels.polytope import CLEAR_OF_TOLERANCE, Vertices, norm_of, split

INNER, REGION, DEFERRED, DROPPED = 0, 1, 2, 3


class Found(NamedTuple):
    """The tree of cuts in preorder, and the regions' maps.

    A node's cell is its parent's, where the node's plane is not negative. A plane is d + 1
    coefficients and then its tolerance. For a deferred node, ``systems`` has the first row of the
    system that the search had come to there, and the row after its last switch.
    """

    planes: np.ndarray
    parents: np.ndarray
    kinds: np.ndarray
    maps: np.ndarray
    systems: np.ndarray


class Cell(NamedTuple):
    """A run of vertices in a pool, and the node of the tree that it belongs to."""

    start: int
    size: int
    free: int  # The first unused vertex.
    node: int
    is_exact: int  # Once a cut has needed exact arithmetic, all cuts below it take that too.


@inlined
def record(
    found: Found, node: int, parent: int, forms: np.ndarray, at: int, tolerance: float
) -> None:
    if node >= len(found.kinds):
        raise BufferFullError("nodes")
    last = found.planes.shape[1] - 1
    for axis in range(last):
        found.planes[node, axis] = forms[at + axis]
    found.planes[node, last] = tolerance
    found.parents[node], found.kinds[node] = parent, INNER


@outlined
def exact_cell(pool: Vertices, exact: Exact, found: Found, cell: Cell) -> tuple[Cell, int]:
    """The cell made again from its planes, unless it is exact, and the bit for its next cut."""
    depth, node = 0, cell.node
    while node >= 0:
        depth, node = depth + 1, found.parents[node]
    bit, node = bit_of_depth(pool, exact, depth), cell.node
    for step in range(depth - 1, -1, -1):
        exact.path[step], node = node, found.parents[node]
    start, size, free = follow_path(
        pool, exact, found.planes, depth * cell.is_exact, depth, cell.start, cell.size, cell.free
    )
    return Cell(start, size, free, cell.node, 1), bit


@inlined
def _is_flat(pool: Vertices, found: Found, node: int, start: int, size: int) -> bool:
    """Whether some vertices all lie on one plane on the way to a node, but for rounding."""
    while node >= 0:
        height = norm = 0.0
        for axis in range(pool.dimension + 1):
            norm += abs(found.planes[node, axis])
        for vertex in range(start, start + size):
            value = 0.0
            for axis in range(pool.dimension + 1):
                value += found.planes[node, axis] * pool.points[vertex * pool.stride + axis]
            height = max(height, abs(value))
        if height < min(found.planes[node, pool.dimension + 1], TOLERANCE * norm):
            return True
        node = found.parents[node]
    return False


@outlined
def _cut_exactly(
    pool: Vertices,
    exact: Exact,
    found: Found,
    cell: Cell,
    forms: np.ndarray,
    at: int,
    tolerance: float,
) -> tuple[int, int, int, int]:
    """Where the parts start, and the numbers of vertices below the plane, on it and above it.

    Where many boundaries meet in a point, rounding can push the tip of a narrow wedge a little past
    it. Such a tip is no region: it is flat, and would not exist had the cuts come in another order.
    """
    cell, bit = exact_cell(pool, exact, found, cell)
    for axis in range(pool.dimension + 1):
        exact.planes[bit, axis] = forms[at + axis]
    below, on, above = split_exactly(pool, exact, cell.start, cell.size, bit, cell.free)
    lowest = highest = 0.0
    for vertex in range(cell.size):
        lowest, highest = min(lowest, pool.values[vertex]), max(highest, pool.values[vertex])
    if above and lowest >= -LEAST_VALUE:  # The plane only touches the cell, so nothing is below it.
        return cell.free + below, 0, 0, on + above
    # No region takes a tip over, so it must be tiny even where the form is mostly tolerance.
    rounding = min(tolerance, TOLERANCE * norm_of(pool, forms, at))
    if below and above and min(highest, -lowest) < CLEAR_OF_TOLERANCE * rounding:
        if highest < -lowest and _is_flat(pool, found, cell.node, cell.free + below, on + above):
            return cell.free, below + on, 0, 0
        if highest > -lowest and _is_flat(pool, found, cell.node, cell.free, below + on):
            return cell.free + below, 0, 0, on + above
    return cell.free, below, on, above


@inlined
def cut(
    pool: Vertices,
    exact: Exact,
    found: Found,
    cell: Cell,
    forms: np.ndarray,
    at: int,
    tolerance: float,
) -> tuple[Cell, Cell]:
    """The parts of a cell below and above the form that was last evaluated on it.

    Both still name the whole cell's node. Exact arithmetic may find one of them to be empty.
    """
    to, below, on, above = cell.free, 0, 0, 0
    if not cell.is_exact:
        norm = norm_of(pool, forms, at)
        below, on, above = split(pool, cell.start, cell.size, tolerance, norm, to)
    is_exact = int(above == 0)
    if is_exact:
        to, below, on, above = _cut_exactly(pool, exact, found, cell, forms, at, tolerance)
    free = to + below + on + above
    return (
        Cell(to, below + on, free, cell.node, is_exact),
        Cell(to + below, on + above, free, cell.node, is_exact),
    )

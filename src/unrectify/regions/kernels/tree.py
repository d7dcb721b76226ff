"""Walking a tree of cuts: locating points, and making the regions' cells again.

Nodes are in preorder, and ``spans[i]`` counts the nodes of the subtree at i. Several trees may
follow one another. ``leaves`` lists the nodes that are regions, in order.
"""

import numpy as np

from unrectify.numerics.compiling import inlined, kernel
from unrectify.regions.kernels import polytope
from unrectify.regions.kernels.buffers import BufferFullError
from unrectify.regions.kernels.exact import Exact, bit_of_depth, follow_path
from unrectify.regions.kernels.exact_cells import Facets, append_exact_cell
from unrectify.regions.kernels.polytope import Vertices, append_cell, evaluate, norm_of, split

# What ``replay`` remembers of an ancestor: its node, where its subtree ends, and its cell. Also the
# child that last cut that cell, with the size and the end of the part that the child left over.
_NODE, _END, _START, _SIZE, _FREE, _IS_EXACT, _CHILD, _REST_SIZE, _REST_FREE = range(9)
ANCESTOR_FIELDS = _REST_FREE + 1

# The planes, the spans, and either the leaves or each node's region, which is -1 for none.
Tree = tuple[np.ndarray, np.ndarray, np.ndarray]

_FIRST_SLACK = 1e-4  # In tolerances, as is the most.
_SLACK_GROWTH = 16.0
_MOST_SLACK = 10.0


@kernel
def count_spans(parents: np.ndarray, spans: np.ndarray) -> None:
    for node in range(len(parents)):
        spans[node] = 1
    for node in range(len(parents) - 1, 0, -1):
        spans[parents[node]] += spans[node]


@inlined
def _descend(tree: Tree, point: np.ndarray, avoid: int, slack: float) -> int:
    planes, spans, regions = tree
    node, dimension = 0, len(point)
    while node < len(spans):
        value = planes[node, dimension] + slack * planes[node, dimension + 1]
        for axis in range(dimension):
            value += planes[node, axis] * point[axis]
        if value < 0:
            node += spans[node]
        elif regions[node] >= 0 and regions[node] != avoid:
            return regions[node]
        else:
            node += 1
    return -1


@kernel
def locate(tree: Tree, points: np.ndarray, avoid: np.ndarray, result: np.ndarray) -> None:
    """For each point the region that holds it, other than the one to avoid, or -1.

    Rounding may leave a point in no cell. The planes are then relaxed by growing multiples of
    their tolerances.
    """
    for i in range(len(points)):
        slack, result[i] = 0.0, -1
        while result[i] < 0 and slack <= _MOST_SLACK:
            result[i] = _descend(tree, points[i], avoid[i], slack)
            slack = max(_FIRST_SLACK, slack * _SLACK_GROWTH)


@inlined
def _enter(
    ancestors: np.ndarray, depth: int, node: int, end: int, cell: tuple[int, int, int, int]
) -> None:
    if depth >= len(ancestors):
        raise BufferFullError("depth")
    entry = ancestors[depth]
    entry[_NODE], entry[_END], entry[_CHILD] = node, end, -1
    entry[_START], entry[_SIZE], entry[_FREE], entry[_IS_EXACT] = cell


@inlined
def _cut_in_floats(
    planes: np.ndarray, node: int, pool: Vertices, parent: np.ndarray, form: np.ndarray
) -> tuple[int, int, int]:
    """A node's cell from its parent's. Its size is 0 if that needs exact arithmetic."""
    start, size, free, sibling = parent[_START], parent[_SIZE], parent[_FREE], parent[_CHILD]
    last = pool.dimension + 1
    tolerance = planes[node, last]
    is_rest = sibling >= 0 and tolerance == planes[sibling, last]
    for axis in range(last):
        form[axis] = planes[node, axis]
        is_rest = is_rest and form[axis] == -planes[sibling, axis]
    if is_rest:
        return free, parent[_REST_SIZE], parent[_REST_FREE]
    norm = norm_of(pool, form, 0)
    if norm == form[last - 1]:  # A tree's root holds everywhere.
        return start, size, free
    evaluate(pool, start, size, form, 0)
    below, on, above = split(pool, start, size, tolerance, norm, free)
    end = free + below + on + above
    parent[_CHILD], parent[_REST_SIZE], parent[_REST_FREE] = node, below + on, end
    return free + below, on + above, end


@kernel
def replay(
    tree: Tree,
    pool: Vertices,
    exact: Exact,
    ancestors: np.ndarray,
    form: np.ndarray,
    target: Vertices,
    starts: np.ndarray,
    facets: Facets,
    is_exact: np.ndarray,
) -> None:
    """Repeat the cuts that lead to some leaves, in order, and write their cells.

    From the first ambiguous cut on, a path is followed exactly, and ``is_exact`` tells for
    which cells that happened. If ``facets`` is not empty, all cells are exact and it is filled too.
    """
    planes, spans, leaves = tree
    size, all_exact = polytope.write_cube(pool, 0), len(facets.starts) > 1
    _enter(ancestors, 0, -1, len(spans), (0, size, size, 0))
    node = depth = cell = starts[0] = facets.starts[0] = 0
    while cell < len(leaves):
        if node + spans[node] <= leaves[cell]:
            node += spans[node]
            continue
        while ancestors[depth, _END] <= node:
            depth -= 1
        parent, start, size, free = ancestors[depth], 0, 0, 0
        if not (all_exact or parent[_IS_EXACT]):
            start, size, free = _cut_in_floats(planes, node, pool, parent, form)
        is_exact[cell] = size == 0
        if size == 0:
            bit_of_depth(pool, exact, depth)
            for step in range(depth):
                exact.path[step] = ancestors[step + 1, _NODE]
            exact.path[depth], first, parent[_CHILD] = node, depth * parent[_IS_EXACT], -1
            start, size, free = follow_path(
                pool, exact, planes, first, depth + 1, parent[_START], parent[_SIZE], parent[_FREE]
            )
        if node != leaves[cell]:
            depth += 1
            state = start, size, free, int(is_exact[cell])
            _enter(ancestors, depth, node, node + spans[node], state)
        elif all_exact:
            append_exact_cell(pool, exact, start, size, target, starts, facets, cell)
        else:
            append_cell(pool, start, size, target, starts, cell)
        cell += node == leaves[cell]
        node += 1

"""Walking a tree of cuts: locating points, and making the regions' cells again.

Nodes are in preorder, and ``spans[i]`` counts the nodes of the subtree at i. Several trees may
follow one another. ``leaves`` lists the nodes that are regions, in order.
"""

import numpy as np

from unrectify.regions.kernels.compiling import OutOfRoomError, inlined, kernel
from unrectify.regions.kernels.polytope import Vertices, copy_vertex, evaluate, split, write_cube

_FIRST_SLACK = 1e-4
_SLACK_GROWTH = 16.0
_MOST_SLACK = 10.0


@kernel
def count_spans(parents: np.ndarray, spans: np.ndarray) -> None:
    for node in range(len(parents)):
        spans[node] = 1
    for node in range(len(parents) - 1, 0, -1):
        spans[parents[node]] += spans[node]


@inlined
def _descend(
    planes: np.ndarray,
    spans: np.ndarray,
    regions: np.ndarray,
    point: np.ndarray,
    avoid: int,
    slack: float,
) -> int:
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
def locate(
    planes: np.ndarray,
    spans: np.ndarray,
    regions: np.ndarray,
    points: np.ndarray,
    avoid: np.ndarray,
    result: np.ndarray,
) -> None:
    """For each point the region that holds it, other than the one to avoid, or -1.

    Rounding may leave a point in no cell. The planes are then relaxed by growing multiples of
    their tolerances.
    """
    for i in range(len(points)):
        slack, result[i] = 0.0, -1
        while result[i] < 0 and slack <= _MOST_SLACK:
            result[i] = _descend(planes, spans, regions, points[i], avoid[i], slack)
            slack = max(_FIRST_SLACK, slack * _SLACK_GROWTH)


@inlined
def append_cell(
    pool: Vertices, start: int, size: int, target: Vertices, starts: np.ndarray, cell: int
) -> None:
    if starts[cell] + size > len(target.values):
        raise OutOfRoomError
    for vertex in range(size):
        copy_vertex(pool, start + vertex, target, starts[cell] + vertex)
    starts[cell + 1] = starts[cell] + size


@inlined
def _enter(path: np.ndarray, depth: int, end: int, start: int, size: int, free: int) -> None:
    if depth >= len(path):
        raise OutOfRoomError
    path[depth, 0], path[depth, 1], path[depth, 2], path[depth, 3] = end, start, size, free
    path[depth, 4] = -1


@kernel
def replay(
    planes: np.ndarray,
    spans: np.ndarray,
    leaves: np.ndarray,
    pool: Vertices,
    path: np.ndarray,
    form: np.ndarray,
    target: Vertices,
    starts: np.ndarray,
) -> None:
    """Repeat the cuts that lead to some leaves, in order, and write their cells.

    ``path`` holds, for each ancestor of the current node, where its subtree ends, its cell, and
    the child that last cut it with what that cut left over. The next child is usually that rest.
    """
    size = write_cube(pool)
    _enter(path, 0, len(spans), 0, size, size)
    node = depth = cell = starts[0] = 0
    last = pool.dimension + 1
    while cell < len(leaves):
        if node + spans[node] <= leaves[cell]:
            node += spans[node]
            continue
        while path[depth, 0] <= node:
            depth -= 1
        parent = path[depth]
        start, size, free, sibling = parent[1], parent[2], parent[3], parent[4]
        is_rest = sibling >= 0 and planes[node, last] == planes[sibling, last]
        for axis in range(last):
            form[axis] = planes[node, axis]
            is_rest = is_rest and form[axis] == -planes[sibling, axis]
        if is_rest:
            start, size, free = free, parent[5], parent[6]
        else:
            least, most = evaluate(pool, start, size, form, 0)
            if min(most, -least) > planes[node, last]:
                below, on, above = split(pool, start, size, planes[node, last], free)
                start, size, free = free + below, on + above, free + below + on + above
                parent[4], parent[5], parent[6] = node, below + on, free
        if node == leaves[cell]:
            append_cell(pool, start, size, target, starts, cell)
            cell += 1
        else:
            depth += 1
            _enter(path, depth, node + spans[node], start, size, free)
        node += 1

"""The nearest polytope of another class, by Wolfe's method inside a hierarchy of boxes."""

import math
from typing import NamedTuple

import numpy as np

from unrectify.numerics.compiling import inlined, kernel, outlined

_CONVERGED = 1e-12  # Of the squared distance.
_DEPENDENT = 1e-14  # A pivot this much smaller than its diagonal entry was is all rounding.
_MOST_ROUNDS = 200


class Hierarchy(NamedTuple):
    """A complete binary tree of boxes, where node n has the children 2n + 1 and 2n + 2.

    Leaf i holds the polytope ``members[i]``, whose vertices begin at that entry of ``starts``. A
    node's label is the class of all its polytopes, or -1 if they differ.
    """

    vertices: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    low: np.ndarray
    high: np.ndarray
    labels: np.ndarray


class Scratch(NamedTuple):
    """``nearest`` is the mean of the first rows of ``corral``, by ``weights``. All are moves from
    the point.
    """

    corral: np.ndarray
    weights: np.ndarray
    affine: np.ndarray
    system: np.ndarray
    nearest: np.ndarray
    stack: np.ndarray

    @classmethod
    def empty(cls, dimension: int) -> "Scratch":
        corral, system = np.empty((dimension + 1, dimension)), np.empty((dimension, dimension + 1))
        weights, affine = np.empty((2, dimension + 1))
        return cls(corral, weights, affine, system, np.empty(dimension), np.empty(128, np.int64))


@inlined
def _to_box(tree: Hierarchy, node: int, point: np.ndarray) -> float:
    """The squared distance, as everywhere below."""
    total = 0.0
    for axis in range(len(point)):
        total += (
            max(tree.low[node, axis] - point[axis], point[axis] - tree.high[node, axis], 0) ** 2
        )
    return total


@inlined
def _project(work: Scratch, count: int) -> bool:
    """Find the weights of the nearest point of the corral's affine hull, if they are unique."""
    corral, system, size = work.corral, work.system, count - 1
    for i in range(size):
        for j in range(count):
            total = 0.0
            for axis in range(corral.shape[1]):
                other = corral[j + 1, axis] if j < size else 0.0
                total += (corral[i + 1, axis] - corral[0, axis]) * (other - corral[0, axis])
            system[i, j] = total
        work.affine[i + 1] = system[i, i]
    for i in range(size):
        if not system[i, i] > _DEPENDENT * work.affine[i + 1]:
            return False
        for other in range(size):
            if other != i:
                factor = system[other, i] / system[i, i]
                for j in range(i, count):
                    system[other, j] -= factor * system[i, j]
    work.affine[0] = 1.0
    for i in range(size):
        work.affine[i + 1] = system[i, size] / system[i, i]
        work.affine[0] -= work.affine[i + 1]
    return True


@inlined
def _settle(work: Scratch, count: int) -> int:
    """Move to the nearest point of the corral's convex hull. Returns how many vertices it needs."""
    while _project(work, count):
        share, leaving = 1.0, -1
        for i in range(count):
            if work.affine[i] < 0 and work.weights[i] < share * (work.weights[i] - work.affine[i]):
                share, leaving = work.weights[i] / (work.weights[i] - work.affine[i]), i
        for i in range(count):
            work.weights[i] += share * (work.affine[i] - work.weights[i])
        if leaving < 0:
            return count
        count -= 1
        work.weights[leaving] = work.weights[count]
        for axis in range(work.corral.shape[1]):
            work.corral[leaving, axis] = work.corral[count, axis]
    return 0


@outlined
def _to_polytope(
    tree: Hierarchy, member: int, point: np.ndarray, work: Scratch, limit: float
) -> float:
    """The distance, or any value of at least ``limit`` if it is as far as that."""
    dimension, count, best = len(point), 0, math.inf
    for axis in range(dimension):
        work.nearest[axis] = tree.vertices[tree.starts[member], axis] - point[axis]
    for _ in range(_MOST_ROUNDS):
        least, chosen, length = math.inf, 0, 0.0
        for axis in range(dimension):
            length += work.nearest[axis] ** 2
        if count and not length < best:
            break
        best = length if count else best
        for vertex in range(tree.starts[member], tree.starts[member + 1]):
            along = 0.0
            for axis in range(dimension):
                along += (tree.vertices[vertex, axis] - point[axis]) * work.nearest[axis]
            if along < least:
                least, chosen = along, vertex
        if least > 0 and least * least >= limit * length:  # A plane keeps all of it that far away.
            return limit
        if length - least <= _CONVERGED * length or count > dimension:
            return length
        work.weights[count] = 0.0 if count else 1.0
        for axis in range(dimension):
            work.corral[count, axis] = tree.vertices[chosen, axis] - point[axis]
        count = _settle(work, count + 1)
        if not count:
            break
        for axis in range(dimension):
            work.nearest[axis] = 0.0
            for i in range(count):
                work.nearest[axis] += work.weights[i] * work.corral[i, axis]
    return best


@kernel
def find_nearest(
    tree: Hierarchy, points: np.ndarray, classes: np.ndarray, work: Scratch, distances: np.ndarray
) -> None:
    """Points in a row are close, so each starts from the leaf that was nearest to the last."""
    first_leaf, last, stack = len(tree.members) - 1, 0, work.stack
    for i in range(len(points)):
        stack[0], stack[1], height, best = 0, last, 2 if last else 1, math.inf
        while height:
            height -= 1
            node = stack[height]
            if tree.labels[node] == classes[i] or _to_box(tree, node, points[i]) >= best:
                continue
            if node >= first_leaf:
                found = _to_polytope(tree, tree.members[node - first_leaf], points[i], work, best)
                if found < best:
                    best, last = found, node
                continue
            left = 2 * node + 1
            is_nearer = _to_box(tree, left, points[i]) < _to_box(tree, left + 1, points[i])
            stack[height], stack[height + 1] = left + is_nearer, left + 1 - is_nearer
            height += 2
        distances[i] = math.sqrt(best)

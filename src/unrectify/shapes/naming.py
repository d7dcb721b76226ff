"""Naming a vertex by the cuts that it lies on and the regions that it belongs to.

Each region computes its own copy of a vertex, and the copies differ by rounding. They all lie on
the same cuts, however many units meet there. Two vertices of one region differ in some cut or some
side of the cube. So copies get equal names, and no coordinates are ever compared.

A name is the sum of a random 64-bit key for each thing in it.
"""

import numpy as np

from unrectify.domains.first_cell import FirstCell
from unrectify.numerics.compiling import kernel
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.geometry.cells import path_to
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.kernels.exact import cube_sides
from unrectify.support.budget import Budget

_LEAST_TOLERANCE = TOLERANCE / 16  # As a share of a plane's norm. It covers a vertex's rounding.
_BATCH = 1 << 18  # The points that are named between two looks at the budget.


def random_keys(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(1 << 64, size=count, dtype=np.uint64)


class Namer:
    """A point lies on a plane if it is within ``slack`` times the plane's tolerance."""

    def __init__(self, tree: CutTree, first: FirstCell, slack: float, budget: Budget) -> None:
        self.planes, self.spans, self.budget = tree.planes.copy(), tree.spans, budget
        floors = _LEAST_TOLERANCE * np.abs(tree.planes[:, :-1]).sum(1)
        self.planes[:, -1] = slack * np.maximum(tree.planes[:, -1], floors)
        self.keys = random_keys(len(tree.spans), seed=0)
        cube = np.insert(cube_sides(tree.dimension), tree.dimension + 1, TOLERANCE, axis=1)
        self.sides, self.slack = np.vstack([cube, path_to(first)[1:]]), slack

    def on_sides(self, points: np.ndarray) -> np.ndarray:
        """For each point and each side of the domain, whether the point lies on it."""
        normals, offsets, tolerances = self.sides[:, :-2], self.sides[:, -2], self.sides[:, -1]
        return points @ normals.T + offsets <= self.slack * tolerances

    def names(self, points: np.ndarray) -> np.ndarray:
        names, side_keys = np.empty(len(points), np.uint64), random_keys(len(self.sides), seed=1)
        for start in range(0, len(points), _BATCH):
            self.budget.check()
            own, batch = names[start : start + _BATCH], points[start : start + _BATCH]
            _sum_keys(self.planes, self.spans, self.keys, np.ascontiguousarray(batch), own)
            own += self.on_sides(batch) @ side_keys
        return names


@kernel
def _sum_keys(
    planes: np.ndarray, spans: np.ndarray, keys: np.ndarray, points: np.ndarray, sums: np.ndarray
) -> None:
    """Visit each node whose cell holds a point. Count it if the point is on its plane, and count
    it twice more if it is a region.
    """
    dimension = points.shape[1]
    for i in range(len(points)):
        node, total = 0, np.uint64(0)
        while node < len(spans):
            value, tolerance = planes[node, dimension], planes[node, dimension + 1]
            for axis in range(dimension):
                value += planes[node, axis] * points[i, axis]
            if value < -tolerance:
                node += spans[node]
            else:
                total += keys[node] * np.uint64((value <= tolerance) + 2 * (spans[node] == 1))
                node += 1
        sums[i] = total

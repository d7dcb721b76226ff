"""Regions stored as the tree of cuts that made them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.regions.geometry.cells import Cells
from unrectify.regions.kernels.tree import locate
from unrectify.support.sizes import batch_length

_BATCH_VERTICES = 1 << 18
_MERGED_REGIONS = 1 << 18


@dataclass(frozen=True, eq=False)
class CutTree:
    """Nodes in preorder, in unit coordinates. Several trees may follow one another.

    A node's cell is its parent's, where ``planes[i, :-1] @ (x, 1) >= 0``; the last column is the
    tolerance of that test. ``spans`` counts the nodes of each subtree. Region r is the node
    ``leaves[r]``, and its outputs are ``maps[r] @ (x, 1)``.
    """

    planes: np.ndarray
    spans: np.ndarray
    leaves: np.ndarray
    maps: np.ndarray

    @classmethod
    def joined(cls, trees: list["CutTree"]) -> "CutTree":
        """Lay trees end to end. The list is emptied on the way, so that memory never doubles."""
        nodes, regions = (sum(len(getattr(t, key)) for t in trees) for key in ("spans", "leaves"))
        planes, maps = trees[0].planes.shape[1:], trees[0].maps.shape[1:]
        whole = cls(
            np.empty((nodes, *planes)),
            np.empty(nodes, np.int32),
            np.empty(regions, np.int64),
            np.empty((regions, *maps)),
        )
        while trees:
            tree = trees.pop()
            at_nodes = slice(nodes - len(tree.spans), nodes)
            at_regions = slice(regions - len(tree.leaves), regions)
            nodes, regions = at_nodes.start, at_regions.start
            whole.planes[at_nodes], whole.spans[at_nodes] = tree.planes, tree.spans
            whole.leaves[at_regions], whole.maps[at_regions] = tree.leaves + nodes, tree.maps
        return whole

    @property
    def dimension(self) -> int:
        return self.planes.shape[1] - 2

    def batches(self) -> Iterator[slice]:
        """Runs of regions whose vertices and maps are small enough to hold at once."""
        # A cell has about 2^d vertices, and measuring it takes about 4^d steps.
        by_cells = min(_BATCH_VERTICES >> self.dimension, 4 * _BATCH_VERTICES >> 2 * self.dimension)
        step = min(by_cells, batch_length(self.maps[:1].size))
        for start in range(0, len(self.leaves), step):
            yield slice(start, min(start + step, len(self.leaves)))

    def cells(self, regions: slice | np.ndarray) -> Cells:
        """The cells of some regions, which must be in rising order."""
        return Cells.of_tree(self.planes, self.spans, np.ascontiguousarray(self.leaves[regions]))

    def merged(self, labels: np.ndarray) -> tuple["CutTree", np.ndarray]:
        """The tree whose regions are the largest subtrees with one label, and their labels.

        Regions with a negative label are left out. The new ones have no outputs.
        """
        starts = range(0, len(labels), _MERGED_REGIONS)
        roots = np.concatenate([self._uniform(s, labels[s : s + _MERGED_REGIONS]) for s in starts])
        tree = CutTree(
            self.planes, self.spans, roots, np.empty((len(roots), 0, self.dimension + 1))
        )
        return tree, labels[np.searchsorted(self.leaves, roots)]

    def _uniform(self, start: int, labels: np.ndarray) -> np.ndarray:
        """The roots of those subtrees, within the run of regions that has these labels."""
        leaves = self.leaves[start : start + len(labels)]
        first = self.leaves[start - 1] + 1 if start else 0
        spans = self.spans[first : leaves[-1] + 1]
        nodes = np.arange(len(spans))
        # The tips of the tree are the regions, and the cells that another tree goes on with.
        is_tip, at_nodes = spans == 1, np.full(len(spans), -1)
        at_nodes[leaves - first] = labels
        tips, tips_before = at_nodes[is_tip], np.append(0, is_tip.cumsum())
        runs, ends = np.append(0, np.diff(tips) != 0).cumsum(), nodes + spans
        own, last = tips_before[:-1], tips_before[ends.clip(max=len(spans))] - 1
        is_uniform = (ends <= len(spans)) & (runs[own] == runs[last]) & (tips[own] >= 0)
        # An only child is a step on the way to a smaller cell, so it does not fill its parent.
        is_uniform[:-1] &= spans[1:] != spans[:-1] - 1
        covered = np.append(0, np.maximum.accumulate(ends * is_uniform)[:-1])
        return first + np.flatnonzero(is_uniform & (nodes >= covered))

    def path(self, region: int) -> np.ndarray:
        """The planes that cut a region out of the cube."""
        leaf, node, nodes = self.leaves[region], 0, []
        while node <= leaf:
            if node + self.spans[node] > leaf:
                nodes.append(node)
                node += 1
            else:
                node += self.spans[node]
        return self.planes[nodes[1:], :-1]

    @cached_property
    def _regions(self) -> np.ndarray:
        regions = np.full(len(self.spans), -1, np.int32)
        regions[self.leaves] = np.arange(len(self.leaves), dtype=np.int32)
        return regions

    def output_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each output's least and largest value, over all regions."""
        ranges = [self.cells(batch).extremes(self.maps[batch]) for batch in self.batches()]
        least, most = map(np.concatenate, zip(*ranges))
        return least.min(0), most.max(0)

    def locate(self, points: np.ndarray, avoid: np.ndarray | None = None) -> np.ndarray:
        """The region of each point, or -1. On a facet, ``avoid`` one region to get the other."""
        result = np.empty(len(points), np.int64)
        avoided = np.full(len(points), -1) if avoid is None else np.ascontiguousarray(avoid)
        points = np.ascontiguousarray(points)
        locate((self.planes, self.spans, self._regions), points, avoided, result)
        return result

"""Regions stored as the tree of cuts that made them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.regions.geometry.cells import Cells
from unrectify.regions.kernels.exact import cube_sides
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
        for start in range(0, len(self.leaves) or 1, step):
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

    def trimmed(self) -> "CutTree":
        """The tree without the nodes that lead to no region."""
        nodes = np.arange(len(self.spans))
        ends = nodes + self.spans
        is_kept = np.searchsorted(self.leaves, ends) > np.searchsorted(self.leaves, nodes)
        before = np.append(0, is_kept.cumsum())
        spans = (before[ends] - before[:-1])[is_kept].astype(np.int32)
        return CutTree(self.planes[is_kept], spans, before[self.leaves], self.maps)

    def cut_further(self, cuts: np.ndarray) -> "CutTree":
        """The tree of what some more planes leave of each region. Planes of zeros are skipped."""
        tree, is_real = self.trimmed(), cuts.any(2)
        counts, added = is_real.sum(1), np.zeros(len(tree.spans), np.int64)
        added[tree.leaves] = counts
        before, places = np.append(0, added.cumsum()), np.repeat(tree.leaves + 1, counts)
        spans = tree.spans + before[np.arange(len(added)) + tree.spans] - before[:-1]
        chains = (counts[:, None] + 1 - is_real.cumsum(1))[is_real]
        planes = np.insert(tree.planes, places, cuts[is_real], 0)
        leaves = tree.leaves + before[tree.leaves + 1]
        return CutTree(planes, np.insert(spans, places, chains).astype(np.int32), leaves, tree.maps)

    @cached_property
    def _parents(self) -> np.ndarray:
        """A node's parent is the last node before it that lies one level higher. A root has -1."""
        count, nodes = len(self.spans), np.arange(len(self.spans))
        depths = nodes - np.bincount(nodes + self.spans, minlength=count).cumsum()[:count]
        keys = np.sort(depths * count + nodes)
        above = keys[np.searchsorted(keys, (depths - 1) * count + nodes) - 1] % max(count, 1)
        return np.where(depths > 0, above, -1)

    def facets(self, regions: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """For each facet of these regions, its cell and its plane, which is of length 1.

        A facet's plane is the one on the region's path, or of the cube, that its centre is on.
        """
        owners, centres = cells.facets()
        sides = cube_sides(self.dimension)
        to_sides = np.abs(centres @ sides[:, :-1].T + 1)
        best, nearest = to_sides.min(1), to_sides.argmin(1) - len(sides)
        facets, nodes = np.arange(len(owners)), self.leaves[regions][owners]
        while len(facets := facets[is_inner := self._parents[nodes] >= 0]):
            planes = self.planes[nodes := nodes[is_inner]]
            heights = np.einsum("nd,nd->n", planes[:, :-2], centres[facets]) + planes[:, -2]
            distances = np.abs(heights) / np.hypot.reduce(planes[:, :-2], axis=1, initial=0)
            is_nearer = distances < best[facets]
            best[facets[is_nearer]] = distances[is_nearer]
            nearest[facets[is_nearer]] = nodes[is_nearer]
            nodes = self._parents[nodes]
        owners, nearest = np.unique(np.stack([owners, nearest]), axis=1)
        planes = np.empty((len(owners), self.dimension + 1))
        planes[nearest < 0] = sides[nearest[nearest < 0]]
        planes[nearest >= 0] = self.planes[nearest[nearest >= 0], :-1]
        return owners, planes / np.hypot.reduce(planes[:, :-1], axis=1, initial=0)[:, None]

    def path(self, region: int) -> np.ndarray:
        """The planes that cut a region out of the cube."""
        return self.cuts_to(region)[:, :-1]

    def cuts_to(self, region: int) -> np.ndarray:
        """The same planes, each with its tolerance."""
        leaf, node, nodes = self.leaves[region], 0, []
        while node <= leaf:
            if node + self.spans[node] > leaf:
                nodes.append(node)
                node += 1
            else:
                node += self.spans[node]
        return self.planes[nodes[1:]]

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

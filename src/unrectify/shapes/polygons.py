"""The facets of regions on which two classes tie: polygons, or in two dimensions segments."""

from dataclasses import dataclass, replace

import numpy as np

from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.classes import Scores, values_at
from unrectify.shapes.crossing import Crossing
from unrectify.support.budget import Budget


@dataclass(frozen=True, eq=False)
class Polygons:
    """Polygon i is a facet of ``regions[i]``. There the region's own class, ``fronts[i]``, ties
    with the earlier class ``backs[i]``, and ``normals[i]`` points into the region.

    Corner j is ``points[j]``, and belongs to the polygon ``owners[j]``, which never falls with j.
    """

    regions: np.ndarray
    fronts: np.ndarray
    backs: np.ndarray
    normals: np.ndarray
    owners: np.ndarray
    points: np.ndarray

    def __len__(self) -> int:
        return len(self.regions)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.owners, minlength=len(self))

    @property
    def starts(self) -> np.ndarray:
        """Each polygon's first corner."""
        return np.searchsorted(self.owners, np.arange(len(self)))

    @property
    def following(self) -> np.ndarray:
        """For each corner, the next one round its polygon."""
        corners = np.arange(len(self.owners))
        is_last = np.diff(self.owners, append=len(self)) != 0
        return np.where(is_last, self.starts[self.owners], corners + 1)

    def with_corners(self, corners: np.ndarray) -> "Polygons":
        return replace(self, owners=self.owners[corners], points=self.points[corners])

    def turning_order(self) -> np.ndarray:
        """The corners in the order that goes anticlockwise round each polygon, seen from the front.

        A segment runs with its front on the right.
        """
        normals = self.normals[self.owners]
        if normals.shape[1] == 2:
            places = normals[:, 0] * self.points[:, 1] - normals[:, 1] * self.points[:, 0]
            return np.lexsort((places, self.owners))
        sums = [np.bincount(self.owners, axis, len(self)) for axis in self.points.T]
        rays = self.points - (np.transpose(sums) / np.maximum(self.sizes, 1)[:, None])[self.owners]
        # Seen along the axis that the normal is nearest to, a polygon keeps its shape best.
        corners, along = np.arange(len(rays)), np.abs(self.normals).argmax(1)[self.owners]
        across, up = rays[corners, (along + 1) % 3], rays[corners, (along + 2) % 3]
        return np.lexsort((np.arctan2(up, across) * np.sign(normals[corners, along]), self.owners))


def tied_polygons(crossing: Crossing, slack: float, budget: Budget) -> Polygons:
    """Scores tie where they are within ``slack`` tolerances. Some polygons may be mere points."""
    tree, parts, count = crossing.tree, [], 0
    classes = np.arange(tree.maps.shape[1])
    for batch in tree.batches():
        budget.check()
        scores = Scores(tree.maps[batch], slack * crossing.tolerances[batch], classes)
        own = _of_cells(tree.cells(batch), scores)
        parts.append(replace(own, regions=own.regions + batch.start, owners=own.owners + count))
        count += len(own)
    return Polygons(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))


def _of_cells(cells: Cells, scores: Scores) -> Polygons:
    least, most, slack = scores.against_leaders(cells)
    labels = (least >= -slack).argmax(1)
    regions, backs = np.nonzero((most >= -slack) & (scores.classes < labels[:, None]))
    leads, tolerances = scores.gaps(regions, labels[regions], backs)
    sizes = cells.sizes[regions]
    owners = np.repeat(np.arange(len(regions)), sizes)
    shifts = cells.starts[regions] - (sizes.cumsum() - sizes)
    points = cells.points[np.arange(len(owners)) + shifts[owners]]
    is_tied = values_at(leads[owners, None], points)[:, 0] <= tolerances[owners]
    polygons = Polygons(regions, labels[regions], backs, leads[:, :-1], owners, points)
    return polygons.with_corners(is_tied)

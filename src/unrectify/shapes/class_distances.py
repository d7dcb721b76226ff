"""The distance from each region's centre to the nearest input of the domain with another class."""

import dataclasses

import numpy as np

from unrectify.regions.arrays import RegionArrays
from unrectify.regions.comparisons import scores_on
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.classes import class_pieces
from unrectify.shapes.nearest_polytopes import Hierarchy, Scratch, find_nearest
from unrectify.support.workers import run_jobs

_POINTS_A_JOB = 2048
_Polytopes = tuple[np.ndarray, np.ndarray, np.ndarray]  # Vertices, their counts, and the classes.


def class_distances(regions: RegionArrays, unit: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For points in ``unit`` coordinates with their ``classes``, in ℓ2 and in input units."""
    moves = regions.domain.half[:, None] * regions.domain.directions
    to_inputs = np.linalg.qr(moves.T).R.T  # It keeps the lengths of those moves.
    vertices, sizes, labels = map(np.concatenate, zip(*_polytopes(regions)))
    hierarchy = _hierarchy(vertices @ to_inputs, sizes, labels)
    points, distances = unit @ to_inputs, np.empty(len(unit))

    def measure(_: None, start: int) -> None:
        part, scratch = slice(start, start + _POINTS_A_JOB), Scratch.empty(len(to_inputs))
        find_nearest(hierarchy, points[part], classes[part], scratch, distances[part])

    list(run_jobs(measure, None, range(0, len(unit), _POINTS_A_JOB), regions.workers, None))
    return distances


def _polytopes(regions: RegionArrays) -> list[_Polytopes]:
    """They fill the domain. Whole subtrees of one class are single polytopes."""

    def survey(batch: slice, cells: Cells) -> tuple[np.ndarray, _Polytopes]:
        scores = scores_on(regions, batch, cells)
        contends = scores.contenders(cells)
        is_mixed = contends.sum(1) > 1
        pieces = class_pieces(cells, scores, contends & is_mixed[:, None])
        sole = np.where(is_mixed, -1, scores.classes[contends.argmax(1)])
        return sole, (pieces.cells.points.copy(), pieces.cells.sizes, pieces.labels)

    soles, mixed = zip(*regions.map_batches(survey))
    tree, labels = regions.tree.merged(np.concatenate(soles))
    whole = dataclasses.replace(regions, tree=tree).map_batches(
        lambda batch, cells: (cells.points.copy(), cells.sizes, labels[batch])
    )
    return [*mixed, *whole]


def _hierarchy(vertices: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> Hierarchy:
    starts = np.append(0, sizes.cumsum())
    low, high = (end.reduceat(vertices, starts[:-1]) for end in (np.minimum, np.maximum))
    width = 1 << (len(sizes) - 1).bit_length()
    members = np.arange(width) * len(sizes) // width  # Some polytopes are listed twice.
    middles = low + high
    for level in range(width.bit_length() - 1):  # Each group is halved across its longest axis.
        groups = members.reshape(1 << level, -1)
        axes = np.ptp(middles[groups], axis=1).argmax(1)
        order = middles[groups, axes[:, None]].argpartition(groups.shape[1] // 2, axis=1)
        members = np.take_along_axis(groups, order, 1).ravel()
    levels = [(low[members], high[members], labels[members])]
    while len(levels[-1][2]) > 1:
        below, above, own = (array.reshape(-1, 2, *array.shape[1:]) for array in levels[-1])
        levels.append((below.min(1), above.max(1), np.where(own[:, 0] == own[:, 1], own[:, 0], -1)))
    return Hierarchy(vertices, starts, members, *map(np.concatenate, zip(*levels[::-1])))

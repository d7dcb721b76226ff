"""The classes on an image: from interpolated scores, or from an exact boundary."""

import numpy as np

from unrectify.graph.decisions.decision import Decision
from unrectify.shapes.boundary import Boundary
from unrectify.shapes.sampling.lattice import Lattice

NO_CLASS = -1  # Where a score is not finite.
_INSIDE = 1 - 1e-9  # Points on the domain's sides are moved inwards, where the boundary ends.


def leaders(decision: Decision, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows of outputs: the class and its runner-up, and by how much the first leads."""
    scores = decision.scores(values)[..., decision.precedence]
    first = scores.argmax(-1, keepdims=True)
    best = np.take_along_axis(scores, first, -1)
    np.put_along_axis(scores, first, -np.inf, -1)
    pairs = np.concatenate([first, scores.argmax(-1, keepdims=True)], -1)
    return decision.precedence[pairs], best[..., 0] - scores.max(-1)


def interpolated_classes(lattice: Lattice, decision: Decision) -> tuple[np.ndarray, np.ndarray]:
    """Images of the class and of its lead, among the classes that win at some sample."""
    scores, shape = decision.scores(lattice.values), (lattice.stops,) * lattice.dimension
    is_lost = np.isnan(scores).any(1)
    winners = decision.classes_of(lattice.values[~is_lost])
    classes, (best, second) = np.full(shape, NO_CLASS), np.full((2, *shape), -np.inf)
    for number in decision.precedence[np.isin(decision.precedence, winners)]:
        image = lattice.image(np.where(is_lost, np.nan, scores[:, number]))
        classes[image > best] = number
        np.maximum(second, np.minimum(best, image), out=second)
        np.maximum(best, image, out=best)
    return classes, best - second


def traced_boundary(classes: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """The boundary in unit coordinates: points on a line, and on a plane segments' two ends.

    Between neighbours of two classes it lies where their leads, interpolated, run out. In each
    square of four points these places are joined to their mean.
    """
    steps, found = len(classes) - 1, []
    for step in np.eye(classes.ndim, dtype=int):
        starts = np.argwhere(np.diff(classes, axis=step.argmax()))
        near, far = leads[tuple(starts.T)], leads[tuple((starts + step).T)]
        share = np.divide(near, near + far, out=np.full(len(near), 0.5), where=near + far > 0)
        is_real = ~np.isnan(near + far)
        found.append((starts[is_real], (starts + share[:, None] * step)[is_real], 1 - step))
    if classes.ndim == 1:
        return 2 * found[0][1] / steps - 1
    squares = np.vstack([starts - k * aside for starts, _, aside in found for k in (0, 1)])
    ends = np.vstack([places for _, places, _ in found for _ in (0, 1)])
    is_inside = ((squares >= 0) & (squares < steps)).all(1)
    owners = np.unique(squares[is_inside] @ [steps, 1], return_inverse=True)[1]
    ends = ends[is_inside][np.argsort(owners, kind="stable"), ::-1]
    return 2 * _joined(ends, np.bincount(owners)) / steps - 1


def _joined(ends: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Segments for groups of so many ends: one between a pair, or else one to the mean for each."""
    starts, is_paired = counts.cumsum() - counts, np.repeat(counts == 2, counts)
    means = np.repeat(np.add.reduceat(ends, starts) / counts[:, None], counts, axis=0)
    return np.vstack([ends[is_paired].reshape(-1, 2, 2), np.stack([ends, means], 1)[~is_paired]])


def enclosed_classes(boundary: Boundary, stops: int, otherwise: int) -> np.ndarray:
    """An image of the classes that an exact curve parts.

    Where the curve is too small to meet a row or a column, the class is ``otherwise``.
    """
    places = _INSIDE * np.linspace(-1, 1, stops)
    ends = boundary.unit_vertices[boundary.faces]
    image = _along_rows(ends, boundary.sides, places)
    is_missed = image[:, 0] == NO_CLASS
    columns = _along_rows(ends[..., ::-1], boundary.sides[:, ::-1], places).T
    if len((cell := boundary.domain.first_cell).cuts):
        grid = np.stack(np.meshgrid(places, places), -1).reshape(-1, 2)
        is_outside = ~cell.is_interior(grid).reshape(image.shape)
        columns[is_outside] = NO_CLASS
    # A run of rows that the curve misses has one class, which any column that it meets can tell.
    for start, end in np.flatnonzero(np.diff(is_missed, prepend=False, append=False)).reshape(
        -1, 2
    ):
        told = columns[start:end].max()
        image[start:end] = otherwise if told == NO_CLASS else told
    if len(cell.cuts):
        image[is_outside] = NO_CLASS
    return image


def _along_rows(ends: np.ndarray, sides: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The classes in the rows that some segment crosses. A segment has its front on the right."""
    first, last = np.sort(np.searchsorted(places, ends[..., 1])).T
    counts = last - first
    faces = np.repeat(np.arange(len(ends)), counts)
    rows = np.arange(len(faces)) - np.repeat(counts.cumsum() - last, counts)
    (x, y), (across, up) = ends[faces, 0].T, (ends[faces, 1] - ends[faces, 0]).T
    crossings = x + (places[rows] - y) / up * across
    left, right = np.where(up > 0, sides[faces].T, sides[faces, ::-1].T)
    image, order = np.full((len(places), len(places)), NO_CLASS), np.lexsort((crossings, rows))
    for row, own in zip(np.unique(rows), np.split(order, 1 + np.flatnonzero(np.diff(rows[order])))):
        image[row] = np.append(left[own[0]], right[own])[np.searchsorted(crossings[own], places)]
    return image

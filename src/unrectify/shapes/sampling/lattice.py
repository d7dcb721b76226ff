"""Samples on some points of an even lattice, and the images that are interpolated from them."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.support.sizes import batch_length

_LEAST_IMAGE_STEPS = 1024


def stencil(stops: int, dimension: int) -> np.ndarray:
    """The points of a square with so many stops on each axis, as rows of whole numbers."""
    return np.array(list(itertools.product(range(stops), repeat=dimension)))


@dataclass(frozen=True, eq=False)
class Lattice:
    """The domain's side has ``steps`` steps, a power of two, and is divided into square cells.

    ``places`` are the sampled points, in steps, and ``values`` has a row of outputs for each, with
    NaN for what is not finite. ``cells`` has the samples at each cell's corners, in the order of
    ``stencil``.
    """

    steps: int
    places: np.ndarray
    values: np.ndarray
    cells: np.ndarray

    @property
    def dimension(self) -> int:
        return self.places.shape[1]

    @property
    def unit(self) -> np.ndarray:
        """The samples' unit coordinates."""
        return 2 * self.places / self.steps - 1

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each cell's width, in steps."""
        return self.places[self.cells[:, -1], 0] - self.places[self.cells[:, 0], 0]

    @property
    def stops(self) -> int:
        """The points on each axis of an image. The first and the last lie on the domain's sides."""
        return max(self.steps, _LEAST_IMAGE_STEPS) + 1

    @cached_property
    def _levels(self) -> list[tuple[np.ndarray, tuple[np.ndarray, ...]]]:
        """For lattices of 1, 2, 4, ... steps: the samples that lie on each, and their indices."""
        places, levels = self.places[:, ::-1] * ((self.stops - 1) // self.steps), []
        for shift in reversed(range((self.stops - 1).bit_length())):
            rows = np.flatnonzero(~(places % (1 << shift)).any(1))
            levels.append((rows, tuple(places[rows].T >> shift)))
        return levels

    def image(self, numbers: np.ndarray) -> np.ndarray:
        """Interpolate one number for each sample. The first coordinate runs along the rows.

        Each lattice is interpolated linearly from the coarser one, and then takes its own samples.
        So the image has no crack where cells of different sizes meet.
        """
        image = np.zeros((2,) * self.dimension)
        for level, (rows, indices) in enumerate(self._levels):
            for axis in reversed(range(self.dimension if level else 0)):
                image = _halved(image, axis)
            image[indices] = numbers[rows]
        return image

    def slopes(self, axes: np.ndarray) -> np.ndarray:
        """The ℓ2 slope at each sample: the mean of the cells around it, by finite differences.

        ``axes`` are the moves of the inputs for the unit coordinates, one in each row.
        """
        corners = stencil(2, self.dimension)
        differences = (2 * corners.T - 1) / (len(corners) / 2)
        weights = np.linalg.solve(np.linalg.qr(axes.T).R.T, differences)
        norms, length = np.empty(len(self.cells)), batch_length(len(corners) * self.values[0].size)
        for start in range(0, len(norms), length):
            part = slice(start, start + length)
            norms[part] = _spectral_norms(weights @ self.values[self.cells[part]])
        slopes = np.repeat(norms * self.steps / (2 * self.sizes), len(corners))
        return np.bincount(self.cells.ravel(), slopes) / np.bincount(self.cells.ravel())


def _halved(image: np.ndarray, axis: int) -> np.ndarray:
    """The image with the mean of each two neighbours put between them."""
    shape = list(image.shape)
    shape[axis] = 2 * shape[axis] - 1
    result = np.empty(shape)
    old, new = np.moveaxis(image, axis, 0), np.moveaxis(result, axis, 0)
    new[::2], new[1::2] = old, old[:-1] / 2 + old[1:] / 2
    return result


def _spectral_norms(matrices: np.ndarray) -> np.ndarray:
    """Of matrices with one row or two, in closed form."""
    scales = np.abs(matrices).max((1, 2), keepdims=True).clip(min=1e-300)
    rows = matrices / scales
    first, last = rows[:, 0], rows[:, 1:].sum(1)
    a, b, c = ((x * y).sum(1) for x, y in ((first, first), (first, last), (last, last)))
    return scales.ravel() * np.sqrt((a + c) / 2 + np.hypot((a - c) / 2, b))

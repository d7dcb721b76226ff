"""A weighted sample of the cells at one level of the search."""

from dataclasses import dataclass, replace

import numpy as np

from unrectify.domains.first_cell import FirstCell
from unrectify.regions.estimation.kernels import Parts, Switches, Waiting, divide
from unrectify.regions.geometry.cells import Cells, path_to, working_pool
from unrectify.regions.kernels.buffers import BufferSizes, with_growing_buffers
from unrectify.regions.kernels.polytope import Vertices


@dataclass(frozen=True, eq=False)
class Sample:
    """Its cell i is ``cells[chosen[i]]``, and stands for ``weights[i]`` cells of the level.

    The cells of one of the ``groups`` share their affine forms.
    """

    cells: Cells
    chosen: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    waiting: Waiting
    centres: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of_domain(cls, first: FirstCell) -> "Sample":
        cells, zero = Cells.of_path(path_to(first)), np.zeros(1, np.int64)
        centres, covariances = np.append(cells.centres, 1)[None], np.cov(cells.points.T, ddof=0)
        waiting = Waiting(zero, zero, zero)
        return cls(cells, zero, np.ones(1), zero, waiting, centres, np.array(covariances, ndmin=3))

    def __len__(self) -> int:
        return len(self.chosen)

    @property
    def sizes(self) -> np.ndarray:
        return self.cells.sizes[self.chosen]

    @property
    def reaches(self) -> np.ndarray:
        """How far each cell reaches from its centre along each axis."""
        points, starts = self.cells.points, self.cells.starts[:-1]
        low, high = (end.reduceat(points, starts)[self.chosen] for end in (np.minimum, np.maximum))
        return np.maximum(high - self.centres[:, :-1], self.centres[:, :-1] - low)

    def facing(self, switches: Switches, owners: np.ndarray) -> "Sample":
        """With the switches that cross each cell waiting. ``owners`` has their groups, in order."""
        firsts, ends = (np.searchsorted(owners, self.groups, side) for side in ("left", "right"))
        waiting = Waiting(np.arange(len(owners)), firsts, ends - firsts)
        return replace(self, waiting=waiting).divided(switches, cuts=False)

    def divided(self, switches: Switches, cuts: bool = True) -> "Sample":
        """The next level: each cell that a switch crosses gives way to its parts."""
        dimension, source = self.cells.dimension, self.cells

        def attempt(sizes: BufferSizes) -> Sample:
            count, listed = (2 * sizes["parts"] * n for n in (len(self), self.waiting.counts.sum()))
            room = 4 * sizes["cells"] * self.sizes.sum()
            parts = Parts(
                Vertices.empty(dimension, room, sizes["words"]),
                np.empty(count + 1, np.int64),
                np.empty(count, np.int64),
                Waiting(np.empty(listed, np.int64), *np.empty((2, count), np.int64)),
                np.empty((count, dimension + 1)),
                np.empty((count, dimension, dimension)),
            )
            given = source.widened(sizes["words"]), source.starts, self.chosen, self.waiting
            count = divide(*given, switches, cuts, working_pool(dimension, sizes), parts)
            cells = Cells(parts.vertices, parts.starts[: count + 1], np.zeros(count, bool))
            made, parents = np.arange(count), parts.parents[:count]
            weights, groups = self.weights[parents], self.groups[parents]
            shapes = parts.centres[:count], parts.covariances[:count]
            return Sample(cells, made, weights, groups, _of_cells(parts.waiting, made), *shapes)

        return with_growing_buffers(attempt, words=source.pool.words)

    def thinned(self, priorities: np.ndarray, count: int, random: np.random.Generator) -> "Sample":
        """So many of the cells, with chances in proportion to their ``priorities`` but at most 1.

        A kept cell's weight is divided by its chance, so every weighted sum keeps its mean. The
        draws are evenly spaced, and neighbours lie side by side, so they spread over the domain.
        """
        rising = np.sort(priorities)
        # If all but the i + 1 least are certain, those share the other draws at this price each.
        draws = np.arange(1, count + 1)
        price = (rising.cumsum()[-count:] / draws).min()
        chances = np.minimum(1, priorities / price)
        passed = np.floor(np.append(0, chances.cumsum()) + random.random())
        (kept,) = np.nonzero(np.diff(passed))
        weights, waiting = self.weights[kept] / chances[kept], _of_cells(self.waiting, kept)
        shapes = self.centres[kept], self.covariances[kept]
        return Sample(self.cells, self.chosen[kept], weights, self.groups[kept], waiting, *shapes)


def _of_cells(waiting: Waiting, cells: np.ndarray) -> Waiting:
    return Waiting(waiting.switches, waiting.firsts[cells], waiting.counts[cells])

"""Batches of convex cells, in unit coordinates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unrectify.regions.kernels import batches
from unrectify.regions.kernels.compiling import OutOfBitsError, OutOfRoomError
from unrectify.regions.kernels.polytope import Vertices, stride_of
from unrectify.regions.kernels.tree import replay
from unrectify.regions.kernels.volume import Faces, measure_cells
from unrectify.regions.room import Room, with_enough_room


def working_pool(dimension: int, room: Room) -> Vertices:
    """Room for the cells along one path of cuts. Untouched pages cost nothing."""
    return Vertices.with_room(dimension, (1024 << dimension) * room.factor, room.words)


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell i has the vertices from ``starts[i]`` to ``starts[i + 1]``, and may be empty."""

    pool: Vertices
    starts: np.ndarray

    @classmethod
    def of_tree(cls, planes: np.ndarray, spans: np.ndarray, leaves: np.ndarray) -> "Cells":
        """The cells of some nodes of a tree of cuts, given in rising order."""
        dimension = planes.shape[1] - 2

        def attempt(room: Room) -> Cells:
            count = (len(leaves) + 16) * (2 << dimension) * room.factor
            result = cls._empty(dimension, len(leaves), count, room)
            path, form = np.empty((256 * room.factor, 7), np.int64), np.zeros(stride_of(dimension))
            pool = working_pool(dimension, room)
            replay(planes, spans, leaves, pool, path, form, result.pool, result.starts)
            return result

        return with_enough_room(attempt)

    @classmethod
    def _empty(cls, dimension: int, cells: int, vertices: int, room: Room) -> "Cells":
        return cls(
            Vertices.with_room(dimension, vertices, room.words), np.empty(cells + 1, np.int64)
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def dimension(self) -> int:
        return self.pool.dimension

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def points(self) -> np.ndarray:
        """All vertices, cell after cell."""
        return self.pool.points.reshape(-1, self.pool.stride)[: self.starts[-1], : self.dimension]

    @property
    def centres(self) -> np.ndarray:
        """The mean vertex of each cell, none of which may be empty."""
        return np.add.reduceat(self.points, self.starts[:-1]) / self.sizes[:, None]

    @cached_property
    def _polygons(self) -> tuple[np.ndarray, np.ndarray]:
        order, areas = np.empty(self.starts[-1], np.int64), np.empty(len(self))
        batches.order_polygons(self.pool, self.starts, order, areas)
        return order, areas

    @property
    def outlines(self) -> np.ndarray:
        """The vertices again, with each polygon's anticlockwise and each interval's ascending."""
        if self.dimension == 1:
            return np.sort(self.points.reshape(-1, 2)).reshape(-1, 1)
        return self.points.take(self._polygons[0], 0) if self.dimension == 2 else self.points

    @property
    def volumes(self) -> np.ndarray:
        if self.dimension == 2:
            return self._polygons[1]
        volumes = np.empty(len(self))

        def attempt(room: Room) -> None:
            faces = Faces.with_room(self.pool, (64 << self.dimension) * room.factor)
            measure_cells(self.pool, self.starts, faces, volumes)

        with_enough_room(attempt)
        return volumes

    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """In one or two dimensions, each inner facet's cell and its two ends, maybe equal."""
        starts = self.outlines
        following = np.arange(1, len(starts) + 1)
        following[self.starts[1:] - 1] = self.starts[:-1]
        ends = np.stack([starts, starts[following] if self.dimension == 2 else starts], axis=1)
        inner = (np.abs(ends.mean(1)) < 1).all(1)
        return np.repeat(np.arange(len(self)), self.sizes)[inner], ends[inner]

    def facets(self, inner_only: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Each facet's cell and mean vertex, by default without those on the domain's boundary."""

        def attempt(room: Room) -> tuple[np.ndarray, np.ndarray]:
            count = 3 * self.dimension * (len(self) + 8) * room.factor
            owners, centres = np.empty(count, np.int64), np.empty((count, self.dimension))
            members = np.empty(2 * self.sizes.max(initial=0) + 2, np.int64)
            tally = np.empty(64 * self.pool.words, np.int64)
            found = batches.facet_centres(self.pool, self.starts, members, tally, owners, centres)
            return owners[:found], centres[:found]

        owners, centres = with_enough_room(attempt)
        inner = (np.abs(centres) < 1).all(1) | (not inner_only)
        return owners[inner], centres[inner]

    def extremes(self, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and largest value of ``forms[i, j]`` on cell i."""
        least, most = np.empty((2, *forms.shape[:2]))
        batches.extremes(self.pool, self.starts, np.ascontiguousarray(forms), least, most)
        return least, most

    def clipped(self, forms: np.ndarray, tolerance: np.ndarray, chosen: np.ndarray) -> "Cells":
        """The part of each chosen cell where its form is not negative."""
        planes = np.column_stack([forms, np.broadcast_to(tolerance, len(forms))])
        chosen = np.ascontiguousarray(chosen)

        def attempt(room: Room) -> Cells:
            count = 2 * int(self.sizes[chosen].sum() + 64) * room.factor
            result = self._empty(self.dimension, len(chosen), count, room)
            pool, form = working_pool(self.dimension, room), np.zeros(self.pool.stride)
            source = self._widened(room.words)
            batches.clip_cells(
                source, self.starts, chosen, planes, pool, form, result.pool, result.starts
            )
            return result

        return with_enough_room(attempt, Room(1, self.pool.words))

    def picked(self, chosen: np.ndarray) -> "Cells":
        return self.clipped(np.zeros((len(chosen), self.dimension + 1)), np.zeros(1), chosen)

    def copy_into(self, pool: Vertices) -> int:
        """Put all vertices at the start of a pool, and return their number."""
        count = int(self.starts[-1])
        if count > len(pool.values) or self.pool.words > pool.words:
            raise OutOfRoomError if count > len(pool.values) else OutOfBitsError
        pool.points[: count * pool.stride] = self.pool.points[: count * pool.stride]
        pool.masks[: count * pool.words] = self._widened(pool.words).masks[: count * pool.words]
        return count

    def _widened(self, words: int) -> Vertices:
        if words == self.pool.words:
            return self.pool
        masks = self.pool.masks.reshape(-1, self.pool.words)[: self.starts[-1]]
        wider = np.pad(masks, ((0, 0), (0, words - self.pool.words)))
        return self.pool._replace(words=words, masks=wider.ravel())

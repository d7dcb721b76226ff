"""Batches of convex cells, in unit coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from unrectify.domains.first_cell import FirstCell
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.kernels import batches
from unrectify.regions.kernels.buffers import BufferFullError, BufferSizes, with_growing_buffers
from unrectify.regions.kernels.exact import Exact
from unrectify.regions.kernels.exact_cells import Facets, clip_exact_cells
from unrectify.regions.kernels.polytope import Vertices, stride_of
from unrectify.regions.kernels.tree import ANCESTOR_FIELDS, Tree, replay
from unrectify.regions.kernels.volume import Faces, measure_cells

T = TypeVar("T")


class _AmbiguousCutError(Exception):
    """A cut needs exact arithmetic."""


def exactly_if_needed(work: Callable[..., T]) -> Callable[..., T]:
    """Work that clips whole regions starts again with exact cells if a cut is ambiguous."""

    def either_way(cells: "Cells", *arguments: Any) -> T:
        try:
            return work(cells, *arguments)
        except _AmbiguousCutError:
            assert cells.source is not None
            return work(Cells.of_tree(*cells.source, exactly=True), *arguments)

    return either_way


def path_to(first: FirstCell) -> np.ndarray:
    """The path of cuts to a domain's first cell. It starts with a plane that holds everywhere."""
    dimension, tolerances = len(first.centre), TOLERANCE * np.abs(first.cuts).sum(1)
    root = np.eye(1, dimension + 2, dimension)
    return np.vstack([root, np.column_stack([first.cuts, tolerances])])


def volume_of(first: FirstCell) -> float:
    return float(Cells.of_path(path_to(first)).volumes[0])


def working_pool(dimension: int, sizes: BufferSizes) -> Vertices:
    """A buffer for the cells along one path of cuts. Untouched pages cost nothing."""
    return Vertices.empty(dimension, (1024 << dimension) * sizes["pool"], sizes["words"])


def _empty_facets(target: Vertices, cells: int, planes: int) -> Facets:
    shape = planes, target.dimension + 1
    return Facets(np.empty(shape), np.empty(cells + 1, np.int64), np.empty(len(target.values)))


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell i has the vertices from ``starts[i]`` to ``starts[i + 1]``, and may be empty.

    ``is_exact`` marks the cells that took exact arithmetic. They may have details as small as
    rounding, so no vertex of theirs may be snapped. With ``planes``, every cut is made exactly.
    ``source`` is the tree and the nodes that the cells came from, if they are whole regions.
    """

    pool: Vertices
    starts: np.ndarray
    is_exact: np.ndarray
    planes: Facets | None = None
    source: Tree | None = None

    @classmethod
    def of_tree(
        cls, planes: np.ndarray, spans: np.ndarray, leaves: np.ndarray, exactly: bool = False
    ) -> "Cells":
        """The cells of some nodes of a tree of cuts, given in rising order."""
        dimension, count, source = planes.shape[1] - 2, len(leaves), (planes, spans, leaves)

        def attempt(sizes: BufferSizes) -> Cells:
            vertices = (count + 16) * (2 << dimension) * sizes["cells"]
            target = Vertices.empty(dimension, vertices, sizes["words"])
            starts, is_exact = np.empty(count + 1, np.int64), np.empty(count, bool)
            stored = count * exactly
            facets = _empty_facets(target, stored, (stored + 8) * 4 * dimension * sizes["facets"])
            pool, form = working_pool(dimension, sizes), np.zeros(stride_of(dimension))
            ancestors = np.empty((256 * sizes["depth"], ANCESTOR_FIELDS), np.int64)
            scratch = pool, Exact.beside(pool), ancestors, form
            replay(source, *scratch, target, starts, facets, is_exact)
            return cls(target, starts, is_exact, facets if exactly else None, source)

        return with_growing_buffers(attempt)

    @classmethod
    def of_path(cls, path: np.ndarray, exactly: bool = False) -> "Cells":
        """The one cell that a path of cuts leaves of the cube."""
        spans = np.arange(len(path), 0, -1, dtype=np.int32)
        return cls.of_tree(path, spans, np.array([len(path) - 1]), exactly)

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        """Batches of exact cells, end to end."""
        words, facets = max(part.pool.words for part in parts), [p.facet_planes for p in parts]
        starts = np.concatenate([[0], *(part.sizes for part in parts)]).cumsum()
        pool = Vertices.empty(parts[0].dimension, starts[-1], words)
        points = [part.pool.points[: part.starts[-1] * pool.stride] for part in parts]
        np.concatenate(points, out=pool.points)
        masks = [part.widened(words).masks[: part.starts[-1] * words] for part in parts]
        np.concatenate(masks, out=pool.masks)
        planes = Facets(
            np.concatenate([own.planes[: own.starts[-1]] for own in facets]),
            np.concatenate([[0], *(np.diff(own.starts) for own in facets)]).cumsum(),
            np.concatenate([own.errors[: part.starts[-1]] for own, part in zip(facets, parts)]),
        )
        return cls(pool, starts, np.ones(len(starts) - 1, bool), planes)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def dimension(self) -> int:
        return self.pool.dimension

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def facet_planes(self) -> Facets:
        assert self.planes is not None
        return self.planes

    def planes_of(self, cell: int) -> np.ndarray:
        """The forms that are not negative on an exact cell."""
        facets = self.facet_planes
        return facets.planes[facets.starts[cell] : facets.starts[cell + 1]].copy()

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
            return self.points[np.lexsort((self.points[:, 0], self._owners))]
        return self.points.take(self._polygons[0], 0) if self.dimension == 2 else self.points

    @property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def volumes(self) -> np.ndarray:
        if self.dimension == 2:
            return self._polygons[1]
        volumes = np.empty(len(self))

        def attempt(sizes: BufferSizes) -> None:
            faces = Faces.empty(self.pool, (64 << self.dimension) * sizes["faces"])
            measure_cells(self.pool, self.starts, faces, volumes)

        with_growing_buffers(attempt)
        return volumes

    def sides(self, first: FirstCell) -> tuple[np.ndarray, np.ndarray]:
        """In one or two dimensions, each inner facet's cell and its two ends, maybe equal."""
        starts = self.outlines
        following = np.arange(1, len(starts) + 1)
        following[self.starts[1:] - 1] = self.starts[:-1]
        ends = np.stack([starts, starts[following] if self.dimension == 2 else starts], axis=1)
        inner = first.is_interior(ends.mean(1))
        return self._owners[inner], ends[inner]

    def facets(self) -> tuple[np.ndarray, np.ndarray]:
        """Each facet's cell and mean vertex."""

        def attempt(sizes: BufferSizes) -> tuple[np.ndarray, np.ndarray]:
            count = 3 * self.dimension * (len(self) + 8) * sizes["facets"]
            owners, centres = np.empty(count, np.int64), np.empty((count, self.dimension))
            members = np.empty(2 * self.sizes.max(initial=0) + 2, np.int64)
            tally = np.empty(64 * self.pool.words, np.int64)
            found = batches.facet_centres(self.pool, self.starts, members, tally, owners, centres)
            return owners[:found], centres[:found]

        return with_growing_buffers(attempt)

    def extremes(self, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and largest value of ``forms[i, j]`` on cell i."""
        least, most = np.empty((2, *forms.shape[:2]))
        batches.extremes(self.pool, self.starts, np.ascontiguousarray(forms), least, most)
        return least, most

    def where(
        self, forms: np.ndarray, tolerances: np.ndarray, strict: np.ndarray | bool
    ) -> tuple["Cells", np.ndarray]:
        """Each cell's part where its form is at least zero, or above it, and which have one."""
        least, most = (end[:, 0] for end in self.extremes(forms[:, None]))
        (kept,) = np.nonzero((most > tolerances) | ((least >= -tolerances) & ~np.asarray(strict)))
        parts = self._clipped(forms[kept], tolerances[kept], kept)
        if parts.sizes.all():
            return parts, kept
        return parts.picked(np.flatnonzero(parts.sizes)), kept[parts.sizes > 0]

    def _clipped(self, forms: np.ndarray, tolerances: np.ndarray, chosen: np.ndarray) -> "Cells":
        """The part of each chosen cell where its form is not negative, to within its tolerance."""
        if self.planes is not None:
            least, most = (end[:, 0] for end in self.picked(chosen).extremes(forms[:, None]))
            stays, cuts = least >= -tolerances, (least < -tolerances) & (most > tolerances)
            constants = np.outer(np.where(stays, 1.0, -1.0), np.eye(self.dimension + 1)[-1])
            return self.clipped_exactly(np.where(cuts[:, None], forms, constants), chosen)
        planes = np.column_stack([forms, np.broadcast_to(tolerances, len(forms))])
        chosen, is_exact = np.ascontiguousarray(chosen), self.is_exact[chosen]

        def attempt(sizes: BufferSizes) -> Cells:
            result = self._receiver(chosen, sizes)
            pool, form = working_pool(self.dimension, sizes), np.zeros(self.pool.stride)
            source = self.widened(sizes["words"]), self.starts, chosen, planes, ~is_exact
            if not batches.clip_cells(*source, pool, form, result.pool, result.starts):
                raise _AmbiguousCutError
            return result

        return with_growing_buffers(attempt, words=self.pool.words)

    def clipped_exactly(
        self, forms: np.ndarray, chosen: np.ndarray, allowed_error: float = 0.0
    ) -> "Cells":
        """The part of each chosen exact cell where its form is positive."""
        forms, chosen = np.ascontiguousarray(forms), np.ascontiguousarray(chosen)
        own = self.facet_planes

        def attempt(sizes: BufferSizes) -> Cells:
            result, pool = self._receiver(chosen, sizes), working_pool(self.dimension, sizes)
            count = int(np.diff(own.starts)[chosen].sum()) + len(chosen)
            facets = _empty_facets(result.pool, len(chosen), count)
            source = self.widened(sizes["words"]), self.starts, own, chosen, forms
            exact = Exact.beside(pool, allowed_error)
            clip_exact_cells(*source, pool, exact, result.pool, result.starts, facets)
            return replace(result, planes=facets)

        return with_growing_buffers(attempt, words=self.pool.words)

    def _receiver(self, chosen: np.ndarray, sizes: BufferSizes) -> "Cells":
        """Unwritten cells that can take a part of each chosen one."""
        vertices = 2 * int(self.sizes[chosen].sum() + 64) * sizes["cells"]
        pool = Vertices.empty(self.dimension, vertices, sizes["words"])
        return Cells(pool, np.empty(len(chosen) + 1, np.int64), self.is_exact[chosen])

    def picked(self, chosen: np.ndarray) -> "Cells":
        everywhere = np.tile(np.eye(self.dimension + 1)[-1], (len(chosen), 1))
        if self.planes is not None:
            return self.clipped_exactly(everywhere, chosen)
        return self._clipped(everywhere, np.zeros(1), chosen)

    def copy_into(self, pool: Vertices) -> int:
        """Put all vertices at the start of a pool, and return their number."""
        count = int(self.starts[-1])
        if count > len(pool.values) or self.pool.words > pool.words:
            raise BufferFullError("pool" if count > len(pool.values) else "words")
        pool.points[: count * pool.stride] = self.pool.points[: count * pool.stride]
        pool.masks[: count * pool.words] = self.widened(pool.words).masks[: count * pool.words]
        return count

    def widened(self, words: int) -> Vertices:
        if words == self.pool.words:
            return self.pool
        masks = self.pool.masks.reshape(-1, self.pool.words)[: self.starts[-1]]
        wider = np.pad(masks, ((0, 0), (0, words - self.pool.words)))
        return self.pool._replace(words=words, masks=wider.ravel())

"""An unbounded domain divided into linear regions."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import scipy
from torch import Tensor

from unrectify.domains.polytope import unbounded_error
from unrectify.graph.arrays import as_tensor
from unrectify.propagation.zeros import NEARLY_TIED, TOLERANCE
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.partition import Partition, Region, add_domain
from unrectify.regions.ranges import Extremes
from unrectify.regions.unbounded.chart import Chart
from unrectify.regions.unbounded.cones import Cone
from unrectify.support.late import late
from unrectify.support.summary import Field, Status, Summary, Table

_OUTPUTS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class UnboundedPartition(Partition):
    """Its ``tree`` is that of the ``cones``, in the coordinates of the ``chart``.

    What needs a finite volume or a frame, such as the shares of the classes, is refused.
    """

    chart: Chart = field(kw_only=True)

    @cached_property
    def cones(self) -> Partition:
        net, cube = self.chart.cone_net, self.chart.half_cube
        return Partition(net, cube, self.tree, self.tolerances, workers=self.workers)

    def __getitem__(self, index: int) -> "UnboundedRegion":
        return UnboundedRegion(self, super().__getitem__(index).index)

    def __iter__(self) -> Iterator["UnboundedRegion"]:
        return (UnboundedRegion(self, index) for index in range(len(self)))

    def map_batches(self, *_: Any, **__: Any) -> NoReturn:
        raise unbounded_error(self.domain)

    def in_domain_coordinates(self, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices and offsets of maps of the outputs."""
        return forms[..., :-2] @ self.chart.projection + self.chart.drift, forms[..., -2].copy()

    def inputs_at(self, unit: np.ndarray) -> tuple[Tensor, Tensor]:
        inputs = as_tensor(self.chart.inputs_at(unit))
        return inputs, inputs.abs()

    @cached_property
    def is_bounded(self) -> np.ndarray:
        """For each region, whether it has no rays."""

        def without_rays(_: slice, cells: Cells) -> np.ndarray:
            is_ray = _are_at_infinity(cells) & (np.abs(cells.points).max(1) > 0.5)
            return ~np.logical_or.reduceat(is_ray, cells.starts[:-1])

        if not self.chart.scales.all():
            return np.zeros(len(self), bool)
        return np.concatenate(self.cones.map_batches(without_rays))

    @cached_property
    def volumes(self) -> np.ndarray:
        volumes = np.full(len(self), math.inf)
        volumes[self.is_bounded] = [own.volume for own in itertools.compress(self, self.is_bounded)]
        return volumes

    @cached_property
    def centres(self) -> np.ndarray:
        """A point inside each region."""
        return self.chart.inputs_at(self.cones.centres)

    @cached_property
    def vertices(self) -> tuple[np.ndarray, np.ndarray]:
        """All vertices, and where each region's start."""
        parts = [region.vertices for region in self]
        return np.vstack([np.empty((0, self.domain.dimension)), *parts]), np.cumsum(
            [0, *map(len, parts)]
        )

    @cached_property
    def halfspaces(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of ``A`` and of ``b`` for all regions, and where each region's start."""
        none = np.empty((0, self.domain.dimension)), np.empty(0)
        normals, offsets = zip(none, *(region.halfspaces for region in self))
        return np.concatenate(normals), np.concatenate(offsets), np.cumsum([*map(len, offsets)])

    def locate(self, coordinates: Any) -> np.ndarray:
        """The region that holds each row of ``coordinates``, or -1 outside the domain."""
        points = self._as_rows(coordinates)
        result, is_finite = np.full(len(points), -1), np.isfinite(points).all(1)
        result[is_finite] = self.tree.locate(self.chart.to_cube(points[is_finite]))
        return result

    def neighbours(self, index: int) -> np.ndarray:
        """The regions that share a facet with the region of this ``index``."""
        return self.cones.neighbours(index)

    @cached_property
    def adjacency(self) -> np.ndarray:
        """Every pair (i, j) of neighbours, with i < j."""
        return self.cones.adjacency

    @cached_property
    def output_range(self) -> Extremes:  # type: ignore[override]
        """Each output's extremes. An infinite one is reached nowhere, so its place is NaN."""
        tolerances = np.tile(self.tolerances, 2)

        def extremes(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            """For each output's negative and then each output, its largest value and the place."""
            maps, is_far = self.tree.maps[batch, :, :-1], _are_at_infinity(cells)
            values, places = np.empty(len(tolerances)), np.empty((len(tolerances), cells.dimension))
            near = cells.points[~is_far]
            for end, form in enumerate(np.hstack([-maps, maps]).swapaxes(0, 1)):
                own = (form.repeat(cells.sizes, 0) * cells.points).sum(1)
                best = ((own[~is_far] - tolerances[end]) / near[:, -1]).argmax()
                value = own[~is_far][best]
                values[end] = value / near[best, -1] if abs(value) > tolerances[end] else 0
                values[end] += math.inf if (own[is_far] > tolerances[end]).any() else 0
                places[end] = near[best]
            return values, self.chart.inputs_at(places)

        values, places = map(np.stack, zip(*self.cones.map_batches(extremes)))
        places = places[values.argmax(0), np.arange(len(tolerances))]
        ends = np.where(np.tile(self.chart.drift.any(1), 2), math.inf, values.max(0))
        places[np.isinf(ends)] = math.nan
        (lower, upper), (lower_at, upper_at) = np.split(ends, 2), np.split(places, 2)
        return Extremes(0.0 - lower, upper, lower_at, upper_at, self.domain)

    plot = late("views.region_plot:draw_unbounded", "Draw a frame that holds all vertices.")

    def summary(self) -> Summary:
        summary = Summary("Linear regions", notes=list(self.notes))
        add_domain(summary, self.domain, self.network.input_names)
        summary.add("regions", "Regions", len(self), Status.EXACT)
        summary.add("bounded", "Bounded regions", int(self.is_bounded.sum()), Status.EXACT)
        summary.add("distinct_maps", "Distinct affine maps", self.distinct_maps, Status.EXACT)
        reach = self.output_range
        summary.details["output_range"] = {k: v for k, v in vars(reach).items() if k != "domain"}
        ends = Field("lower", "Least", Status.EXACT), Field("upper", "Largest", Status.EXACT)
        rows = [*zip(range(_OUTPUTS_SHOWN), reach.lower, reach.upper)]
        table = Table("outputs", [Field("output", "Output"), *ends], rows)
        summary.tables.append(table.with_names("output", self.network.output_titles))
        if len(reach.lower) > len(rows):
            summary.notes.append(f"The table has the first {len(rows)} outputs.")
        return summary


def _are_at_infinity(cells: Cells) -> np.ndarray:
    """Which vertices have t = 0, by the rule of ``Cone.of``."""
    heights = cells.points[:, -1]
    highest = np.maximum.reduceat(heights, cells.starts[:-1]).repeat(cells.sizes)
    return heights <= np.minimum(TOLERANCE, NEARLY_TIED * highest)


@dataclass(frozen=True, eq=False)
class UnboundedRegion(Region):
    """The mixtures of its ``vertices``, plus any positive multiples of its ``rays``.

    Where it holds whole ``lines``, its vertices and other rays are those of its cross-section
    through 0 at right angles to the lines.
    """

    partition: UnboundedPartition

    @cached_property
    def _cone(self) -> Cone:
        return Cone.of(self.partition.tree.cuts_to(self.index), self.cell.points)

    @cached_property
    def _across(self) -> np.ndarray | None:
        """Orthonormal columns that span the directions at right angles to any lines."""
        rows = self._cone.across @ self.partition.chart.projection
        return np.linalg.qr(rows.T)[0] if len(rows) < rows.shape[1] else None

    def _flattened(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self._across is None else vectors @ self._across @ self._across.T

    @property
    def vertices(self) -> np.ndarray:
        """A polygon's run anticlockwise, and an interval's ascend."""
        points = self._flattened(self.partition.chart.inputs_at(self._cone.corners))
        if points.shape[1] > 2 or len(points) < 2:
            return points
        if points.shape[1] == 1 or self._across is not None:
            return points[np.lexsort(points.T[::-1])]
        way_out = self.rays.sum(0)  # An open outline starts and ends on that side.
        moves = (points - points.mean(0) - way_out * np.ptp(points, axis=0).max()) @ [1, 1j]
        return points[np.argsort(np.angle(-moves * np.conj(way_out @ [1, 1j] or 1)))]

    @property
    def rays(self) -> np.ndarray:
        """Unit vectors along which it never ends. Each line is among them in both directions."""
        rays, lines = self._flattened(self.partition.chart.moves(self._cone.rays)), self.lines
        return np.vstack([rays / np.hypot.reduce(np.abs(rays), axis=1)[:, None], lines, -lines])

    @property
    def lines(self) -> np.ndarray:
        """Orthonormal directions of the whole lines that it holds."""
        if self._across is None:
            return np.empty((0, self.partition.domain.dimension))
        return scipy.linalg.qr(self._across)[0][:, self._across.shape[1] :].T

    @property
    def volume(self) -> float:
        if len(self._cone.rays) or self._across is not None:
            return math.inf
        return self._cone.volume * float(self.partition.chart.scales.prod())

    @property
    def halfspaces(self) -> tuple[np.ndarray, np.ndarray]:
        """``A`` and ``b`` with ``A @ coordinates <= b`` on the region: one row for each facet."""
        rows = -self._cone.facets[:, :-1] @ self.partition.chart.projection
        lengths = np.hypot.reduce(np.abs(rows), axis=1)
        return rows / lengths[:, None], self._cone.facets[:, -1] / lengths

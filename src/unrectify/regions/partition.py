"""A domain divided into linear regions."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_numbers
from unrectify.graph.frames import in_input_order
from unrectify.graph.names import Names
from unrectify.propagation.patterns import States, states_at
from unrectify.regions import comparisons, ranges
from unrectify.regions.arrays import RegionArrays
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.distinct_maps import count_distinct
from unrectify.support.errors import DomainError, LimitError
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

_MAX_PATTERN_VALUES = 4e9
_OUTPUTS_SHOWN = 12
# A region's centre lies nearer to a boundary than the vertex that showed the cut to be real.
_CENTRE_SHARE = 1 / 16
_JUST_OUTSIDE = 1e-12  # A point this far outside, in unit coordinates, is still located.


class Partition(RegionArrays, Presentable):
    """The regions as flat arrays. All else is derived on demand, in the domain's coordinates."""

    def __len__(self) -> int:
        return len(self.tree.leaves)

    def __getitem__(self, index: int) -> "Region":
        return Region(self, range(len(self))[operator.index(index)])

    def __iter__(self) -> Iterator["Region"]:
        return (Region(self, index) for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Partition({len(self):,} regions of {self.domain!r})"

    @property
    def matrices(self) -> np.ndarray:
        """Of shape (regions, outputs, coordinates)."""
        return self.in_domain_coordinates(self.tree.maps)[0]

    @property
    def offsets(self) -> np.ndarray:
        return self.in_domain_coordinates(self.tree.maps)[1]

    @cached_property
    def volumes(self) -> np.ndarray:
        parts = self.map_batches(lambda _, cells: cells.volumes)
        return np.concatenate(parts) * np.prod(self.domain.half)

    @property
    def input_volumes(self) -> np.ndarray:
        """The regions' lengths, areas or volumes in the units of the inputs."""
        return self.volumes * self.domain.volume_scale

    @cached_property
    def halfspaces(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of ``A`` and of ``b`` for all regions, and where each region's start."""

        def facets(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            owners, planes = self.tree.facets(batch, cells)
            return planes, np.bincount(owners, minlength=len(cells))

        planes, counts = map(np.concatenate, zip(*self.map_batches(facets)))
        matrix, offset = self.in_domain_coordinates(planes)
        return -matrix, offset, np.append(0, counts.cumsum())

    @cached_property
    def centres(self) -> np.ndarray:
        """A point inside each region: the mean of its vertices."""
        parts = self.map_batches(lambda _, cells: cells.centres)
        return self.domain.from_unit(np.concatenate(parts))

    @cached_property
    def vertices(self) -> tuple[np.ndarray, np.ndarray]:
        """All vertices, and where each region's start. Polygons run anticlockwise."""
        parts = self.map_batches(lambda _, own: (self.domain.from_unit(own.outlines), own.sizes))
        points, sizes = zip(*parts)
        return np.concatenate(points), np.concatenate([[0], *sizes]).cumsum()

    def graph(self) -> tuple[np.ndarray, np.ndarray]:
        """On a line: the breakpoints in order, with both ends, and the outputs at them."""
        if self.domain.dimension != 1:
            raise DomainError("Only a partition of a line has a graph. Use a Segment.")
        parts = self.map_batches(lambda _, cells: cells.outlines[cells.starts[:-1], 0])
        order = np.argsort(starts := np.concatenate(parts))
        unit = np.append(starts[order], self[order[-1]].cell.points.max())[:, None]
        maps = self.tree.maps[np.append(order, order[-1])]
        return self.domain.from_unit(unit)[:, 0], maps[..., 0] * unit + maps[..., 1]

    def _as_rows(self, coordinates: Any) -> np.ndarray:
        names = self.network.input_names
        axes = self.domain.named_axes(names) if names else None
        points = as_numbers(in_input_order(coordinates, axes), "Coordinates", DomainError)
        dimension = self.domain.dimension
        if dimension > 1 and points.shape[-1:] != (dimension,):
            raise DomainError(
                f"locate takes rows of {dimension} coordinates, not the shape {points.shape}. "
                "domain.coordinates(x) gives those of inputs."
            )
        return points.reshape(-1, dimension)

    def locate(self, coordinates: Any) -> np.ndarray:
        """The region that holds each row of ``coordinates``, or -1 outside the domain."""
        points = self._as_rows(coordinates)
        unit, slack = self.domain.to_unit(points), _JUST_OUTSIDE * self.domain.half
        inside = ((points >= self.domain.low - slack) & (points <= self.domain.high + slack)).all(1)
        result = np.full(len(points), -1)
        result[inside] = self.tree.locate(unit[inside].clip(-1, 1))
        return result

    def _adjacent(self, batch: slice, cells: Cells) -> np.ndarray:
        owners, centres = cells.facets()
        is_inner = self.domain.first_cell.is_interior(centres)
        owners = owners[is_inner] + batch.start
        pairs = np.stack([owners, self.tree.locate(centres[is_inner], owners)], 1)
        return pairs[pairs[:, 1] >= 0]

    def neighbours(self, index: int) -> np.ndarray:
        """The regions that share a facet with the region of this ``index``."""
        region = self[index]
        return np.unique(self._adjacent(slice(region.index, None), region.cell)[:, 1])

    @cached_property
    def adjacency(self) -> np.ndarray:
        """Every pair (i, j) of neighbours, with i < j."""
        return np.unique(np.sort(np.concatenate(self.map_batches(self._adjacent))), axis=0)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """In one or two dimensions: each pair of neighbours, and the ends of what they share."""

        def shared(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            owners, ends = cells.sides(self.domain.first_cell)
            owners += batch.start
            others = self.tree.locate(ends.mean(1), owners)
            return np.stack([owners, others], 1)[owners < others], ends[owners < others]

        pairs, ends = map(np.concatenate, zip(*self.map_batches(shared)))
        return pairs, self.domain.from_unit(ends)

    def states_at(self, unit: np.ndarray) -> States:
        """The state of every switch at points inside regions, given in ``unit`` coordinates."""
        return states_at(self.network, *self.inputs_at(unit), _CENTRE_SHARE)

    @in_plain_torch
    def patterns(self, regions: Any = slice(None)) -> np.ndarray:
        """For each of the ``regions``, the piece or winner of every unit, in graph order."""
        chosen, order = np.unique(np.arange(len(self))[regions], return_inverse=True)
        rows = []
        for start in range(0, len(chosen), self.network.batch_size):
            centres = self.tree.cells(chosen[start : start + self.network.batch_size]).centres
            none = torch.zeros(len(centres), 0).long()  # An affine network has no states.
            states = torch.cat([none, *self.states_at(centres).values()], 1).numpy()
            if states.shape[1] * len(chosen) > _MAX_PATTERN_VALUES:
                raise LimitError("The patterns would not fit in memory. Ask for fewer regions.")
            rows.append(states.astype(np.min_scalar_type(states.max(initial=0))))
        return np.concatenate(rows)[order.ravel()]

    @cached_property
    def distinct_maps(self) -> int:
        """How many different affine maps there are. Several regions may share one."""
        return count_distinct(self.tree.maps, self.tolerances)

    output_range = cached_property(ranges.output_range)
    class_shares = cached_property(comparisons.class_shares)
    decision_boundary = cached_property(comparisons.decision_boundary)
    class_pieces = comparisons.class_pieces
    at = late("regions.partitioning:partition_at", "The coarser partition up to a ``node``.")
    save = late("regions.storage.archives:save_partition", "Write one ``.npz`` file to ``path``.")
    load = staticmethod(late("regions.storage.archives:load_partition", "Read one from ``path``."))
    plot = late("views.region_plot:draw_partition", "Draw the regions, to ``path`` if given.")
    to_frame = late("views.region_table:as_frame", "A row for each region, as a DataFrame.")
    export = late("views.table_files:export", "Write a table to a .csv, .parquet, .mat or .json.")

    def summary(self) -> Summary:
        summary = Summary("Linear regions", notes=list(self.notes))
        add_domain(summary, self.domain, self.network.input_names)
        add_volume(summary, self.domain, self.domain.volume)
        summary.add("regions", "Regions", len(self), Status.EXACT)
        summary.add("distinct_maps", "Distinct affine maps", self.distinct_maps, Status.EXACT)
        reach, decision = self.output_range, self.network.decision
        summary.details["output_range"] = {k: v for k, v in vars(reach).items() if k != "domain"}
        columns = [
            Field("output", "Output"),
            Field("lower", "Least", Status.EXACT),
            Field("upper", "Largest", Status.EXACT),
        ]
        rows: list[list[Any]] = [[i, *ends] for i, ends in enumerate(zip(reach.lower, reach.upper))]
        shares = np.zeros(len(rows))
        if decision:
            summary.add("decision", "Decision", decision.rule_with(self.network.output_names))
            summary.details["class_shares"] = self.class_shares
            summary.notes += decision.notes
            columns += [Field("class", "Class"), Field("share", "Its share", Status.EXACT)]
            class_of = {output: number for number, output in enumerate(decision.score_outputs)}
            for output, row in enumerate(rows):
                if (number := class_of.get(output)) is not None:
                    shares[output] = self.class_shares[number]
                    row += [decision.name_of(number), shares[output]]
                else:
                    row += [None, None]
        if len(rows) > _OUTPUTS_SHOWN:
            rows = [rows[i] for i in np.sort(np.lexsort((reach.upper, shares))[-_OUTPUTS_SHOWN:])]
            summary.notes.append(f"The table has the leading {_OUTPUTS_SHOWN} outputs.")
        table = Table("outputs", columns, rows)
        summary.tables.append(table.with_names("output", self.network.output_names))
        return summary


def add_domain(summary: Summary, domain: Domain, input_names: Names | None) -> None:
    """The domain and, where its axes are inputs with names, those."""
    summary.add("domain", "Domain", repr(domain))
    summary.name(input_names)
    if (axes := domain.named_axes(input_names)) != domain.axis_names:
        summary.add("coordinate_names", "Its axes", axes)


def add_volume(summary: Summary, domain: Domain, volume: float) -> None:
    """A volume in the domain's coordinates and, where that differs, in input units."""
    measure = {1: "Length", 2: "Area"}.get(domain.dimension, "Volume")
    if domain.volume_scale == 1:
        summary.add("volume", measure, volume, Status.EXACT)
        summary.details["input_volume"] = volume
        return
    summary.add(
        "input_volume", f"{measure} in input units", volume * domain.volume_scale, Status.EXACT
    )
    summary.add("volume", f"{measure} in coordinates", volume, Status.EXACT)


@dataclass(frozen=True, eq=False)
class Region:
    """A view of one region. On it, ``output = matrix @ coordinates + offset``."""

    partition: Partition
    index: int

    @cached_property
    def cell(self) -> Cells:
        return self.partition.tree.cells(slice(self.index, self.index + 1))

    @property
    def vertices(self) -> np.ndarray:
        return self.partition.domain.from_unit(self.cell.outlines)

    @property
    def rays(self) -> np.ndarray:
        """The directions in which it never ends. On a bounded domain there are none."""
        return np.empty((0, self.partition.domain.dimension))

    @property
    def volume(self) -> float:
        return float(self.cell.volumes[0] * np.prod(self.partition.domain.half))

    @property
    def input_volume(self) -> float:
        return self.volume * self.partition.domain.volume_scale

    @property
    def matrix(self) -> np.ndarray:
        return self.partition.in_domain_coordinates(self.partition.tree.maps[self.index])[0]

    @property
    def offset(self) -> np.ndarray:
        return self.partition.in_domain_coordinates(self.partition.tree.maps[self.index])[1]

    @property
    def pattern(self) -> np.ndarray:
        return self.partition.patterns([self.index])[0]

    @property
    def halfspaces(self) -> tuple[np.ndarray, np.ndarray]:
        """``A`` and ``b`` with ``A @ coordinates <= b`` on the region: one row for each facet."""
        _, planes = self.partition.tree.facets(slice(self.index, self.index + 1), self.cell)
        matrix, offset = self.partition.in_domain_coordinates(planes)
        return -matrix, offset

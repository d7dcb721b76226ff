"""A domain divided into linear regions."""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_numbers, as_tensor
from unrectify.graph.decisions.decision import required
from unrectify.graph.network import Network
from unrectify.propagation.patterns import States, states_at
from unrectify.propagation.zeros import NEARLY_EQUAL, evaluate_with_errors
from unrectify.regions.geometry import classes
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.distinct_maps import count_distinct
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.kernels.buffers import new_stop_flag, stopped_by
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import DomainError, LimitError
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch
from unrectify.support.workers import run_jobs

T = TypeVar("T")
_MAX_PATTERN_VALUES = 4e9
_OUTPUTS_SHOWN = 12
# A region's centre lies nearer to a boundary than the vertex that showed the cut to be real.
_CENTRE_SHARE = 1 / 16
# A false tie between outputs can move a whole region, and a missed one only a sliver.
_COMPARISON_SHARE = 1 / 16


@dataclass(frozen=True, eq=False)
class OutputRange:
    """Each output's extremes, and the coordinates and the inputs that reach them."""

    lower: np.ndarray
    upper: np.ndarray
    lower_at: np.ndarray
    upper_at: np.ndarray
    domain: Domain

    @property
    def lower_inputs(self) -> np.ndarray:
        return self.domain.points(self.lower_at)

    @property
    def upper_inputs(self) -> np.ndarray:
        return self.domain.points(self.upper_at)


@dataclass(frozen=True, eq=False, repr=False)
class Partition(Presentable):
    """The regions as flat arrays. All else is derived on demand, in the domain's coordinates.

    ``network`` is the piecewise-linear part that the maps describe, and ``tolerances`` says for
    each output how small a value counts as zero.
    """

    network: Network
    domain: Domain
    tree: CutTree
    tolerances: np.ndarray
    notes: tuple[str, ...] = ()
    workers: int | None = None

    def __len__(self) -> int:
        return len(self.tree.leaves)

    def __getitem__(self, index: int) -> "Region":
        return Region(self, range(len(self))[operator.index(index)])

    def __iter__(self) -> Iterator["Region"]:
        return (Region(self, index) for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Partition({len(self):,} regions of {self.domain!r})"

    def map_batches(
        self, function: Callable[[slice, Cells], T], budget: Budget = UNLIMITED
    ) -> list[T]:
        """Apply a function to runs of regions and their cells, on threads, and keep the order."""
        stop = new_stop_flag()

        def work(tree: CutTree, batch: slice) -> T:
            with stopped_by(stop):
                return function(batch, tree.cells(batch))

        batches = list(self.tree.batches())
        if len(batches) == 1 and self.domain.dimension <= 2:  # This is too quick to need stopping.
            return [work(self.tree, batches[0])]
        try:
            done = list(run_jobs(work, self.tree, batches, self.workers, None, None, budget))
        except BaseException:
            stop[0] = 1
            raise
        return [result for _, result in sorted(done, key=lambda pair: pair[0].start)]

    def in_domain_coordinates(self, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices and offsets of affine forms of the unit coordinates."""
        matrices = forms[..., :-1] / self.domain.half
        return matrices, forms[..., -1] - matrices @ self.domain.middle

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

    @cached_property
    def centres(self) -> np.ndarray:
        """A point inside each region: the mean of its vertices."""
        parts = self.map_batches(lambda _, cells: cells.centres)
        return self.domain.from_unit(np.concatenate(parts))

    @cached_property
    def vertices(self) -> tuple[np.ndarray, np.ndarray]:
        """All vertices, and where each region's start. Polygons run anticlockwise."""
        points, sizes = zip(*self.map_batches(self._outlines))
        return np.concatenate(points), np.concatenate([[0], *sizes]).cumsum()

    def _outlines(self, _: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        return self.domain.from_unit(cells.outlines), cells.sizes

    def graph(self) -> tuple[np.ndarray, np.ndarray]:
        """On a line: the breakpoints in order, with both ends, and the outputs at them."""
        if self.domain.dimension != 1:
            raise DomainError("Only a partition of a line has a graph. Use a Segment.")
        starts = np.concatenate(
            self.map_batches(lambda _, cells: cells.outlines[cells.starts[:-1], 0])
        )
        order = np.argsort(starts)
        unit, maps = (
            np.append(starts[order], 1.0)[:, None],
            self.tree.maps[np.append(order, order[-1])],
        )
        return self.domain.from_unit(unit)[:, 0], maps[..., 0] * unit + maps[..., 1]

    def locate(self, coordinates: Any) -> np.ndarray:
        """The region that holds each row of coordinates, or -1 outside the domain."""
        points, dimension = (
            as_numbers(coordinates, "Coordinates", DomainError),
            self.domain.dimension,
        )
        if dimension > 1 and points.shape[-1:] != (dimension,):
            raise DomainError(
                f"locate takes rows of {dimension} coordinates, not the shape {points.shape}. "
                "domain.coordinates(x) gives those of inputs."
            )
        points = points.reshape(-1, dimension)
        unit, slack = self.domain.to_unit(points), 1e-12 * self.domain.half
        inside = ((points >= self.domain.low - slack) & (points <= self.domain.high + slack)).all(1)
        result = np.full(len(points), -1)
        result[inside] = self.tree.locate(unit[inside].clip(-1, 1))
        return result

    def _adjacent(self, batch: slice, cells: Cells) -> np.ndarray:
        owners, centres = cells.facets()
        pairs = np.stack([owners + batch.start, self.tree.locate(centres, owners + batch.start)], 1)
        return pairs[pairs[:, 1] >= 0]

    def neighbours(self, index: int) -> np.ndarray:
        """The regions that share a facet with one region."""
        region = self[index]
        return np.unique(self._adjacent(slice(region.index, None), region.cell)[:, 1])

    @cached_property
    def adjacency(self) -> np.ndarray:
        """Every pair (i, j) of neighbours, with i < j."""
        return np.unique(np.sort(np.concatenate(self.map_batches(self._adjacent))), axis=0)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """In one or two dimensions: each pair of neighbours, and the ends of what they share."""

        def shared(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            owners, ends = cells.sides()
            owners += batch.start
            others = self.tree.locate(ends.mean(1), owners)
            return np.stack([owners, others], 1)[owners < others], ends[owners < others]

        pairs, ends = map(np.concatenate, zip(*self.map_batches(shared)))
        return pairs, self.domain.from_unit(ends)

    def _inputs_at(self, unit: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The inputs at some unit coordinates, and the magnitudes of their terms."""
        rows = self.domain.points(self.domain.from_unit(unit))
        return as_tensor(rows), as_tensor(self.domain.magnitudes(unit))

    def states_at(self, unit: np.ndarray) -> States:
        """The state of every switch at points inside regions, given in unit coordinates."""
        return states_at(self.network, *self._inputs_at(unit), _CENTRE_SHARE)

    @in_plain_torch
    def patterns(self, regions: Any = slice(None)) -> np.ndarray:
        """One row for each region: the piece or winner of every unit, in graph order."""
        chosen, order = np.unique(np.arange(len(self))[regions], return_inverse=True)
        rows = []
        for start in range(0, len(chosen), self.network.batch_size):
            centres = self.tree.cells(chosen[start : start + self.network.batch_size]).centres
            states = torch.cat(
                [torch.zeros(len(centres), 0).long(), *self.states_at(centres).values()], 1
            )
            if states.shape[1] * len(chosen) > _MAX_PATTERN_VALUES:
                raise LimitError(
                    "That many patterns would not fit in memory. Ask for fewer regions."
                )
            rows.append(states.numpy().astype(np.min_scalar_type(states.numpy().max(initial=0))))
        return np.concatenate(rows)[order.ravel()]

    @cached_property
    def distinct_maps(self) -> int:
        """How many different affine maps there are. Several regions may share one."""
        return count_distinct(self.tree.maps, self.tolerances)

    @cached_property
    def output_range(self) -> OutputRange:
        def reach(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            least, most = cells.extremes(self.tree.maps[batch])
            both = np.stack([-least, most])
            return both.max(1), both.argmax(1) + batch.start

        values, regions = map(np.stack, zip(*self.map_batches(reach)))
        # An end that is zero but for rounding is given as zero, unless the whole range is as small.
        values[
            np.abs(values) <= np.minimum(self.tolerances, NEARLY_EQUAL * values.max(0).sum(0))
        ] = 0
        best = np.take_along_axis(regions, values.argmax(0)[None], 0)[0]
        places = np.empty((*best.shape, self.domain.dimension))
        for region in np.unique(best):
            points = self[region].cell.points
            for side, output in np.argwhere(best == region):
                heights = (2 * side - 1) * points @ self.tree.maps[region, output, :-1]
                places[side, output] = self.domain.from_unit(points[heights.argmax()])
        return OutputRange(
            0.0 - values.max(0)[0], values.max(0)[1], places[0], places[1], self.domain
        )

    @in_plain_torch
    def tolerances_on(
        self,
        batch: slice,
        cells: Cells,
        matter: Callable[[Cells, np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Each output's tolerance for comparisons, on each of some regions.

        An output can be far smaller on one region than its tolerance on the whole domain. It then
        gets the region's own, if ``matter(cells, maps, tolerances)`` says that it matters there.
        """
        maps = self.tree.maps[batch]
        sizes = np.abs(maps).sum(2)
        tolerances = np.where(sizes > 0, self.tolerances, 0.0)
        is_coarse = tolerances > NEARLY_EQUAL * sizes
        if not is_coarse.any():
            return _COMPARISON_SHARE * tolerances
        (chosen,) = np.nonzero((is_coarse & matter(cells, maps, tolerances)).any(1))
        corners = cells.points[np.stack([cells.starts[chosen], cells.starts[chosen + 1] - 1])]
        places = (corners + cells.centres[chosen]) / 2
        for start in range(0, len(chosen), step := self.network.batch_size // 2):
            unit = np.concatenate(places[:, start : start + step])
            found = evaluate_with_errors(self.network, *self._inputs_at(unit)).tolerances
            own, part = found.unflatten(0, (2, -1)).amax(0).numpy(), chosen[start : start + step]
            tolerances[part] = np.where(is_coarse[part], own, tolerances[part])
        return _COMPARISON_SHARE * tolerances

    def _scores(self, batch: slice, cells: Cells) -> classes.Scores:
        decision = required(self.network.decision, "class shares or decision boundary")
        matter = functools.partial(classes.contested_outputs, decision=decision)
        tolerances = self.tolerances_on(batch, cells, matter)
        return classes.Scores.of(decision, self.tree.maps[batch], tolerances)

    def class_pieces(self, batch: slice, cells: Cells) -> classes.Pieces:
        return classes.class_pieces(cells, self._scores(batch, cells))

    @cached_property
    def class_shares(self) -> np.ndarray:
        """For each class of the network's decision, the share of the domain where it is chosen."""
        count = required(self.network.decision, "class shares").count

        def volumes(batch: slice, cells: Cells) -> np.ndarray:
            pieces = self.class_pieces(batch, cells)
            return np.bincount(pieces.labels, pieces.cells.volumes, count)

        return np.sum(self.map_batches(volumes), axis=0) / 2**self.domain.dimension

    @cached_property
    def decision_boundary(self) -> np.ndarray:
        """Where the class changes: segments (n, 2, 2) in a plane, points (n, 1) on a line."""
        if self.domain.dimension > 2:
            raise DomainError(
                "The decision boundary is drawn in one or two dimensions. Fix more axes, or use "
                "class_shares."
            )

        def ties(batch: slice, cells: Cells) -> tuple[np.ndarray, ...]:
            scores = self._scores(batch, cells)
            return classes.tied_facets(classes.class_pieces(cells, scores), scores)

        labels, centres, ends = map(np.concatenate, zip(*self.map_batches(ties)))
        ends = self.domain.from_unit(ends[classes.facets_between_classes(labels, centres)])
        return ends if self.domain.dimension == 2 else np.sort(ends[:, 0], axis=0)

    at = late("regions.partitioning:partition_at", "The coarser partition of a node's subgraph.")
    save = late("regions.storage.archives:save_partition", "Write one ``.npz`` file to a path.")
    load = staticmethod(late("regions.storage.archives:load_partition", "Read what was saved."))
    plot = late("views.region_plot:draw_partition", "Draw the regions, to a path if given.")

    def summary(self) -> Summary:
        summary = Summary("Linear regions", notes=list(self.notes))
        summary.add("domain", "Domain", repr(self.domain))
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
            summary.add("decision", "Decision", decision.rule)
            summary.details["class_shares"] = self.class_shares
            summary.notes += decision.notes
            columns += [Field("class", "Class"), Field("share", "Its share", Status.EXACT)]
            class_of = {output: number for number, output in enumerate(decision.score_outputs)}
            for output, row in enumerate(rows):
                if (number := class_of.get(output)) is not None:
                    shares[output] = self.class_shares[number]
                row += (
                    [None, None] if number is None else [decision.name_of(number), shares[output]]
                )
        if len(rows) > _OUTPUTS_SHOWN:
            rows = [rows[i] for i in np.sort(np.lexsort((reach.upper, shares))[-_OUTPUTS_SHOWN:])]
            summary.notes.append(f"The table has the leading {_OUTPUTS_SHOWN} outputs.")
        summary.tables.append(Table("outputs", columns, rows))
        return summary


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
    def volume(self) -> float:
        return float(self.cell.volumes[0] * np.prod(self.partition.domain.half))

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
        dimension = self.cell.dimension
        sides = np.column_stack(
            [np.vstack([np.eye(dimension), -np.eye(dimension)]), np.ones(2 * dimension)]
        )
        planes = np.vstack([sides, self.partition.tree.path(self.index)])
        planes /= np.linalg.norm(planes[:, :-1], axis=1, keepdims=True)
        _, centres = self.cell.facets(inner_only=False)
        nearest = np.abs(centres @ planes[:, :-1].T + planes[:, -1]).argmin(1)
        matrix, offset = self.partition.in_domain_coordinates(planes[np.unique(nearest)])
        return -matrix, offset

"""The result of a census."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from unrectify.empirical.census.keys import cumulative_keys, grouped
from unrectify.graph.network import Network
from unrectify.graph.prediction_errors import PredictionErrors
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

_LEGEND = {
    "shared": "Shared is the number of samples that are not alone in their region, and Largest the "
    "number in the fullest region.",
    "mixed": "Mixed is the number of regions that hold several classes.",
    "diameter": "Diameter is the largest distance between two samples of one region.",
}
_COUNTS = [Field(key, key.capitalize(), Status.EXACT) for key in ("regions", "shared", "largest")]
_UNITS = [Field("dead", "Dead", Status.EXACT), Field("always_on", "Always on", Status.EXACT)]


@dataclass(frozen=True)
class Division:
    """How the samples fall into regions, in the terms of the table's legend.

    ``diameter`` is exact if it equals ``diameter_upper``, and otherwise a lower bound.
    """

    regions: int
    shared: int
    largest: int
    diameter: float | None
    diameter_upper: float | None
    mixed: int | None


@dataclass(frozen=True)
class Row(Division, Presentable):
    """One node. ``dead`` units never leave a flat piece, and ``always_on`` ones a sloped piece."""

    name: str
    kind: str
    level: int
    dead: int | None
    always_on: int | None
    channels: tuple[Division, ...]

    def summary(self) -> Summary:
        return Summary("Census of one node", tables=_tables([self]), notes=[_legend(self)])


@dataclass(frozen=True, eq=False)
class Census(Presentable):
    """One row for each node. ``census[node]`` finds it by the node's name or index.

    Labels give a classifier its ``accuracy``, and targets give a regressor its ``errors``.
    """

    network: Network
    samples: int
    rows: tuple[Row, ...]
    accuracy: float | None
    notes: tuple[str, ...]
    keys: dict[int, np.ndarray] = dataclasses.field(repr=False)
    errors: PredictionErrors | None = None

    def __getitem__(self, node: str | int) -> Row:
        return self.rows[self.network.node(node).index]

    def region_ids(self, node: str | int = -1) -> np.ndarray:
        """Each sample's region at a ``node``, numbered in order of first appearance."""
        index = self.network.node(node).index
        return grouped(cumulative_keys(self.network, self.keys, index, self.samples))[0]

    plot = late("views.curves:draw_census", "Draw the counts along the graph, to a path if given.")

    @property
    def dividing_rows(self) -> list[Row]:
        """The rows of switches, and of joins that refine their inputs' partitions."""
        return [
            row
            for row, node in zip(self.rows, self.network.nodes)
            if node.index in self.keys
            or (node.inputs and all(row.regions > self.rows[i].regions for i in node.inputs))
        ] or [self.rows[-1]]

    def summary(self) -> Summary:
        notes = [*self.notes, _legend(self.rows[-1])]
        summary = Summary("Census", [], _tables(self.dividing_rows), notes)
        if self.errors:
            self.errors.add_to(summary)
        if self.accuracy is not None:
            summary.add("accuracy", "Accuracy", self.accuracy, Status.EXACT)
        summary.add("samples", "Samples", self.samples)
        summary.details = {"rows": [dataclasses.asdict(row) for row in self.rows]}
        return summary


def _legend(row: Row) -> str:
    return " ".join(text for key, text in _LEGEND.items() if getattr(row, key) is not None)


def _tables(rows: list[Row]) -> list[Table]:
    """One table of the nodes, and one of their channels."""
    counts = list(_COUNTS)
    if rows[0].mixed is not None:
        counts.append(Field("mixed", "Mixed", Status.EXACT))
    if any(d.diameter != d.diameter_upper for row in rows for d in (row, *row.channels)):
        counts.append(Field("diameter", "Diameter from", Status.PROVEN, -1))
        counts.append(Field("diameter_upper", "to", Status.PROVEN, +1))
    elif rows[0].diameter is not None:
        counts.append(Field("diameter", "Diameter", Status.EXACT))
    by_channel = [
        [row.name, number, *(getattr(channel, field.key) for field in counts)]
        for row in rows
        for number, channel in enumerate(row.channels)
    ]
    node = Field("name", "Node")
    return [
        Table.of("dividing_nodes", [node, *counts, *_UNITS], rows),
        Table("channels", [node, Field("channel", "Channel"), *counts], by_channel),
    ]

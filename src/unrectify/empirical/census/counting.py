"""How each node divides a data set."""

import dataclasses
import hashlib
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.empirical.census.diameters import largest_diameter
from unrectify.empirical.census.keys import Keyer, ends
from unrectify.graph import ops
from unrectify.graph.arrays import Rows
from unrectify.graph.decisions.labels import labelled_samples, true_classes
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.node import ancestors
from unrectify.graph.structure import levels
from unrectify.propagation.patterns import switching_nodes
from unrectify.support.errors import UnrectifyError
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch
from unrectify.support.workers import run_jobs

_JOB_VALUES = 1 << 21
_KEY = (
    "Shared counts the samples that are not alone in their region, Largest those in the fullest "
    "one, and Mixed the regions with several classes. Diameter is the widest gap inside a region."
)


@dataclass(frozen=True)
class Division:
    """Occupied regions, samples that share one, the largest one's size, and the widest's diameter.

    ``diameter`` is exact if it equals ``diameter_upper``, and otherwise a lower bound. ``mixed``
    counts the regions that hold several classes.
    """

    regions: int
    shared: int
    largest: int
    diameter: float | None
    diameter_upper: float | None
    mixed: int | None


@dataclass(frozen=True)
class Row(Division):
    """One node. ``dead`` units never leave a flat piece, and ``always_on`` ones a sloped piece."""

    name: str
    kind: str
    level: int
    dead: int | None
    always_on: int | None
    channels: tuple[Division, ...]


@dataclass(frozen=True, eq=False)
class Census(Presentable):
    network: Network
    samples: int
    rows: tuple[Row, ...]
    accuracy: float | None
    notes: tuple[str, ...]
    keys: dict[int, np.ndarray] = dataclasses.field(repr=False)

    def __getitem__(self, node: str | int) -> Row:
        return self.rows[self.network.node(node).index]

    def region_ids(self, node: str | int = -1) -> np.ndarray:
        """Each sample's region at a node, numbered in order of first appearance."""
        return _group(
            _cumulative(self.network, self.keys, self.network.node(node).index, self.samples)
        )[0]

    plot = late("views.curves:draw_census", "Draw the counts along the graph, to a path if given.")

    @property
    def dividing_rows(self) -> list[Row]:
        """The rows of switches, and of joins that refine their inputs' partitions."""
        return [
            row
            for row, node in zip(self.rows, self.network.nodes)
            if isinstance(node.op, ops.Switching)
            or (node.inputs and all(row.regions > self.rows[i].regions for i in node.inputs))
        ] or [self.rows[-1]]

    def summary(self) -> Summary:
        summary = Summary("Census", notes=[*self.notes, _KEY])
        if self.accuracy is not None:
            summary.add("accuracy", "Accuracy", self.accuracy, Status.EXACT)
        summary.add("samples", "Samples", self.samples)
        shown = self.dividing_rows
        names = {"regions": "Regions", "shared": "Shared", "largest": "Largest", "mixed": "Mixed"}
        counts = [
            Field(key, label, Status.EXACT)
            for key, label in names.items()
            if getattr(shown[0], key) is not None
        ]
        if any(d.diameter != d.diameter_upper for row in shown for d in (row, *row.channels)):
            counts += [
                Field("diameter", "Diameter from", Status.PROVEN, -1),
                Field("diameter_upper", "to", Status.PROVEN, +1),
            ]
        elif shown[0].diameter is not None:
            counts.append(Field("diameter", "Diameter", Status.EXACT))
        units = [Field("dead", "Dead", Status.EXACT), Field("always_on", "Always on", Status.EXACT)]
        summary.tables.append(
            Table.of("dividing_nodes", [Field("name", "Node"), *counts, *units], shown)
        )
        by_channel = [
            [row.name, number, *(getattr(channel, field.key) for field in counts)]
            for row in shown
            for number, channel in enumerate(row.channels)
        ]
        summary.tables.append(
            Table(
                "channels",
                [Field("name", "Node"), Field("channel", "Channel"), *counts],
                by_channel,
            )
        )
        summary.details = {"rows": [dataclasses.asdict(row) for row in self.rows]}
        return summary


@in_plain_torch
def census(
    net: Network,
    samples: Any,
    labels: Any = None,
    *,
    diameters: bool = True,
    channels: bool = False,
    batch_size: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    device: str = "cpu",
    progress: Callable[[int], None] | None = None,
) -> Census:
    """Group the samples at every node by the states of all switches in its computable subgraph.

    With ``channels``, each channel of a convolution's switches is also counted alone. ``labels``
    give the accuracy of the network's decision, and are left out if it has none.
    """
    check_network(net)
    rows, tags = labelled_samples(net, samples, labels)
    classes, notes = true_classes(net, tags)
    if batch_size is not None and batch_size < 1:
        raise UnrectifyError(f"The batch size is {batch_size}. Give 1 or more.")
    keyer = Keyer(
        net.to(device), _channel_counts(net) if channels else {}, batch_size or net.batch_size
    )
    keys, extremes, predicted = _stream(keyer, rows, workers, executor, progress)
    divider, result = _Divider(rows, classes, diameters), []
    divisions: list[Division] = []
    for node, level in zip(net.nodes, levels(net)):
        if len(node.inputs) == 1 and node.index not in keys:
            divisions.append(divisions[node.inputs[0]])
        else:
            divisions.append(divider.divide(_cumulative(net, keys, node.index, len(rows))))
        is_piecewise = isinstance(node.op, ops.Piecewise)
        dead, always_on = _idle_units(node, extremes[node.index]) if is_piecewise else (None, None)
        result.append(
            Row(
                **vars(divisions[-1]),
                name=node.name,
                kind=node.op.label,
                level=level,
                dead=dead,
                always_on=always_on,
                channels=tuple(map(divider.divide, _channel_keys(net, keys, keyer.channels, node))),
            )
        )
    accuracy = None if classes is None else float((predicted == classes).mean())
    return Census(net, len(rows), tuple(result), accuracy, tuple(notes), keys)


class _Divider:
    """Many nodes divide the samples alike and diameters are dear, so divisions are remembered."""

    def __init__(self, rows: Rows, classes: np.ndarray | None, diameters: bool) -> None:
        self.rows, self.classes, self.diameters = rows, classes, diameters
        self.known: dict[bytes, Division] = {}

    def divide(self, keys: np.ndarray) -> Division:
        regions, counts = _group(keys)
        identity = hashlib.sha1(regions.data).digest()
        if identity not in self.known:
            lower, upper = (
                largest_diameter(self.rows, regions, counts) if self.diameters else (None, None)
            )
            mixed = None if self.classes is None else _count_mixed(regions, self.classes)
            shared, largest = int(counts[counts > 1].sum()), int(counts.max())
            self.known[identity] = Division(len(counts), shared, largest, lower, upper, mixed)
        return self.known[identity]


def _stream(
    keyer: Keyer,
    rows: Rows,
    workers: int | None,
    executor: Executor | None,
    progress: Callable[[int], None] | None,
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray], np.ndarray]:
    batches = max(1, min(_JOB_VALUES // rows.shape[1], len(rows) // 8, 1 << 14) // keyer.batch_size)
    step = keyer.batch_size * batches
    jobs = ((start, rows[start : start + step]) for start in range(0, len(rows), step))
    keys = {i: np.empty((len(rows), keyer.channels.get(i, 1), 2), np.uint64) for i in keyer.tables}
    extremes: dict[int, np.ndarray] = {}
    predicted, done = np.empty(len(rows), np.int32), 0
    for (start, _), tally in run_jobs(Keyer.tally, keyer, jobs, workers, executor):
        predicted[start : start + step] = tally.classes
        for index, seen in tally.extremes.items():
            keys[index][start : start + step] = tally.keys[index]
            extremes[index] = ends(np.vstack([seen, extremes.get(index, seen)]))
        done += len(tally.classes)
        if progress:
            progress(done)
    return keys, extremes, predicted


def _cumulative(net: Network, keys: dict[int, np.ndarray], index: int, samples: int) -> np.ndarray:
    total = np.zeros((samples, 2), np.uint64)
    for ancestor in keys.keys() & ancestors(net.nodes, [index]):
        total += keys[ancestor].sum(1)
    return total


def _group(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's region, numbered in order of first appearance, and the regions' sizes."""
    order = np.argsort(keys[:, 0])
    changes = np.diff(keys[order], axis=0) != 0
    if (changes[:, 1] & ~changes[:, 0]).any():  # Two patterns share the first half of their keys.
        order = np.lexsort(keys.T)
        changes = np.diff(keys[order], axis=0) != 0
    starts = np.concatenate([[0], np.flatnonzero(changes[:, 0] | changes[:, 1]) + 1])
    is_first, firsts = np.zeros(len(keys), dtype=bool), np.minimum.reduceat(order, starts)
    is_first[firsts] = True
    regions = np.empty(len(keys), np.int64)
    regions[order] = (is_first.cumsum() - 1)[firsts].repeat(np.diff(starts, append=len(keys)))
    return regions, np.bincount(regions)


def _count_mixed(regions: np.ndarray, classes: np.ndarray) -> int:
    some_class = np.empty(regions.max() + 1, classes.dtype)
    some_class[regions] = classes
    return len(np.unique(regions[some_class[regions] != classes]))


def _idle_units(node: Node, extremes: np.ndarray) -> tuple[int, int]:
    assert isinstance(node.op, ops.Piecewise)
    slopes = node.op.tables(node.shape)[1].cpu().numpy()
    is_flat = slopes[extremes[0], np.arange(node.size)] == 0
    is_idle = extremes[0] == extremes[1]
    return int((is_idle & is_flat).sum()), int((is_idle & ~is_flat).sum())


def _channel_counts(net: Network) -> dict[int, int]:
    """The channels of each switch that a convolution feeds with nothing but channelwise steps."""
    counts: dict[int, int] = {}
    for node in net.nodes[1:]:
        inherited = next((counts[i] for i in node.inputs if i in counts), None)
        is_channelwise = isinstance(
            node.op, ops.Switching | ops.Scale | ops.Add | ops.Reshape | ops.Pointwise
        )
        pads_only = isinstance(node.op, ops.Gather) and node.op.pads
        if isinstance(node.op, ops.Conv):
            counts[node.index] = node.shape[-node.op.rank - 1]
        elif inherited and (is_channelwise or pads_only):
            counts[node.index] = inherited
    return {
        node.index: counts[node.index]
        for node in switching_nodes(net)
        if node.index in counts and counts[node.index] in node.shape[:2]
    }


def _channel_keys(
    net: Network, keys: dict[int, np.ndarray], channels: dict[int, int], node: Node
) -> np.ndarray:
    """A channel's key covers itself in the switches straight before it, and all that they read."""
    if node.index not in channels:
        return np.empty(0)
    total = keys[node.index].copy()
    while channels.get(node.inputs[0]) == total.shape[1]:
        node = net.nodes[node.inputs[0]]
        total += keys[node.index]
    return (total + _cumulative(net, keys, node.inputs[0], len(total))[:, None]).swapaxes(0, 1)

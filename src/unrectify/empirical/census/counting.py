"""Taking a census: how each node divides a data set."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from unrectify.empirical.census.channels import channel_counts, channel_keys
from unrectify.empirical.census.diameters import largest_diameter
from unrectify.empirical.census.keys import Job, Keyer, batches, cumulative_keys, grouped
from unrectify.empirical.census.result import Census, Division, Row
from unrectify.graph import ops
from unrectify.graph.arrays import Rows
from unrectify.graph.data_sets import data_set
from unrectify.graph.decisions.labels import true_classes
from unrectify.graph.network import Network, Node
from unrectify.graph.prediction_errors import errors_on
from unrectify.graph.structure import levels
from unrectify.propagation.walkers import Rules
from unrectify.support.errors import UnrectifyError
from unrectify.support.sizes import batch_length
from unrectify.support.spelling import option
from unrectify.support.torch_modes import in_plain_torch
from unrectify.support.workers import run_jobs

_FEWEST_JOBS = 8  # So that every worker has some, and progress shows.
_MOST_SAMPLES_A_JOB = 1 << 14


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
    """Group the ``samples`` at every node of ``net`` by the states of all switches up to it.

    ``labels`` give the accuracy of the network's decision or, as targets, a regressor's errors.
    ``diameters`` also measures the largest distance inside a region, and ``channels`` also counts
    each channel of a convolution alone. Batches of ``batch_size`` samples run on ``workers``
    threads or on an ``executor``, with their tensors on ``device``; none of these changes the
    result. ``progress`` is called with the number of samples done.
    """
    data = data_set(net, samples, labels)
    net, rows = data.network, data.rows
    classes, notes = true_classes(net, data.labels)
    if batch_size is not None and batch_size < 1:
        raise UnrectifyError(f"Give 1 or more for {option('batch_size')}, not {batch_size}.")
    counts = channel_counts(net) if channels else {}
    keyer = Keyer(net.to(device), counts, batch_size or net.batch_size)
    tallies = run_jobs(Keyer.tally, keyer, _jobs(rows, keyer.batch_size), workers, executor)
    total = keyer.gather(tallies, len(rows), progress)
    keys, extremes = total.keys, total.extremes
    divider = _Divider(rows, classes, diameters)
    divisions: list[Division] = []
    result = []
    for node, level in zip(net.nodes, levels(net)):
        if len(node.inputs) == 1 and node.index not in keys:
            divisions.append(divisions[node.inputs[0]])
        else:
            divisions.append(divider.divide(cumulative_keys(net, keys, node.index, len(rows))))
        dead, on = _IDLE_UNITS(node, extremes[node.index]) if node.index in keys else (None, None)
        by_channel = tuple(map(divider.divide, channel_keys(net, keys, counts, node)))
        fields: dict[str, Any] = {"name": node.name, "kind": node.op.label, **vars(divisions[-1])}
        result.append(Row(**fields, level=level, dead=dead, always_on=on, channels=by_channel))
    accuracy = None if classes is None else float((total.classes == classes).mean())
    return Census(
        net, len(rows), tuple(result), accuracy, (*data.notes, *notes), keys, errors_on(data)
    )


class _Divider:
    """Many nodes divide the samples alike and diameters are slow, so divisions are remembered."""

    def __init__(self, rows: Rows, classes: np.ndarray | None, diameters: bool) -> None:
        self.rows, self.classes, self.diameters = rows, classes, diameters
        self.known: dict[bytes, Division] = {}

    def divide(self, keys: np.ndarray) -> Division:
        regions, counts = grouped(keys)
        identity = hashlib.sha1(regions.data).digest()
        if identity not in self.known:
            lower = upper = None
            if self.diameters:
                lower, upper = largest_diameter(self.rows, regions, counts)
            mixed = None if self.classes is None else _count_mixed(regions, self.classes)
            shared, largest = int(counts[counts > 1].sum()), int(counts.max())
            self.known[identity] = Division(len(counts), shared, largest, lower, upper, mixed)
        return self.known[identity]


def _jobs(rows: Rows, batch_size: int) -> Iterator[Job]:
    most = min(batch_length(rows.shape[1]), len(rows) // _FEWEST_JOBS, _MOST_SAMPLES_A_JOB)
    return batches(rows, batch_size * batch_length(batch_size, most))


def _count_mixed(regions: np.ndarray, classes: np.ndarray) -> int:
    some_class = np.empty(regions.max() + 1, classes.dtype)
    some_class[regions] = classes
    return len(np.unique(regions[some_class[regions] != classes]))


def _idle_pieces(op: ops.Piecewise, node: Node, extremes: np.ndarray) -> tuple[int, int]:
    """How many units stay in one flat piece on all samples, and how many in one sloped piece."""
    slopes = op.tables(node.shape)[1].cpu().numpy()
    is_flat = slopes[extremes[0], np.arange(node.size)] == 0
    is_idle = extremes[0] == extremes[1]
    return int((is_idle & is_flat).sum()), int((is_idle & ~is_flat).sum())


_IDLE_UNITS: Rules[tuple[int | None, int | None]] = Rules(
    "the census", {ops.Piecewise: _idle_pieces, ops.Max: lambda *_: (None, None)}
)

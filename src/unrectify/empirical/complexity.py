"""Local complexity: the regions and the unstable units near chosen samples."""

import numbers
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unrectify.domains.domain import MAX_DIMENSION, Box, Slice
from unrectify.empirical.probes import unstable_units_seen
from unrectify.graph import ops
from unrectify.graph.arrays import as_samples, finite_rows
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.ops.product import Range
from unrectify.propagation.intervals import input_ranges, pieces_reached
from unrectify.propagation.patterns import switching_nodes
from unrectify.propagation.walkers import Rules
from unrectify.regions.partitioning import MAX_REGIONS, count_regions
from unrectify.support.errors import DomainError, NotPiecewiseLinearError, UnrectifyError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

PROBES = 128
Counts = dict[str, np.ndarray]  # By the name of a node that switches, a count for each sample.


@dataclass(frozen=True, eq=False)
class Complexity(Presentable):
    """One entry for each sample, about the box of ℓ∞ ``radius`` around it.

    ``regions`` is exact for up to 8 inputs. For more it counts a random plane through the box, and
    it is None if regions were not asked for or are curved. The number of unstable units, whose
    state changes within the box, is at least ``switches_seen``, found at so many ``probes``, and
    at most ``switches_upper``, which is None if it was skipped. ``seen_by_layer`` and
    ``upper_by_layer`` have the same counts for each node that switches, by its name.
    """

    radius: float
    regions: np.ndarray | None
    is_whole_box: bool
    switches_seen: np.ndarray
    switches_upper: np.ndarray | None
    probes: int
    seen_by_layer: Counts
    upper_by_layer: Counts | None

    def summary(self) -> Summary:
        summary = Summary("Local complexity")
        summary.add("radius", "ℓ∞ radius", self.radius)
        summary.add("probes", "Corners probed around each sample", self.probes)
        samples: dict[Field, Any] = {
            Field("sample", "Sample"): range(len(self.switches_seen)),
            Field("switches_seen", "Unstable units seen", Status.SAMPLED): self.switches_seen,
        }
        layers: dict[Field, Any] = {
            Field("layer", "Layer"): list(self.seen_by_layer),
            Field("mean_seen", "Mean of those seen", Status.SAMPLED): _means(self.seen_by_layer),
        }
        if self.upper_by_layer is not None:
            samples[Field("switches_upper", "At most", Status.PROVEN)] = self.switches_upper
            layers[Field("mean_upper", "At most", Status.PROVEN, +1)] = _means(self.upper_by_layer)
        if self.regions is not None:
            label = "Regions" if self.is_whole_box else "Regions on a random plane"
            samples[Field("regions", label, Status.EXACT)] = self.regions
        for key, columns in ("samples", samples), ("layers", layers):
            summary.tables.append(Table(key, list(columns), list(zip(*columns.values()))))
        return summary


def _means(counts: Counts) -> list[float]:
    return [float(values.mean()) for values in counts.values()]


@in_plain_torch
def local_complexity(
    net: Network,
    samples: Any,
    radius: float,
    regions: bool = True,
    max_regions: int = MAX_REGIONS,
    *,
    bound: bool = True,
    probes: int = PROBES,
    seed: int = 0,
) -> Complexity:
    """Count the unstable units of ``net`` within an ℓ∞ ``radius`` of each of the ``samples``.

    Up to so many ``probes`` are tried: pairs of opposite corners that the ``seed`` picks, the same
    for each sample. With ``bound``, a proven upper bound is added, which takes far longer. With
    ``regions``, the regions there are counted too, and more than ``max_regions`` are refused.
    """
    check_network(net)
    check_probing(radius, probes, seed)
    net = net.to("cpu")
    points = finite_rows(as_samples(samples, None, net.input_shape, net.input_names)[0][:])
    random = np.random.default_rng(seed)
    corners = radius * random.choice(
        [-1.0, 1.0], (min(probes // 2, net.batch_size), net.input_size)
    )
    seen = unstable_units_seen(net, points, np.vstack([corners, -corners]))
    upper = _unstable_at_most(net, points, radius) if bound else None
    is_whole_box, counts = net.input_size <= MAX_DIMENSION, None
    if regions:
        # Two corners with disjoint supports span a square that lies inside the box.
        halves = corners[0] * (random.permutation(net.input_size) % 2 == np.arange(2)[:, None])
        domains = (
            Box(x - radius, x + radius) if is_whole_box else Slice(x, *halves) for x in points
        )
        with suppress(NotPiecewiseLinearError):
            counts = np.array([count_regions(net, d, max_regions=max_regions) for d in domains])
    none = np.zeros(len(points), np.int64)
    totals = sum(seen.values(), none), None if upper is None else sum(upper.values(), none)
    return Complexity(radius, counts, is_whole_box, *totals, 2 * len(corners), seen, upper)


def check_probing(radius: float, probes: int, seed: int) -> None:
    if not (isinstance(radius, numbers.Real) and 0 < radius < np.inf):
        raise DomainError(f"The radius is {radius}. Give a positive one.")
    for name, value, least in ("probes", probes, 2), ("seed", seed, 0):
        if not isinstance(value, numbers.Integral) or value < least:
            raise UnrectifyError(f"{name} is {value!r}. Give a whole number from {least} on.")


def _unstable_at_most(net: Network, points: np.ndarray, radius: float) -> Counts:
    nodes = switching_nodes(net)
    counts = {node.name: np.zeros(len(points), np.int64) for node in nodes}
    for sample, point in enumerate(points):
        ranges = input_ranges(net, Box(point - radius, point + radius))
        for node in nodes:
            counts[node.name][sample] = _UNSTABLE(node, ranges[node.inputs[0]])
    return counts


def _unstable_pieces(op: ops.Piecewise, node: Node, bounds: Range) -> int:
    return int((pieces_reached(node, bounds).sum(0) > 1).sum())


def _unstable_max(op: ops.Max, node: Node, bounds: Range) -> int:
    lower, upper = (op.sign * op.pick(side)[0] for side in bounds[:: op.sign])
    floor, leader = lower.max(0, keepdim=True)
    # The leader keeps the max unless a later candidate can pass it, or an earlier one can tie.
    is_earlier = torch.arange(len(lower))[:, None] < leader
    is_other = op.candidates != op.candidates.gather(0, leader)
    return int((torch.where(is_earlier, upper >= floor, upper > floor) & is_other).any(0).sum())


_UNSTABLE = Rules[int]("the complexity", {ops.Piecewise: _unstable_pieces, ops.Max: _unstable_max})

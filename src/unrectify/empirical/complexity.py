"""Local complexity: the regions and the unstable units near chosen samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unrectify.domains.domain import MAX_DIMENSION, Box, Domain, Slice
from unrectify.graph import ops
from unrectify.graph.arrays import as_samples, as_tensor, finite_rows
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.ops.product import Range
from unrectify.propagation.intervals import input_ranges, pieces_reached
from unrectify.propagation.patterns import states_at, switching_nodes
from unrectify.propagation.walkers import Rules
from unrectify.regions.partitioning import MAX_REGIONS, count_regions
from unrectify.support.errors import DomainError, NotPiecewiseLinearError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

_CORNERS = 64


@dataclass(frozen=True, eq=False)
class Complexity(Presentable):
    """One entry for each sample, about the box of ℓ∞ ``radius`` around it.

    ``regions`` is exact for up to 8 inputs. For more it counts a random plane through the box, and
    it is None if regions were not asked for or are curved. The number of unstable units, whose
    state changes within the box, lies between ``switches_seen`` and ``switches_upper``.
    """

    radius: float
    regions: np.ndarray | None
    is_whole_box: bool
    switches_seen: np.ndarray
    switches_upper: np.ndarray

    def summary(self) -> Summary:
        summary = Summary("Local complexity")
        summary.add("radius", "ℓ∞ radius", self.radius)
        columns = [
            Field("sample", "Sample"),
            Field("switches_seen", "Unstable units seen", Status.SAMPLED),
            Field("switches_upper", "At most", Status.PROVEN),
        ]
        values = [range(len(self.switches_seen)), self.switches_seen, self.switches_upper]
        if self.regions is not None:
            label = "Regions" if self.is_whole_box else "Regions on a random plane"
            columns.append(Field("regions", label, Status.EXACT))
            values.append(self.regions)
        summary.tables.append(Table("samples", columns, list(zip(*values))))
        return summary


@in_plain_torch
def local_complexity(
    net: Network, samples: Any, radius: float, regions: bool = True, max_regions: int = MAX_REGIONS
) -> Complexity:
    """Count the unstable units of ``net`` within an ℓ∞ ``radius`` of each of the ``samples``.

    With ``regions``, the regions there are counted too, and more than ``max_regions`` are refused.
    """
    check_network(net)
    if not 0 < radius < np.inf:
        raise DomainError(f"The radius is {radius}. Give a positive one.")
    net = net.to("cpu")
    points = finite_rows(as_samples(samples, None, net.input_shape, net.input_names)[0][:])
    random = np.random.default_rng(0)
    is_whole_box = net.input_size <= MAX_DIMENSION
    corners = radius * random.choice([-1.0, 1.0], (min(_CORNERS, net.batch_size), net.input_size))
    # Two corners with disjoint supports span a square that lies inside the box.
    halves = corners[0] * (random.permutation(net.input_size) % 2 == np.arange(2)[:, None])
    seen, upper, counts = [], [], []
    for point in points:
        box = Box(point - radius, point + radius)
        states = states_at(net, as_tensor(point + np.vstack([corners, -corners])))
        seen.append(sum(int((state != state[0]).any(0).sum()) for state in states.values()))
        ranges = input_ranges(net, box)
        upper.append(sum(_UNSTABLE(node, ranges[node.inputs[0]]) for node in switching_nodes(net)))
        domain: Domain = box if is_whole_box else Slice(point, *halves)
        try:
            counts += [count_regions(net, domain, max_regions=max_regions)] if regions else []
        except NotPiecewiseLinearError:
            regions = False
    found = np.array(counts) if regions else None
    return Complexity(radius, found, is_whole_box, np.array(seen), np.array(upper))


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

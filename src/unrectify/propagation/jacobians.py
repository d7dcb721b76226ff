"""Intervals that hold the slopes of every unit, and every Jacobian, rounding included."""

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.ops.product import Range
from unrectify.numerics.rounding import gamma, lifted
from unrectify.propagation.intervals import pieces_reached, slope_range
from unrectify.propagation.walkers import Rules, backward
from unrectify.support.budget import UNLIMITED, Budget

Unit = tuple[int, int]  # A node's index, and a flat position in it.
Choices = dict[Unit, int]  # The piece that each of some units is taken to be on.
Slopes = dict[int, Range]  # For each pointwise node, the least and largest slope of each unit.
Interval = tuple[Tensor, Tensor]  # Middle and radius, with a row for each output.


class UnitSlopes:
    """The slopes that pointwise nodes can have, given the ranges of their inputs."""

    def __init__(self, net: Network, ranges: dict[int, Range]) -> None:
        self.slopes: Slopes = {}
        self.reached, self.unstable, self._tables = {}, {}, {}
        for node in net.nodes:
            if isinstance(node.op, ops.Piecewise | ops.Pointwise):
                self.slopes[node.index] = slope_range(node, ranges[node.inputs[0]])
            if isinstance(node.op, ops.Piecewise):
                self.reached[node.index] = pieces_reached(node, ranges[node.inputs[0]])
                self.unstable[node.index] = torch.ne(*self.slopes[node.index])
                self._tables[node.index] = node.op.tables(node.shape)[1]
        self.unstable_count = sum(int(mask.sum()) for mask in self.unstable.values())

    def given(self, choices: Choices) -> Slopes:
        slopes = {i: (least.clone(), most.clone()) for i, (least, most) in self.slopes.items()}
        for (index, unit), piece in choices.items():
            slopes[index][0][unit] = slopes[index][1][unit] = self._tables[index][piece, unit]
        return slopes

    def split(self, choices: Choices, unit: Unit) -> list[Choices]:
        """The choices, extended by each piece that one more unit can reach."""
        pieces = self.reached[unit[0]][:, unit[1]].nonzero()[:, 0].tolist()
        return [choices | {unit: piece} for piece in pieces]


def _rules(net: Network, slopes: Slopes, budget: Budget) -> Rules:
    def linear(op: ops.Linear, node: Node, rows: Interval) -> list[Interval]:
        budget.check()
        middle, radius = (part.reshape(-1, *node.shape) for part in rows)
        # An input feeds each output at most once, unless the taps of a resampling repeat it.
        error = gamma(node.size * (1 + isinstance(op, ops.Resample) * op.terms))
        radius = radius + error * lifted(middle.abs() + radius)
        shapes = [net.nodes[source].shape for source in node.inputs]
        radii = op.map_weights(torch.abs).adjoint(radius, *shapes)
        return [(flat(m), flat(r)) for m, r in zip(op.adjoint(middle, *shapes), radii)]

    def pointwise(_: ops.Operation, node: Node, rows: Interval) -> list[Interval]:
        ends = rows[0] - rows[1], rows[0] + rows[1]
        corners = torch.stack([end * slope for end in ends for slope in slopes[node.index]])
        low, high = corners.aminmax(dim=0)
        # Four roundings: the end, its product with a slope, the middle and the radius.
        return [((low + high) / 2, (high - low) / 2 + gamma(4) * lifted(corners).amax(0))]

    table = {ops.Linear: linear, ops.Piecewise | ops.Pointwise: pointwise}
    return Rules("the interval Jacobian", table)


def _add(a: Interval, b: Interval) -> Interval:
    middle, radius = a[0] + b[0], a[1] + b[1]
    return middle, radius + gamma(1) * (middle.abs() + radius)


def has_interval_jacobian(net: Network) -> bool:
    return _rules(net, {}, UNLIMITED).covers(net)


def interval_jacobian(net: Network, slopes: Slopes, outputs: Tensor, budget: Budget) -> Interval:
    """The rows of these ``outputs``. Each linear node takes one step of the budget."""
    identity = torch.nn.functional.one_hot(outputs, net.output_size).double()
    return backward(net, _rules(net, slopes, budget), (identity, 0 * identity), _add)

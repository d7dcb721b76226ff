"""Cheap bounds: the paper's, norms along arcs, and absolute weights."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops.product import Range, magnitude
from unrectify.graph.structure import Arc, arcs, levels
from unrectify.lipschitz_bounds.operator_norms import Norms, chain_norms
from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import lifted
from unrectify.propagation.intervals import slope_range
from unrectify.support.budget import UNLIMITED, Budget

Ranges = dict[int, Range]


def times(a: float, b: float) -> float:
    """A product of bounds, rounded up. What does not move stays still under any gain."""
    if a == 0 or b == 0:
        return 0.0
    return a * b if 1 in (a, b) else math.nextafter(a * b, math.inf)


def plus(a: float, b: float) -> float:
    return math.nextafter(a + b, math.inf) if a and b else a + b


def constant_of(node: Node, ranges: Ranges, norm: float = 2) -> float:
    """The Lipschitz constant of a nonlinear node of one input, where that input is in range."""
    op, bounds = node.op, ranges[node.inputs[0]]
    if isinstance(op, ops.Piecewise | ops.Pointwise):
        return float(magnitude(slope_range(node, bounds)).max())
    if isinstance(op, ops.Max):
        root = math.sqrt(op.overlap) if norm == 2 else 1.0
        return root if root.is_integer() else root * (1 + gamma(1))
    if isinstance(op, ops.Softmax):  # The Jacobian is diag(p) - ppᵀ or, for the log, I - 1pᵀ.
        if not op.log:
            return 0.5
        return math.sqrt(node.shape[op.axis]) * (1 + gamma(1)) if norm == 2 else 2.0
    assert isinstance(op, ops.Normalize)
    divisor = op.least_divisor(*bounds)
    return (
        (1 if norm == 2 else math.sqrt(node.shape[-1])) * (1 + gamma(2)) / divisor
        if divisor
        else math.inf
    )


def _product_gains(node: Node, ranges: Ranges, norm: float) -> list[float]:
    assert isinstance(node.op, ops.Product)
    gains = list(node.op.gains(ranges[node.inputs[0]], ranges[node.inputs[1]], norm))
    slack = 1 + gamma(max(ranges[source][0].numel() for source in node.inputs))
    if isinstance(node.op, ops.MatMul) and norm == 2:  # A broadcast operand is read many times.
        counts = (math.prod(ranges[source][0].shape[:-2]) for source in node.inputs)
        gains = [g * math.sqrt(math.prod(node.shape[:-2]) / n) for g, n in zip(gains, counts)]
    return [math.inf if math.isnan(gain) else gain * slack for gain in gains]


@dataclass(frozen=True)
class MeasuredArc:
    arc: Arc
    norms: Norms
    activation: float  # Its Lipschitz constant, or 1 if there is none.
    entry: float  # The gain of a product that the arc enters, or 1.

    @property
    def gain(self) -> float:
        return times(times(self.norms.spectral, self.activation), self.entry)


class ArcBounds:
    """Every arc's norms, and the ℓ2 bounds that follow from them."""

    def __init__(self, net: Network, ranges: Ranges, budget: Budget = UNLIMITED) -> None:
        self.net, self.levels = net, levels(net)
        self.arcs = [self._measure(arc, ranges, budget) for arc in arcs(net)]
        self.uniform = max([1.0, *(arc.activation for arc in self.arcs)])

    def _measure(self, arc: Arc, ranges: Ranges, budget: Budget) -> MeasuredArc:
        norms = chain_norms(arc.chain, self.net.nodes[arc.source].shape, budget)
        activation = constant_of(arc.activation, ranges) if arc.activation else 1.0
        target, entry = self.net.nodes[arc.target], 1.0
        if isinstance(target.op, ops.Product):
            last = arc.nodes[-1].index if arc.nodes else arc.source
            gains = zip(target.inputs, _product_gains(target, ranges, 2))
            entry = max(gain for source, gain in gains if source == last)
        return MeasuredArc(arc, norms, activation, entry)

    @property
    def obstacle(self) -> Node | None:
        """The first node that has no finite constant."""
        for measured in self.arcs:
            if math.inf in (measured.activation, measured.entry):
                is_activation = measured.activation == math.inf
                return (
                    measured.arc.activation
                    if is_activation
                    else self.net.nodes[measured.arc.target]
                )
        return None

    def along_arcs(self, start: int = 0, end: float = math.inf) -> dict[int, float]:
        """For each arc's target, a bound from a node that all paths to it pass.

        Gains multiply along arcs, add at a sum, and add in squares at a concatenation.
        """
        bounds: dict[int, float] = defaultdict(float, {start: 1.0})
        for measured in self.arcs:
            arc = measured.arc
            if start < arc.target <= end:
                gain, so_far = times(measured.gain, bounds[arc.source]), bounds[arc.target]
                if so_far and isinstance(self.net.nodes[arc.target].op, ops.Concat):
                    bounds[arc.target] = math.hypot(so_far, gain) * (1 + gamma(1))
                else:
                    bounds[arc.target] = plus(so_far, gain)
        return bounds

    def by_the_paper(self) -> list[float]:
        """C(n) for each level n: d times the sum, over its arcs, of ‖W‖ C(level of the source)."""
        bounds = [1.0] + [0.0] * self.levels[-1]
        for measured in sorted(self.arcs, key=lambda m: self.levels[m.arc.target]):
            level, source = self.levels[measured.arc.target], self.levels[measured.arc.source]
            gain = times(times(self.uniform, measured.norms.spectral), measured.entry)
            bounds[level] = plus(bounds[level], times(gain, bounds[source]))
        return bounds


def absolute_bound(net: Network, ranges: Ranges, free: Tensor) -> float:
    """An ℓ∞ bound: how far each value can move if each ``free`` input moves by 1."""

    def rule(node: Node, moves: list[Tensor]) -> Tensor:
        op, moves = node.op, [lifted(move) for move in moves]
        if isinstance(op, ops.Linear):
            result = op.map_weights(torch.abs).linear(*moves) * (1 + gamma(op.terms))
        elif isinstance(op, ops.Max):
            result = op.pick(moves[0]).amax(1)
        elif isinstance(op, ops.Piecewise | ops.Pointwise):
            slopes = magnitude(slope_range(node, ranges[node.inputs[0]]))
            result = moves[0].flatten() * slopes * (1 + gamma(1))
        else:
            is_product = isinstance(op, ops.Product)
            gains = (
                _product_gains(node, ranges, math.inf)
                if is_product
                else [constant_of(node, ranges, math.inf)]
            )
            total = sum(times(gain, float(move.max())) for gain, move in zip(gains, moves))
            result = moves[0].new_full(node.shape, total * (1 + gamma(1)))
        return result.reshape(1, *node.shape).nan_to_num(math.inf, math.inf)

    return float(net.walk(net.shaped(free[None]), rule).max())

"""The norms of every arc, and the cheap ℓ2 bounds that follow from them."""

import math
from collections import defaultdict
from dataclasses import dataclass

from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.structure import Arc, arcs, levels
from unrectify.lipschitz_bounds.node_constants import Ranges, constant_of, gains_of
from unrectify.lipschitz_bounds.operator_norms import Norms, chain_norms
from unrectify.lipschitz_bounds.row_norms import row_norms
from unrectify.numerics.rounding import gamma
from unrectify.support.budget import UNLIMITED, Budget

_MEASURING_SHARE = 0.7  # The rest of a budget is for the bounds that build on the arcs.


def times(a: float, b: float) -> float:
    """A product of bounds, rounded up. Defines 0·∞ = 0."""
    if a == 0 or b == 0:
        return 0.0
    return a * b if 1 in (a, b) else math.nextafter(a * b, math.inf)


def plus(a: float, b: float) -> float:
    return math.nextafter(a + b, math.inf) if a and b else a + b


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
    def __init__(self, net: Network, ranges: Ranges, budget: Budget = UNLIMITED) -> None:
        self.net, self.ranges, self.levels = net, ranges, levels(net)
        budget = budget.share(_MEASURING_SHARE)
        self.arcs = [self._measure(arc, budget) for arc in arcs(net)]
        self.uniform = max([1.0, *(arc.activation for arc in self.arcs)])

    def _measure(self, arc: Arc, budget: Budget) -> MeasuredArc:
        norms = chain_norms(arc.chain, self.net.nodes[arc.source].shape, budget)
        activation = constant_of(arc.activation, self.ranges) if arc.activation else 1.0
        target, entry = self.net.nodes[arc.target], 1.0
        if isinstance(target.op, ops.Product):
            last = arc.nodes[-1].index if arc.nodes else arc.source
            gains = zip(target.inputs, gains_of(target, self.ranges))
            entry = max(gain for source, gain in gains if source == last)
        return MeasuredArc(arc, norms, activation, entry)

    @property
    def obstacle(self) -> Node | None:
        """The first node that has no finite constant."""
        for measured in self.arcs:
            if measured.activation == math.inf:
                return measured.arc.activation
            if measured.entry == math.inf:
                return self.net.nodes[measured.arc.target]
        return None

    def bottlenecks(self) -> list[int]:
        """The ends of arcs that every path from input to output passes."""
        ends, found, reach = {0, *(measured.arc.target for measured in self.arcs)}, [], 0
        for node in self.net.nodes:
            if reach <= node.index and node.index in ends:
                found.append(node.index)
            reach = max([reach, *self.net.consumers[node.index]])
        return found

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

    def by_output(self, start: int, factor: float) -> Tensor | None:
        """The same for each output, times a factor, from the rows of a last affine chain."""
        arc = self.arcs[-1].arc
        if not isinstance(self.net.nodes[-1].op, ops.Affine):
            return None
        if (rows := row_norms(arc.chain, self.net.nodes[arc.source].shape)) is None:
            return None
        before = times(factor, self.along_arcs(start, arc.source)[arc.source])
        return rows.new_tensor([times(before, row) for row in rows.tolist()])

    def by_the_paper(self) -> list[float]:
        """Hwang and Tung's bound on each level, which gives all activations the largest constant.

        It sums, over the arcs into a level, the arc's gain times the bound on its source's level.
        """
        bounds = [1.0] + [0.0] * self.levels[-1]
        for measured in sorted(self.arcs, key=lambda m: self.levels[m.arc.target]):
            level, source = self.levels[measured.arc.target], self.levels[measured.arc.source]
            gain = times(times(self.uniform, measured.norms.spectral), measured.entry)
            bounds[level] = plus(bounds[level], times(gain, bounds[source]))
        return bounds

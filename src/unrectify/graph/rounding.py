"""The rule for zeros and ties: which values are too small to have a sign.

Each value has a scale m, carried through the layers as a root of summed squares. A value under
``TOLERANCE * m`` counts as zero. An absolute epsilon would fail on rescaled networks, and
worst-case sums of absolute values grow so fast that deep networks would lose regions.
"""

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat

TOLERANCE = 1e-13
UNIT_ROUNDOFF = 2.0**-53

# Counting every ReLU as on overstates the scale by √2 a layer. Past this depth, in layers this
# wide, a unit of unknown state counts as on half the time, or the tolerance would swamp values.
_FULL_DEPTH = 24
_WIDE = 8


def gamma(terms: int) -> float:
    """Bounds the relative error of a sum of so many products, in any order, with room to spare."""
    return 2 * (terms + 2) * UNIT_ROUNDOFF


def switch_depths(net: Network) -> list[int]:
    """For each node, the most piecewise nodes on a path up to and including it."""
    depths: list[int] = []
    for node in net.nodes:
        before = max((depths[source] for source in node.inputs), default=0)
        depths.append(before + isinstance(node.op, ops.Piecewise))
    return depths


def unknown_gain(node: Node, slopes: Tensor, depth: int) -> Tensor:
    """The factor on the squared scale of piecewise units that may be on any piece."""
    squares = slopes.square()
    return squares.mean(0) if depth > _FULL_DEPTH and node.size >= _WIDE else squares.amax(0)


def linear_scale(op: ops.Linear, squares: list[Tensor]) -> Tensor:
    """The squared scales after an affine operation or join. The bias enters the last row."""
    result = op.map_weights(torch.square).linear(*squares)
    if op.bias is not None:
        result = result.clone()
        result[-1] += op.bias.square()
    return result


class Tolerances:
    """The tolerance of every switch's input, and of the output, for samples of any size.

    It is linear in a sample's largest magnitude, so it is the same in every batch. Given the
    ``extent`` of each input on a domain, it is that domain's tolerance times ``share`` instead.
    ``units`` says what counts as a magnitude of 1 in each input.
    """

    def __init__(
        self,
        net: Network,
        extent: Tensor | None = None,
        share: float = 1.0,
        units: Tensor | None = None,
    ) -> None:
        self.coefficients: dict[int, Tensor] = {}
        self._depths, self._factor, self._units = switch_depths(net), TOLERANCE * share, units
        start = torch.zeros(2, net.input_size, dtype=torch.float64, device=net.device)
        if extent is None:
            start[0] = 1 if units is None else units.square()
        else:
            start[1] = extent.flatten().square()
        self.output = TOLERANCE * flat(net.walk(net.shaped(start), self._squared_scales)).sqrt()

    @classmethod
    def for_samples(cls, net: Network) -> "Tolerances":
        """With units from the first layers' weights, as inputs may be in metres and in microns."""
        ones = torch.ones(1, net.input_size, dtype=torch.float64, device=net.device)
        with torch.enable_grad():
            squares, shares = {0: net.shaped(ones.requires_grad_())}, 0 * ones.sum()
            for node in net.nodes[1:]:
                known = [squares[source] for source in node.inputs if source in squares]
                if not isinstance(node.op, ops.Linear):
                    shares = shares + sum((s / (s.detach() + 1e-300)).sum() for s in known)
                elif len(known) == len(node.inputs):
                    squares[node.index] = node.op.map_weights(torch.square).linear(*known)
            weights = torch.autograd.grad(shares, ones)[0][0]
        return cls(net, units=torch.where(weights > 1e-200, weights.rsqrt(), 1))

    def magnitudes(self, rows: Tensor) -> Tensor:
        sizes = rows.abs()
        return (sizes if self._units is None else sizes.div_(self._units.to(rows))).amax(1)

    def of(self, node: Node, magnitudes: Tensor) -> Tensor:
        """One flat row for each sample of these magnitudes."""
        per_magnitude, fixed = self.coefficients[node.index]
        return torch.addr(fixed, magnitudes, per_magnitude)

    def _squared_scales(self, node: Node, inputs: list[Tensor]) -> Tensor:
        op, squares = node.op, flat(inputs[0])
        if isinstance(op, ops.Linear):
            return linear_scale(op, inputs)
        if isinstance(op, ops.Switching):
            self.coefficients[node.index] = self._factor * squares.sqrt()
        if isinstance(op, ops.Piecewise):
            _, slopes, offsets = op.tables(node.shape)
            result = squares * unknown_gain(node, slopes, self._depths[node.index])
            result[1] += offsets.square().amax(0)
        elif isinstance(op, ops.Max):
            result = op.pick(squares).amax(1)
        elif isinstance(op, ops.Pointwise | ops.Multiply | ops.Divide):
            result = squares
        else:  # Softmax, normalisation and attention bring values to about 1.
            result = squares.new_ones(2, node.size)
            result[0] = 0
        return result.reshape(2, *node.shape)

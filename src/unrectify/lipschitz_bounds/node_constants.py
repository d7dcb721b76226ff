"""The Lipschitz constant of one nonlinear node, where its inputs stay within their ranges."""

import math

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.ops.product import Range, magnitude
from unrectify.lipschitz_bounds.groups.composites import Composite
from unrectify.numerics.rounding import gamma
from unrectify.propagation.intervals import slope_range
from unrectify.propagation.walkers import Rules

Ranges = dict[int, Range]


def _pointwise(_: ops.Operation, node: Node, norm: float, bounds: Range) -> list[float]:
    return [float(magnitude(slope_range(node, bounds)).max())]


def _max(op: ops.Max, node: Node, norm: float, _: Range) -> list[float]:
    root = math.sqrt(op.overlap) if norm == 2 else 1.0
    return [root if root.is_integer() else root * (1 + gamma(1))]


def _softmax(op: ops.Softmax, node: Node, norm: float, _: Range) -> list[float]:
    if not op.log:  # The Jacobian diag(p) - ppᵀ has a norm of at most 1/2.
        return [0.5]
    # The Jacobian is I - 1pᵀ. Its absolute row sums are at most 2.
    return [math.sqrt(node.shape[op.axis]) * (1 + gamma(1)) if norm == 2 else 2.0]


def _normalize(op: ops.Normalize, node: Node, norm: float, bounds: Range) -> list[float]:
    divisor, length = op.least_divisor(*bounds), 1 if norm == 2 else math.sqrt(node.shape[-1])
    return [length * (1 + gamma(2)) / divisor if divisor else math.inf]


def _product(op: ops.Product, node: Node, norm: float, left: Range, right: Range) -> list[float]:
    gains = list(op.gains(left, right, norm))
    slack = 1 + gamma(max(left[0].numel(), right[0].numel()))
    if isinstance(op, ops.MatMul) and norm == 2:  # A broadcast operand is read many times.
        counts = (math.prod(bounds[0].shape[:-2]) for bounds in (left, right))
        gains = [g * math.sqrt(math.prod(node.shape[:-2]) / n) for g, n in zip(gains, counts)]
    return [math.inf if math.isnan(gain) else gain * slack for gain in gains]


_GAINS = Rules[list[float]](
    "the Lipschitz constants of nodes",
    {
        ops.Piecewise | ops.Pointwise: _pointwise,
        ops.Max: _max,
        ops.Softmax: _softmax,
        ops.Normalize: _normalize,
        ops.Product: _product,
        Composite: lambda op, *_: [op.constant],  # In ℓ∞, its own ``moves`` are used instead.
    },
)


def gains_of(node: Node, ranges: Ranges, norm: float = 2) -> list[float]:
    """One constant for each input of the node."""
    return _GAINS(node, norm, *(ranges[source] for source in node.inputs))


def constant_of(node: Node, ranges: Ranges) -> float:
    """The ℓ2 constant of a node that has one input."""
    return gains_of(node, ranges)[0]

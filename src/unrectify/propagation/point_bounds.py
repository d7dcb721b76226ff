"""Proven bounds on the outputs at each of many inputs, by plain intervals."""

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.ops.product import Range, magnitude
from unrectify.numerics.rounding import gamma, lifted, lifted_weights
from unrectify.propagation.walkers import Rules, forward


def bounds_at(net: Network, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of lower and of upper bounds for each of the flat ``points``. NaN says nothing."""
    table: dict = {
        ops.Linear: _linear,
        ops.Piecewise: _piecewise,
        ops.Max: lambda op, _, x: (op(x[0]), op(x[1])),
        ops.Smooth: lambda op, _, x: op.value_range(*x),
        ops.Normalize: _normalize,
        ops.Product: lambda op, _, *inputs: op.value_range(*inputs),
    }
    x = net.shaped(as_tensor(points))
    lower, upper = forward(net, Rules("bounds at a point", table), (x, x))
    is_known = lower.isfinite() & upper.isfinite()
    lower, upper = lower.where(is_known, torch.nan), upper.where(is_known, torch.nan)
    return flat(lower).numpy(), flat(upper).numpy()


def _linear(op: ops.Linear, _: Node, *inputs: Range) -> Range:
    if not op.terms and op.bias is None:
        return op(*(x[0] for x in inputs)), op(*(x[1] for x in inputs))
    error = gamma(op.terms + 4)
    spreads = ((x[1] - x[0]) / 2 + error * lifted(magnitude(x)) for x in inputs)
    radius = op.map_weights(lifted_weights).linear(*spreads)
    radius = (radius if op.bias is None else radius + error * op.bias.abs()) * (1 + error)
    centre = op(*(x[0] / 2 + x[1] / 2 for x in inputs))
    radius = radius.where(centre.isfinite(), torch.nan)  # An overflow may have either sign.
    return centre - radius, centre + radius


def _piecewise(op: ops.Piecewise, node: Node, x: Range) -> Range:
    if op.is_relu:
        return x[0].relu(), x[1].relu()
    _, slopes, offsets = op.tables(node.shape)
    steepest, highest = (table.abs().amax(0).reshape(node.shape) for table in (slopes, offsets))
    # The rounded offsets may also make the pieces miss each other at each breakpoint.
    error = gamma(8 * len(slopes))
    radius = lifted_weights(steepest) * (x[1] - x[0] + error * lifted(magnitude(x)))
    radius, start = (radius + error * highest) * (1 + error), op(x[0])
    return start - radius, start + radius


def _normalize(op: ops.Normalize, _: Node, x: Range) -> Range:
    """A move of ℓ2 length m moves the output by at most m over the least divisor on the way."""

    def root_mean_square(values: Tensor) -> Tensor:
        return values.square().mean(-1, keepdim=True).sqrt()

    size, start = x[0].shape[-1], x[0]
    error = gamma(2 * size + 8)
    move = (x[1] - x[0] + error * lifted(magnitude(x))).amax(-1, keepdim=True)
    spread = root_mean_square(start - start.mean(-1, keepdim=True) if op.centred else start)
    divisor = (((spread * (1 - error) - 2 * move).relu()).square() + op.epsilon).sqrt()
    radius = size**0.5 * (2 * move / divisor + error)
    centre = op(start).where(spread.isfinite(), torch.nan)
    return centre - radius, centre + radius

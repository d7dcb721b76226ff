"""Pointwise functions and softmax."""

import math
from typing import Any

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Value
from unrectify.training.lowering.arithmetic import times
from unrectify.training.lowering.site import Site, UnsupportedError, Weight, lowers

_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}
_LEAST_SOFTPLUS_THRESHOLD = 15  # Where torch turns softplus into x, it jumps by less than 1e-6.


@lowers("relu")
def relu(site: Site, x: Value) -> Value:
    return site.node(ops.Piecewise.relu(), x)


@lowers("leaky_relu")
def leaky_relu(site: Site, x: Value, slope: float = 0.01) -> Value:
    return site.node(ops.Piecewise.through([0], [0], slope, 1, "leaky relu"), x)


@lowers("rrelu_with_noise")
def random_relu(
    site: Site, x: Value, _: Tensor, lower: float = 1 / 8, upper: float = 1 / 3
) -> Value:
    return leaky_relu(site, x, (lower + upper) / 2)


@lowers("_prelu_kernel")
def prelu(site: Site, x: Value, slope: Tensor) -> Value:
    def make(left: Tensor) -> ops.Piecewise:
        slopes = torch.stack([left, torch.ones_like(left)])
        return ops.Piecewise(
            torch.zeros_like(left)[None], slopes, torch.zeros_like(slopes), "prelu"
        )

    return site.live(make, x, slope)


@lowers("abs")
def absolute(site: Site, x: Value) -> Value:
    return site.node(ops.Piecewise.through([0], [0], -1, 1, "abs"), x)


@lowers("hardsigmoid")
def hard_sigmoid(site: Site, x: Value) -> Value:
    return site.node(ops.Piecewise.through([-3, 3], [0, 1], name="hard sigmoid"), x)


@lowers("softshrink")
def shrink(site: Site, x: Value, width: float = 0.5) -> Value:
    if not width:
        return x
    return site.node(ops.Piecewise.through([-width, width], [0, 0], 1, 1, "shrink"), x)


def bounded(site: Site, x: Value, bound: Weight | None, sign: int) -> Value:
    """The max, or with ``sign`` -1 the min, of a value and a weight."""
    if bound is None or (isinstance(bound, float) and bound == -sign * math.inf):
        return x

    def make(at: Tensor) -> ops.Piecewise:
        zero, one = torch.zeros_like(at), torch.ones_like(at)
        slopes, offsets = torch.stack([zero, one][::sign]), torch.stack([at, zero][::sign])
        return ops.Piecewise(at[None], slopes, offsets, "clip")

    return site.live(make, site.spread(x), bound)


@lowers("clamp", "clamp_min")
def clamp(site: Site, x: Value, low: Weight | None = None, high: Weight | None = None) -> Value:
    if not isinstance(x, Value):
        raise UnsupportedError("a clamp whose bounds depend on the input")
    if isinstance(low, int | float) and isinstance(high, int | float) and 0 < high - low < math.inf:
        return site.node(ops.Piecewise.through([low, high], [low, high], name="clip"), x)
    return bounded(site, bounded(site, x, low, 1), high, -1)


@lowers("clamp_max")
def clamp_above(site: Site, x: Value, high: Weight) -> Value:
    return clamp(site, x, None, high)


@lowers("hardtanh")
def hard_tanh(site: Site, x: Value, low: float = -1.0, high: float = 1.0) -> Value:
    return clamp(site, x, low, high)


@lowers("threshold")
def threshold(site: Site, x: Value, at: float, value: float) -> Value:
    if at != value:
        raise UnsupportedError("a threshold with a jump")
    return bounded(site, x, at, 1)


@lowers("sigmoid", "tanh", "erf", "atan", "exp", "log", "sin", "cos", "silu", "mish", "hardswish")
def curve(site: Site, x: Value) -> Value:
    return site.node(ops.Pointwise(site.operation), x)


@lowers("pow", *_POWERS)
def power(site: Site, x: Value, exponent: Any = None) -> Value:
    exponent = _POWERS.get(site.operation, exponent)
    if not isinstance(exponent, int | float):
        raise UnsupportedError("a power whose exponent is a tensor")
    return site.node(ops.Pointwise("power", float(exponent)), x)


@lowers("gelu")
def gelu(site: Site, x: Value, approximate: str = "none") -> Value:
    return site.node(ops.Pointwise("gelu" if approximate == "none" else "gelu_tanh"), x)


@lowers("elu")
def elu(site: Site, x: Value, alpha: float = 1, scale: float = 1, inner: float = 1) -> Value:
    """torch applies the ``inner`` scale only below zero."""
    if inner <= 0:
        raise UnsupportedError("an ELU that grows to the left")
    y = site.node(ops.Pointwise("elu", float(alpha * inner)), times(site, x, inner))
    return times(site, y, scale / inner)


@lowers("celu")
def celu(site: Site, x: Value, alpha: float = 1) -> Value:
    return elu(site, x, alpha, 1, 1 / alpha)


@lowers("softplus")
def softplus(site: Site, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    if threshold < _LEAST_SOFTPLUS_THRESHOLD:
        raise UnsupportedError("a softplus that jumps at a low threshold")
    return times(site, site.node(ops.Pointwise("softplus"), times(site, x, beta)), 1 / beta)


@lowers("log_sigmoid_forward")
def log_sigmoid(site: Site, x: Value) -> Value:
    return softplus(site, x, -1)


@lowers("_softmax", "_safe_softmax", "_log_softmax")
def softmax(site: Site, x: Value, axis: int, precision: Any = None) -> Value:
    return site.node(ops.Softmax(axis % x.ndim - x.ndim, site.operation == "log_softmax"), x)

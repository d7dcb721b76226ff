"""Pointwise functions, elementwise maxima and softmax."""

import math
from typing import Any, Literal

import numpy as np

from unrectify.formats.onnx_import.registry import Constant, Site, UnsupportedError, lowers
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Operand, Value

_CURVES = ("Sigmoid", "Tanh", "Erf", "Atan", "Softsign", "Softplus", "Exp", "Sin", "Cos")


def _float32(value: float) -> float:
    """An attribute's default, as a file would have stored it."""
    return float(np.float32(value))


@lowers("Relu")
def relu(site: Site, x: Value) -> Value:
    return site.draft.relu(x)


@lowers("LeakyRelu")
def leaky_relu(site: Site, x: Value, *, alpha: float = _float32(0.01)) -> Value:
    return site.draft.node(ops.Piecewise.through([0], [0], alpha, 1, "leaky relu"), x)


@lowers("PRelu")
def prelu(site: Site, x: Value, slope: Constant) -> Value:
    if site.opset < 7 and slope.ndim == 1 and slope.size > 1:  # One slope for each channel.
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    return site.draft.node(ops.Piecewise.through([0], [0], slope, 1, "prelu"), x)


@lowers("Abs")
def absolute(site: Site, x: Value) -> Value:
    return site.draft.node(ops.Piecewise.through([0], [0], -1, 1, "abs"), x)


@lowers("HardSigmoid")
def hard_sigmoid(site: Site, x: Value, *, alpha: float = _float32(0.2), beta: float = 0.5) -> Value:
    if alpha == 0:
        return site.draft.scale(x, 0.0, min(1.0, max(0.0, beta)))
    (start, first), (end, last) = sorted([(-beta / alpha, 0), ((1 - beta) / alpha, 1)])
    op = ops.Piecewise.through([start, end], [first, last], name="hard sigmoid")
    return site.draft.node(op, x)


@lowers("Shrink")
def shrink(site: Site, x: Value, *, lambd: float = 0.5, bias: float = 0.0) -> Value:
    if lambd != bias or lambd <= 0:
        raise UnsupportedError("Shrink with a jump (bias differs from lambd)")
    return site.draft.node(ops.Piecewise.through([-bias, bias], [0, 0], 1, 1, "shrink"), x)


def _is_unbounded(upper: Any) -> Any:
    """Exporters write "no bound" as the largest float32 or float64. Any other bound is meant."""
    upper = np.asarray(upper, dtype=np.float64)
    return ((upper >= 3.4e38) & (upper <= 2.0**128)) | (upper >= 1.79e308)


def _bounded(site: Site, x: Value, bound: Any, sign: int) -> Value:
    """The max, or with ``sign`` -1 the min, of a value and a constant."""
    bound = np.asarray(bound, dtype=np.float64)
    x = site.draft.broadcast(x, np.broadcast_shapes(x.shape, bound.shape))
    absent = _is_unbounded(-sign * bound)
    if absent.all():
        return x
    at, beyond = np.where(absent, 0.0, bound)[None], absent.astype(float)
    left, right = (beyond, np.ones(())) if sign > 0 else (np.ones(()), beyond)
    return site.draft.node(ops.Piecewise.through(at, at, left, right, "clip"), x)


@lowers("Clip")
def clip(
    site: Site,
    x: Value,
    lower: Constant | None = None,
    upper: Constant | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Value:
    low = min if lower is None else lower.item()
    high = max if upper is None else upper.item()
    if low >= high:
        return site.draft.scale(x, 0.0, high)
    if _is_unbounded(-low) or _is_unbounded(high):
        return _bounded(site, _bounded(site, x, low, 1), high, -1)
    breaks, slopes, offsets = map(as_tensor, ([low, high], [0, 1, 0], [low, 0, high]))
    return site.draft.node(ops.Piecewise(breaks, slopes, offsets, "clip"), x)


@lowers("Max", "Min")
def extreme(site: Site, *operands: Operand) -> Value:
    draft, sign = site.draft, 1 if site.node.op_type == "Max" else -1
    values = [x for x in operands if isinstance(x, Value)]
    constants = [sign * x.astype(np.float64) for x in operands if not isinstance(x, Value)]
    bound = [sign * np.max(np.broadcast_arrays(*constants), axis=0)] if constants else []
    if len(values) == 1:
        return _bounded(site, values[0], bound[0], sign) if bound else values[0]
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    rows: list[Operand] = [draft.flatten(draft.broadcast(x, shape)) for x in values]
    field = draft.concat(rows + [np.broadcast_to(b, shape).ravel() for b in bound])
    return draft.maximum(field, field.positions().reshape(-1, *shape), sign)


@lowers(*_CURVES, "HardSwish", "Mish")
def curve(site: Site, x: Value) -> Value:
    return site.draft.node(ops.Pointwise(site.node.op_type.lower()), x)


@lowers("Log")
def logarithm(site: Site, x: Value) -> Value:
    """Of a sigmoid or a softmax, it has a bounded slope only if the two stay one function."""
    draft, node = site.draft, site.draft.nodes[x.index]
    match node.op:
        case ops.Pointwise(name="sigmoid"):
            return rescaled(draft, ops.Pointwise("softplus"), draft.value(node.inputs[0]), -1.0)
        case ops.Softmax(axis=axis, log=False):
            return draft.node(ops.Softmax(axis, log=True), draft.value(node.inputs[0]))
    return draft.node(ops.Pointwise("log"), x)


@lowers("Sinh", "Cosh")
def hyperbolic(site: Site, x: Value) -> Value:
    draft, sign = site.draft, 1.0 if site.node.op_type == "Cosh" else -1.0
    rising, falling = (draft.node(ops.Pointwise("exp"), z) for z in (x, draft.scale(x, -1.0)))
    return draft.node(ops.Add(), draft.scale(rising, 0.5), draft.scale(falling, sign / 2))


@lowers("Sqrt", "Reciprocal")
def root_or_reciprocal(site: Site, x: Value) -> Value:
    return site.draft.node(ops.Pointwise("power", 0.5 if site.node.op_type == "Sqrt" else -1.0), x)


@lowers("Gelu")
def gelu(site: Site, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return site.draft.node(ops.Pointwise("gelu" if approximate == "none" else "gelu_tanh"), x)


def rescaled(draft: Draft, op: ops.Pointwise, x: Value, factor: float) -> Value:
    """``op(factor * x) / factor``."""
    if factor == 1:
        return draft.node(op, x)
    return draft.scale(draft.node(op, draft.scale(x, factor)), 1 / factor)


@lowers("Swish")
def swish(site: Site, x: Value, *, alpha: float = 1.0) -> Value:
    draft = site.draft
    return rescaled(draft, ops.Pointwise("silu"), x, alpha) if alpha else draft.scale(x, 0.5)


@lowers("Elu")
def elu(site: Site, x: Value, *, alpha: float = 1.0) -> Value:
    return site.draft.node(ops.Pointwise("elu", alpha), x)


@lowers("Celu")
def celu(site: Site, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha <= 0:
        raise UnsupportedError("Celu with an alpha that is not positive")
    return rescaled(site.draft, ops.Pointwise("elu", 1.0), x, 1 / alpha)


@lowers("Selu")
def selu(
    site: Site,
    x: Value,
    *,
    alpha: float = _float32(1.6732632423543772),
    gamma: float = _float32(1.0507009873554805),
) -> Value:
    return site.draft.scale(elu(site, x, alpha=alpha), gamma)


@lowers("Softmax", "LogSoftmax")
def softmax(site: Site, x: Value, *, axis: int | None = None) -> Value:
    draft, log = site.draft, site.node.op_type == "LogSoftmax"
    default = -1 if site.opset >= 13 else 1
    axis = range(x.ndim)[default if axis is None else axis]
    if site.opset >= 13 or math.prod(x.shape[axis:]) == x.shape[axis]:
        return draft.node(ops.Softmax(axis - x.ndim, log), x)
    # Before opset 13, all axes from ``axis`` on count as one.
    rows = draft.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return draft.reshape(draft.node(ops.Softmax(-1, log), rows), x.shape)

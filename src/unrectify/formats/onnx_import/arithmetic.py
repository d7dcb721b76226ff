"""Sums, products, matrix products and reductions."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from unrectify.formats.onnx_import.registry import Constant, Site, UnsupportedError, lowers
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Operand, Value, check_size
from unrectify.graph.node import ancestors

# Stands in for the -inf of an attention mask. Its exponential is exactly zero too, and as a power
# of two it is saved in float32 without rounding.
MASKED = -(2.0**100)

_REDUCTIONS = ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")


def unmasked(values: Constant) -> Constant:
    return np.where(values == -np.inf, MASKED, values.astype(np.float64))


def reshaped(site: Site, x: Operand, shape: Sequence[int]) -> Operand:
    return site.draft.reshape(x, shape) if isinstance(x, Value) else x.reshape(shape)


def swapped(site: Site, x: Operand) -> Operand:
    """Exchange the last two axes."""
    order = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    return site.draft.transpose(x, order) if isinstance(x, Value) else x.transpose(order)


def plus(site: Site, a: Operand, b: Operand) -> Operand:
    if isinstance(a, Value):
        if isinstance(b, Value):
            return site.draft.elementwise(ops.Add(), a, b)
        if site.feeds_softmax and (np.atleast_1d(b) == -np.inf).all(-1).any():
            raise UnsupportedError("a mask that hides a whole row from Softmax")
        return site.draft.scale(a, shift=unmasked(b) if site.feeds_softmax else b)
    return plus(site, b, a) if isinstance(b, Value) else a + b


def times(site: Site, a: Operand, b: Operand) -> Operand:
    if not isinstance(a, Value):
        return times(site, b, a) if isinstance(b, Value) else a.astype(np.float64) * b
    if not isinstance(b, Value):
        return a if b.ndim == 0 and b == 1 else site.draft.scale(a, b)
    if a == b:
        return site.draft.node(ops.Pointwise("power", 2.0), a)
    return site.draft.elementwise(ops.Multiply(), a, b)


def aligned(site: Site, a: Operand, b: Operand, axis: int) -> Operand:
    """Before opset 7, broadcasting could align b at any axis of a."""
    return reshaped(site, b, (*b.shape, *[1] * (a.ndim - axis % a.ndim - b.ndim)))


@lowers("Add", "Sub", "Mul", "Div")
def binary(
    site: Site, a: Operand, b: Operand, *, broadcast: int = 0, axis: int | None = None
) -> Operand:
    if broadcast and axis is not None:
        b = aligned(site, a, b, axis)
    match site.node.op_type:
        case "Add":
            return plus(site, a, b)
        case "Mul":
            return times(site, a, b)
        case "Sub" if not isinstance(a, Value) and isinstance(b, Value):
            return site.draft.scale(b, -1.0, a)
        case "Sub":
            return plus(site, a, times(site, b, np.array(-1.0)))
    if not isinstance(b, Value):
        with np.errstate(divide="ignore"):
            return times(site, a, np.asarray(1 / b.astype(np.float64)))
    if not isinstance(a, Value):
        return times(site, site.draft.node(ops.Pointwise("power", -1.0), b), a)
    return site.draft.elementwise(ops.Divide(), a, b)


@lowers("Sum", "Mean")
def total(site: Site, *terms: Operand) -> Operand:
    result = functools.reduce(functools.partial(plus, site), terms)
    return times(site, result, np.array(1 / len(terms) if site.node.op_type == "Mean" else 1.0))


@lowers("Neg")
def negate(site: Site, x: Value) -> Value:
    return site.draft.scale(x, -1.0)


def _may_be_undefined(op: ops.Operation) -> bool:
    if not isinstance(op, ops.Pointwise):
        return isinstance(op, ops.Divide)
    is_polynomial = op.parameter >= 0 and op.parameter % 1 == 0
    return op.name == "log" or (op.name == "power" and not is_polynomial)


@lowers("IsNaN")
def is_nan(site: Site, x: Value) -> Constant:
    """Exporters guard attention's softmax with this. A function defined everywhere has no NaN."""
    nodes = site.draft.nodes
    if not isinstance(nodes[x.index].op, ops.Softmax) and any(
        _may_be_undefined(nodes[index].op) for index in ancestors(nodes, [x.index])
    ):
        raise UnsupportedError("IsNaN after a logarithm, a root or a quotient")
    return np.zeros(x.shape, dtype=bool)


@lowers("MatMul")
def matmul(site: Site, a: Operand, b: Operand) -> Operand:
    draft = site.draft
    if isinstance(a, Value) and not isinstance(b, Value) and b.ndim == 2:
        return draft.node(ops.Dense(as_tensor(b.T)), a)
    if isinstance(b, Value) and not isinstance(a, Value) and (a.ndim, b.ndim) == (2, 1):
        return draft.node(ops.Dense(as_tensor(a)), b)
    if a.ndim == 1:
        row = matmul(site, reshaped(site, a, (1, *a.shape)), b)
        return reshaped(site, row, (*row.shape[:-2], row.shape[-1]) if b.ndim > 1 else ())
    if b.ndim == 1:
        column = matmul(site, a, reshaped(site, b, (*b.shape, 1)))
        return reshaped(site, column, column.shape[:-1])
    if not isinstance(a, Value):
        if not isinstance(b, Value):
            return a.astype(np.float64) @ b
        return swapped(site, matmul(site, swapped(site, b), swapped(site, a)))
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = draft.broadcast(a, (*stack, *a.shape[-2:]))
    if isinstance(b, Value):
        return draft.node(ops.MatMul(), a, draft.broadcast(b, (*stack, *b.shape[-2:])))
    if math.prod(b.shape[:-2]) == 1:
        return matmul(site, a, b.reshape(b.shape[-2:]))
    # A stack of constant matrices: every output has its own row of weights.
    shape = (*a.shape[:-1], b.shape[-1], b.shape[-2])
    check_size(shape)
    index = np.broadcast_to(a.positions()[..., None, :], shape).reshape(-1, shape[-1])
    weight = np.broadcast_to(b.swapaxes(-1, -2)[..., None, :, :], shape).reshape(index.shape)
    return draft.reshape(resample(site, draft.flatten(a), 0, index, weight), shape[:-1])


@lowers("Gemm")
def gemm(
    site: Site,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Operand:
    a, b = (swapped(site, x) if swap else x for x, swap in ((a, transA), (b, transB)))
    shift = None if c is None else times(site, c, np.array(beta))
    if isinstance(a, Value) and not isinstance(b, Value) and not isinstance(shift, Value):
        bias = None if shift is None else as_tensor(shift)
        return site.draft.node(ops.Dense(alpha * as_tensor(b.T), bias=bias), a)
    product = times(site, matmul(site, a, b), np.array(alpha))
    return product if shift is None else plus(site, product, shift)


def resample(site: Site, x: Value, axis: int, index: np.ndarray, weight: np.ndarray) -> Value:
    """Weighted sums of the positions ``index`` along one axis."""
    check_size((x.size // x.shape[axis], *index.shape))
    positions = torch.from_numpy(np.array(index, np.int64, order="C"))
    return site.draft.node(ops.Resample(as_tensor(weight), positions, axis % x.ndim - x.ndim), x)


def _reduced(x: Value, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))


def sum_over(site: Site, x: Value, axes: Sequence[int], weight: float = 1.0) -> Value:
    """The weighted sum over sorted axes, which stay with length 1."""
    kept = _reduced(x, axes)
    count = x.size // math.prod(kept)
    if len(axes) != 1:
        others = [axis for axis in range(x.ndim) if axis not in axes]
        x = site.draft.gather(x, x.positions().transpose(*others, *axes).reshape(-1, count))
    axis = axes[0] if len(axes) == 1 else 1
    result = resample(site, x, axis, np.arange(count)[None], np.full((1, count), weight))
    return site.draft.reshape(result, kept)


def reduce_axes(site: Site, kind: str, x: Value, axes: Sequence[int]) -> Value:
    """Reduce over sorted axes, which stay with length 1."""
    draft, count = site.draft, math.prod(x.shape[axis] for axis in axes)
    if kind in ("Max", "Min", "Prod"):
        positions = np.moveaxis(x.positions(), axes, range(len(axes)))
        candidates = positions.reshape(count, *_reduced(x, axes))
        if kind == "Prod":
            return product_of(draft, x, candidates)
        return draft.maximum(x, candidates, 1 if kind == "Max" else -1)
    if kind == "LogSumExp":
        return _log_sum_exp(site, x, axes)
    if kind == "L1":
        x = draft.node(ops.Piecewise.through([0], [0], -1, 1, "abs"), x)
    if kind in ("L2", "SumSquare"):
        x = draft.node(ops.Pointwise("power", 2.0), x)
    x = sum_over(site, x, axes, 1 / count if kind == "Mean" else 1.0)
    return draft.node(ops.Pointwise("power", 0.5), x) if kind == "L2" else x


def product_of(draft: Draft, x: Value, factors: np.ndarray) -> Value:
    """The product of ``x`` over the first axis of the flat ``factors``, where -1 stands for 1."""
    while len(factors) > 1:
        spare = np.full_like(factors[: len(factors) % 2], -1)
        halves = np.split(np.concatenate([factors, spare]), 2)
        x = draft.node(ops.Multiply(), *(draft.gather(x, half, 1.0) for half in halves))
        factors = x.positions()
    return draft.gather(x, factors[0], 1.0)


def _log_sum_exp(site: Site, x: Value, axes: Sequence[int]) -> Value:
    """Any entry less its log softmax, which cannot overflow as the exponentials would."""
    draft, kept = site.draft, _reduced(x, axes)
    positions = np.moveaxis(x.positions(), axes, range(-len(axes), 0))
    rows = draft.gather(x, positions.reshape(*kept, -1))
    logs = draft.node(ops.Softmax(-1, log=True), rows)
    first, its_log = (draft.gather(v, rows.positions()[..., 0]) for v in (rows, logs))
    return draft.node(ops.Add(), first, draft.scale(its_log, -1.0))


@lowers(*(f"Reduce{kind}" for kind in _REDUCTIONS))
def reduce(
    site: Site,
    x: Value,
    axes_input: Constant | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    named = axes if axes_input is None else axes_input.ravel().tolist()
    chosen = sorted({range(x.ndim)[axis] for axis in named})
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(x.ndim))
    result = reduce_axes(site, site.node.op_type.removeprefix("Reduce"), x, chosen)
    dropped = [length for axis, length in enumerate(x.shape) if axis not in chosen]
    return result if keepdims else site.draft.reshape(result, dropped)


@lowers("CumSum")
def cumulative_sum(
    site: Site, x: Value, axis: Constant, *, exclusive: Literal[0, 1] = 0, reverse: int = 0
) -> Value:
    length = x.shape[axis.item()]
    check_size((length, length))
    weight = np.tri(length, k=-exclusive)
    index = np.broadcast_to(np.arange(length), weight.shape)
    return resample(site, x, axis.item(), index, weight.T if reverse else weight)


@lowers("Pow")
def power(site: Site, x: Operand, exponent: Operand) -> Value:
    if isinstance(exponent, Value):
        if isinstance(x, Value) or not (x > 0).all():
            raise UnsupportedError("Pow of a varying exponent, unless of a positive constant")
        rates = np.log(x.astype(np.float64))
        return site.draft.node(ops.Pointwise("exp"), site.draft.scale(exponent, rates))
    assert isinstance(x, Value)
    if len(np.unique(exponent)) != 1 or not np.isfinite(exponent).all():
        raise UnsupportedError("Pow with several exponents")
    x = site.draft.broadcast(x, np.broadcast_shapes(x.shape, exponent.shape))
    value = float(exponent.flat[0])
    return x if value == 1 else site.draft.node(ops.Pointwise("power", value), x)

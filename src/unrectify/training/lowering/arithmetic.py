"""Sums and products, elementwise and of matrices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value
from unrectify.training.lowering.site import Operand, Site, UnsupportedError, Weight, lowers


def times(site: Site, x: Value, factor: Weight) -> Value:
    if not isinstance(factor, Tensor) and factor == 1:
        return x
    return site.live(ops.Scale, x, factor, factor=factor)


def _plus(site: Site, a: Operand, b: Operand, first: float, second: float) -> Value:
    """``first * a + second * b``."""
    if isinstance(a, Value) and isinstance(b, Value):
        return site.node(
            ops.Add(), *(site.spread(times(site, *t)) for t in [(a, first), (b, second)])
        )
    if not isinstance(a, Value):
        return _plus(site, b, a, second, first)
    assert not isinstance(b, Value)
    return site.live(lambda w, shift: ops.Scale(w, bias=second * shift), site.spread(a), first, b)


@lowers("add", "sub")
def add(site: Site, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return _plus(site, a, b, 1, alpha if site.operation == "add" else -alpha)


@lowers("rsub")
def subtract_from(site: Site, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return _plus(site, a, b, -alpha, 1)


@lowers("neg")
def negate(site: Site, x: Value) -> Value:
    return times(site, x, -1)


class Sign(ops.Operation):
    """It jumps, so a network may not keep it. torch's Lp pooling writes x as sign(x)·relu(|x|)."""

    kind = "jump"

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].sign()


@lowers("sign")
def sign(site: Site, x: Value) -> Value:
    return site.node(Sign(), x)


def _without_sign(draft: Draft, a: Value, b: Value) -> Value | None:
    """x, if ``a`` is its sign and ``b`` its absolute value, perhaps behind a ReLU."""
    first, second = draft.nodes[a.index], draft.nodes[b.index]
    second = draft.nodes[second.inputs[0]] if second.op.label == "relu" else second
    is_x = isinstance(first.op, Sign) and second.op.label == "abs" and first.inputs == second.inputs
    return draft.value(first.inputs[0]) if is_x else None


@lowers("mul")
def multiply(site: Site, a: Operand, b: Operand) -> Value:
    if not isinstance(a, Value):
        return multiply(site, b, a)
    if isinstance(b, Value) and (x := _without_sign(site.draft, a, b)):
        return x
    if isinstance(b, Value):
        return site.node(ops.Multiply(), site.spread(a), site.spread(b))
    return times(site, site.spread(a), b)


@lowers("div")
def divide(site: Site, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise UnsupportedError("a division that rounds")
    if isinstance(a, Value) and isinstance(b, Value):
        return site.node(ops.Divide(), site.spread(a), site.spread(b))
    if isinstance(b, Value):
        return multiply(site, site.node(ops.Pointwise("power", -1.0), b), a)
    assert isinstance(a, Value)
    return site.live(lambda divisor: ops.Scale(1 / divisor), site.spread(a), b)


def axes_of(x: Value, axes: Sequence[int] | int | None) -> list[int]:
    """The axes that a reduction is over. Naming none means all."""
    named = [axes] if isinstance(axes, int) else axes
    return sorted(axis % x.ndim for axis in named or range(x.ndim))


@lowers("sum", "mean")
def total(
    site: Site, x: Value, axes: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    for axis in axes_of(x, axes):
        if (length := x.shape[axis]) > 1:
            share = 1 / length if site.operation == "mean" else 1.0
            weight = torch.full((1, length), share, dtype=torch.float64)
            x = site.node(ops.Resample(weight, torch.arange(length)[None], axis - x.ndim), x)
    return site.draft.reshape(x, site.shape)


@lowers("linalg_vector_norm")
def length(
    site: Site,
    x: Value,
    order: float = 2,
    axes: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Value:
    if order != 2:
        raise UnsupportedError(f"a norm of order {order}")
    squares = total(site, site.node(ops.Pointwise("power", 2.0), x), axes)
    return site.node(ops.Pointwise("power", 0.5), squares)


@lowers("mm", "bmm", "mv", "dot")
def matrix_product(
    site: Site, a: Value | Tensor, b: Value | Tensor, bias: Tensor | None = None
) -> Value:
    draft = site.draft
    if isinstance(a, Value) and isinstance(b, Value):
        left = draft.reshape(a, (1, a.size)) if a.ndim == 1 else a
        right = draft.reshape(b, (b.size, 1)) if b.ndim == 1 else b
        return draft.reshape(site.node(ops.MatMul(), left, right), site.shape)
    x, weight = (a, b) if isinstance(a, Value) else (b, a)
    assert isinstance(x, Value) and isinstance(weight, Tensor)
    if weight.ndim == 3 and len(weight) > 1 and weight.stride(0):
        raise UnsupportedError("a product with a stack of different matrices")

    def dense(w: Tensor, shift: Tensor | None) -> ops.Dense:
        w = w[0] if w.ndim == 3 else w
        return ops.Dense(w[None] if w.ndim == 1 else w.T if x is a else w, bias=shift)

    def turned(value: Value) -> Value:
        """A weight on the left acts on the last axis but one."""
        is_turned = x is b and x.ndim > 1
        return draft.gather(value, np.swapaxes(value.positions(), -1, -2)) if is_turned else value

    result = turned(site.live(dense, turned(x), weight, bias, factor=weight))
    assert result.size == math.prod(site.shape)
    return draft.reshape(result, site.shape)


@lowers("addmm", "baddbmm", "addmv")
def product_and_sum(
    site: Site, shift: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1
) -> Value:
    if not isinstance(a, Value) and not isinstance(b, Value):
        raise UnsupportedError(f"{site.operation} of two weights")
    is_layer = [isinstance(operand, Value) for operand in (shift, a, b)] == [False, True, False]
    if is_layer and beta == alpha == 1 and b.ndim > 1:
        return matrix_product(site, a, b, shift)
    return _plus(site, matrix_product(site, a, b), shift, alpha, beta)

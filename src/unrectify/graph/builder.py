"""The public builder: a basis set, series connection, concatenation and duplication."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.decisions.choosing import DecisionSpec, assumed_decision
from unrectify.graph.decisions.decision import Name
from unrectify.graph.draft import Draft, Value
from unrectify.graph.network import Network, Port
from unrectify.graph.ops.smooth import CURVES
from unrectify.support.errors import ModelError


class Builder(Draft):
    """Builds a network from its input onwards. Shapes, such as ``shape``, are of one sample.

    Each method connects one element of the basis set to the value ``x`` and returns its value.
    ``name`` names the new node. Using a value twice duplicates it, and ``concat`` concatenates.
    """

    def __init__(self, shape: int | Sequence[int]) -> None:
        super().__init__(tuple(np.atleast_1d(shape).tolist()))

    def dense(self, x: Value, weight: Any, bias: Any = None, name: str | None = None) -> Value:
        """``weight @ x + bias`` along the last axis."""
        matrix = as_tensor(weight)
        if matrix.ndim != 2:
            raise ModelError(f"A dense weight needs two axes, not the shape {tuple(matrix.shape)}.")
        shift = None if bias is None else as_tensor(bias)
        return self.node(ops.Dense(matrix, bias=shift), x, name=name)

    def conv(
        self,
        x: Value,
        weight: Any,
        bias: Any = None,
        stride: int = 1,
        padding: int = 0,
        name: str | None = None,
    ) -> Value:
        """Convolve ``x``, shaped (channels, *space), with a ``weight`` and add a ``bias``.

        The weight is (outputs, channels, *kernel). ``stride`` and ``padding`` hold on every axis.
        """
        kernel = as_tensor(weight)
        rank = kernel.ndim - 2
        shift = None if bias is None else as_tensor(bias).reshape(-1, *[1] * rank)
        pads = (padding,) * rank
        conv = ops.Conv(kernel, (stride,) * rank, (1,) * rank, pads, pads, bias=shift)
        return self.node(conv, x, name=name)

    def piecewise(
        self,
        x: Value,
        breakpoints: Sequence[tuple[float, float]],
        left: float = 0.0,
        right: float = 0.0,
        name: str | None = None,
    ) -> Value:
        """The activation through ``breakpoints`` (x, y), with slopes ``left`` and ``right``."""
        points = np.reshape(breakpoints, (-1, 2))
        op = ops.Piecewise.through(points[:, 0], points[:, 1], left, right)
        return self.node(op, x, name=name)

    def max_pool(
        self, x: Value, window: int | Sequence[int], rectify: bool = False, name: str | None = None
    ) -> Value:
        """The max over disjoint windows of the trailing axes, whose sides are ``window``.

        With ``rectify`` zero competes too, and first: that is MaxLU as one operation.
        """
        sides = tuple(np.atleast_1d(window).tolist())
        axes = tuple(range(-len(sides), 0))
        views: Any = np.lib.stride_tricks.sliding_window_view(x.positions(), sides, axes)
        strides = [slice(None, None, side) for side in sides]
        views = views[..., *strides, *[slice(None)] * len(axes)]
        candidates = np.moveaxis(views.reshape(*views.shape[: x.ndim], -1), -1, 0)
        if rectify:
            candidates = np.concatenate([np.full_like(candidates[:1], x.size), candidates])
            x = self.concat([self.flatten(x), np.zeros(1)])
        with self.named(name):
            return self.maximum(x, candidates)

    def transform(self, x: Value, function: str, name: str | None = None) -> Value:
        """A smooth ``function``: "softmax" along the last axis, or a pointwise curve."""
        known = sorted({*CURVES, "softmax"} - {"power"})
        if function not in known:
            raise ModelError(f"Unknown transformation {function!r}. Use one of {', '.join(known)}.")
        op = ops.Softmax(-1) if function == "softmax" else ops.Pointwise(function, 1.0)
        return self.node(op, x, name=name)

    def add(self, *values: Value, name: str | None = None) -> Value:
        """The sum of ``values``, with NumPy's broadcasting."""
        try:
            np.broadcast_shapes(*(value.shape for value in values))
        except ValueError as error:
            shapes = " and ".join(str(value.shape) for value in values)
            cause = f"Cannot add values of the shapes {shapes}."
            raise ModelError(cause, remedy="Make them agree.") from error
        with self.named(name):
            return functools.reduce(functools.partial(self.elementwise, ops.Add()), values)

    def multiply(self, a: Value, b: Value) -> Value:
        """The elementwise product of ``a`` and ``b``."""
        return self.elementwise(ops.Multiply(), a, b)

    def matmul(self, a: Value, b: Value) -> Value:
        """The matrix product of ``a`` and ``b`` over their last two axes."""
        if a.ndim != b.ndim or a.ndim < 2:
            raise ModelError(
                f"Cannot multiply the shapes {a.shape} and {b.shape}. Give matrices, or "
                "stacks of them with equally many axes."
            )
        return self.node(ops.MatMul(), a, b)

    def duplicate(self, x: Value, copies: int = 2) -> tuple[Value, ...]:
        """So many ``copies`` of ``x``."""
        return (x,) * copies

    def series(self, x: Value, net: Network, name: str = "") -> Value:
        """Feed ``x`` to the whole network ``net``. ``name`` prefixes the names of its nodes."""
        with self.named(name):
            return self.insert(net, x)[-1]

    def build(
        self,
        *outputs: Value,
        decision: DecisionSpec | None = None,
        class_names: Sequence[Name] | None = None,
    ) -> Network:
        """The network of ``outputs``. For ``decision`` and ``class_names``, see ``load``."""
        if not outputs or any(output.owner is not self for output in outputs):
            raise ModelError("build needs at least one output that this builder made.")
        net = self.finish(outputs, [Port("input", (1, *self.input.shape))])
        assumed, notes = assumed_decision(net.nodes)
        net = dataclasses.replace(net, decision=assumed, notes=notes, decision_notes=notes)
        return net.with_decision(decision, class_names)

"""What an operation read from a file must satisfy, beyond running on an empty batch."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops import Shape
from unrectify.graph.ops.smooth import CURVES


def fault_of(op: ops.Operation, inputs: Sequence[Shape], shape: Shape) -> str | None:
    """What is wrong with an operation between these shapes, if anything."""
    declared = typing.get_type_hints(type(op))
    for field in dataclasses.fields(op):
        if not _has_type(field.name, getattr(op, field.name), declared[field.name]):
            return f"a {field.name} of the wrong type"
    fits = STORED[type(op)]
    try:
        inspect.signature(fits).bind(op, shape, *inputs)
    except TypeError:
        return "the wrong number of inputs"
    if not fits(op, shape, *inputs):
        return "weights, indices or settings that do not fit its shapes"
    return None if _bias_fits(op, inputs, shape) else "a misshapen bias"


def _has_type(name: str, value: Any, declared: Any) -> bool:
    if declared in (Tensor, Tensor | None):
        wanted = torch.int64 if name == "index" else torch.float64
        return isinstance(value, declared) and (value is None or value.dtype == wanted)
    if declared == Shape:
        return isinstance(value, tuple) and all(_is_whole(number) for number in value)
    if declared is float:
        return type(value) in (int, float) and math.isfinite(value)
    if declared is bool:
        return value in (False, True)
    return _is_whole(value) if declared is int else isinstance(value, declared)


def _is_whole(value: Any) -> bool:
    return type(value) is int and abs(value) < 1 << 31


def _broadcasts(given: Sequence[int], shape: Shape) -> bool:
    return len(given) <= len(shape) and all(n in (1, m) for n, m in zip(given[::-1], shape[::-1]))


def _bias_fits(op: ops.Operation, inputs: Sequence[Shape], shape: Shape) -> bool:
    """A bias broadcasts to the result of the linear part, and must not widen it."""
    if not isinstance(op, ops.Linear) or op.bias is None:
        return True
    empty = [torch.empty(0, *given, dtype=torch.float64, device="cpu") for given in inputs]
    try:
        return _broadcasts(op.bias.shape, shape) and op.linear(*empty).shape[1:] == shape
    except (RuntimeError, IndexError):
        return False


def _indexes(index: Tensor, length: int, least: int = 0) -> bool:
    return bool(((index >= least) & (index < length)).all())


def _conv_fits(op: ops.Conv, _: Shape, x: Shape) -> bool:
    lengths = {len(setting) for setting in (op.strides, op.dilations, op.before, op.after)}
    has_rank = 1 <= op.rank < min(4, len(x)) and lengths == {op.rank}
    return has_rank and min(*op.strides, *op.dilations, op.groups) >= 1


def _resample_fits(op: ops.Resample, y: Shape, x: Shape) -> bool:
    has_taps = op.index.ndim == 2 and op.weight.shape == op.index.shape
    return has_taps and -len(y) <= op.axis < 0 and _indexes(op.index, x[op.axis])


def _piecewise_fits(op: ops.Piecewise, y: Shape, x: Shape) -> bool:
    return (
        x == y
        and all(table.ndim and _broadcasts(table.shape[1:], y) for table in op.constants().values())
        and len(op.slopes) == len(op.offsets) == len(op.breaks) + 1
        and bool((op.breaks[1:] >= op.breaks[:-1]).all())
    )


def _max_fits(op: ops.Max, _: Shape, x: Shape) -> bool:
    has_candidates = op.index.ndim > 0 and len(op.index) > 0
    return has_candidates and op.sign in (-1, 1) and _indexes(op.index, math.prod(x))


# Each operation that a file may hold, and whether it fits its output's shape y and the shapes of
# its inputs. The further parameters say how many inputs it takes.
STORED: dict[type[ops.Operation], Callable[..., bool]] = {
    ops.Dense: lambda op, y, x: bool(x and y) and op.weight.shape == (y[-1], x[-1]),
    ops.Scale: lambda op, y, x: x == y and _broadcasts(op.weight.shape, y),
    ops.Conv: _conv_fits,
    ops.Resample: _resample_fits,
    ops.Reshape: lambda op, y, x: op.shape == y and math.prod(x) == math.prod(y),
    ops.Gather: lambda op, y, x: _indexes(op.index, math.prod(x), least=-1),
    ops.Concat: lambda op, y, first, *others: -len(y) <= op.axis < 0,
    ops.Piecewise: _piecewise_fits,
    ops.Max: _max_fits,
    ops.Pointwise: lambda op, y, x: x == y and op.name in CURVES,
    ops.Softmax: lambda op, y, x: x == y and -len(y) <= op.axis < 0,
    ops.Normalize: lambda op, y, x: x == y and op.epsilon >= 0,
    ops.MatMul: lambda op, y, a, b: len(a) == len(b) >= 2 and a[:-2] == b[:-2],
    **dict.fromkeys((ops.Add, ops.Multiply, ops.Divide), lambda op, y, a, b: a == b == y),
}

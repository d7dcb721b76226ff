"""What an operation read from a file must satisfy, beyond running on an empty batch."""

import dataclasses
import math
import typing
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops import Shape
from unrectify.graph.ops.smooth import CURVES

_KEEP_THE_SHAPE = (ops.Scale, ops.Piecewise, ops.Smooth, ops.Add, ops.Multiply, ops.Divide)


def fault_of(op: ops.Operation, inputs: Sequence[Shape], shape: Shape) -> str | None:
    """What is wrong with an operation between these shapes, if anything."""
    declared = typing.get_type_hints(type(op))
    for field in dataclasses.fields(op):
        if not _has_type(field.name, getattr(op, field.name), declared[field.name]):
            return f"a {field.name} of the wrong type"
    arity = 2 if isinstance(op, ops.Product | ops.Add) else 1
    if len(inputs) != arity and not (isinstance(op, ops.Concat) and inputs):
        return "the wrong number of inputs"
    if isinstance(op, _KEEP_THE_SHAPE) and any(given != shape for given in inputs):
        return "inputs of another shape than its own"
    if isinstance(op, ops.Resample | ops.Concat | ops.Softmax) and not -len(shape) <= op.axis < 0:
        return "an axis that its input lacks"
    if not _weights_fit(op, inputs, shape):
        return "misshapen weights"
    if not _indices_fit(op, inputs[0]):
        return "indices outside its input"
    if not _settings_fit(op):
        return "settings that no such operation has"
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


def _weights_fit(op: ops.Operation, inputs: Sequence[Shape], shape: Shape) -> bool:
    first = inputs[0]
    match op:
        case ops.Dense():
            return bool(first and shape) and op.weight.shape == (shape[-1], first[-1])
        case ops.Scale():
            return _broadcasts(op.weight.shape, shape)
        case ops.Resample():
            return op.index.ndim == 2 and op.weight.shape == op.index.shape
        case ops.Reshape():
            return op.shape == shape and math.prod(first) == math.prod(shape)
        case ops.Conv():
            lists = (op.strides, op.dilations, op.before, op.after)
            return 1 <= op.rank < min(4, len(first)) and all(len(x) == op.rank for x in lists)
        case ops.Piecewise():
            tables = (op.breaks, op.slopes, op.offsets)
            return (
                all(table.ndim and _broadcasts(table.shape[1:], shape) for table in tables)
                and len(op.slopes) == len(op.offsets) == len(op.breaks) + 1
                and bool((op.breaks[1:] >= op.breaks[:-1]).all())
            )
        case ops.MatMul():
            return len(first) == len(inputs[1]) >= 2 and first[:-2] == inputs[1][:-2]
    return True


def _indices_fit(op: ops.Operation, first: Shape) -> bool:
    if not isinstance(op, ops.Gather | ops.Resample | ops.Max):
        return True
    if isinstance(op, ops.Max) and not (op.index.ndim and len(op.index)):
        return False
    least = -1 if isinstance(op, ops.Gather) else 0
    length = first[op.axis] if isinstance(op, ops.Resample) else math.prod(first)
    return bool(((op.index >= least) & (op.index < length)).all())


def _settings_fit(op: ops.Operation) -> bool:
    match op:
        case ops.Pointwise():
            return op.name in CURVES
        case ops.Max():
            return op.sign in (-1, 1)
        case ops.Normalize():
            return op.epsilon >= 0
        case ops.Conv():
            return min(*op.strides, *op.dilations, op.groups) >= 1
    return True

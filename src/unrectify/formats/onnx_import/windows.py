"""Convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unrectify.formats.onnx_import import registry
from unrectify.formats.onnx_import.activations import absolute
from unrectify.formats.onnx_import.arithmetic import power, reduce_axes, resample
from unrectify.formats.onnx_import.registry import Constant, Site, UnsupportedError, lowers
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Value, check_size

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Ints = Sequence[int]


@dataclass(frozen=True)
class _Axis:
    """How a window slides along one spatial axis."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def taps(self, ceil_mode: int) -> np.ndarray:
        """The position of each tap of each window. Some lie in the padding, or beyond it."""
        travel = self.length + self.before + self.after - self.span
        count = (-(-travel // self.stride) if ceil_mode else travel // self.stride) + 1
        if ceil_mode and (count - 1) * self.stride >= self.length + self.before:
            count -= 1  # A window may not start in the trailing padding.
        if count < 1:
            raise ValueError(f"its window of {self.span} exceeds an axis of {self.length}")
        check_size((count, self.kernel))
        starts = np.arange(count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    smaller = total // 2
    return (smaller, total - smaller) if auto_pad == "SAME_UPPER" else (total - smaller, smaller)


def _axes(
    x: Value, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[_Axis]:
    rank, result = x.ndim - 2, []
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    if not rank == len(kernel) == len(strides) == len(dilations) or len(pads) not in (0, 2 * rank):
        raise ValueError(f"its attributes do not fit an input of shape {x.shape}")
    if auto_pad not in ("NOTSET", "") and any(pads):
        raise UnsupportedError("both pads and auto_pad")
    if min([*kernel, *strides, *dilations], default=1) < 1 or min(pads, default=0) < 0:
        raise ValueError("its kernel, strides or dilations are not positive, or its pads negative")
    for axis, settings in enumerate(zip(x.shape[2:], kernel, strides, dilations)):
        length, size, stride, dilation = settings
        sides = (pads[axis], pads[rank + axis]) if pads else (0, 0)
        if auto_pad.startswith("SAME"):
            covered = (-(-length // stride) - 1) * stride + (size - 1) * dilation + 1
            sides = _halves(max(0, covered - length), auto_pad)
        result.append(_Axis(*settings, *sides))
    return result


@lowers("Conv", "ConvTranspose")
def convolution(
    site: Site,
    x: Value,
    weight: Constant,
    bias: Constant | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError("its kernel_shape differs from its weight's")
    if not 3 <= weight.ndim <= 5:
        raise UnsupportedError(f"a convolution in {weight.ndim - 2} dimensions")
    axes = _axes(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    sides, transposed = [(a.before, a.after) for a in axes], site.node.op_type == "ConvTranspose"
    if transposed:
        extras = output_padding or [0] * len(axes)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[-len(axes) :] or [a.length * a.stride for a in axes]
            full = [a.stride * (a.length - 1) + a.span + extra for a, extra in zip(axes, extras)]
            surplus = [whole - length for whole, length in zip(full, wanted)]
            if not output_shape and min(surplus) < 0:
                raise registry.disputed(
                    "ConvTranspose with SAME padding and a kernel below the stride"
                )
            sides = [_halves(total, auto_pad) if total > 0 else (0, total) for total in surplus]
        sides = [(before, after - extra) for (before, after), extra in zip(sides, extras)]
    before, after = zip(*sides)
    op = ops.Conv(
        as_tensor(weight),
        tuple(a.stride for a in axes),
        tuple(a.dilation for a in axes),
        before,
        after,
        group,
        transposed,
        bias=None if bias is None else as_tensor(bias).reshape(-1, *[1] * len(axes)),
    )
    return site.draft.node(op, x)


def _pool_taps(axis: _Axis, auto_pad: str, ceil_mode: int) -> np.ndarray:
    if auto_pad.startswith("SAME") and axis.dilation > 1 and axis.kernel > 1:
        raise registry.disputed("dilated pooling with SAME padding")
    taps = axis.taps(ceil_mode)
    if auto_pad not in ("NOTSET", "") and len(taps) != len(axis.taps(0)):
        raise registry.disputed(f"pooling with ceil_mode and {auto_pad} padding")
    # Windows with gaps between them may need a negative padding, which onnxruntime splits.
    if auto_pad.startswith("SAME") and axis.length - 1 - taps[-1, -1] > 1:
        raise registry.disputed("pooling with SAME padding and a kernel far below the stride")
    return taps


@lowers("MaxPool")
def max_pool(
    site: Site,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    storage_order: int = 0,  # It concerns only the second output, which is refused if used.
) -> Value:
    windows = np.arange(x.shape[0] * x.shape[1]).reshape(1, *x.shape[:2])
    for axis in _axes(x, kernel_shape, strides, dilations, pads, auto_pad):
        taps = _pool_taps(axis, auto_pad, ceil_mode)
        inside = (taps >= 0) & (taps < axis.length)
        if not inside.any(1).all():
            raise UnsupportedError("MaxPool with a window that holds only padding")
        # Padding never wins, so the window's first real tap stands in for it.
        taps = np.where(inside, taps, np.take_along_axis(taps, inside.argmax(1)[:, None], 1))
        check_size((windows.size, taps.size))
        spread = taps.T.reshape(axis.kernel, *[1] * (windows.ndim - 1), -1)
        windows = windows[:, None, ..., None] * axis.length + spread
        windows = windows.reshape(-1, *windows.shape[2:])
    return site.draft.maximum(x, windows)


@lowers("AveragePool")
def average_pool(
    site: Site,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    for number, axis in enumerate(_axes(x, kernel_shape, strides, dilations, pads, auto_pad), 2):
        taps = _pool_taps(axis, auto_pad, ceil_mode)
        inside = (taps >= 0) & (taps < axis.length)
        counted = taps < axis.length + axis.after if count_include_pad else inside
        if not counted.any(1).all():
            raise UnsupportedError("AveragePool with a window that holds only padding")
        if count_include_pad and axis.dilation > 1 and not counted.all():
            # onnx's own tests count the overhang as padding here, and onnxruntime does not.
            raise registry.disputed("dilated AveragePool with count_include_pad and an overhang")
        weight = inside / counted.sum(1, keepdims=True)
        x = resample(site, x, number, taps.clip(0, axis.length - 1), weight)
    return x


@lowers("LpPool")
def lp_pool(
    site: Site,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: float = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    total = _powers(site, x, p)
    for number, axis in enumerate(_axes(x, kernel_shape, strides, dilations, pads, auto_pad), 2):
        taps = _pool_taps(axis, auto_pad, ceil_mode)
        inside = (taps >= 0) & (taps < axis.length)
        total = resample(site, total, number, taps.clip(0, axis.length - 1), inside.astype(float))
    return power(site, total, np.array(1 / p))


@lowers("GlobalLpPool")
def global_lp_pool(site: Site, x: Value, *, p: float = 2) -> Value:
    total = reduce_axes(site, "Sum", _powers(site, x, p), range(2, x.ndim))
    return power(site, total, np.array(1 / p))


def _powers(site: Site, x: Value, p: float) -> Value:
    """|x| to the power p."""
    if p <= 0:
        raise ValueError("its p is not positive")
    return power(site, absolute(site, x) if p % 2 else x, np.array(p))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(site: Site, x: Value) -> Value:
    planes = site.draft.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    kind = "Max" if site.node.op_type == "GlobalMaxPool" else "Mean"
    pooled = reduce_axes(site, kind, planes, [2])
    return site.draft.reshape(pooled, (*x.shape[:2], *[1] * (x.ndim - 2)))

"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from unrectify.formats.onnx_import.arithmetic import resample
from unrectify.formats.onnx_import.registry import Constant, Site, disputed, lowers
from unrectify.graph.draft import Value, check_size

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@lowers("Upsample")
def upsample(
    site: Site,
    x: Value,
    factors: Constant | None = None,
    *,
    mode: Literal["nearest", "linear", "bilinear"] = "nearest",
    scales: Sequence[float] = (),
    height_scale: float = 1.0,
    width_scale: float = 1.0,
) -> Value:
    if factors is None:
        factors = np.array(scales or [1, 1, height_scale, width_scale], np.float32)
    return resize(site, x, factors, mode="nearest" if mode == "nearest" else "linear")


@lowers("Resize")
def resize(
    site: Site,
    x: Value,
    roi: Constant | None = None,  # Only tf_crop_and_resize, which is refused, reads it.
    scales: Constant | None = None,
    sizes: Constant | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    antialias: int = 0,
    axes: Sequence[int] = (),
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,  # As for roi.
) -> Value:
    is_legacy = site.opset < 11 or site.node.op_type == "Upsample"
    if is_legacy:  # The second input was the scales, and there was one transformation.
        scales, coordinate_transformation_mode = roi, "asymmetric"
    axes = [axis % x.ndim for axis in axes] or range(x.ndim)
    lengths = np.array([x.shape[axis] for axis in axes], np.float32)
    factors, counts = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    check_size((x.size // int(lengths.prod(dtype=float)), *counts))
    positions = x.positions()
    for axis, factor, count in zip(axes, factors, counts, strict=True):
        length = x.shape[axis]
        if factor == 1 and count == length:
            continue
        if count == length and (antialias or counts == lengths.tolist()):
            raise disputed("Resize by a scale that leaves the size as it is")
        at = _source_positions(coordinate_transformation_mode, length, count, factor)
        if mode == "nearest":
            rounding = ("floor" if factor >= 1 else "ceil") if is_legacy else nearest_mode
            positions = positions.take(_NEAREST[rounding](at).astype(int).clip(0, length - 1), axis)
            continue
        squeeze = min(1.0, float(factor)) if antialias else 1.0
        reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
        check_size((count, 2 * reach))
        taps = np.floor(at).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
        weight = _filter(np.abs(taps - at[:, None]) * squeeze, mode, cubic_coeff_a)
        if exclude_outside:
            weight *= (taps >= 0) & (taps < length)
        x = resample(site, x, axis, taps.clip(0, length - 1), weight / weight.sum(1, keepdims=True))
    return site.draft.gather(x, positions) if mode == "nearest" else x


def _targets(
    lengths: np.ndarray, scales: Constant | None, sizes: Constant | None, policy: str
) -> tuple[np.ndarray, list[int]]:
    """Each axis's factor and new length. Runtimes work these out in float32, and so do we."""
    if sizes is None or not sizes.size:
        if scales is None:
            raise ValueError("it has neither scales nor sizes")
        return scales.astype(np.float32), [int(n) for n in lengths * scales.astype(np.float32)]
    factors = sizes.astype(np.float32) / lengths
    if policy == "stretch":
        return factors, sizes.tolist()
    factors[:] = factors.min() if policy == "not_larger" else factors.max()
    return factors, [int(n + 0.5) for n in factors * lengths]


def _source_positions(mode: str, length: int, count: int, factor: np.float32) -> np.ndarray:
    """Where each output sample lies on the input axis."""
    out = np.arange(count, dtype=np.float32)
    if count == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return out
    match mode:
        case "asymmetric":
            return out / factor
        case "align_corners":
            return out * (length - 1) / (count - 1)
        case "tf_half_pixel_for_nn":
            return (out + 0.5) / factor
        case "half_pixel_symmetric":
            return length / 2 * (1 - count / (factor * length)) + (out + 0.5) / factor - 0.5
    return (out + 0.5) / factor - 0.5


def _filter(distance: np.ndarray, mode: str, a: float) -> np.ndarray:
    if mode == "linear":
        return np.maximum(0.0, 1 - distance)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0.0))

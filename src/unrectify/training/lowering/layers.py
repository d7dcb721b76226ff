"""Convolutions and normalisations."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Value
from unrectify.training.lowering.site import Site, lowers

Ints = Sequence[int]


@lowers("convolution", "_convolution")
def convolution(
    site: Site,
    x: Value,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *backend: Any,
) -> Value:
    rank = weight.ndim - 2
    settings = (stride, dilation, padding, output_padding if transposed else [0])
    strides, dilations, before, extra = (tuple(s) * (rank // len(s)) for s in settings)
    after = tuple(side - more for side, more in zip(before, extra))

    def make(w: Tensor, b: Tensor | None) -> ops.Conv:
        shift = None if b is None else b.reshape(-1, *[1] * rank)
        return ops.Conv(w, strides, dilations, before, after, groups, transposed, bias=shift)

    return site.live(make, x, weight, bias, factor=weight)


def _scaled(site: Site, x: Value, weight: Tensor | None, bias: Tensor | None, axes: int) -> Value:
    """The end of a normalisation. The weight and the bias are followed by so many ``axes``."""
    x, trailing = site.draft.reshape(x, site.shape), (..., *[None] * axes)
    if weight is None and bias is None:
        return x

    def make(w: Tensor, b: Tensor | None) -> ops.Scale:
        return ops.Scale(w[trailing], bias=None if b is None else b[trailing])

    return site.live(make, x, 1.0 if weight is None else weight, bias, factor=weight)


@lowers("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
def batch_norm(
    site: Site,
    x: Value,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Value:
    if training:  # It has no running statistics, and of one sample that is instance norm.
        return group_norm(site, x, weight, bias, x.shape[0], x.shape[1], 0, x.shape[1], epsilon)
    trailing = (..., *[None] * (x.ndim - 2))

    def make(w: Tensor, b: Tensor, mean: Tensor, variance: Tensor) -> ops.Scale:
        factor = w * (variance + epsilon).rsqrt()
        return ops.Scale(factor[trailing], bias=(b - mean * factor)[trailing])

    affine = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    return site.live(make, x, *affine, mean, variance, factor=weight)


@lowers("native_group_norm")
def group_norm(
    site: Site,
    x: Value,
    weight: Tensor | None,
    bias: Tensor | None,
    samples: int,
    channels: int,
    sites: int,
    groups: int,
    epsilon: float,
) -> Value:
    rows = site.draft.reshape(x, (samples, groups, x.size // (samples * groups)))
    return _scaled(site, site.node(ops.Normalize(epsilon), rows), weight, bias, x.ndim - 2)


@lowers("native_layer_norm")
def layer_norm(
    site: Site, x: Value, shape: Ints, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Value:
    rows = site.draft.reshape(x, (*x.shape[: -len(shape)], math.prod(shape)))
    return _scaled(site, site.node(ops.Normalize(epsilon), rows), weight, bias, 0)

"""Batch, layer, group, instance and local response norm, and attention."""

import math
from typing import Literal

import numpy as np

from unrectify.formats.onnx_import.arithmetic import matmul, resample, swapped, unmasked
from unrectify.formats.onnx_import.registry import Constant, Site, lowers
from unrectify.graph import ops
from unrectify.graph.draft import Value, check_size

_EPSILON = float(np.float32(1e-5))


def _by_channel(values: Constant, x: Value) -> Constant:
    return values.astype(np.float64).reshape(*values.shape, *[1] * (x.ndim - 1 - values.ndim))


def _normalized(site: Site, x: Value, length: int, epsilon: float, centred: bool = True) -> Value:
    """Normalise each run of ``length`` consecutive values."""
    draft = site.draft
    rows = x if x.shape[-1] == length else draft.reshape(x, (x.size // length, length))
    return draft.reshape(draft.node(ops.Normalize(epsilon, centred), rows), x.shape)


@lowers("BatchNormalization")
def batch_norm(
    site: Site,
    x: Value,
    scale: Constant,
    bias: Constant,
    mean: Constant,
    variance: Constant,
    *,
    epsilon: float = _EPSILON,
    training_mode: Literal[0] = 0,
    momentum: float = 0.9,  # Only training uses it.
    spatial: int = 1,  # The statistics' shape already says whether they are per channel.
    is_test: int = 1,  # A node with one output is in test mode whatever this says.
) -> Value:
    scale, bias, mean, variance = (_by_channel(c, x) for c in (scale, bias, mean, variance))
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
    return site.draft.scale(x, factor, bias - factor * mean)


@lowers("LayerNormalization", "RMSNormalization")
def layer_norm(
    site: Site,
    x: Value,
    scale: Constant,
    bias: Constant | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,  # The precision of the statistics, which are float64 here.
) -> Value:
    centred = site.node.op_type == "LayerNormalization"
    result = _normalized(site, x, math.prod(x.shape[axis:]), epsilon, centred)
    return site.draft.scale(result, scale, bias)


@lowers("GroupNormalization", "InstanceNormalization")
def group_norm(
    site: Site,
    x: Value,
    scale: Constant,
    bias: Constant,
    *,
    num_groups: int | None = None,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Value:
    channels = x.shape[1]
    result = _normalized(site, x, math.prod(x.shape[1:]) // (num_groups or channels), epsilon)
    # Before opset 21, GroupNormalization has one scale and bias for each group.
    scale, bias = (_by_channel(c.repeat(channels // c.size), x) for c in (scale, bias))
    return site.draft.scale(result, scale, bias)


@lowers("LRN")
def local_response_norm(
    site: Site,
    x: Value,
    *,
    size: int,
    alpha: float = float(np.float32(1e-4)),
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    draft, channels = site.draft, x.shape[1]
    check_size((channels, size))
    taps = np.arange(channels)[:, None] + np.arange(size) - (size - 1) // 2
    weight = ((taps >= 0) & (taps < channels)) * (alpha / size)
    squares = draft.node(ops.Pointwise("power", 2.0), x)
    energy = draft.scale(resample(site, squares, 1, taps.clip(0, channels - 1), weight), shift=bias)
    return draft.node(ops.Multiply(), x, draft.node(ops.Pointwise("power", -beta), energy))


@lowers("Attention")
def attention(
    site: Site,
    query: Value,
    key: Value,
    value: Value,
    mask: Constant | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,  # It is float64 here.
    qk_matmul_output_mode: int = 0,  # It concerns a further output, which is refused if used.
) -> Value:
    draft, packed = site.draft, query.ndim == 3
    heads = q_num_heads if packed else query.shape[1]

    def by_head(x: Value, count: int) -> Value:
        positions = x.positions()
        if packed:
            positions = positions.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)
        return draft.gather(x, positions.repeat(heads // positions.shape[1], 1))

    query = by_head(query, heads)
    key, value = by_head(key, kv_num_heads), by_head(value, kv_num_heads)
    scores = matmul(site, query, swapped(site, key))
    assert isinstance(scores, Value)
    scores = draft.scale(scores, query.shape[-1] ** -0.5 if scale is None else scale)
    if softcap > 0:
        capped = draft.node(ops.Pointwise("tanh"), draft.scale(scores, 1 / softcap))
        scores = draft.scale(capped, softcap)
    offsets = np.zeros(scores.shape[-2:])
    if mask is not None:
        offsets = offsets + (np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask)
    if is_causal:
        offsets = np.where(np.tri(scores.shape[-2], scores.shape[-1]), offsets, -np.inf)
    shifted = draft.scale(scores, shift=unmasked(offsets)) if offsets.any() else scores
    weights = draft.node(ops.Softmax(-1), shifted)
    attends = (offsets > -np.inf).any(-1, keepdims=True)
    weights = weights if attends.all() else draft.scale(weights, attends)
    result = draft.node(ops.MatMul(), weights, value)
    if not packed:
        return result
    positions = result.positions().swapaxes(1, 2)
    return draft.gather(result, positions.reshape(*positions.shape[:2], -1))

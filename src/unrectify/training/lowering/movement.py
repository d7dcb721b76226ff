"""Operations that only copy values. Running one on positions shows where each value goes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from unrectify.graph import ops
from unrectify.graph.draft import Value
from unrectify.training.lowering.site import Operand, Site, lowers
from unrectify.training.tape import tensors_in

_PADDINGS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]
_NEAREST = [f"{k}{n}d" for k in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)]


@lowers("clone", "_to_copy")
def unchanged(site: Site, x: Value, **placement: Any) -> Value:
    return x


@lowers("copy", "fill", "zero")
def overwrite(site: Site, source: Operand = 0.0, non_blocking: bool = False) -> Value:
    if isinstance(source, Value):
        return site.spread(source)
    nowhere = torch.full(site.shape, -1)
    return site.live(lambda b: ops.Gather(nowhere.to(b.device), bias=b), site.draft.input, source)


@lowers("cat")
def concatenate(site: Site, parts: list[Operand], axis: int = 0) -> Value:
    values = [part for part in parts if isinstance(part, Value) and part.size]
    if len(values) < len(parts) or len(values) == 1:
        return rearrange(site, parts, axis)
    return site.node(ops.Concat(axis % len(site.shape) - len(site.shape)), *values)


@lowers("stack", "flip", "roll", "repeat", "index", "index_select", "gather", "im2col")
@lowers("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "tril", "triu", "where")
@lowers("masked_fill", "constant_pad_nd", *_PADDINGS, *_NEAREST)
def rearrange(site: Site, *arguments: Any) -> Value:
    draft, leaves = site.draft, pytree.tree_leaves(arguments)
    values = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Value) and leaf.size))
    starts = dict(zip(values, np.cumsum([0, *(value.size for value in values)])))
    weights = [tensor for tensor in tensors_in(arguments) if tensor.is_floating_point()]

    def probe(leaf: Any, numbers: bool) -> Any:
        """Values become their positions, counted from 1, or zeros. Weights become zeros."""
        if isinstance(leaf, Value):
            return torch.tensor((leaf.positions() + starts.get(leaf, 0) + 1.0) * numbers)
        if isinstance(leaf, Tensor) and leaf.is_floating_point():
            return torch.zeros(leaf.shape, dtype=torch.float64)
        if isinstance(leaf, Tensor):
            site.writer.pin(leaf)
            return leaf.cpu()
        return leaf

    numbered, fill = (
        site.function(*pytree.tree_map(lambda leaf, n=numbers: probe(leaf, n), arguments))
        for numbers in (True, False)
    )
    index = (numbered.where(fill == 0, 0).long() - 1).contiguous()
    source = values[0] if len(values) == 1 else draft.concat([*map(draft.flatten, values)])
    if not weights:
        return draft.gather(source, index.numpy(), fill.numpy())

    def zeros(value: Value) -> Tensor:
        site.writer.record_literal(literal := site.result.new_zeros(value.shape))
        return literal

    constants = pytree.tree_map_only(Value, zeros, arguments)
    site.writer.record(site.function, constants, {}, rest := site.function(*constants))
    return site.live(lambda b: ops.Gather(index.to(b.device), bias=b), source, rest)

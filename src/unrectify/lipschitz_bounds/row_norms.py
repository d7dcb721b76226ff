"""Proven lengths of the rows of a chain of affine operations."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.ops import Shape, flat
from unrectify.numerics.rounding import gamma, lifted, lifted_weights
from unrectify.support.sizes import BATCH_VALUES

_LEAST_ENTRY = 1e-150  # Its square does not underflow.


def row_norms(chain: Sequence[Node], shape: Shape) -> Tensor | None:
    """The ℓ2 norm of each row, for an input of this shape, unless the rows are too many to hold."""
    shapes, count = [shape, *(node.shape for node in chain)], chain[-1].size
    if count * max(map(math.prod, shapes)) > BATCH_VALUES:
        return None
    rows = sizes = torch.eye(count, dtype=torch.float64).reshape(count, *shapes[-1])
    terms = 0
    for node, source in zip(chain[::-1], shapes[-2::-1]):
        op = cast(ops.Linear, node.op)
        (rows,) = op.adjoint(rows, source)
        (sizes,) = op.map_weights(lifted_weights).adjoint(lifted(sizes), source)
        # An input feeds each output at most once, unless the taps of a resampling repeat it.
        terms += node.size * (1 + isinstance(op, ops.Resample) * op.terms) + 2
    entries = flat(rows.abs() + gamma(terms) * sizes)
    lengths = entries.clamp(min=_LEAST_ENTRY).norm(dim=1) * (1 + gamma(entries.shape[1] + 2))
    return lengths.nan_to_num(math.inf, math.inf)

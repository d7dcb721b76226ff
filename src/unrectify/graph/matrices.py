"""Linear operations as sparse matrices."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.node import Node
from unrectify.graph.ops import Shape

_MOST_WEIGHTS = 1 << 25


class TooDenseError(Exception):
    """The matrix would take too much memory."""


def form_after(
    node: Node, op: ops.Operation, shapes: list[Shape], forms: Sequence[sparse.csr_array]
) -> sparse.csr_array:
    """Apply the linear part of ``op``, in the node's place, to the ``forms`` of its inputs.

    A form is a matrix with one row for each value.
    """
    _check_count(node.size * op.terms)
    matrix, stacked = _matrix(op, shapes, node.shape), sparse.vstack(forms, format="csr")
    _check_count(int(np.diff(stacked.indptr)[matrix.indices].sum()))
    return matrix @ stacked


def _check_count(weights: int) -> None:
    if weights > _MOST_WEIGHTS:
        raise TooDenseError


def rows_of(columns: np.ndarray, weights: np.ndarray, width: int) -> sparse.csr_array:
    """The matrix whose row i has ``weights[i]`` in ``columns[i]``, one or several of them."""
    starts = np.arange(len(columns) + 1) * math.prod(columns.shape[1:])
    return sparse.csr_array((weights.flatten(), columns.flatten(), starts), (len(columns), width))


def _matrix(op: ops.Operation, inputs: list[Shape], shape: Shape) -> sparse.csr_array:
    """The linear part, on the flat inputs laid end to end."""
    size, sizes = math.prod(shape), [math.prod(given) for given in inputs]
    match op:
        case ops.Add():
            return sparse.hstack([sparse.eye_array(size)] * len(inputs), format="csr")
        case ops.Scale():
            return rows_of(np.arange(size), op.weight.expand(shape).flatten().numpy(), size)
        case ops.Resample():
            return _taps(op.weight, op.index, op.axis, inputs[0], size)
        case ops.Dense():
            return _taps(op.weight, torch.arange(inputs[0][-1]), -1, inputs[0], size)
        case ops.Conv():
            _check_count(sizes[0] * max(sizes[0], size))
            units = torch.eye(sizes[0], dtype=torch.float64).reshape(-1, *inputs[0])
            return sparse.csr_array(ops.flat(op.linear(units)).T.numpy())
        case ops.Reshape() | ops.Gather() | ops.Concat():
            # An operation that only moves values can move their positions. Padding gives 0.
            numbers = torch.arange(1, sum(sizes) + 1, dtype=torch.float64).split(sizes)
            moved = op.linear(*(part.reshape(1, *given) for part, given in zip(numbers, inputs)))
            sources = moved.flatten().long().numpy()
            return rows_of((sources - 1).clip(min=0), (sources > 0).astype(float), sum(sizes))
    raise TypeError(f"{op.label} has no rule for its matrix")


def _taps(weight: Tensor, read: Tensor, axis: int, given: Shape, size: int) -> sparse.csr_array:
    positions = np.moveaxis(np.arange(math.prod(given)).reshape(given), axis, -1)
    columns = positions[..., read.expand(weight.shape).numpy()]
    tables = (columns, np.broadcast_to(weight.numpy(), columns.shape))
    columns, weights = (np.moveaxis(t, -2, axis - 1).reshape(size, -1) for t in tables)
    return rows_of(columns, weights, positions.size)

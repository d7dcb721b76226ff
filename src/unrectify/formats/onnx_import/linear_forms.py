"""Affine subgraphs as sparse matrices, so that they can be compared weight by weight."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Node
from unrectify.graph.ops import Shape

_MOST_WEIGHTS = 1 << 25


class TooDenseError(Exception):
    """The matrix would take too much memory."""


def linear_forms(root: Node, body: Sequence[Node]) -> dict[int, sparse.csr_array]:
    """For each node, a matrix with one row for each of its values.

    Column 0 is the constant, and the root's values follow. A sum that is broadcast, as a mean is,
    gets a further column of its own, which keeps centring as sparse as it is.
    """
    forms = {root.index: _rows_of(np.arange(root.size) + 1, np.ones(root.size), root.size + 1)}
    shapes = {node.index: node.shape for node in (root, *body)}
    sums: dict[tuple[bytes, bytes], int] = {}
    for node in body:
        op = node.op
        inputs = [forms[source] for source in node.inputs]
        if isinstance(op, ops.Gather) and node.size > inputs[0].shape[0] and not op.pads:
            inputs = [_abbreviated(inputs[0], sums, root.size + 1)]
            for form in (*forms.values(), *inputs):
                form.resize(form.shape[0], root.size + 1 + len(sums))
        _check_count(node.size * op.terms)
        matrix = _matrix(op, [shapes[source] for source in node.inputs], node.shape)
        stacked = sparse.vstack(inputs, format="csr")
        _check_count(int(np.diff(stacked.indptr)[matrix.indices].sum()))
        form = matrix @ stacked
        if (bias := op.constants().get("bias")) is not None:
            shifts = bias.expand(node.shape).flatten().numpy()
            form = form + _rows_of(np.zeros(node.size, np.int64), shifts, form.shape[1])
        form.eliminate_zeros()
        form.sort_indices()
        forms[node.index] = form
    return forms


def _check_count(weights: int) -> None:
    if weights > _MOST_WEIGHTS:
        raise TooDenseError


def _rows_of(columns: np.ndarray, weights: np.ndarray, width: int) -> sparse.csr_array:
    """The matrix whose row i has ``weights[i]`` in ``columns[i]``, one or several of them."""
    starts = np.arange(len(columns) + 1) * math.prod(columns.shape[1:])
    return sparse.csr_array((weights.flatten(), columns.flatten(), starts), (len(columns), width))


def _abbreviated(
    form: sparse.csr_array, sums: dict[tuple[bytes, bytes], int], first: int
) -> sparse.csr_array:
    """Write each row as a multiple of one column. Sums in the same proportions share theirs."""
    columns, weights = np.zeros(form.shape[0], np.int64), np.zeros(form.shape[0])
    for row, (start, end) in enumerate(zip(form.indptr, form.indptr[1:])):
        read, factors = form.indices[start:end].astype(np.int64), form.data[start:end]
        if len(read) == 1:
            columns[row], weights[row] = read[0], factors[0]
        elif len(read):
            key = read.tobytes(), (factors / factors[0]).tobytes()
            columns[row], weights[row] = sums.setdefault(key, first + len(sums)), factors[0]
    return _rows_of(columns, weights, first + len(sums))


def _matrix(op: ops.Operation, inputs: list[Shape], shape: Shape) -> sparse.csr_array:
    """The linear part, on the flat inputs laid end to end."""
    size, sizes = math.prod(shape), [math.prod(given) for given in inputs]
    match op:
        case ops.Add():
            return sparse.hstack([sparse.eye_array(size)] * len(inputs), format="csr")
        case ops.Scale():
            return _rows_of(np.arange(size), op.weight.expand(shape).flatten().numpy(), size)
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
            return _rows_of((sources - 1).clip(min=0), (sources > 0).astype(float), sum(sizes))
    raise TypeError(f"{op.label} has no rule for its matrix")


def _taps(weight: Tensor, read: Tensor, axis: int, given: Shape, size: int) -> sparse.csr_array:
    positions = np.moveaxis(np.arange(math.prod(given)).reshape(given), axis, -1)
    columns = positions[..., read.expand(weight.shape).numpy()]
    tables = (columns, np.broadcast_to(weight.numpy(), columns.shape))
    columns, weights = (np.moveaxis(t, -2, axis - 1).reshape(size, -1) for t in tables)
    return _rows_of(columns, weights, positions.size)

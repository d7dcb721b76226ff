"""Affine subgraphs as sparse matrices, so that they can be compared weight by weight."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from unrectify.graph import ops
from unrectify.graph.matrices import form_after, rows_of
from unrectify.graph.network import Node
from unrectify.graph.ops import Shape


def linear_forms(root: Node, body: Sequence[Node]) -> dict[int, sparse.csr_array]:
    """For each node, a matrix with one row for each of its values.

    Column 0 is the constant, and the root's values follow. A sum that is broadcast, as a mean is,
    gets a further column of its own, which keeps centring as sparse as it is.
    """
    forms = {root.index: rows_of(np.arange(root.size) + 1, np.ones(root.size), root.size + 1)}
    shapes = {node.index: node.shape for node in (root, *body)}
    sums: dict[tuple[bytes, bytes], int] = {}
    for node in body:
        op = node.op
        inputs = [forms[source] for source in node.inputs]
        if isinstance(op, ops.Gather) and node.size > inputs[0].shape[0] and not op.pads:
            inputs = [_abbreviated(inputs[0], sums, root.size + 1)]
            for form in (*forms.values(), *inputs):
                form.resize(form.shape[0], root.size + 1 + len(sums))
        form = _affine_form(node, shapes, inputs)
        form.eliminate_zeros()
        form.sort_indices()
        forms[node.index] = form
    return forms


def forms_on_leaves(leaves: Sequence[Node], body: Sequence[Node]) -> dict[int, sparse.csr_array]:
    """Like ``linear_forms``, with columns for the values of several nodes, and for nothing else."""
    starts = np.cumsum([1, *(leaf.size for leaf in leaves)])
    forms = {
        leaf.index: rows_of(start + np.arange(leaf.size), np.ones(leaf.size), starts[-1])
        for leaf, start in zip(leaves, starts)
    }
    shapes = {node.index: node.shape for node in (*leaves, *body)}
    for node in body:
        forms[node.index] = _affine_form(node, shapes, [forms[source] for source in node.inputs])
    return forms


def _affine_form(
    node: Node, shapes: dict[int, Shape], inputs: Sequence[sparse.csr_array]
) -> sparse.csr_array:
    form = form_after(node, node.op, [shapes[source] for source in node.inputs], inputs)
    if (bias := node.op.constants().get("bias")) is None:
        return form
    shifts = bias.expand(node.shape).flatten().numpy()
    return form + rows_of(np.zeros(node.size, np.int64), shifts, form.shape[1])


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
    return rows_of(columns, weights, first + len(sums))

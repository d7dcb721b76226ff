"""A choice between two affine maps that agree where it switches, as a Householder activation's do.

They then differ by a multiple of the selector, so the choice is one of them plus that multiple of
a ReLU.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from unrectify.formats.onnx_import.arithmetic import plus
from unrectify.formats.onnx_import.constants import FLOAT32_ROUNDINGS
from unrectify.formats.onnx_import.linear_forms import forms_on_leaves
from unrectify.formats.onnx_import.registry import Site
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Operand, Value
from unrectify.graph.matrices import TooDenseError, rows_of
from unrectify.graph.network import Node

_LONGEST_SPELLING = 64


def hinge(site: Site, selector: Value, at: float, operands: Sequence[Operand]) -> Value | None:
    """The function of the operands below, at and above a threshold, if it is continuous."""
    draft, shape = site.draft, np.broadcast_shapes(selector.shape, *(x.shape for x in operands))
    try:
        plane, below, tie, above = _forms(draft, [selector, *operands], shape)
    except TooDenseError:
        return None
    plane = plane - _constant(np.full(shape, at), plane.shape[1])
    multiples = _multiples(plane, below, above)
    if multiples is None or _multiples(plane, below, tie) is None:
        return None
    ramp = draft.scale(_shared_ramp(draft, selector, at), multiples.reshape(shape))
    result = plus(site, operands[0], ramp)
    assert isinstance(result, Value)
    return result


def _shared_ramp(draft: Draft, selector: Value, at: float) -> Value:
    """relu(selector - at). All choices by one selector read one, so that they switch together."""
    op = ops.Piecewise.through([at], [0], 0, 1, "hinge")
    for node in draft.nodes[selector.index :]:
        is_hinge = node.inputs == (selector.index,) and node.op.label == op.label
        if is_hinge and node.op.constants()["breaks"].equal(op.breaks):
            return draft.value(node.index)
    return draft.node(op, selector)


def _forms(draft: Draft, operands: list[Operand], shape: ops.Shape) -> list[sparse.csr_array]:
    """The operands, broadcast, as affine forms of the latest tensors that they all come from."""
    body: list[Node] = []
    leaves, frontier = [], {x.index for x in operands if isinstance(x, Value)}
    while frontier:
        node = draft.nodes[max(frontier)]
        frontier.remove(node.index)
        if frontier and isinstance(node.op, ops.Linear) and len(body) < _LONGEST_SPELLING:
            body.append(node)
            frontier.update(node.inputs)
        else:
            leaves.append(node)
    forms, width = forms_on_leaves(leaves, body[::-1]), 1 + sum(leaf.size for leaf in leaves)
    return [
        forms[x.index][np.broadcast_to(x.positions(), shape).ravel()]
        if isinstance(x, Value)
        else _constant(np.broadcast_to(x, shape), width)
        for x in operands
    ]


def _constant(values: np.ndarray, width: int) -> sparse.csr_array:
    return rows_of(np.zeros(values.size, np.int64), values.astype(np.float64).ravel(), width)


def _multiples(
    plane: sparse.csr_array, first: sparse.csr_array, second: sparse.csr_array
) -> np.ndarray | None:
    """For each row the k with second - first = k · plane, if only float32's rounding is left.

    Each weight has a tolerance of its own size, so a large one excuses no jump in a small one. The
    fit weighs them alike.
    """
    sizes, gaps = abs(first) + abs(second), second - first
    sizes.eliminate_zeros()
    with np.errstate(all="ignore"):
        weights = sizes.copy()
        weights.data = 1 / weights.data
        relative = plane.multiply(weights)
        norms = relative.multiply(relative).sum(1)
        fitted = np.where(norms > 0, relative.multiply(gaps.multiply(weights)).sum(1) / norms, 0)
        excess = abs(gaps - sparse.diags_array(fitted) @ plane) - FLOAT32_ROUNDINGS * sizes
    return fitted if np.isfinite(fitted).all() and (excess.data <= 0).all() else None

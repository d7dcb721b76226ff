"""Recognising x / sqrt(mean(x²) + epsilon) over trailing axes, the core of a layer norm."""

import dataclasses
from contextlib import suppress

import numpy as np
from scipy import sparse
from torch import Tensor

from unrectify.formats.onnx_import.constants import is_rounded
from unrectify.formats.onnx_import.linear_forms import linear_forms
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value
from unrectify.graph.matrices import TooDenseError
from unrectify.graph.network import Node
from unrectify.graph.vector_norms import exponent_of

_LONGEST_SPELLING = 24
# Weights that are the same number may have been multiplied together in another order.
_FLOAT64_ROUNDINGS = 2.0**-48


def as_norm(draft: Draft, end: Node) -> Value | None:
    if not isinstance(end.op, ops.Multiply | ops.Divide):
        return None
    sources = [draft.nodes[index] for index in end.inputs]
    divides = isinstance(end.op, ops.Divide)
    for x, scale in [sources] if divides else [sources, sources[::-1]]:
        with suppress(TooDenseError), np.errstate(all="ignore"):
            steps = _steps_from_square(draft, scale)
            found = _root_mean_square(steps, 0.5 if divides else -0.5)
            if found and _are_equal(draft, x, draft.nodes[steps[0].inputs[0]]):
                length, epsilon = found
                runs = x.shape if x.shape[-1:] == (length,) else (x.size // length, length)
                rows = draft.reshape(draft.value(x.index), runs)
                return draft.reshape(draft.node(ops.Normalize(epsilon, False), rows), x.shape)
    return None


def _steps_from_square(draft: Draft, node: Node) -> list[Node]:
    """The chain of affine steps and powers that leads from a square to the node, if any does."""
    steps: list[Node] = []
    while len(steps) < _LONGEST_SPELLING and (exponent_of(node) or isinstance(node.op, ops.Affine)):
        steps.insert(0, node)
        if exponent_of(node) == 2:
            return steps
        node = draft.nodes[node.inputs[0]]
    return []


def _root_mean_square(steps: list[Node], wanted: float) -> tuple[int, float] | None:
    """A run's length and epsilon, if the steps give each value (mean(x²) + epsilon)^wanted."""
    first_power = next((i for i, step in enumerate(steps) if i and exponent_of(step)), None)
    if first_power is None:
        return None
    square, total = steps[0], steps[first_power - 1]
    sums = _sums_of_runs(linear_forms(square, steps[1:first_power])[total.index], square.size)
    if sums is None:
        return None
    runs, length, weight, shift = sums
    # After each step, a value is factor · (mean of its run + epsilon)^exponent.
    factor, exponent = np.float64(weight * length), 1.0
    for step in steps[first_power:]:
        op = step.op
        if power := exponent_of(step):
            factor, exponent = factor**power, exponent * power
        elif getattr(op, "bias", None) is not None:
            return None
        elif isinstance(op, ops.Scale) and op.weight.min() == op.weight.max() > 0:
            factor *= op.weight.max().item()
        elif isinstance(op, ops.Gather) and not op.pads:
            runs = runs[op.index.flatten().numpy()]
        elif not isinstance(op, ops.Reshape):
            return None
    is_own_run = np.array_equal(runs, np.arange(square.size) // length)
    epsilon = shift if is_rounded(weight * length, 1) else shift / (weight * length)
    is_norm = is_own_run and exponent == wanted and is_rounded(factor, 1) and 0 < epsilon < np.inf
    return (length, epsilon) if is_norm else None


def _sums_of_runs(form: sparse.csr_array, size: int) -> tuple[np.ndarray, int, float, float] | None:
    """Where each row is weight · (sum of a run) + shift: their runs, the length, weight and shift.

    The runs are those that cut the ``size`` values into equal parts.
    """
    counts = np.diff(form.indptr)
    length = int(counts[0]) - 1
    if length < 1 or size % length or (counts != counts[0]).any():
        return None
    columns, weights = (table.reshape(len(counts), -1) for table in (form.indices, form.data))
    runs, (shift, weight) = (columns[:, 1] - 1) // length, weights[0, :2].tolist()
    is_uniform = _are_same(weights[:, 0], shift) and _are_same(weights[:, 1:], weight)
    is_run = (columns[:, 1:] - 1 == runs[:, None] * length + np.arange(length)).all()
    if not (is_uniform and is_run and weight > 0) or columns[:, 0].any():
        return None
    return runs, length, weight, shift


def _are_same(weights: np.ndarray, others: np.ndarray | float) -> bool:
    return bool((np.abs(weights - others) < _FLOAT64_ROUNDINGS * np.abs(weights)).all())


def _are_equal(draft: Draft, a: Node, b: Node) -> bool:
    """Whether two nodes hold the same values: a variance centres its input a second time."""
    while a is not b and _is_same_step(a, b, draft):
        a, b = draft.nodes[a.inputs[0]], draft.nodes[b.inputs[0]]
    body: list[Node] = []
    frontier = {a.index, b.index}
    while len(frontier) > 1:
        body.insert(0, draft.nodes[max(frontier)])
        if not isinstance(body[0].op, ops.Linear) or len(body) > _LONGEST_SPELLING:
            return False
        frontier = (frontier - {body[0].index}) | set(body[0].inputs)
    forms = linear_forms(draft.nodes[frontier.pop()], body)
    ours, theirs = forms[a.index], forms[b.index]
    return (
        np.array_equal(ours.indptr, theirs.indptr)
        and np.array_equal(ours.indices, theirs.indices)
        and _are_same(ours.data, theirs.data)
    )


def _is_same_step(a: Node, b: Node, draft: Draft) -> bool:
    """Whether both apply one operation to one input of one shape, as a layer called twice does."""
    if type(a.op) is not type(b.op) or len(a.inputs) != 1 or len(b.inputs) != 1:
        return False
    pairs = ((getattr(a.op, f.name), getattr(b.op, f.name)) for f in dataclasses.fields(a.op))
    return draft.nodes[a.inputs[0]].shape == draft.nodes[b.inputs[0]].shape and all(
        type(p) is type(q) and (p.equal(q) if isinstance(p, Tensor) else p == q) for p, q in pairs
    )

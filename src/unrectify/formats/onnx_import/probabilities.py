"""Recognising probabilities and logits that are normalised once more.

torch's Categorical and skl2onnx's classifiers do that. As spelled, it is a quotient or a sum behind
the output activation, and the network would have no exact regions.
"""

import numpy as np

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value
from unrectify.graph.network import Node


def as_probabilities(draft: Draft, end: Node) -> Value | None:
    inputs = [draft.nodes[index] for index in end.inputs]
    if isinstance(end.op, ops.Divide) and _is_sum_of_one(draft, *inputs):
        return draft.value(inputs[0].index)
    if isinstance(end.op, ops.Add) and len(inputs) == 2:
        return _as_log_softmax(draft, *inputs)
    if isinstance(end.op, ops.Softmax) and end.op.axis == -1:
        return _as_one_softmax(draft, end.op, *inputs)
    return None


def _origin(draft: Draft, node: Node) -> tuple[Node, np.ndarray]:
    """The node whose values this one only moves, and the flat position there of each of them."""
    positions = np.arange(node.size).reshape(node.shape)
    while isinstance(op := node.op, ops.Reshape) or (isinstance(op, ops.Gather) and _picks(op)):
        if isinstance(op, ops.Gather):
            positions = op.index.flatten().numpy()[positions]
        node = draft.nodes[node.inputs[0]]
    return node, positions


def _picks(op: ops.Gather) -> bool:
    return not op.pads and op.bias is None


def _negated(draft: Draft, node: Node) -> tuple[Node, np.ndarray] | None:
    """The origin of minus the node's values, if it negates another."""
    scale, positions = _origin(draft, node)
    op = scale.op
    if not (isinstance(op, ops.Scale) and op.bias is None and (op.weight == -1).all()):
        return None
    source, earlier = _origin(draft, draft.nodes[scale.inputs[0]])
    return source, earlier.ravel()[positions]


def _is_log_softmax(node: Node) -> bool:
    return isinstance(node.op, ops.Softmax) and node.op.log and node.op.axis == -1


def _as_log_softmax(draft: Draft, x: Node, other: Node) -> Value | None:
    """x less the log-sum-exp of its row, which is lowered as an entry less its log softmax."""
    if not isinstance(other.op, ops.Scale | ops.Gather) or not (found := _negated(draft, other)):
        return None
    total, places = found
    if not isinstance(total.op, ops.Add) or len(total.inputs) != 2:
        return None
    entry, minus_log = (draft.nodes[index] for index in total.inputs)
    if not (found := _negated(draft, minus_log)) or not _is_log_softmax(found[0]):
        return None
    logs, picked = found
    source, in_rows = _origin(draft, draft.nodes[logs.inputs[0]])
    (of_entry, in_entry), (of_x, in_x) = _origin(draft, entry), _origin(draft, x)
    if not (source is of_entry is of_x and (in_rows.ravel()[picked] == in_entry).all()):
        return None
    inverse = np.full(source.size, -1)
    inverse[in_rows.ravel()] = np.arange(logs.size)
    own, length = inverse[in_x], logs.shape[-1]
    is_own_row = (own // length == picked.ravel()[places] // length).all()
    return draft.gather(draft.value(logs.index), own) if is_own_row else None


def _as_one_softmax(draft: Draft, op: ops.Softmax, x: Node) -> Value | None:
    """A log softmax only shifts each row, which a softmax of the same rows ignores."""
    logs, positions = _origin(draft, x)
    if not (_is_log_softmax(logs) and logs.shape[-1] == x.shape[-1]):
        return None
    if not np.array_equal(positions.ravel(), np.arange(logs.size)):
        return None
    source, earlier = _origin(draft, draft.nodes[logs.inputs[0]])
    return draft.node(op, draft.gather(draft.value(source.index), earlier.reshape(x.shape)))


def _is_sum_of_one(draft: Draft, shares: Node, divisor: Node) -> bool:
    """Whether every divisor is the sum of a row of probabilities, or of their sizes."""
    total, _ = _origin(draft, divisor)
    op = total.op
    if not (isinstance(op, ops.Resample) and op.bias is None and op.axis == -1):
        return False
    summed = draft.nodes[total.inputs[0]]
    if _is_abs(summed.op):
        summed = draft.nodes[summed.inputs[0]]
    is_sum = op.index.tolist() == [[*range(summed.shape[-1])]] and bool((op.weight == 1).all())
    return is_sum and summed is shares and _sums_to_one(draft, shares)


def _is_abs(op: ops.Operation) -> bool:
    if not isinstance(op, ops.Piecewise):
        return False
    return [t.tolist() for t in (op.breaks, op.slopes, op.offsets)] == [[0], [-1, 1], [0, 0]]


def _sums_to_one(draft: Draft, node: Node) -> bool:
    """A softmax's rows do, and so do the sigmoids of -z and z."""
    if isinstance(node.op, ops.Softmax):
        return node.op.axis == -1 and not node.op.log
    if not (isinstance(node.op, ops.Pointwise) and node.op.name == "sigmoid"):
        return False
    pair, shifts = draft.nodes[node.inputs[0]], []
    if isinstance(pair.op, ops.Scale) and (pair.op.weight == 1).all():
        shifts.append(pair.op.bias)
        pair = draft.nodes[pair.inputs[0]]
    if not (isinstance(pair.op, ops.Dense) and pair.shape[-1] == 2):
        return False
    biases = (bias.expand(pair.shape) for bias in (*shifts, pair.op.bias) if bias is not None)
    return not any(terms.sum(-1).any() for terms in (pair.op.weight.T, *biases))

"""The network F(x, t) = t·f(x/t), which brings the whole input space of f into a bounded set.

Biases and breakpoints are multiplied by t. For t > 0 every switch has the state that it has in f at
x/t, so each region of f becomes a cone, and t = 0 holds the directions in which regions never end.
"""

import dataclasses
from fractions import Fraction

import numpy as np
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft, Value
from unrectify.graph.network import Network, Node, Port


def homogenised(net: Network, scales: np.ndarray | None = None) -> Network:
    """F for a piecewise-linear ``net``. Its last input is t.

    With ``scales``, its other inputs are multiplied by the nonzero ones, and the rest of x is 0.
    """
    is_free = np.ones(net.input_size, bool) if scales is None else scales != 0
    count = int(is_free.sum())
    draft = Draft((count + 1,), net.nodes[0].name)
    t = draft.gather(draft.input, np.array([count]))
    x = draft.gather(draft.input, np.where(is_free, is_free.cumsum() - 1, -1))

    def shifted(value: Value, constant: Tensor) -> Value:
        if not constant.any():
            return value
        column = as_tensor(constant.expand(value.shape).reshape(-1, 1))
        term = draft.reshape(draft.node(ops.Dense(column), t), value.shape)
        return draft.node(ops.Add(), value, term)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        if isinstance(op := node.op, ops.Linear) and op.bias is not None:
            return shifted(draft.node(dataclasses.replace(op, bias=None), *inputs), op.bias)
        if not isinstance(op, ops.Piecewise) or _is_homogeneous(op):
            return None
        # Ramps lead away from the piece that holds 0, so that nothing cancels on that piece.
        (z,), tables = inputs, op.tables(node.shape)
        breaks, slopes, offsets = (table.reshape(-1, *node.shape) for table in tables)
        piece = (breaks < 0).sum(0, keepdim=True)
        total = shifted(draft.scale(z, slopes.gather(0, piece)[0]), offsets.gather(0, piece)[0])
        for at, jump in zip(breaks, slopes.diff(dim=0)):
            side = (1 - 2 * (at < 0)) * (jump != 0)  # A break with no jump is no boundary.
            ramp = draft.relu(shifted(draft.scale(z, side), -side * at))
            total = draft.node(ops.Add(), total, draft.scale(ramp, jump))
        return total

    values = draft.insert(net, x if scales is None else draft.scale(x, scales), rewrite)
    return draft.finish(values[-1:], [Port("input", (1, count + 1))], net.output_ports)


def homogenises_exactly(net: Network) -> bool:
    """Whether F has no rounded constant, and no activation has a step as small as rounding."""
    for node in net.nodes:
        if isinstance(node.op, ops.Smooth | ops.Product):
            return False
        if isinstance(node.op, ops.Piecewise) and not _is_homogeneous(node.op):
            breaks, slopes, offsets = (table.numpy() for table in node.op.tables(node.shape))
            columns = breaks, np.diff(slopes, axis=0), slopes[:-1], slopes[1:]
            corners = np.stack([*columns, offsets[:-1], offsets[1:]], -1).reshape(-1, 6)
            for corner in np.unique(corners, axis=0).tolist():
                at, jump, left, right, before, after = map(Fraction, corner)
                if jump != right - left or jump * at != before - after:
                    return False
    return True


def _is_homogeneous(op: ops.Piecewise) -> bool:
    return not (op.breaks.any() or op.offsets.any())

"""A quick overestimate of the rule for zeros, to find the few samples that need the rule itself.

Each value gets a scale, carried through the layers as a root of summed squares with every unit on.
The scale is linear in a sample's largest magnitude, so one pass serves all samples.
"""

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.propagation.walkers import Rules, forward
from unrectify.propagation.zeros import TOLERANCE

# A tolerance sums magnitudes where a scale sums squares, which this factor makes up for.
_MARGIN = 2000 * TOLERANCE
_WIDEST = 1e300  # Stands for a scale that has overflowed.


def _linear(op: ops.Linear, _: Node, *squares: Tensor) -> Tensor:
    # Weights of one sign, as in an average, add up in step and not at random.
    in_step = op.linear(*(x.sqrt() for x in squares)).square()
    result = torch.maximum(op.map_weights(torch.square).linear(*squares), in_step)
    result[1] += 0 if op.bias is None else op.bias.square()
    return result


def _piecewise(op: ops.Piecewise, node: Node, squares: Tensor) -> Tensor:
    _, slopes, offsets = op.tables(node.shape)
    result = flat(squares) * slopes.square().amax(0)
    result[1] += offsets.square().amax(0)
    return result.reshape(2, *node.shape)


def _curved(_: ops.Operation, node: Node, *squares: Tensor) -> Tensor:
    """Softmax, normalisation and most curves bring values to about 1."""
    largest = sum(flat(x).amax(1) for x in squares) + squares[0].new_tensor([0, 1])
    return largest.repeat_interleave(node.size).reshape(2, *node.shape)


_RULES = Rules[Tensor](
    "screening for zeros",
    {
        ops.Linear: _linear,
        ops.Piecewise: _piecewise,
        ops.Max: lambda op, node, squares: op.pick(squares).amax(1).reshape(2, *node.shape),
        ops.Smooth | ops.Product: _curved,
    },
)


def screening_widths(net: Network) -> dict[int, Tensor]:
    """For each switching node, how near to a boundary each of its inputs needs the rule for zeros.

    The first row is to be multiplied by a sample's largest magnitude, and the second added.
    """
    widths = {}

    def record(node: Node, inputs: list[Tensor], _: Tensor) -> None:
        if isinstance(node.op, ops.Switching):
            widths[node.index] = (_MARGIN * flat(inputs[0]).sqrt()).nan_to_num(_WIDEST, _WIDEST)

    start = torch.zeros(2, net.input_size, dtype=torch.float64, device=net.device)
    start[0] = 1
    forward(net, _RULES, net.shaped(start), record)
    return widths

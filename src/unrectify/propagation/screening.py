"""A quick overestimate of the rule for zeros, to find the few samples that need the rule itself.

Each value gets a scale, carried through the layers as a root of summed squares with every unit on.
The scale is linear in a sample's largest magnitude, so one pass serves all samples.
"""

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.propagation.zeros import TOLERANCE

# A tolerance sums magnitudes where a scale sums squares, which this factor makes up for.
_MARGIN = 2000 * TOLERANCE
_WIDEST = 1e300  # Stands for a scale that has overflowed.


def screening_widths(net: Network) -> dict[int, Tensor]:
    """By switching node, how near to a boundary each input is in doubt.

    The first row is to be multiplied by a sample's largest magnitude, and the second added.
    """
    widths = {}

    def rule(node: Node, inputs: list[Tensor]) -> Tensor:
        op, squares = node.op, flat(inputs[0])
        if isinstance(op, ops.Switching):
            widths[node.index] = (_MARGIN * squares.sqrt()).nan_to_num(_WIDEST, _WIDEST)
        if isinstance(op, ops.Linear):
            # Weights of one sign, as in an average, add up in step and not at random.
            in_step = op.linear(*(x.sqrt() for x in inputs)).square()
            result = torch.maximum(op.map_weights(torch.square).linear(*inputs), in_step)
            result[1] += 0 if op.bias is None else op.bias.square()
        elif isinstance(op, ops.Piecewise):
            _, slopes, offsets = op.tables(node.shape)
            result = squares * slopes.square().amax(0)
            result[1] += offsets.square().amax(0)
        elif isinstance(op, ops.Max):
            result = op.pick(squares).amax(1)
        else:  # Softmax, normalisation and most curves bring values to about 1.
            result = sum(flat(x).amax(1, keepdim=True) for x in inputs) + squares.new_zeros(
                node.size
            )
            result[1] += 1
        return result.reshape(2, *node.shape)

    start = torch.zeros(2, net.input_size, dtype=torch.float64, device=net.device)
    start[0] = 1
    net.walk(net.shaped(start), rule)
    return widths

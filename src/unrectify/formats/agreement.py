"""Whether values that were computed elsewhere, in a shorter float type, are a network's.

Each value is judged on its own scale: by how far it moves when every node's output is disturbed
a little. A large output then excuses no small one, and cancellation raises no false alarm.
"""

import math
from collections.abc import Collection, Mapping

import onnx
import torch
from torch import Tensor

from unrectify.formats.onnx_import.arithmetic import MASKED
from unrectify.formats.onnx_import.classical import IN_FLOAT32
from unrectify.graph import ops
from unrectify.graph.decisions.tails import mixes_nothing
from unrectify.graph.network import Network, Node

# The relative size of a disturbance. The short types are summed in float32, so they need less.
_DISTURBANCES = {"bfloat16": 2.0**-6, "float16": 2.0**-9, "float32": 2.0**-17, "float64": 2.0**-31}
_DRAWS = 32
_SHORT_TYPES = {
    onnx.TensorProto.BFLOAT16: "bfloat16",
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.FLOAT: "float32",
}


def coarsest(precisions: Collection[str]) -> str:
    """The float type with the fewest digits."""
    return max(precisions, key=_DISTURBANCES.__getitem__)


def precision_of(model: onnx.ModelProto, net: Network) -> str:
    """The coarsest float type that the model takes, casts to or computes in."""
    types = [value.type.tensor_type.elem_type for value in model.graph.input]
    casts = (node for node in model.graph.node if node.op_type == "Cast")
    types += [a.i for node in casts for a in node.attribute if a.name == "to"]
    types += [onnx.TensorProto.FLOAT for node in model.graph.node if node.op_type in IN_FLOAT32]
    return coarsest([net.precision, *(_SHORT_TYPES[t] for t in types if t in _SHORT_TYPES)])


def compare(
    net: Network,
    rows: Tensor,
    theirs: Mapping[int, Tensor],
    precision: str,
    only_finite: bool = False,
) -> tuple[dict[int, Tensor], list[int]]:
    """Our values of these nodes, flat, and the nodes that differ by more than rounding.

    With ``only_finite``, values that overflowed or are undefined on their side are passed over.
    """
    limits, size = torch.finfo(getattr(torch, precision)), _DISTURBANCES[precision]
    ours = node_values(net, rows, theirs)
    left = {}
    for index, mine in ours.items():
        gap = gaps(mine, theirs[index], limits.max)
        if only_finite:
            gap = gap.where(theirs[index].isfinite(), 0)
        left[index] = gap.masked_fill(gap <= size * mine.abs().nan_to_num(0, 0, 0) + limits.tiny, 0)
    random = torch.Generator().manual_seed(0)
    for _ in range(_DRAWS):
        left = {index: gap for index, gap in left.items() if gap.any()}
        if not left:
            break
        unsettled = torch.stack([gap.any(1) for gap in left.values()]).any(0)
        for index, moved in node_values(net, rows[unsettled], left, random, size).items():
            gap, reach = left[index][unsettled], (moved - ours[index][unsettled]).abs()
            left[index][unsettled] = gap.masked_fill(gap <= reach.nan_to_num(0, 0), 0)
    return ours, sorted(index for index, gap in left.items() if gap.any())


def gaps(ours: Tensor, theirs: Tensor, largest: float) -> Tensor:
    """The absolute differences. An overflow past ``largest``, or a mask, counts as infinite."""
    is_beyond = (ours.abs() >= largest) | (ours <= MASKED / 2)
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    same |= is_beyond & (theirs == ours.sign() * math.inf)
    return (ours - theirs).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)


def _has_absolute_error(op: ops.Operation) -> bool:
    """Whether libraries compute the operation only to an absolute error, however small it is."""
    if isinstance(op, ops.Pointwise):
        return op.name not in ("power", "exp")
    return isinstance(op, ops.Softmax) and op.log


def node_values(
    net: Network,
    rows: Tensor,
    wanted: Collection[int],
    random: torch.Generator | None = None,
    size: float = 0.0,
) -> dict[int, Tensor]:
    """The flat values of some nodes. With ``random``, every node is disturbed by about ``size``."""
    found = {}

    def noted(node: Node, y: Tensor) -> Tensor:
        if random:
            noise = torch.randn(y.shape, generator=random, dtype=torch.float32, device="cpu")
            y = y + size * noise * (y.abs() + _has_absolute_error(node.op))
        if node.index in wanted:
            found[node.index] = ops.flat(y)
        return y

    start = noted(net.nodes[0], net.shaped(rows))
    net.walk(start, lambda node, inputs: noted(node, node.op(*inputs)))
    return found


def final_scores(net: Network) -> list[int]:
    """The nodes that enter the activations at the network's end, such as a softmax's logits."""
    trailing, scores = {len(net.nodes) - 1}, set[int]()
    for node in reversed(net.nodes):
        if node.index not in trailing:
            continue
        is_activation = isinstance(node.op, ops.Pointwise | ops.Softmax | ops.Piecewise)
        if is_activation:
            scores.update(node.inputs)
        if is_activation or mixes_nothing(node.op):
            trailing.update(node.inputs)
    return sorted(scores)

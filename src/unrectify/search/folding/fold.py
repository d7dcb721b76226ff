"""The walk that folds a network on a domain."""

from collections.abc import Callable, Sequence

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.propagation.intervals import input_ranges
from unrectify.propagation.walkers import Rules, forward
from unrectify.search.folding import spelled
from unrectify.search.folding.folder import Folder
from unrectify.search.folding.tape import Value
from unrectify.search.system import System
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.torch_modes import in_plain_torch

_FEW_INPUTS, _COSTLY = 64, 2e10  # The second counts multiply-adds.
# Intervals widen at each matrix, even where the values shrink, as a plant's state does in a control
# loop. Rounding is charged by those intervals, so they are tightened after so many matrices.
_MOST_MIXINGS = 8


@in_plain_torch
def fold_system(net: Network, domain: Domain, budget: Budget = UNLIMITED) -> System:
    """Raises ``LimitError`` if the system is too large, or a value has no finite bound.

    Every ReLU of the system is unstable, and every curve has finite values between its bounds.
    """
    net, folder = net.to("cpu"), Folder(domain.dimension, budget)
    known = input_ranges(net, domain) if _gains_from_zonotopes(net, domain) else {}

    def narrowed(node: Node, inputs: Sequence[Value]) -> list[Value]:
        return [x.within(*known[i]) if i in known else x for i, x in zip(node.inputs, inputs)]

    def rule(fold: Callable[..., Value]) -> Callable[..., Value]:
        return lambda op, node, *inputs: fold(folder, op, *narrowed(node, inputs))

    mixings: dict[int, int] = {}  # For each linear node, those on its longest linear path.

    def linear(op: ops.Linear, node: Node, *inputs: Value) -> Value:
        value = folder.linear(op, *narrowed(node, inputs))
        count = max(mixings.get(source, 0) for source in node.inputs)
        count += not isinstance(op, ops.Join) and op.terms > 1
        mixings[node.index] = count % _MOST_MIXINGS
        return folder.tightened(value) if count == _MOST_MIXINGS else value

    table: dict = {
        ops.Linear: linear,
        ops.Piecewise: lambda op, node, x: folder.piecewise(op, narrowed(node, [x])[0], node.index),
        ops.Pointwise: rule(Folder.curve),
        ops.Max: rule(spelled.maximum),
        ops.Multiply: rule(spelled.multiply),
        ops.Divide: rule(spelled.divide),
        ops.MatMul: rule(spelled.matrix_product),
        ops.Softmax: rule(spelled.softmax),
        ops.Normalize: rule(spelled.normalize),
    }
    start = folder.input(domain, net.nodes[0].shape)
    outputs = folder.all_rows(forward(net, Rules("the fold", table), start))
    cuts = as_tensor(domain.first_cell.cuts)
    return System(domain.dimension, cuts, tuple(folder.layers), outputs)


def _gains_from_zonotopes(net: Network, domain: Domain) -> bool:
    """With few inputs, one pass forwards shows most units of a large network to be stable."""
    units = sum(node.size for node in net.nodes[1:] if not isinstance(node.op, ops.Linear))
    return domain.dimension <= _FEW_INPUTS and units * net.cost > _COSTLY

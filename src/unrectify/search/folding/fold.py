"""The walk that folds a network on a domain."""

from collections.abc import Callable

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network
from unrectify.propagation.walkers import Rules, forward
from unrectify.search.folding import spelled
from unrectify.search.folding.folder import Folder
from unrectify.search.folding.tape import Value
from unrectify.search.system import System
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.torch_modes import in_plain_torch


@in_plain_torch
def fold_system(net: Network, domain: Domain, budget: Budget = UNLIMITED) -> System:
    """Raises ``LimitError`` if the system is too large, or a value has no finite bound.

    Every ReLU of the system is unstable, and every curve has finite values between its bounds.
    """
    folder = Folder(domain.dimension, budget)

    def rule(fold: Callable[..., Value]) -> Callable[..., Value]:
        return lambda op, node, *inputs: fold(folder, op, *inputs)

    table: dict = {
        ops.Linear: rule(Folder.linear),
        ops.Piecewise: lambda op, node, x: folder.piecewise(op, x, node.index),
        ops.Pointwise: rule(Folder.curve),
        ops.Max: rule(spelled.maximum),
        ops.Multiply: rule(spelled.multiply),
        ops.Divide: rule(spelled.divide),
        ops.MatMul: rule(spelled.matrix_product),
        ops.Softmax: rule(spelled.softmax),
        ops.Normalize: rule(spelled.normalize),
    }
    start = folder.input(domain, net.nodes[0].shape)
    outputs = folder.all_rows(forward(net.to("cpu"), Rules("the fold", table), start))
    cuts = as_tensor(domain.first_cell.cuts)
    return System(domain.dimension, cuts, tuple(folder.layers), outputs)

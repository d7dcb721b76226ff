"""Other forms of a traced network, which are the same function whatever its weights become."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.groups.composites import GroupActivation
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.training.bounding.exchanges import with_exchanges
from unrectify.training.tape import Slot
from unrectify.training.tracing import Recording, placed


@dataclass(frozen=True, eq=False)
class _Sealed(ops.Operation):
    """A node with live weights. No rewrite knows this class, so none builds on their values."""

    kind = "sealed"

    op: ops.Operation
    index: int

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.op(*inputs)


class Form:
    """The recording's network after a ``rewrite``, in a number type.

    ``template`` is in float64 on the CPU. ``places`` has the former index of each live node.
    """

    def __init__(
        self, recording: Recording, rewrite: Callable[[Network], Network], dtype: torch.dtype
    ) -> None:
        self.recording, self.dtype, nodes = recording, dtype, recording.template.nodes
        sealed = {index: _Sealed(nodes[index].op, index) for index in recording.makers}
        net = rewrite(recording.template.with_operations(sealed))
        found = {node.index: node.op for node in net.nodes if isinstance(node.op, _Sealed)}
        self.template = net.with_operations({index: seal.op for index, seal in found.items()})
        self.places = {index: seal.index for index, seal in found.items()}
        self._placed = placed(self.template, dtype, recording.device)

    def live(self, values: dict[Slot, Tensor]) -> Network:
        """With the weights that these values of the tape make."""
        makers, place = self.recording.makers, (self.dtype, self.recording.device)
        made = {index: makers[former](values, *place) for index, former in self.places.items()}
        return self._placed.with_operations(made)


def for_bounds(net: Network, max_width: float) -> Network:
    """Norms and wide group activations become one node. A narrow one is tighter spelled out."""
    net = grouped(with_exchanges(net))
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def spelled(node: Node, inputs: list[Value]) -> Value | None:
        if isinstance(node.op, GroupActivation) and node.size <= max_width:
            return draft.insert(node.op.body, inputs[0])[-1]
        return None

    return derive(net, rewrite=spelled, draft=draft)

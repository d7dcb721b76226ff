"""The two forms of a network that its bounds are computed on. Both are the same function."""

from dataclasses import dataclass
from functools import cached_property

from unrectify.domains.domain import Domain
from unrectify.graph.draft import Draft, Value
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.arcs import ArcBounds
from unrectify.lipschitz_bounds.groups.composites import GroupActivation
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.lipschitz_bounds.node_constants import Ranges
from unrectify.propagation.intervals import input_ranges
from unrectify.support.budget import Budget


@dataclass(frozen=True, eq=False)
class Restated:
    """``grouped`` has one node for each group activation and norm, which suits norms along arcs.

    ``net`` spells those activations in ReLUs, for the methods that work with slopes. ``ranges``
    bound what its nonlinear nodes read, and ``places`` has the index there of each grouped node.
    ``budget`` limits the measuring of the arcs.
    """

    net: Network
    ranges: Ranges
    grouped: Network
    places: list[int]
    budget: Budget

    @cached_property
    def grouped_ranges(self) -> Ranges:
        unknown = input_ranges(self.grouped, None)
        return {index: self.ranges.get(self.places[index], r) for index, r in unknown.items()}

    @cached_property
    def arcs(self) -> ArcBounds:
        return ArcBounds(self.grouped, self.grouped_ranges, self.budget)


def restated(net: Network, domain: Domain | None, budget: Budget) -> Restated:
    net = whole = grouped(net)
    places = [node.index for node in whole.nodes]
    if any(isinstance(node.op, GroupActivation) for node in whole.nodes):
        draft = Draft(whole.nodes[0].shape, whole.nodes[0].name)

        def rewrite(node: Node, inputs: list[Value]) -> Value | None:
            if isinstance(node.op, GroupActivation):
                return draft.insert(node.op.in_relus, inputs[0])[-1]
            return None

        values = draft.insert(whole, draft.input, rewrite)
        net, places = draft.finish(values[-1:], whole.input_ports), [v.index for v in values]
    return Restated(net, input_ranges(net, domain), whole, places, budget)

"""The arcs that ``stability`` sums, with the way back to the network's own nodes."""

import dataclasses

from unrectify.graph.network import Network, Node
from unrectify.level_stability.conditions import arcs_by_level, level_sum
from unrectify.lipschitz_bounds.arcs import ArcBounds
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.propagation.intervals import input_ranges


class Measured:
    """``arcs`` are those of the grouped network, in which a MaxMin or a norm is one node.

    ``places`` has, for each node of ``net``, the grouped node that it is or is a part of.
    """

    def __init__(self, net: Network) -> None:
        numbered = dataclasses.replace(net, tensors={str(n.index): n.index for n in net.nodes})
        whole = grouped(numbered)
        self.net, self.arcs = net, ArcBounds(whole, input_ranges(whole, None))
        places = {int(number): place for number, place in whole.tensors.items()}
        self._originals = {place: net.nodes[index] for index, place in places.items()}
        for node in reversed(net.nodes):
            if node.index not in places:
                places[node.index] = places[net.consumers[node.index][0]]
        self.places = [places[node.index] for node in net.nodes]

    def original(self, node: Node) -> Node:
        """The node of ``net`` that has a grouped node's values, if there is one."""
        return self._originals.get(node.index, node)

    def sums(self, norm: str) -> list[float]:
        levels = arcs_by_level(self.arcs).values()
        return [level_sum(self.arcs, entering, norm) for entering in levels]

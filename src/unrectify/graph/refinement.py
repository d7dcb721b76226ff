"""The order in which the partitions of a network's nodes refine one another."""

from dataclasses import dataclass

from unrectify.graph import ops
from unrectify.graph.network import Network
from unrectify.support.summary import Field, Presentable, Summary, Table


@dataclass(frozen=True)
class Refinement(Presentable):
    """Which partitions refine which.

    ``nodes`` names each node that makes a new partition, and an edge (a, b) says that b's directly
    refines a's.
    """

    nodes: tuple[str, ...]
    edges: tuple[tuple[str, str], ...]

    @property
    def is_tree(self) -> bool:
        return len(self.edges) == len(self.nodes) - 1

    def summary(self) -> Summary:
        columns = Field("coarser", "The partition of"), Field("finer", "is refined by that of")
        summary = Summary("Refinement", tables=[Table("edges", columns, self.edges)])
        summary.add("is_tree", "It is a tree", self.is_tree)
        return summary


def refinement_graph(net: Network) -> Refinement:
    """In ``net``, a switch refines its input's partition, and a fusion those of its branches."""
    owner = [0]  # For each node, the node that made its partition.
    switches = [0]  # For each node, the switches that it depends on, as a bit set.
    makers, edges = [0], []
    for node in net.nodes[1:]:
        sources = {switches[source]: owner[source] for source in node.inputs}
        finest = [
            maker
            for bits, maker in sources.items()
            if not any(other != bits and bits & other == bits for other in sources)
        ]
        bits = isinstance(node.op, ops.Switching) << len(makers)
        is_new = bool(bits) or len(finest) > 1
        for source in sources:
            bits |= source
        if is_new:
            makers.append(node.index)
            edges += [(net.nodes[maker].name, node.name) for maker in finest]
        owner.append(node.index if is_new else finest[0])
        switches.append(bits)
    return Refinement(tuple(net.nodes[maker].name for maker in makers), tuple(edges))

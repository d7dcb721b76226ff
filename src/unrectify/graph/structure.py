"""The shape of the graph: its arcs and its levels."""

from dataclasses import dataclass

from unrectify.graph import ops
from unrectify.graph.network import Network, Node


@dataclass(frozen=True)
class Arc:
    """An unbranched affine chain with at most one activation after it.

    It leads from the node ``source`` to the node ``target``, which is its own last node or a join
    that it enters. A skip has an empty chain and no activation.
    """

    source: int
    chain: tuple[Node, ...]
    activation: Node | None
    target: int

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (*self.chain, self.activation) if self.activation else self.chain


def _is_junction(node: Node) -> bool:
    return isinstance(node.op, ops.Join | ops.Product)


def arcs(net: Network) -> list[Arc]:
    """Every arc, ordered by target. Joins that feed only another join of their kind merge."""
    found = []
    for start in _arc_ends(net):
        for index in net.consumers[start.index]:
            node, passed = net.nodes[index], []
            while not _is_junction(node):
                passed.append(node)
                if _ends_arc(net, node):
                    break
                node = net.nodes[net.consumers[node.index][0]]
            while _merges_onwards(net, node):
                node = net.nodes[net.consumers[node.index][0]]
            activation = passed.pop() if passed and passed[-1].op.kind != "affine" else None
            found.append(Arc(start.index, tuple(passed), activation, node.index))
    return sorted(found, key=lambda arc: arc.target)


def _merges_onwards(net: Network, node: Node) -> bool:
    readers = net.consumers[node.index]
    is_join = isinstance(node.op, ops.Join)
    return is_join and len(readers) == 1 and type(net.nodes[readers[0]].op) is type(node.op)


def _ends_arc(net: Network, node: Node) -> bool:
    readers = net.consumers[node.index]
    if len(readers) != 1:
        return True
    if _is_junction(node):
        return not _merges_onwards(net, node)
    enters_junction = node.index > 0 and _is_junction(net.nodes[readers[0]])
    return not (isinstance(node.op, ops.Affine) or enters_junction)


def _arc_ends(net: Network) -> list[Node]:
    return [node for node in net.nodes if _ends_arc(net, node)]


def levels(net: Network) -> list[int]:
    """For each node of ``net``, the number of arcs on the longest path from the input.

    A node inside an arc has the level of that arc's target.
    """
    level = [0] * len(net.nodes)
    all_arcs = arcs(net)
    for arc in all_arcs:
        level[arc.target] = max(level[arc.target], level[arc.source] + 1)
    for arc in all_arcs:
        for node in arc.nodes:
            level[node.index] = level[arc.target]
    for node in reversed(net.nodes):
        if _merges_onwards(net, node):
            level[node.index] = level[net.consumers[node.index][0]]
    return level


def level_nodes(net: Network) -> list[list[int]]:
    """For each level, the nodes whose outputs make up its function."""
    level = levels(net)
    result: list[list[int]] = [[] for _ in range(level[-1] + 1)]
    for node in _arc_ends(net):
        result[level[node.index]].append(node.index)
    return result


def is_piecewise_linear(net: Network) -> bool:
    return not any(isinstance(node.op, ops.Smooth | ops.Product) for node in net.nodes)

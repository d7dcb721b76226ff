"""The shape of the graph: arcs, levels, subgraphs, refinement and the linear part."""

import dataclasses
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

from unrectify.graph import ops
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.decisions.pullback import pulled_back
from unrectify.graph.decisions.tails import keeps_order, mixes_nothing
from unrectify.graph.draft import Draft, derive
from unrectify.graph.network import Network, Node, Port
from unrectify.support.errors import ModelError, NotPiecewiseLinearError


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
    return not isinstance(node.op, ops.Affine) and not (
        node.index and _is_junction(net.nodes[readers[0]])
    )


def _arc_ends(net: Network) -> list[Node]:
    return [node for node in net.nodes if _ends_arc(net, node)]


def levels(net: Network) -> list[int]:
    """For each node, the number of arcs on the longest path from the input.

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


def subgraph(net: Network, nodes: str | int | Sequence[str | int]) -> Network:
    """The computable subgraph of a node. The outputs of several nodes are laid end to end.

    Only the output node keeps the network's decision: an inner node has no classes.
    """
    keys = nodes if isinstance(nodes, list | tuple) else [nodes]
    ends = [net.node(key).index for key in keys]  # type: ignore[arg-type]
    part = derive(net, lambda _, values: [values[end] for end in ends])
    is_whole = ends == [len(net.nodes) - 1]
    return dataclasses.replace(part, decision=net.decision) if is_whole else part


def between(net: Network, start: int, end: int) -> Network:
    """The part between two nodes that every path passes, as a network of its own."""
    draft = Draft(net.nodes[start].shape, net.nodes[start].name)
    for node in net.nodes[start + 1 : end + 1]:
        draft.node(
            node.op, *(draft.value(source - start) for source in node.inputs), name=node.name
        )
    return draft.finish([draft.value(end - start)], [Port("input", (1, *draft.input.shape))])


def level_function(net: Network, level: int) -> Network:
    """The network that stacks the outputs of all nodes at one level."""
    members = level_nodes(net)
    if not 0 <= level < len(members):
        raise ModelError(f"There is no level {level}. The levels are 0 to {len(members) - 1}.")
    return dataclasses.replace(subgraph(net, members[level]), decision=None)


@dataclass(frozen=True)
class Refinement:
    """Which partitions refine which.

    ``nodes`` names each node that makes a new partition, and an edge (a, b) says that b's directly
    refines a's.
    """

    nodes: tuple[str, ...]
    edges: tuple[tuple[str, str], ...]

    @property
    def is_tree(self) -> bool:
        return len(self.edges) == len(self.nodes) - 1


def refinement_graph(net: Network) -> Refinement:
    """A switch refines its input's partition, and a fusion refines those of all its branches."""
    owner, switches = [0], [0]  # Who made each node's partition, and its switches as a bit set.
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


def linear_part(net: Network) -> tuple[Network, str | None]:
    """The network without a trailing softmax, sigmoid or the like, and a note if it had one.

    Any other smooth operation or product makes the regions curved or the maps meaningless.
    The decision is stated on the new outputs, and is None where it cannot be.
    """
    curved: dict[int, Node] = {}  # For each node after a smooth one, the first such.
    for node in net.nodes:
        causes = [curved[source] for source in node.inputs if source in curved]
        if not causes and not isinstance(node.op, ops.Smooth | ops.Product):
            continue
        cause = curved[node.index] = causes[0] if causes else node
        if not (mixes_nothing(node.op) if causes else keeps_order(node.op)):
            first = next(iter(curved.values()))
            last = net.nodes[first.inputs[0]]
            raise NotPiecewiseLinearError(
                f"The network is not piecewise linear: {cause.name!r} ({cause.op.label}) is "
                f"{cause.op.kind if cause.op.kind == 'smooth' else 'a product'} and is not just a "
                f"final squashing. The regions are exact up to the node {last.name!r}: partition "
                "that subgraph (--node), or draw a sampled picture (--sampled)."
            )
    if not curved:
        return net, None
    names = ", ".join(sorted({f"{n.name!r} ({n.op.label})" for n in curved.values()}))
    linear = _without(net, curved)
    note = f"Maps and ranges are those of the input of {names}."
    if net.decision and not linear.decision:
        note += " The network's decision cannot be stated on those values, so there are no classes."
    elif linear.decision and linear.decision.threshold is not None:
        note += " The decision's threshold is restated on those values."
    return linear, note


def scores_of(net: Network) -> Network:
    """The network without a final softmax, sigmoid or the like, whatever comes before it."""
    tail = _tail(net)
    return _without(net, tail) if tail else net


def deciding_nodes(net: Network) -> tuple[list[int], Decision | None]:
    """The nodes that classes are computed from, and the decision on their outputs laid end to end.

    They are the scores where possible: an output activation rounds distinct ones to equal values.
    """
    if tail := _tail(net):
        starts = _read_by(net, tail)
        if decision := pulled_back(net.nodes, net.decision, starts):
            return list(starts), decision
    return [len(net.nodes) - 1], net.decision


def deciding_part(net: Network) -> Network:
    """The network up to its ``deciding_nodes``."""
    scores = scores_of(net)
    return scores if scores.decision else net


def threshold_error(net: Network) -> float:
    """Bounds how far the threshold of the ``deciding_part`` is from the one that it stands for."""
    if not (tail := _tail(net)):
        return 0.0
    own, *ends = (pulled_back(net.nodes, net.decision, _read_by(net, tail), n) for n in (0, -1, 1))
    if own is None or own.threshold is None:
        return 0.0
    gaps = [
        abs(e.threshold - own.threshold) if e and e.threshold is not None else math.inf
        for e in ends
    ]
    return max(gaps) + 2 * math.ulp(own.threshold)


def _tail(net: Network) -> set[int]:
    """The output activations, and the nodes that scale and move their values."""
    trailing: set[int] = set()  # The nodes from which on values are only scaled and moved.
    tail: set[int] = set()
    for node in reversed(net.nodes):
        if trailing.issuperset(net.consumers[node.index]):
            if mixes_nothing(node.op):
                trailing.add(node.index)
            elif keeps_order(node.op):
                tail.add(node.index)
    for index in sorted(trailing):
        if not tail.isdisjoint(net.nodes[index].inputs):
            tail.add(index)
    return tail


def _read_by(net: Network, tail: Container[int]) -> dict[int, int]:
    """The nodes that the tail reads, each with its first place when they are laid end to end."""
    starts: dict[int, int] = {}
    pending, seen, size = [len(net.nodes) - 1], set(), 0
    while pending:  # In output order, so that the maps' rows line up with the outputs.
        index = pending.pop()
        if index not in seen:
            seen.add(index)
            if index in tail:
                pending += reversed(net.nodes[index].inputs)
            else:
                starts[index], size = size, size + net.nodes[index].size
    return starts


def _without(net: Network, tail: Container[int]) -> Network:
    """The values that the tail reads, with the decision stated on them."""
    starts = _read_by(net, tail)
    decision = pulled_back(net.nodes, net.decision, starts)
    return dataclasses.replace(subgraph(net, list(starts)), decision=decision)


def is_piecewise_linear(net: Network) -> bool:
    return not any(isinstance(node.op, ops.Smooth | ops.Product) for node in net.nodes)

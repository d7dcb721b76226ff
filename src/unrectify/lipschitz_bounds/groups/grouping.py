"""Restating a network exactly, so that its bounds see each group activation and norm as one."""

from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node, Port
from unrectify.lipschitz_bounds.groups.composites import GroupActivation, VectorNorm
from unrectify.lipschitz_bounds.groups.moves import as_selection
from unrectify.lipschitz_bounds.groups.norms import norm_ending_at

_LONGEST_SPELLING = 40
_SPARSE = ops.Reshape | ops.Gather | ops.Scale | ops.Resample | ops.Join

# For some nodes, the operation that takes their place and the nodes that it reads.
_Replacements = dict[int, tuple[ops.Operation, list[int]]]


def grouped(net: Network) -> Network:
    """The same function with one node for each group activation and norm, or ``net`` if none.

    Slices of one tensor that are only put together again become one node too.
    """
    net = _replaced(net, _group_activations(net))
    # These reach back through moves, so they come after the activations that end in some.
    matches = (norm_ending_at(net, node) or as_selection(net.nodes, node) for node in net.nodes)
    return _replaced(net, {index: match for index, match in enumerate(matches) if match})


def _group_activations(net: Network) -> _Replacements:
    found: _Replacements = {}
    inside: set[int] = set()
    for node in reversed(net.nodes):
        if isinstance(node.op, ops.Join) and node.index not in inside:
            for source, body in _blocks_joined_at(net, node):
                if op := _as_group_activation(net, source, body):
                    found[body[-1].index] = op, [source]
                    inside.update(member.index for member in body)
                    break
    return found


def _replaced(net: Network, found: _Replacements) -> Network:
    if not found:
        return net
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)
    values: dict[int, Value] = {}

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        values.update(zip(node.inputs, inputs))
        if node.index not in found:
            return None
        op, sources = found[node.index]
        if isinstance(op, VectorNorm):
            return draft.node(op, draft.concat([draft.flatten(values[i]) for i in sources]))
        return draft.node(op, values[sources[0]])

    return derive(net, rewrite=rewrite, draft=draft)


def _blocks_joined_at(net: Network, join: Node) -> list[tuple[int, list[Node]]]:
    """The sparse nodes and switches between a fork and this join, which nothing else reads.

    The first choice includes the moves that follow, which may drop values that a scatter replaced.
    """
    body, frontier = [join], set(join.inputs)
    while len(frontier) > 1 or not any(isinstance(node.op, ops.Switching) for node in body):
        node = net.nodes[max(frontier)]
        is_private = {member.index for member in body}.issuperset(net.consumers[node.index])
        if not (is_private and _is_simple(node.op)) or len(body) > _LONGEST_SPELLING:
            return []
        body.insert(0, node)
        frontier = (frontier - {node.index}) | set(node.inputs)
    (source,) = frontier
    if sum(node.inputs.count(source) for node in body) < 2:
        return []
    moved = list(body)
    while len(readers := net.consumers[moved[-1].index]) == 1:
        if not isinstance(net.nodes[readers[0]].op, ops.Reshape | ops.Gather):
            break
        moved.append(net.nodes[readers[0]])
    return [(source, moved), (source, body)][: 1 + (len(moved) > len(body))]


def _is_simple(op: ops.Operation) -> bool:
    if isinstance(op, ops.Piecewise):
        return len(op.breaks) == 1
    return len(op.index) == 2 if isinstance(op, ops.Max) else isinstance(op, _SPARSE)


def _as_group_activation(net: Network, source: int, body: list[Node]) -> GroupActivation | None:
    from unrectify.lipschitz_bounds.groups.planes import group_activation  # It imports scipy.

    draft = Draft(net.nodes[source].shape)
    values = {source: draft.input}
    for node in body:
        inputs = [values[index] for index in node.inputs]
        values[node.index] = draft.node(node.op, *inputs, name=node.name)
    port = Port("input", (1, *draft.input.shape))
    return group_activation(draft.finish([values[body[-1].index]], [port]))

"""Parts of a network, as networks of their own."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from unrectify.graph.draft import Draft, derive
from unrectify.graph.network import Network, Port
from unrectify.graph.pruning import has_unread_curves
from unrectify.graph.selection import Outputs, with_outputs
from unrectify.graph.structure import level_nodes
from unrectify.support.errors import ModelError


def subgraph(
    net: Network,
    nodes: str | int | Sequence[str | int] = -1,
    *,
    outputs: Outputs = None,
) -> Network:
    """The part of ``net`` that computes ``nodes``, given by name or index and laid end to end.

    ``outputs`` keeps only some of their flat values, by number or name. Only the output node keeps
    the network's decision, if all outputs that compete are kept: an inner node has no classes.
    """
    keys = nodes if isinstance(nodes, list | tuple) else [nodes]
    ends = [net.node(key).index for key in keys]  # type: ignore[arg-type]
    part = derive(net, lambda _, values: [values[end] for end in ends])
    if ends == [len(net.nodes) - 1]:
        part = dataclasses.replace(part, decision=net.decision, output_names=net.output_names)
    if outputs is None and has_unread_curves(part):
        return with_outputs(part, np.arange(part.output_size))
    return with_outputs(part, outputs)


def chosen_part(net: Network, chosen: list[str] | list[int]) -> Network:
    """The part that computes some named nodes, or some named or numbered outputs."""
    nodes = {*net.tensors, *(node.name for node in net.nodes)}
    are_outputs = nodes.isdisjoint(chosen) and set(net.output_titles or ()).issuperset(chosen)
    if any(isinstance(key, str) for key in chosen) and not are_outputs:
        return subgraph(net, chosen)
    return with_outputs(net, np.array(chosen))


def between(net: Network, start: int, end: int) -> Network:
    """The block between two nodes that every path passes, as a network of its own."""
    draft = Draft(net.nodes[start].shape, net.nodes[start].name)
    for node in net.nodes[start + 1 : end + 1]:
        inputs = [draft.value(source - start) for source in node.inputs]
        draft.node(node.op, *inputs, name=node.name)
    return draft.finish([draft.value(end - start)], [Port("input", (1, *draft.input.shape))])


def level_function(net: Network, level: int) -> Network:
    """The network that stacks the outputs of all nodes of ``net`` at one ``level``."""
    members = level_nodes(net)
    if not 0 <= level < len(members):
        raise ModelError(f"There is no level {level}. The levels are 0 to {len(members) - 1}.")
    return dataclasses.replace(subgraph(net, members[level]), decision=None)

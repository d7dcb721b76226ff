"""A network's scores: the values that enter its output activation, such as a softmax's logits."""

import dataclasses
import math
from collections.abc import Container, Iterator, Mapping

import numpy as np

from unrectify.graph import ops
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.decisions.pullback import pulled_back
from unrectify.graph.decisions.tails import Trail, keeps_order, mixes_nothing, trails
from unrectify.graph.names import Names, distinct
from unrectify.graph.network import Network, Node
from unrectify.graph.subgraphs import subgraph
from unrectify.support.errors import NotPiecewiseLinearError
from unrectify.support.spelling import either


def linear_part(net: Network) -> tuple[Network, str | None]:
    """The network without its output activation, and a note if it had one.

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
            last = net.nodes[next(iter(curved.values())).inputs[0]]
            flags = either("", " (--node), or draw a sampled picture (--sampled)")
            raise NotPiecewiseLinearError(
                f"The network is not piecewise linear: {cause.name!r} ({cause.op.label}) is "
                f"{'smooth' if isinstance(cause.op, ops.Smooth) else 'a product'} and is not just "
                "an output activation.",
                remedy=f"The regions are exact up to the node {last.name!r}: partition that "
                f"subgraph{flags}.",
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
    """The network without its output activation, whatever comes before it."""
    tail = tail_of(net)
    return _without(net, tail) if tail else net


def score_places(net: Network) -> np.ndarray:
    """For each output, the one of ``scores_of`` that it comes from, or -1 if it is a constant."""
    places = np.full(net.output_size, -1)
    for trail, own in _trails(net, _read_by(net, tail_of(net))):
        places[trail.members] = own
    return places


def deciding_nodes(net: Network) -> tuple[list[int], Decision | None]:
    """The nodes that classes are computed from, and the decision on their outputs laid end to end.

    They are the scores where possible: an output activation rounds distinct ones to equal values.
    """
    if tail := tail_of(net):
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
    if not (tail := tail_of(net)):
        return 0.0
    starts = _read_by(net, tail)
    own, *ends = (pulled_back(net.nodes, net.decision, starts, lean) for lean in (0, -1, 1))
    if own is None or own.threshold is None:
        return 0.0
    gaps = [
        abs(e.threshold - own.threshold) if e and e.threshold is not None else math.inf
        for e in ends
    ]
    return max(gaps) + 2 * math.ulp(own.threshold)  # Each threshold was rounded to float64.


def tail_of(net: Network) -> set[int]:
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
    part = subgraph(net, list(starts))
    names = _score_names(net, starts, part.output_size)
    return dataclasses.replace(part, decision=decision, output_names=names)


def _trails(net: Network, starts: Mapping[int, int]) -> Iterator[tuple[Trail, np.ndarray]]:
    """The ways back from the outputs, each with the places of the scores that it ends at."""
    for trail in trails(net.nodes, range(net.output_size), lambda node: node.index not in starts):
        if trail.source is not None:
            yield trail, starts[trail.source] + trail.positions


def _score_names(net: Network, starts: Mapping[int, int], count: int) -> Names | None:
    """A score is named after the last output that comes from it, as p is in 1 - p and p."""
    if net.output_names is None:
        return None
    named = []
    for trail, places in _trails(net, starts):
        steps = [node.op for node, _ in trail.passed]
        changing = [op for op in steps if keeps_order(op) or isinstance(op, ops.Scale)]
        curves = [op.label for op in changing if keeps_order(op)] or ["scaling"]
        ending = f" before {curves[-1]}" if changing else ""
        named += [(output, at, ending) for output, at in zip(trail.members, places.tolist())]
    names = {at: net.output_names[output] + ending for output, at, ending in sorted(named)}
    return distinct(names.get(at, f"y{at}") for at in range(count))

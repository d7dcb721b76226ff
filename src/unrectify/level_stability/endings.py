"""Carrying a decision over to shrunken scores, with or without the output activation."""

import dataclasses
from fractions import Fraction

import numpy as np

from unrectify.graph import ops
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.decisions.tails import Line, follow_one
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network
from unrectify.graph.scores import deciding_nodes, tail_of
from unrectify.graph.subgraphs import between

# An output activation must still tell apart two scores that used to differ by this much.
_RESOLUTION = 1e-3
_TWO_SHARES = [(Line(Fraction(-1), Fraction(1)), "sigmoid", Line()), (Line(), "sigmoid", Line())]


def score_nodes(net: Network) -> list[int]:
    """The nodes that may shrink together without a change of class.

    They feed the output activation. If the decision cannot be stated on them, it is the output.
    """
    if net.decision:
        return deciding_nodes(net)[0]
    tail = tail_of(net)
    read = {source for index in tail for source in net.nodes[index].inputs}
    return sorted(read - tail) or [len(net.nodes) - 1]


def with_one_softmax(net: Network) -> Network:
    """The same function, with the outputs [1 - sigmoid(z), sigmoid(z)] as the softmax of [0, z].

    scikit-learn ends in the first form, whose two arcs sum to 2 whatever the weights are.
    """
    scores, *others = score_nodes(net)
    if others or net.output_size != 2 or net.nodes[scores].size != 1:
        return net
    ways = [follow_one(net.nodes, output, lambda node: node.index > scores)[1] for output in (0, 1)]
    if ways != _TWO_SHARES:
        return net

    def outputs(draft: Draft, values: list[Value]) -> list[Value]:
        with draft.named(net.nodes[-1].name):
            pair = draft.gather(values[scores], np.array([-1, 0]))
            return [draft.reshape(draft.node(ops.Softmax(-1), pair), net.nodes[-1].shape)]

    respelled = derive(net, outputs)
    return dataclasses.replace(net, nodes=respelled.nodes, tensors=respelled.tensors)


def survives(net: Network, scores: int, factor: float, precision: str) -> bool:
    """Whether the outputs still show the class once the ``scores`` have shrunk by ``factor``."""
    if scores == len(net.nodes) - 1 or factor == 1:
        return True
    on_scores = deciding_nodes(net)[1]
    # Outputs that compete, one of them a constant, hide a threshold that cannot be moved.
    if net.decision and on_scores and on_scores.threshold and net.decision.threshold is None:
        return False
    return bool(np.finfo(precision).eps <= _RESOLUTION * factor)


def moved_decision(net: Network, scores: int, factor: float) -> Decision | None:
    """The rule that gives the old classes once the ``scores`` have shrunk by ``factor``."""
    on_scores = deciding_nodes(net)[1]
    if not (net.decision and on_scores and on_scores.threshold) or factor == 1:
        return net.decision
    ending = between(net, scores, len(net.nodes) - 1)
    outputs = ending(np.full((1, ending.input_size), on_scores.threshold * factor))
    return net.decision.replace(threshold=float(outputs[0, net.decision.outputs[0]]))

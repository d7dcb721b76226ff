"""Rescaling weights so that every level has a sum of norms of at most 1."""

import dataclasses
from typing import Any, Literal, cast

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.data_sets import DataSet, data_set
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.scores import scores_of
from unrectify.level_stability.conditions import arcs_by_level, level_sum
from unrectify.level_stability.endings import (
    moved_decision,
    score_nodes,
    survives,
    with_one_softmax,
)
from unrectify.level_stability.result import (
    Stabilized,
    effect_of,
    level_changes,
    measured_arcs,
)
from unrectify.level_stability.scales import (
    LEAST_SCALE,
    Scales,
    choose_scales,
    shrinking,
    weight_of,
)
from unrectify.lipschitz_bounds.arcs import ArcBounds
from unrectify.support.errors import UnrectifyError
from unrectify.support.spelling import either
from unrectify.support.torch_modes import in_plain_torch

Norm = Literal["spectral", "frobenius"]


@in_plain_torch
def stabilize(
    net: Network,
    samples: Any = None,
    labels: Any = None,
    norm: Norm = "spectral",
    *,
    keep_decisions: bool = True,
) -> Stabilized:
    """Shrink the weights of ``net`` until the sum of their ``norm`` is at most 1 at each level.

    Biases and thresholds shrink along, so the scores shrink by one factor and no class changes.
    Whatever comes before a smooth operation is left as it is. Without ``keep_decisions``, only
    the weights shrink, at every level, and the function changes. The effect is measured on
    ``samples``, and with ``labels`` so is the accuracy or a regressor's error.
    """
    check_network(net)
    check_norm(norm)
    data = None if samples is None else data_set(net, samples, labels)
    net = (data.network if data else net).to("cpu")
    if keep_decisions:
        return _keeping_decisions(with_one_softmax(net), norm, data)
    return _leaving_biases(net, norm, data)


def check_norm(norm: str) -> None:
    if norm not in ("spectral", "frobenius"):
        raise UnrectifyError(f"The norm is {norm!r}. Use 'spectral' or 'frobenius'.")


def _rounded(values: Tensor, precision: str) -> Tensor:
    return values if precision == "float64" else values.to(torch.float32).double()


def _leaving_biases(net: Network, norm: str, data: DataSet | None) -> Stabilized:
    arcs, operations = measured_arcs(net), {}
    for entering in arcs_by_level(arcs).values():
        movable = level_sum(arcs, [m for m in entering if weight_of(m.arc)], norm)
        fixed = level_sum(arcs, [m for m in entering if not weight_of(m.arc)], norm)
        if (factor := shrinking(movable, fixed, net.precision)) < 1:
            for node in filter(None, (weight_of(m.arc) for m in entering)):
                weight = _rounded(node.op.constants()["weight"] * factor, net.precision)
                operations[node.index] = dataclasses.replace(cast(Any, node.op), weight=weight)
    result = net.with_operations(operations)
    changes = level_changes(arcs, result, norm)
    remarks = ["The biases were left alone, so the function has changed, and classes may have."]
    if not all(change.is_met for change in changes):
        remarks.append("A level is left as it was if arcs without weights, such as skips, reach 1.")
    effect = data and effect_of(net, result, data)
    return Stabilized.of(result, changes=changes, effect=effect, remarks=tuple(remarks))


def _keeping_decisions(net: Network, norm: str, data: DataSet | None) -> Stabilized:
    scores, *others = score_nodes(net)
    if others:
        return _on_scores(net, norm, data, "it reads several nodes, which must shrink alike")
    arcs = measured_arcs(net)
    scales = choose_scales(arcs, norm, scores)
    least = min(scales.values)
    precision = net.precision
    if least < 1 and precision != "float64":
        precision = "float32" if least >= LEAST_SCALE["float32"] else "float64"
    if not survives(net, scores, factor_of(net, scales, scores), precision):
        return _on_scores(net, norm, data, "the classes could no longer be read from its values")
    regardless = either("keep_decisions=False", "--no-keep-decisions")
    remedy = f"With {regardless}, weights shrink regardless, and classes change."
    return account_of(arcs, _scaled(net, scales, scores, precision), scales, norm, data, remedy)


def _on_scores(net: Network, norm: str, data: DataSet | None, reason: str) -> Stabilized:
    result = _keeping_decisions(scores_of(net), norm, data)
    remark = f"The output activation was left off, since {reason}. The outputs are the scores."
    return dataclasses.replace(result, remarks=(*result.remarks, remark))


def factor_of(net: Network, scales: Scales, scores: int) -> float:
    """What the scores are multiplied by, as the output or the output activation reads them."""
    return scales.values[min(net.consumers[scores], default=scores)]


def _scaled(net: Network, scales: Scales, scores: int, precision: str) -> Network:
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value:
        op, scale = node.op, scales.values[node.index]
        for place, source in enumerate(node.inputs):
            if (ratio := scale / scales.values[source]) == 1:
                continue
            if node.index in scales.carriers:
                weight = _rounded(op.constants()["weight"] * ratio, precision)
                op = dataclasses.replace(cast(Any, op), weight=weight)
            else:
                factor = ops.Scale(_rounded(torch.tensor(ratio, dtype=torch.float64), precision))
                inputs[place] = draft.node(factor, inputs[place], name=f"{node.name}.factor")
        if node.index <= scores and scale != 1:
            if isinstance(op, ops.Linear) and op.bias is not None:
                op = dataclasses.replace(op, bias=_rounded(op.bias * scale, precision))
            elif isinstance(op, ops.Piecewise):  # Rounding these would part the pieces.
                op = dataclasses.replace(op, breaks=op.breaks * scale, offsets=op.offsets * scale)
        return draft.node(op, *inputs)

    return dataclasses.replace(derive(net, rewrite=rewrite, draft=draft), precision=precision)


def account_of(
    arcs: ArcBounds, result: Network, scales: Scales, norm: str, data: DataSet | None, remedy: str
) -> Stabilized:
    """The ``result`` of applying ``scales`` to the network of ``arcs``, with its new decision.

    ``remedy`` says what to do about a node that cannot pass a factor on.
    """
    net = arcs.net
    (scores,) = score_nodes(net)
    factor = factor_of(net, scales, scores)
    result = dataclasses.replace(result, decision=moved_decision(net, scores, factor))
    changes, remarks, obstacle = level_changes(arcs, result, norm), [], None
    if net.decision:
        remarks.append("No class changes, except where rounding breaks a tie.")
    elif factor < 1:
        remarks.append("Dividing the scores by the factor gives the old ones.")
    if scores < len(net.nodes) - 1 and factor < 1:
        reader = net.nodes[scores + 1]
        remarks.append(f"The factor applies to the scores that {reader.name!r} reads.")
    if result.decision and result.decision != net.decision:
        remarks.append(f"The threshold has moved along. The rule is now: {result.decision.rule}.")
    if result.precision != net.precision:
        remarks.append(f"The precision is now {result.precision}, which holds the smaller values.")
    if failing := [change.level for change in changes if not change.is_met]:
        obstacle, remark = _in_the_way(arcs, scales, failing[0], remedy)
        remarks.append(remark)
    names = {node.name for node in net.nodes}
    return Stabilized.of(
        result,
        changes=changes,
        effect=data and effect_of(net, result, data),
        factor=factor,
        obstacle=obstacle and obstacle.name,
        inserted=tuple(node.name for node in result.nodes if node.name not in names),
        remarks=tuple(remarks),
    )


def _in_the_way(
    arcs: ArcBounds, scales: Scales, first_failing: int, remedy: str
) -> tuple[Node, str]:
    """The node to blame for the levels that still break the condition, and why."""
    if node := arcs.obstacle:
        return node, f"{node.name!r} ({node.op.label}) has no global Lipschitz bound."
    if (node := scales.obstacle) and first_failing <= arcs.levels[node.index]:
        return node, (
            f"{node.name!r} ({node.op.label}) cannot pass a factor on, so all that it depends on "
            f"was left as it was. {remedy}"
        )
    node = arcs.net.nodes[arcs_by_level(arcs)[first_failing][0].arc.target]
    return node, f"The arcs into {node.name!r} ({node.op.label}) cannot be shrunk enough."

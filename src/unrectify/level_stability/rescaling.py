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
from unrectify.level_stability.measuring import Measured
from unrectify.level_stability.result import Stabilized, effect_of, level_changes
from unrectify.level_stability.scales import (
    LEAST_SCALE,
    Scales,
    choose_scales,
    shrinking,
    weight_of,
)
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
    measured, operations = Measured(net), {}
    arcs = measured.arcs
    for entering in arcs_by_level(arcs).values():
        movable = level_sum(arcs, [m for m in entering if weight_of(m.arc)], norm)
        fixed = level_sum(arcs, [m for m in entering if not weight_of(m.arc)], norm)
        if (factor := shrinking(movable, fixed, net.precision)) < 1:
            for node in map(measured.original, filter(None, (weight_of(m.arc) for m in entering))):
                weight = _rounded(node.op.constants()["weight"] * factor, net.precision)
                operations[node.index] = dataclasses.replace(cast(Any, node.op), weight=weight)
    result = net.with_operations(operations)
    changes = level_changes(measured, result, norm)
    remarks = ["The biases were left alone, so the function has changed, and classes may have."]
    if not all(change.is_met for change in changes):
        remarks.append("A level is left as it was if arcs without weights, such as skips, reach 1.")
    effect = data and effect_of(net, result, data)
    return Stabilized.of(result, changes=changes, effect=effect, remarks=tuple(remarks))


def _keeping_decisions(net: Network, norm: str, data: DataSet | None) -> Stabilized:
    scores, *others = score_nodes(net)
    if others:
        return _on_scores(net, norm, data, "it reads several nodes, which must shrink alike")
    measured, precision = Measured(net), net.precision
    scales = choose_scales(measured, norm, scores)
    if scales.least < 1 and precision != "float64":
        precision = "float32" if scales.least >= LEAST_SCALE["float32"] else "float64"
    if not survives(net, scores, factor_of(net, scales, scores), precision):
        return _on_scores(net, norm, data, "the classes could no longer be read from its values")
    regardless = either("keep_decisions=False", "--no-keep-decisions")
    remedy = f"With {regardless}, weights shrink regardless, and classes change."
    result = _scaled(measured, scales, scores, precision)
    return account_of(measured, result, scales, norm, data, remedy)


def _on_scores(net: Network, norm: str, data: DataSet | None, reason: str) -> Stabilized:
    data = data and dataclasses.replace(data, targets=None)  # They are no targets for the scores.
    result = _keeping_decisions(scores_of(net), norm, data)
    remark = f"The output activation was left off, since {reason}. The outputs are the scores."
    return dataclasses.replace(result, remarks=(*result.remarks, remark))


def factor_of(net: Network, scales: Scales, scores: int) -> float:
    """What the scores are multiplied by, as the output or the output activation reads them."""
    return scales.values[min(net.consumers[scores], default=scores)]


def _scaled(measured: Measured, scales: Scales, scores: int, precision: str) -> Network:
    net = measured.net
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)
    shrunken: dict[tuple[int, int], Value] = {}  # The parts of a group activation share a factor.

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
                key = source, measured.places[node.index]
                if key not in shrunken or isinstance(op, ops.Join):
                    shrunken[key] = draft.node(factor, inputs[place], name=f"{node.name}.factor")
                inputs[place] = shrunken[key]
        if node.index <= scores and scale != 1:
            if isinstance(op, ops.Linear) and op.bias is not None:
                op = dataclasses.replace(op, bias=_rounded(op.bias * scale, precision))
            elif isinstance(op, ops.Piecewise):  # Rounding these would part the pieces.
                op = dataclasses.replace(op, breaks=op.breaks * scale, offsets=op.offsets * scale)
        return draft.node(op, *inputs)

    return dataclasses.replace(derive(net, rewrite=rewrite, draft=draft), precision=precision)


def account_of(
    measured: Measured,
    result: Network,
    scales: Scales,
    norm: str,
    data: DataSet | None,
    remedy: str,
) -> Stabilized:
    """The ``result`` of applying ``scales`` to a ``measured`` network, with its new decision.

    ``remedy`` says what to do about a node that cannot pass a factor on.
    """
    net = measured.net
    (scores,) = score_nodes(net)
    factor = factor_of(net, scales, scores)
    result = dataclasses.replace(result, decision=moved_decision(net, scores, factor))
    changes, remarks, obstacle = level_changes(measured, result, norm), [], None
    if net.decision:
        remarks.append("No class changes, except where rounding breaks a tie.")
    elif factor < 1:
        remarks.append("Dividing the scores by the factor gives the old ones.")
    if scores < len(net.nodes) - 1 and factor < 1:
        reader = net.nodes[scores + 1]
        remarks.append(f"The factor applies to the scores that {reader.name!r} reads.")
    if result.decision and result.decision != net.decision:
        rule = result.decision.rule_with(result.output_names)
        remarks.append(f"The threshold has moved along. The rule is now: {rule}.")
    if result.precision != net.precision:
        remarks.append(f"The precision is now {result.precision}, which holds the smaller values.")
    if failing := [change.level for change in changes if not change.is_met]:
        obstacle, remark = _in_the_way(measured, scales, failing[0], remedy)
        remarks.append(remark)
    names = {node.name for node in net.nodes}
    return Stabilized.of(
        result,
        changes=changes,
        effect=data and effect_of(net, result, data),
        factor=factor,
        obstacle=obstacle,
        inserted=tuple(node.name for node in result.nodes if node.name not in names),
        remarks=tuple(remarks),
    )


def _in_the_way(measured: Measured, scales: Scales, level: int, remedy: str) -> tuple[str, str]:
    """The name of the node to blame for the first ``level`` that fails, and the reason."""
    arcs = measured.arcs
    if node := arcs.obstacle:
        reason = "has no global Lipschitz bound."
    elif (node := scales.obstacle) and level <= arcs.levels[node.index]:
        reason = f"cannot pass a factor on, so all that it depends on was left as it was. {remedy}"
    else:
        node = [n for n in arcs.net.nodes if arcs.levels[n.index] <= level][-1]
        reason = "ends arcs that cannot be shrunk enough."
    name = measured.original(node).name
    return name, f"{name!r} ({node.op.label}) {reason}"

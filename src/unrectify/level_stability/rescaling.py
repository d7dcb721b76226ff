"""Rescaling weights so that every level has a sum of norms of at most 1."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.arrays import Rows, finite_rows
from unrectify.graph.decisions.labels import labelled_samples, true_classes
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.scores import deciding_part
from unrectify.level_stability.conditions import SLACK, arcs_by_level, is_layer, level_sum
from unrectify.lipschitz_bounds.arcs import ArcBounds, MeasuredArc
from unrectify.propagation.intervals import input_ranges
from unrectify.support.errors import UnrectifyError
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

_EFFECT_LABELS = {
    "largest_change": "Largest change of an output",
    "relative_change": "Change relative to the outputs",
    "accuracy_before": "Accuracy before",
    "accuracy_after": "Accuracy after",
}


@dataclass(frozen=True)
class LevelChange:
    level: int
    before: float
    factor: float
    is_met: bool


@dataclass(frozen=True)
class Effect:
    """How far the outputs moved on the samples, in ℓ2, and the accuracies if there were labels."""

    largest_change: float
    relative_change: float
    accuracy_before: float | None
    accuracy_after: float | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Stabilized(Network, Presentable):
    """A network with rescaled weights, and an account of what that changed."""

    changes: tuple[LevelChange, ...] = ()
    effect: Effect | None = None

    @property
    def unfixable(self) -> tuple[int, ...]:
        """The levels that no scaling brings within the condition. They are left as they were."""
        return tuple(change.level for change in self.changes if not change.is_met)

    def summary(self) -> Summary:
        summary = Summary("Rescaled weights", notes=["Rescaling changes the function."])
        summary.add("unfixable", "Levels that no scaling can fix", self.unfixable)
        if self.unfixable:
            summary.notes.append("There, arcs without weights, such as skips, already reach 1.")
        for key, label in _EFFECT_LABELS.items():
            if (value := getattr(self.effect, key, None)) is not None:
                summary.add(key, label, value, Status.SAMPLED)
        summary.notes += self.effect.notes if self.effect else ()
        columns = [
            Field("level", "Level"),
            Field("before", "Sum before", Status.PROVEN, +1),
            Field("factor", "Weights times"),
            Field("is_met", "Condition met", Status.PROVEN),
        ]
        summary.tables.append(Table.of("levels", columns, self.changes))
        return summary


@in_plain_torch
def stabilize(
    net: Network,
    samples: Any = None,
    labels: Any = None,
    norm: Literal["spectral", "frobenius"] = "spectral",
) -> Stabilized:
    """Shrink the weights of each level of ``net`` by one factor, until its sum is at most 1.

    ``norm`` is the one that is summed. Biases stay, and weights are rounded to float32 unless the
    network is float64. The effect is measured on ``samples``, and with ``labels`` so is accuracy.
    """
    check_network(net)
    if norm not in ("spectral", "frobenius"):
        raise UnrectifyError(f"The norm is {norm!r}. Use 'spectral' or 'frobenius'.")
    data = None if samples is None else labelled_samples(net, samples, labels)
    net = net.to("cpu")
    arcs, is_double = ArcBounds(net, input_ranges(net, None)), net.precision == "float64"
    # The margin allows for the rounding of the new weights.
    dtype, margin = (torch.float64, 1e-11) if is_double else (torch.float32, 1e-5)
    operations, changes = {}, []
    for level, entering in arcs_by_level(arcs).items():
        before = level_sum(arcs, entering, norm)
        scalable = [m for m in entering if _weight_of(m)]
        spare = 1 - level_sum(arcs, [m for m in entering if not _weight_of(m)], norm)
        is_fixable = spare > SLACK and before < np.inf
        factor = 1.0
        if before > 1 + SLACK and is_fixable:
            factor = spare / level_sum(arcs, scalable, norm) * (1 - margin)
            for node in filter(None, map(_weight_of, scalable)):
                weight = (node.op.constants()["weight"] * factor).to(dtype).double()
                operations[node.index] = dataclasses.replace(cast(Any, node.op), weight=weight)
        changes.append(LevelChange(level, before, factor, before <= 1 + SLACK or is_fixable))
    result = net.with_operations(operations)
    fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(Network)}
    return Stabilized(**fields, changes=tuple(changes), effect=data and _effect(net, result, *data))


def _weight_of(measured: MeasuredArc) -> Node | None:
    """The node whose weight scales an arc: its last layer or, failing that, a batch norm."""
    chain = measured.arc.chain
    norms = [n for n in chain if isinstance(n.op, ops.Scale) and n.op.weight.numel() > 1]
    return [None, *norms, *filter(is_layer, chain)][-1]


def _effect(before: Network, after: Network, rows: Rows, labels: np.ndarray | None) -> Effect:
    classes, notes = true_classes(before, labels)
    largest, moved, size = 0.0, 0.0, 0.0
    for start in range(0, len(rows), before.batch_size):
        part = slice(start, start + before.batch_size)
        old, new = (net(finite_rows(rows[part], start)) for net in (before, after))
        changes = np.linalg.norm(new - old, axis=1)
        largest = max(largest, changes.max())
        moved += changes @ changes
        size += (old**2).sum()
    relative = float(np.sqrt(moved / size)) if size else 0.0
    earlier, later = (_accuracy(net, rows, classes) for net in (before, after))
    return Effect(float(largest), relative, earlier, later, tuple(notes))


def _accuracy(net: Network, rows: Rows, classes: np.ndarray | None) -> float | None:
    if classes is None:
        return None
    scores, right = deciding_part(net), 0
    assert scores.decision is not None
    for start in range(0, len(rows), net.batch_size):
        part = slice(start, start + net.batch_size)
        right += int((scores.decision.classes_of(scores(rows[part])) == classes[part]).sum())
    return right / len(rows)

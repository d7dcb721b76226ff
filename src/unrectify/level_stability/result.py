"""A rescaled network, with an account of what the rescaling changed."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.graph.arrays import Rows, finite_rows
from unrectify.graph.data_sets import DataSet
from unrectify.graph.decisions.labels import true_classes
from unrectify.graph.network import Network
from unrectify.graph.prediction_errors import errors_on
from unrectify.graph.scores import deciding_part
from unrectify.level_stability.conditions import SLACK
from unrectify.level_stability.measuring import Measured
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

_EFFECT_LABELS = {
    "largest_change": "Largest change of an output",
    "relative_change": "Change relative to the outputs",
    "changed_classes": "Samples whose class changed",
    "accuracy_before": "Accuracy before",
    "accuracy_after": "Accuracy after",
    "rmse_before": "RMSE before",
    "rmse_after": "RMSE after",
}


@dataclass(frozen=True)
class LevelChange:
    """The sum of a level's norms before and after, each measured on the network itself."""

    level: int
    before: float
    after: float

    @property
    def factor(self) -> float:
        return 1.0 if self.after == self.before else self.after / self.before

    @property
    def is_met(self) -> bool:
        return self.after <= 1 + SLACK


@dataclass(frozen=True)
class Effect:
    """How far the outputs moved on the samples, in ℓ2, and what became of classes or errors."""

    largest_change: float
    relative_change: float
    changed_classes: int | None
    accuracy_before: float | None
    accuracy_after: float | None
    rmse_before: float | None
    rmse_after: float | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Stabilized(Network, Presentable):
    """A network with rescaled weights, and an account of what that changed.

    Its scores, which are its outputs before any output activation, are ``factor`` times the old
    ones. That is None if the biases were left alone. ``obstacle`` names the node that kept levels
    from the condition, and ``inserted`` the new nodes that shrink arcs without weights.
    """

    changes: tuple[LevelChange, ...] = ()
    effect: Effect | None = None
    factor: float | None = None
    obstacle: str | None = None
    inserted: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(cls, net: Network, **account: Any) -> "Stabilized":
        fields = {field.name: getattr(net, field.name) for field in dataclasses.fields(Network)}
        return cls(**fields, **account)

    @property
    def unfixable(self) -> tuple[int, ...]:
        """The levels that still break the condition."""
        return tuple(change.level for change in self.changes if not change.is_met)

    def summary(self) -> Summary:
        summary = Summary("Rescaled weights", notes=list(self.remarks))
        if self.factor is not None:
            summary.add("factor", "Scores times", self.factor, Status.EXACT)
            summary.add("inserted", "Factors added to arcs without weights", self.inserted)
            summary.add("obstacle", "Node in the way", self.obstacle)
        summary.add("unfixable", "Levels that still break the condition", self.unfixable)
        for key, label in _EFFECT_LABELS.items():
            if (value := getattr(self.effect, key, None)) is not None:
                summary.add(key, label, value, Status.SAMPLED)
        summary.notes += self.effect.notes if self.effect else ()
        columns = [
            Field("level", "Level"),
            Field("before", "Sum before", Status.PROVEN, +1),
            Field("factor", "Times"),
            Field("after", "Sum after", Status.PROVEN, +1),
            Field("is_met", "Condition met", Status.PROVEN),
        ]
        summary.tables.append(Table.of("levels", columns, self.changes))
        return summary


def level_changes(before: Measured, after: Network, norm: str) -> tuple[LevelChange, ...]:
    """A factor inside a group activation parts it into more levels, which have no earlier sum."""
    old = itertools.chain(before.sums(norm), itertools.repeat(math.nan))
    pairs = enumerate(zip(old, Measured(after).sums(norm)), 1)
    return tuple(LevelChange(level, *sums) for level, sums in pairs)


def effect_of(before: Network, after: Network, data: DataSet) -> Effect:
    rows, (truth, notes) = data.rows, true_classes(before, data.labels)
    largest, moved, size = 0.0, 0.0, 0.0
    for start in range(0, len(rows), before.batch_size):
        part = slice(start, start + before.batch_size)
        old, new = (net(finite_rows(rows[part], start)) for net in (before, after))
        changes = np.linalg.norm(new - old, axis=1)
        largest = max(largest, changes.max())
        moved += changes @ changes
        size += (old**2).sum()
    relative = float(np.sqrt(moved / size)) if size else 0.0
    changed, earlier, later = None, None, None
    if before.decision:
        old, new = _classes(before, rows), _classes(after, rows)
        changed = int((old != new).sum())
        if truth is not None:
            earlier, later = float((old == truth).mean()), float((new == truth).mean())
    errors = _rmse(before, data), _rmse(after, data)
    return Effect(float(largest), relative, changed, earlier, later, *errors, (*data.notes, *notes))


def _rmse(net: Network, data: DataSet) -> float | None:
    errors = errors_on(dataclasses.replace(data, network=net))
    return None if errors is None else float(np.sqrt(np.mean(errors.rmse**2)))


def _classes(net: Network, rows: Rows) -> np.ndarray:
    scores, step = deciding_part(net), net.batch_size
    assert scores.decision is not None
    parts = (scores(rows[start : start + step]) for start in range(0, len(rows), step))
    return np.concatenate([scores.decision.classes_of(values) for values in parts])

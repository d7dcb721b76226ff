"""The bracket on the distance to another class, for one sample or for many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.graph.decisions.decision import Decision
from unrectify.graph.names import Names
from unrectify.robustness.turns import EXACT_GAP
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

_ROWS_SHOWN = 10
_LISTED_INPUTS, _LISTED_VALUES = 16, 10**6  # Of witnesses: in a terminal, and in JSON.


@dataclass(frozen=True, eq=False, repr=False)
class NearestChange(Presentable):
    """No valid input nearer than ``lower`` has another class. ``witness`` has, at ``upper``.

    For a batch, these and ``top_class``, ``witness_class``, ``witness_is_proven`` and ``label``
    have an entry for each sample. Where no witness was found, ``upper`` is ∞, and the witness and
    its class are None for one sample, and NaN and -1 in a batch. ``label`` is the true class.
    ``may_improve`` says whether more seconds could narrow some gap.
    """

    lower: Any
    upper: Any
    witness: Any
    top_class: Any
    witness_class: Any
    witness_is_proven: Any
    label: Any
    norm: float
    is_scaled: bool
    decision: Decision
    notes: tuple[str, ...]
    input_names: Names | None = None
    output_names: Names | None = None
    may_improve: bool = False

    plot = late(
        "views.robustness_plot:draw_robustness",
        "Draw certified accuracy against radius, and save it if a ``path`` is given.",
    )

    @property
    def exact(self) -> Any:
        """Whether the two ends agree to four digits, or the class provably never changes."""
        ends_meet = self.upper <= self.lower * (1 + EXACT_GAP)
        return ends_meet & (self.witness_is_proven | (self.upper == math.inf))

    @property
    def distance_name(self) -> str:
        return f"{'scaled ' if self.is_scaled else ''}{'ℓ2' if self.norm == 2 else 'ℓ∞'}"

    @property
    def share_name(self) -> str:
        return "Certified accuracy" if self._has_labels else "Share that keeps its class"

    def certified_accuracy(self, radius: Any) -> tuple[Any, Any]:
        """Two bounds on the share of samples that are right at every input within ``radius``.

        Without labels, every sample counts as right. ``radius`` may be an array.
        """
        is_right = np.atleast_1d(self.top_class == self.label if self._has_labels else True)
        lower, upper = (np.sort(np.where(is_right, end, -1)) for end in (self.lower, self.upper))
        # Within a radius of 0 there is only the sample, even if nothing else is proven.
        radius = np.asarray(radius, np.float64)
        below = np.searchsorted(lower, np.where(radius == 0, -0.5, radius), "right")
        above = np.searchsorted(upper, radius, "right")
        return (len(lower) - below) / len(lower), (len(upper) - above) / len(upper)

    @property
    def _has_labels(self) -> bool:
        return self.label is not None

    @property
    def _upper_status(self) -> Status:
        is_backed = self.witness_is_proven | (self.upper == math.inf)
        return Status.PROVEN if np.all(is_backed) else Status.SAMPLED

    def __repr__(self) -> str:
        if np.ndim(self.lower):
            return f"NearestChange({len(self.lower):,} samples, {self.exact.sum():,} exact)"
        return f"NearestChange({self.lower:.6g}, {self.upper:.6g})"

    def summary(self, numbers: Sequence[int] | None = None) -> Summary:
        """``numbers`` are those of a batch's samples, if they are not counted from 0."""
        summary = Summary(f"Nearest change of class, {self.distance_name}", notes=list(self.notes))
        summary.add("decision", "Decision", self.decision.rule_with(self.output_names))
        summary.details = {"norm": self.norm}
        summary.name(self.input_names)
        if not np.ndim(self.lower):
            self._add_one(summary)
            return summary
        self._add_batch(summary)
        table = self.table(numbers)
        nearest = np.lexsort([self.lower, self.upper])[:_ROWS_SHOWN]
        summary.tables.append(Table("nearest", table.columns, [table.rows[i] for i in nearest]))
        if len(table.rows) > _ROWS_SHOWN:
            summary.notes.append(
                f"The last table has the {_ROWS_SHOWN} samples nearest to a change."
            )
        keys = [column.key for column in table.columns]
        summary.details["rows"] = rows = [dict(zip(keys, row)) for row in table.rows]
        if self.witness.size <= _LISTED_VALUES:
            for row, upper, witness in zip(rows, self.upper, self.witness):
                row["witness"] = witness if upper < math.inf else None
        return summary

    def table(self, numbers: Sequence[int] | None = None) -> Table:
        """A line for each sample of a batch, with these ``numbers`` or counted from 0."""

        def names(classes: np.ndarray) -> list[Any]:
            return [self._name(number) for number in classes]

        columns: dict[Field, Any] = {Field("sample", "Sample"): numbers or range(len(self.lower))}
        if self._has_labels:
            columns[Field("label", "Label")] = names(self.label)
        columns |= {
            Field("class", "Class", Status.EXACT): names(self.top_class),
            Field("lower", "Stays within", Status.PROVEN, -1): self.lower.tolist(),
            Field("upper", "Changes within", self._upper_status, +1): self.upper.tolist(),
            Field("witness_class", "To the class"): names(self.witness_class),
            Field("exact", "Ends meet"): self.exact.tolist(),
        }
        return Table("rows", list(columns), list(zip(*columns.values())))

    def _name(self, number: int | None) -> Any:
        if number is None or number < 0:
            return None
        return int(number) if self.decision.names is None else self.decision.names[number]

    def _add_one(self, summary: Summary) -> None:
        summary.add("class", "Class", self._name(self.top_class), Status.EXACT)
        if self._has_labels:
            summary.add("label", "Label", self._name(self.label))
        summary.add("lower", "It stays within", self.lower, Status.PROVEN, -1)
        summary.add("upper", "It changes within", self.upper, self._upper_status, +1)
        summary.add("exact", "The two ends meet", self.exact)
        summary.add("witness_class", "The witness's class", self._name(self.witness_class))
        if self.witness is None or len(self.witness) <= _LISTED_INPUTS:
            summary.add(
                "witness", "Witness", self.witness, every_digit=True, names=self.input_names
            )
        else:
            summary.details["witness"] = self.witness

    def _add_batch(self, summary: Summary) -> None:
        lower, upper, status = self.lower, self.upper, self._upper_status
        with np.errstate(all="ignore"):
            ratios = np.where(lower == upper, 1, upper / lower)
        summary.add("samples", "Samples", len(lower))
        if self._has_labels:
            summary.add("accuracy", "Accuracy", self.certified_accuracy(0)[0], Status.EXACT)
        summary.add("exact", "Samples whose two ends meet", int(self.exact.sum()))
        summary.add(
            "median_lower", "Median distance, at least", np.median(lower), Status.PROVEN, -1
        )
        summary.add("median_upper", "and at most", np.median(upper), status, +1)
        summary.add("median_ratio", "Median of upper / lower", np.median(ratios), side=+1)
        columns = [
            Field("radius", "Radius"),
            Field("lower", f"{self.share_name}, at least", Status.PROVEN, -1),
            Field("upper", "At most", status, +1),
        ]
        radii = self._round_radii()
        rows = list(zip(radii, *self.certified_accuracy(radii)))
        summary.tables.append(Table("certified_accuracy", columns, rows))

    def _round_radii(self) -> list[float]:
        """Up to six radii of the form 1, 2 or 5 times a power of ten, that span most distances."""
        ends = np.concatenate([self.lower, self.upper])
        if not len(ends := ends[(ends > 0) & (ends < math.inf)]):
            return []
        top = np.quantile(ends, 0.95)
        powers = range(math.floor(math.log10(top)) - 2, math.floor(math.log10(top)) + 1)
        radii = [float(f"{digit}e{power}") for power in powers for digit in (1, 2, 5)]
        return [radius for radius in radii if radius <= top][-6:]

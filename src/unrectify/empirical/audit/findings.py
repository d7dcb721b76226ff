"""The result of an audit."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

THRESHOLD = 1.0
_COLUMNS = (
    Field("kind", "Finding"),
    Field("samples", "Samples"),
    Field("at", "At t", every_digit=True),
    Field("output", "Output"),
    Field("value", "Value", Status.EXACT),
    Field("expected", "Expected", Status.EXACT),
    Field("score", "Score", Status.SAMPLED),
    Field("status", "Profile"),
)


class Kind(StrEnum):
    DEPARTURE = "departure"
    SLOPE = "slope"
    COLLAPSE = "class collapse"


@dataclass(frozen=True, eq=False)
class Finding(Presentable):
    """One chord: from ``samples[0]`` to ``samples[1]``, or to the midpoint of two further ones.

    At ``input``, the output number ``output`` is ``value``, where the straight line between the
    ends gives ``expected``. ``t`` and ``profile`` hold that output along the chord, or for a
    collapse the class's margin.
    """

    kind: Kind
    score: float
    samples: tuple[int, ...]
    input: np.ndarray
    at: float
    output: int
    value: float
    expected: float
    t: np.ndarray
    profile: np.ndarray
    status: Status

    plot = late("views.audit_plot:draw_findings", "Draw the profile, to a path if given.")

    @property
    def route(self) -> str:
        start, *ends = self.samples
        goal = f"sample {ends[0]}" if len(ends) == 1 else "the midpoint of {} and {}".format(*ends)
        return f"from sample {start} to {goal}"

    def summary(self) -> Summary:
        return Summary("Finding", [(column, getattr(self, column.key)) for column in _COLUMNS])


@dataclass(frozen=True, eq=False)
class Audit(Presentable):
    """``covered`` of the distinct ``samples`` had their chords probed, and ``traced`` of the
    ``chords`` were followed exactly. ``collapses`` is None unless classes were checked.
    """

    parts: dict[str, float]
    findings: tuple[Finding, ...]
    samples: int
    covered: int
    chords: int
    traced: int
    collapses: int | None
    notes: tuple[str, ...]

    @property
    def score(self) -> float:
        """The largest of the three ``parts``."""
        return max(self.parts.values())

    @property
    def flagged(self) -> bool:
        return self.score > THRESHOLD

    @property
    def verdict(self) -> str:
        if not self.flagged:
            return "Not flagged: the outputs vary no more between the samples than at them"
        worst = self.findings[0]
        return (
            f"Flagged: on the way {worst.route}, output {worst.output} reaches {worst.value:.6g}, "
            f"where a straight line gives {worst.expected:.6g}"
        )

    def __repr__(self) -> str:
        return f"Audit(flagged={self.flagged}, score={self.score:.3g})"

    plot = late("views.audit_plot:draw_findings", "Draw the worst findings, to a path if given.")

    def summary(self) -> Summary:
        summary = Summary("Audit", notes=list(self.notes))
        summary.details = {"flagged": self.flagged, "parts": self.parts}
        summary.add("verdict", "Verdict", self.verdict, Status.SAMPLED)
        summary.add("score", f"Score (flagged above {THRESHOLD:g})", self.score, Status.SAMPLED)
        part = max(self.parts, key=lambda name: self.parts[name])
        summary.add("decisive", "Test that set the score", part.replace("_", " "))
        summary.add("samples", "Distinct samples", self.samples)
        summary.add("covered", "Samples covered", self.covered)
        summary.add("chords", "Chords between samples probed", self.chords)
        summary.add("traced", "Chords traced exactly", self.traced)
        if self.collapses is not None:
            summary.add("collapses", "Chords with a class collapse", self.collapses, Status.SAMPLED)
        summary.tables.append(Table.of("findings", _COLUMNS, self.findings))
        summary.details["inputs"] = [finding.input for finding in self.findings]
        return summary

"""The result of an audit."""

from dataclasses import dataclass

import numpy as np

from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

THRESHOLD = 1.0


@dataclass(frozen=True, eq=False)
class Finding:
    """One chord: from ``samples[0]`` to ``samples[1]``, or to the midpoint of two further ones.

    ``kind`` is "departure", "slope" or "class collapse". At ``input``, the output number ``output``
    is ``value``, where the straight line between the ends gives ``expected``. ``t`` and ``profile``
    hold that output along the chord; for a collapse they hold the class's margin.
    """

    kind: str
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

    plot = late("views.curves:draw_finding", "Draw the profile, to a path if given.")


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
        if self.flagged:
            return "Flagged: between its samples the network does what they give no reason for"
        return "Not flagged: between its samples the network is no wilder than at them"

    def __repr__(self) -> str:
        return f"Audit(flagged={self.flagged}, score={self.score:.3g})"

    plot = late("views.curves:draw_audit", "Draw the findings' profiles, to a path if given.")

    def summary(self) -> Summary:
        summary = Summary(
            "Audit", notes=list(self.notes), details={"flagged": self.flagged, "parts": self.parts}
        )
        summary.add("verdict", "Verdict", self.verdict, Status.SAMPLED)
        summary.add("score", f"Score (flagged above {THRESHOLD:g})", self.score, Status.SAMPLED)
        part = max(self.parts, key=lambda name: self.parts[name])
        summary.add("decisive", "Set by the test", part.replace("_", " "))
        summary.add("samples", "Distinct samples", self.samples)
        summary.add("covered", "Samples covered", self.covered)
        summary.add("chords", "Chords probed", self.chords)
        summary.add("traced", "Chords traced exactly", self.traced)
        if self.collapses is not None:
            summary.add(
                "collapses", "Chords where a class collapses", self.collapses, Status.SAMPLED
            )
        labels = {"kind": "Finding", "samples": "Samples", "at": "At t", "output": "Output"}
        columns = [Field(key, label, every_digit=key == "at") for key, label in labels.items()]
        columns += [Field(key, key.capitalize(), Status.EXACT) for key in ("value", "expected")]
        columns += [Field("score", "Score", Status.SAMPLED), Field("status", "Profile")]
        summary.tables.append(Table.of("findings", columns, self.findings))
        summary.details["inputs"] = [finding.input for finding in self.findings]
        return summary

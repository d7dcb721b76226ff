"""The result of an audit, and what it says in words."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from unrectify.support.encoding import printable
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary, Table

THRESHOLD = 1.0
NARROW = 0.04  # Of the way between two samples.
_ENOUGH, _ENOUGH_PROBED_SHARE = 50, 0.01
_COLUMNS = (
    Field("kind", "What happens"),
    Field("samples", "Between samples"),
    Field("at", "Share of the way"),
    Field("output", "Output"),
    Field("name", "What is measured"),
    Field("value", "Value there", Status.EXACT),
    Field("expected", "A straight line gives", Status.EXACT),
    Field("score", "Score", Status.SAMPLED),
    Field("status", "Path"),
)


class Kind(StrEnum):
    SPIKE = "spike on a sample"
    DEPARTURE = "dip or bump"
    SLOPE = "steep turn"
    COLLAPSE = "class collapse"


@dataclass(frozen=True, eq=False)
class Finding(Presentable):
    """One path: from ``samples[0]`` to ``samples[1]``, or to the midpoint of two further ones.

    At ``input``, the share ``at`` of the way, the output number ``output`` is ``value``, where the
    straight line between the ends gives ``expected``. ``t`` and ``profile`` hold that output along
    the path, or for a collapse the class's lead, and ``name`` says which. ``classes`` are those of
    the nearer sample and of ``input``, if they differ.
    """

    kind: Kind
    score: float
    samples: tuple[int, ...]
    input: np.ndarray
    at: float
    output: int
    name: str
    value: float
    expected: float
    classes: tuple[str, str] | None
    t: np.ndarray
    profile: np.ndarray
    status: Status

    plot = late("views.audit_plot:draw_finding", "Draw the path's outputs, to a file if given.")

    @property
    def ends(self) -> tuple[str, str]:
        """The two ends of the path, in words."""
        start, *ends = self.samples
        goal = f"sample {ends[0]}" if len(ends) == 1 else "the midpoint of {} and {}".format(*ends)
        return f"sample {start}", goal

    @property
    def place(self) -> str:
        if len(self.samples) == 2:
            return "between samples {} and {}".format(*sorted(self.samples))
        return "between {} and {}".format(*self.ends)

    @property
    def wall(self) -> float:
        """Over what share of the way from ``at`` the mean slope is half its steepest, or more."""
        offsets, trend = self.t - self.at, self.profile[-1] - self.profile[0]
        rises = (self.profile - self.value - trend * offsets)[offsets != 0]
        offsets = np.abs(offsets[offsets != 0])
        slopes = np.abs(rises) / offsets
        return float(offsets[slopes >= slopes.max() / 2].max())

    @property
    def event(self) -> str:
        """What happens there, such as "output falls from 27 to 0"."""
        end = 0 if self.at <= 0.5 or len(self.samples) > 2 else -1
        start, departure = float(self.profile[end]), self.value - self.expected
        # The plain fall or rise would mislead where a trend makes up much of it, or hides it.
        if departure and 0.5 < (self.value - start) / departure < 2:
            verb = "falls" if departure < 0 else "rises"
            move = "{} from {} to {}".format(verb, *_told_apart(start, self.value))
            if self.kind is Kind.SPIKE:
                move += f" within {_percentage(self.at)} of the way from {self.ends[0]}"
        else:
            values = _told_apart(self.value, self.expected)
            move = "reaches {}, where a straight line gives {}".format(*values)
        if self.kind is not Kind.SPIKE and self.wall < NARROW:
            move += f", with a jump that takes only {_percentage(self.wall)} of the way"
        change = (
            ", and the class changes from {} to {}".format(*self.classes) if self.classes else ""
        )
        return printable(f"{self.name} {move}{change}")

    def summary(self) -> Summary:
        return Summary("Finding", [(column, getattr(self, column.key)) for column in _COLUMNS])


@dataclass(frozen=True, eq=False)
class Audit(Presentable):
    """Of the distinct ``samples``, so many were ``screened``, and ``covered`` were probed.

    ``traced`` of the ``chords``, the paths examined, were followed exactly. ``spikes`` counts the
    samples found to sit on one. ``collapses`` is None unless classes were checked. A verdict needs
    ``needed`` samples. ``fit`` is what the labels show of a flagged network, as a clause. Samples
    that there was no time or room to read count as distinct.
    """

    parts: dict[str, float]
    findings: tuple[Finding, ...]
    samples: int
    needed: int
    screened: int
    covered: int
    chords: int
    traced: int
    spikes: int
    collapses: int | None
    fit: str | None
    notes: tuple[str, ...]

    @property
    def score(self) -> float:
        """The largest of the ``parts``."""
        return max(self.parts.values())

    @property
    def flagged(self) -> bool:
        return self.score > THRESHOLD

    @property
    def inconclusive(self) -> bool:
        """Whether nothing was found, but on too few samples for that to mean much."""
        is_short = (
            self.screened < self.samples / 2
            or self.covered < _ENOUGH_PROBED_SHARE * self.samples
            or min(self.covered, self.chords) < enough_of(self.samples)
        )
        return not self.flagged and (is_short or self.samples < self.needed)

    @property
    def verdict(self) -> str:
        """The result in whole sentences, for a reader who knows nothing of the method."""
        if self.flagged:
            return self._warning()
        if self.samples < self.needed:
            return (
                f"The audit is inconclusive: it found nothing alarming, but {self.samples} "
                f"distinct samples are too few to judge. Give at least {self.needed}."
            )
        extent = (
            f"screened {self._share(self.screened)} distinct samples, probed {self.covered:,} "
            f"and traced {self.traced:,} path{'s' * (self.traced != 1)} between them exactly"
        )
        if self.inconclusive:
            return (
                f"The audit is inconclusive: it found nothing alarming, but it only {extent}. "
                "Allow more seconds."
            )
        return f"The audit found no alarming spike or dip at or between the samples: it {extent}."

    def _share(self, count: int) -> str:
        return f"all {count:,}" if count == self.samples else f"{count:,} of {self.samples:,}"

    def _warning(self) -> str:
        worst = self.findings[0]
        opening = f"It {self.fit}, but {worst.place} its"
        if not self.fit:
            opening = f"B{worst.place[1:]} the network's"
        text = f"{opening} {worst.event}."
        if self.parts["widespread"] > THRESHOLD:
            return f"{text} Most of the samples examined show the same pattern."
        return text + f" At least {self.spikes:,} samples sit on such spikes." * (self.spikes > 1)

    def __repr__(self) -> str:
        doubt = ", inconclusive=True" * self.inconclusive
        return f"Audit(flagged={self.flagged}{doubt}, score={self.score:.3g})"

    plot = late("views.audit_plot:draw_audit", "Draw the worst finding, to a file if given.")

    def summary(self) -> Summary:
        summary = Summary("Audit", notes=list(self.notes))
        summary.details = {
            "inconclusive": self.inconclusive,
            "parts": self.parts,
            "inputs": [finding.input for finding in self.findings],
        }
        summary.add("verdict", "Verdict", self.verdict, Status.SAMPLED)
        summary.add("flagged", "Flagged for spikes or dips", self.flagged, Status.SAMPLED)
        label = f"Score (ordinary networks stay under {THRESHOLD:g})"
        summary.add("score", label, self.score, Status.SAMPLED)
        summary.add("samples", "Distinct samples", self.samples)
        summary.add("screened", "Samples screened by a quick test", self.screened)
        summary.add("covered", "Samples probed towards a neighbour", self.covered)
        summary.add("spikes", "Samples found on a narrow spike", self.spikes, Status.SAMPLED)
        summary.add("chords", "Paths between neighbours examined", self.chords)
        summary.add("traced", "Paths traced exactly", self.traced)
        if self.collapses is not None:
            label = "Paths within a class that all but leave it"
            summary.add("collapses", label, self.collapses, Status.SAMPLED)
        summary.tables.append(Table.of("findings", _COLUMNS, self.findings))
        if self.findings and not self.flagged:
            summary.notes.insert(0, "The table has the worst paths seen. None is cause for alarm.")
        return summary


def enough_of(samples: int) -> float:
    """How many probes or chords it takes to speak for so many samples."""
    return min(_ENOUGH, samples / 2)


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """Two numbers, rounded to the third digit of their difference."""
    places = 2 - math.floor(math.log10(abs(first - second) or abs(first) or 1))
    return f"{round(first, places) + 0.0:,.15g}", f"{round(second, places) + 0.0:,.15g}"


def _percentage(share: float) -> str:
    """Rounded up to one digit, or to a whole number."""
    percent = round(100 * share, 4 - math.floor(math.log10(100 * share)))
    places = max(0, -math.floor(math.log10(percent)))
    return f"{math.ceil(round(percent * 10**places, 6)) / 10**places:.{places}f}%"

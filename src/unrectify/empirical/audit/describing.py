"""From the worst chords to findings, with the names of the user's outputs and classes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from unrectify.empirical.audit.findings import Finding, Kind
from unrectify.empirical.audit.scoring import TESTS, Judge, Record
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network
from unrectify.support.summary import Status

FINDINGS, _COLLAPSES = 4, 2  # How many of each are shown.
_ROUNDING = 1e-3  # A finding that scores less is no departure at all.
_COLLAPSED = 0.05  # Of the smaller margin at the two ends.


def classes_to_check(
    net: Network, scores: Network, labels: np.ndarray | None, notes: list[str]
) -> tuple[Decision | None, np.ndarray | None]:
    """The decision on the scores if it is worth speaking of classes, and any labels that fit it.

    A decision that is only assumed may belong to a regression. It counts if the labels could be
    its classes or, without labels, if the network has an output activation.
    """
    if net.decision is None:
        return None, None
    fit = labels is not None and len(np.unique(labels)) <= net.decision.count
    if net.decision.assumed and not (scores is not net if labels is None else fit):
        return None, None
    if net.decision.assumed and scores is net and net.output_size == 1 and _are_measured(labels):
        return None, None
    if scores.decision is None:
        notes.append("The decision cannot be stated on the scores, so no collapse was looked for.")
        return None, None
    if labels is not None and not fit:
        notes.append("The labels were left out: they take more values than there are classes.")
    notes += net.decision.notes
    if labels is None or not fit:
        return scores.decision, None
    return _named_after(scores.decision, labels), labels


def _are_measured(labels: np.ndarray | None) -> bool:
    """Whether these are numbers, and none of the usual pairs for two classes."""
    if labels is None or labels.dtype.kind not in "iuf":
        return False
    return np.unique(labels).tolist() not in ([0, 1], [-1, 1], [1, 2])


def _named_after(decision: Decision, labels: np.ndarray) -> Decision:
    """Classes without names take those of their labels, such as -1 and 1."""
    values = np.unique(labels)
    if decision.names or len(values) < decision.count:
        return decision
    numbers, _ = decision.match(values)
    names = [
        repr(v).removesuffix(".0") if isinstance(v, float) else str(v) for v in values.tolist()
    ]
    return decision.replace(names=[names[position] for position in np.argsort(numbers)])


def _distinct(records: Iterable[Record]) -> list[Record]:
    """The first record of each chord. One that starts on a spike may repeat another."""
    firsts: dict[frozenset, Record] = {}
    for record in records:
        firsts.setdefault(record.chord.key, record)
    return list(firsts.values())


@dataclass(frozen=True, eq=False)
class Describer:
    """``scores`` is ``net`` without its output activation, and ``test`` is the one to explain."""

    net: Network
    scores: Network
    decision: Decision | None
    labels: np.ndarray | None
    judge: Judge
    test: str

    def findings(self, records: list[Record]) -> tuple[tuple[Finding, ...], int | None]:
        """The findings on sorted records, and the number of collapses if there are classes."""
        worst = [record for record in records[:FINDINGS] if record.worst[self.test] > _ROUNDING]
        findings = tuple(map(self._excursion, _distinct(worst)))
        if not self.decision:
            return findings, None
        collapsed = _distinct(filter(self._is_collapsed, records))
        return (*findings, *map(self._collapse, collapsed[:_COLLAPSES])), len(collapsed)

    def _excursion(self, record: Record) -> Finding:
        """Where the chord leaves the straight line in the way that the test objects to."""
        profile = record.profile
        if self.test == "spike" and record.spike:
            kind, output = Kind.SPIKE, record.spike.output
            stop = profile.farthest(output, record.spike.radius)
        else:
            ratios = TESTS[self.test](self.judge, record)
            is_slope, output = map(int, np.unravel_index(ratios.argmax(), ratios.shape))
            kind = Kind.SLOPE if is_slope else Kind.DEPARTURE
            stop = profile.farthest(output)
            stop = profile.sharpest(output, self.judge.noise) if is_slope else stop
        return self._finding(
            kind, record, output, self._name(output), profile.values[:, output], stop
        )

    def _is_collapsed(self, record: Record) -> bool:
        """Whether it joins two samples of one class, whose lead all but vanishes on the way."""
        start, end, *others = record.chord.start, *record.chord.ends
        if others or (self.labels is not None and self.labels[start] != self.labels[end]):
            return False
        _, lead = self._lead(record)
        return bool(lead[-1] > 0 and lead.min() < _COLLAPSED * min(lead[0], lead[-1]))

    def _collapse(self, record: Record) -> Finding:
        assert self.decision
        number, lead = self._lead(record)
        output, name = self.decision.output_of(number), f"lead of {self._class(number)}"
        return self._finding(Kind.COLLAPSE, record, output, name, lead, int(lead.argmin()))

    def _lead(self, record: Record) -> tuple[int, np.ndarray]:
        """The class at the start, and by how much it leads at each stop.

        The lead is concave between two stops, so its least value is at one.
        """
        assert self.decision
        values = record.profile.values
        number, scores = int(self.decision.classes_of(values[0])), self.decision.scores(values)
        return number, scores[:, number] - np.delete(scores, number, 1).max(1)

    def _class(self, number: int) -> str:
        assert self.decision
        return f"class {self.decision.name_of(number)}"

    def _name(self, output: int) -> str:
        """What to call an output of the scores, after the word "its"."""
        decision = self.decision
        if decision and decision.threshold is None and output in decision.outputs:
            return f"score for {self._class(decision.outputs.index(output))}"
        if self.scores.output_names:
            return f"output {self.scores.output_name(output)}"
        noun = "output" if self.scores is self.net else "raw output"
        return noun if self.scores.output_size == 1 else f"{noun} {self.scores.output_name(output)}"

    def _finding(
        self, kind: Kind, record: Record, output: int, name: str, curve: np.ndarray, stop: int
    ) -> Finding:
        chord, t = record.chord, record.profile.t
        at, classes = float(t[stop]), None
        if self.decision:
            end = 0 if at <= 0.5 or len(chord.ends) > 1 else -1
            before, after = self.decision.classes_of(record.profile.values[[end, stop]]).tolist()
            if before != after:
                classes = self.decision.name_of(before), self.decision.name_of(after)
        return Finding(
            kind=kind,
            score=record.worst[self.test],
            samples=(chord.start, *chord.ends),
            input=chord.at(t[stop : stop + 1])[0],
            at=at,
            output=output,
            name=name,
            value=float(curve[stop]),
            expected=float(curve[0] + at * (curve[-1] - curve[0])),
            classes=classes,
            t=t,
            profile=curve,
            status=Status.EXACT if record.profile.is_exact else Status.SAMPLED,
        )

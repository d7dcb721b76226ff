"""The audit: whether a network behaves between its samples as it does at them."""

from typing import Any

import numpy as np

from unrectify.empirical.audit.chords import Neighbourhoods
from unrectify.empirical.audit.findings import THRESHOLD, Audit, Finding, Kind
from unrectify.empirical.audit.profiles import probe, sample_densely, trace
from unrectify.empirical.audit.scoring import TESTS, Judge, Record, scores_by_test
from unrectify.graph.arrays import as_samples, finite_rows
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network, check_network
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear
from unrectify.support.budget import Budget
from unrectify.support.errors import DataError
from unrectify.support.sizes import STORED_VALUES, batch_length
from unrectify.support.summary import Status
from unrectify.support.torch_modes import in_plain_torch

# Each is a share of what is left when that stage starts.
_SEARCH_SHARE = 0.95  # The rest is for gathering the findings.
_SURVEY_SHARE, _ALL_CHORDS_SHARE, _CHORD_SHARE = 0.4, 0.85, 0.5
_FINDINGS, _COLLAPSES = 4, 2
_BATCH_WORK = 2_000_000  # The samples in a batch, times the network's multiply-adds.
_ROUNDING = 1e-3  # A finding that scores less is no departure at all.
_COLLAPSED = 0.05  # Of the smaller margin at the two ends.
_TREND_SAMPLES = 1000


@in_plain_torch
def audit(
    net: Network, samples: Any, labels: Any = None, *, seconds: float | Budget = 20, seed: int = 0
) -> Audit:
    """Look for spikes and collapses of ``net`` between neighbouring ``samples``.

    It takes at most about ``seconds``, and covers the samples in an order that ``seed`` sets.
    ``labels`` only say which samples share a class. The outputs are taken before any output
    activation, whose saturation would look like spikes.
    """
    check_network(net)
    rows, tags = as_samples(samples, labels, net.input_shape)
    scores = scores_of(net)
    is_traceable = is_piecewise_linear(scores)
    budget = Budget.of(seconds).share(_SEARCH_SHARE)
    places = Neighbourhoods(rows, seed)
    records, covered = _survey(scores, places, budget.share(_SURVEY_SHARE))
    fitted = int(np.clip(1000 * _BATCH_WORK / net.cost, 2, _TREND_SAMPLES))
    judge = Judge(scores, finite_rows(rows[places.members[places.order[:fitted]]]), records)
    test = "widespread"
    # The second round follows the chords that will be shown, if the first did not reach them.
    for share, count in ((_ALL_CHORDS_SHARE, len(records)), (1.0, _FINDINGS)):
        records.sort(key=lambda record: -record.worst[test])
        _follow(scores, records[:count], judge, budget.share(share), is_traceable)
        parts = scores_by_test(records)
        decisive = max(parts, key=lambda name: parts[name])
        test = decisive if parts[decisive] > THRESHOLD else "isolated"
    records.sort(key=lambda record: -record.worst[test])
    traced = sum(record.profile.is_exact for record in records)

    findings = [_excursion(record, TESTS[test](judge, record)) for record in records[:_FINDINGS]]
    findings = [finding for finding in findings if finding.score > _ROUNDING]
    collapses = None
    notes = ["The outputs are taken before the output activation."] * (scores is not net)
    decision, classes = _classes_to_check(net, scores, tags, notes)
    if decision:
        found = [f for record in records if (f := _collapse(record, decision, classes, test))]
        findings, collapses = findings + found[:_COLLAPSES], len(found)
    if traced < len(records):
        reason = "Time ran out" if is_traceable else "The network has smooth parts"
        notes.append(
            f"{reason}, so {len(records) - traced:,} chords were only sampled. A narrow spike "
            "could hide there."
        )
    counts = len(places.members), covered, len(records), traced
    return Audit(parts, tuple(findings), *counts, collapses, tuple(notes))


def _classes_to_check(
    net: Network, scores: Network, labels: np.ndarray | None, notes: list[str]
) -> tuple[Decision | None, np.ndarray | None]:
    """The decision on the scores if collapses are worth looking for, and any labels that fit it.

    A decision that is only assumed may belong to a regression. It counts if the labels could be
    its classes or, without labels, if the network has an output activation.
    """
    if net.decision is None:
        return None, None
    fit = labels is not None and len(np.unique(labels)) <= net.decision.count
    if net.decision.assumed and not (scores is not net if labels is None else fit):
        return None, None
    if scores.decision is None:
        notes.append("The decision cannot be stated on the scores, so no collapse was looked for.")
        return None, None
    if labels is not None and not fit:
        notes.append("The labels were left out: they take more values than there are classes.")
    notes += net.decision.notes
    return scores.decision, labels if fit else None


def _survey(net: Network, places: Neighbourhoods, budget: Budget) -> tuple[list[Record], int]:
    """Probe the chords of as many samples as time and memory allow, in random order."""
    records: list[Record] = []
    step = min(32, batch_length(net.cost, _BATCH_WORK))
    at_once = batch_length(net.cost, 16 * _BATCH_WORK)
    most = STORED_VALUES // (2 * net.input_size + 32 * net.output_size + 200)  # A record's size.
    covered = 0
    while covered < len(places.order):
        if records and (budget.is_spent or len(records) > most):
            break
        anchors = places.order[covered : covered + step]
        chords = places.chords_from(anchors)
        while chords and (budget.step() or not records):
            part, chords = chords[:at_once], chords[at_once:]
            records += [Record(chord, *result) for chord, result in zip(part, probe(net, part))]
        covered += len(anchors)
    if not all(np.isfinite(record.profile.values).all() for record in records):
        raise DataError("The outputs are not finite between some samples. Check the preprocessing.")
    return records, covered


def _follow(
    net: Network, records: list[Record], judge: Judge, budget: Budget, is_traceable: bool
) -> None:
    """Look closer at the chords in turn: exactly, until one proves too long for that."""
    stored = 0
    for record in (record for record in records if not record.profile.is_exact):
        if stored > STORED_VALUES or not budget.step():
            break
        exact = trace(net, record.chord, budget.share(_CHORD_SHARE)) if is_traceable else None
        is_traceable = exact is not None
        if profile := exact or sample_densely(net, record.chord, budget.share(_CHORD_SHARE)):
            record.profile = profile
            judge.rate(record)
        stored += record.profile.values.size


def _excursion(record: Record, ratios: np.ndarray) -> Finding:
    is_slope, output = map(int, np.unravel_index(ratios.argmax(), ratios.shape))
    kind = Kind.SLOPE if is_slope else Kind.DEPARTURE
    stop = int(np.abs(record.profile.departures[:, output]).argmax())
    curve = record.profile.values[:, output]
    return _finding(kind, float(ratios.max()), record, output, curve, stop)


def _finding(
    kind: Kind, score: float, record: Record, output: int, curve: np.ndarray, stop: int
) -> Finding:
    chord, t = record.chord, record.profile.t
    samples, point = (chord.start, *chord.ends), chord.at(t[stop : stop + 1])[0]
    at, value = float(t[stop]), float(curve[stop])
    expected = float(curve[0] + at * (curve[-1] - curve[0]))
    status = Status.EXACT if record.profile.is_exact else Status.SAMPLED
    return Finding(kind, score, samples, point, at, output, value, expected, t, curve, status)


def _collapse(
    record: Record, decision: Decision, labels: np.ndarray | None, test: str
) -> Finding | None:
    """A finding if two samples share a class whose margin all but vanishes between them."""
    chord, values = record.chord, record.profile.values
    first, last = decision.classes_of(values[[0, -1]])
    if first != last or len(chord.ends) > 1:
        return None
    if labels is not None and labels[chord.start] != labels[chord.ends[0]]:
        return None
    # The margin is concave between two stops, so its least value is at one.
    scores, output = decision.scores(values), decision.output_of(first)
    margin = scores[:, first] - np.delete(scores, first, 1).max(1)
    if not margin.min() < _COLLAPSED * min(margin[0], margin[-1]):
        return None
    return _finding(Kind.COLLAPSE, record.worst[test], record, output, margin, int(margin.argmin()))

"""Does the network keep, between its samples, what it shows at them?"""

from collections.abc import Callable
from typing import Any

import numpy as np

from unrectify.empirical.audit.chords import Neighbourhoods
from unrectify.empirical.audit.findings import THRESHOLD, Audit, Finding
from unrectify.empirical.audit.profiles import probe, sample_densely, trace
from unrectify.empirical.audit.scoring import Judge, Record
from unrectify.graph.arrays import as_samples, finite_rows
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network, check_network
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear
from unrectify.regions.partitioning import compile_kernels
from unrectify.support.budget import Budget
from unrectify.support.errors import DataError
from unrectify.support.summary import Status
from unrectify.support.torch_modes import in_plain_torch

_FINDINGS, _COLLAPSES = 4, 2
_BATCH_WORK = 2e6  # Anchors in a batch, times the network's multiply-adds.
_MAX_STORED_VALUES = 1 << 26
_SECONDS_TO_JUDGE = 3e-4  # For each chord.
_ROUNDING = 1e-3  # A finding that scores less is no departure at all.
_COLLAPSED = 0.05  # Of the smaller margin at the two ends.
_TREND_SAMPLES = 1000


@in_plain_torch
def audit(
    net: Network, samples: Any, labels: Any = None, *, seconds: float = 20, seed: int = 0
) -> Audit:
    """Look between neighbouring samples for spikes and collapses, for at most about ``seconds``.

    ``labels`` only say which samples share a class. The outputs are taken before any final softmax
    or sigmoid, whose saturation would look like spikes.
    """
    check_network(net)
    rows, tags = as_samples(samples, labels, net.input_shape)
    scores = scores_of(net)
    is_traceable = is_piecewise_linear(scores)
    if is_traceable:
        compile_kernels()
    budget = Budget.of(seconds).share(0.95)
    places = Neighbourhoods(rows, seed)
    records, covered = _survey(scores, places, budget.share(0.4))
    fitted = int(np.clip(1000 * _BATCH_WORK / net.cost, 2, _TREND_SAMPLES))
    judge = Judge(scores, finite_rows(rows[places.members[places.order[:fitted]]]), records)
    test = judge.widespread
    # The second round follows the chords that will be shown, if the first did not reach them.
    for share, count in ((0.85, len(records)), (1.0, _FINDINGS)):
        records.sort(key=lambda record: -test(record).max())
        until = budget.shifted(-(_SECONDS_TO_JUDGE * len(records))).share(share)
        _follow(scores, [r for r in records[:count] if not r.profile.is_exact], until, is_traceable)
        parts = judge.scores(records)
        decisive = max(parts, key=lambda name: parts[name])
        test = getattr(judge, decisive if parts[decisive] > THRESHOLD else "isolated")
    records.sort(key=lambda record: -test(record).max())
    traced = sum(record.profile.is_exact for record in records)

    findings = [_excursion(record, test(record)) for record in records[:_FINDINGS]]
    findings = [finding for finding in findings if finding.score > _ROUNDING]
    collapses = None
    notes = ["Outputs are taken before the final squashing function."] * (scores is not net)
    if decision := _decision_to_check(net, scores, tags, notes):
        classes = tags if _could_be_classes(tags, decision) else None
        found = [f for record in records if (f := _collapse(record, decision, classes, test))]
        findings, collapses = findings + found[:_COLLAPSES], len(found)
    if traced < len(records):
        reason = "Time ran out" if is_traceable else "The network has smooth parts"
        notes.append(
            f"{reason}, so {len(records) - traced:,} chords were only sampled. A narrow spike "
            "could hide there."
        )
    return Audit(
        parts,
        tuple(findings),
        len(places.members),
        covered,
        len(records),
        traced,
        collapses,
        tuple(notes),
    )


def _could_be_classes(labels: np.ndarray | None, decision: Decision) -> bool:
    return labels is not None and len(np.unique(labels)) <= decision.count


def _decision_to_check(
    net: Network, scores: Network, labels: np.ndarray | None, notes: list[str]
) -> Decision | None:
    """The decision on the scores, if collapses of its classes are worth looking for.

    Every network without a label tail has an assumed decision, so that one counts only with
    labels that could be its classes or, without labels, with an output activation.
    """
    if net.decision is None:
        return None
    fit = _could_be_classes(labels, net.decision)
    if net.decision.assumed and not (scores is not net if labels is None else fit):
        return None
    if scores.decision is None:
        notes.append("The decision cannot be stated on the scores, so no collapse was looked for.")
        return None
    if labels is not None and not fit:
        notes.append("The labels were left out: they take more values than there are classes.")
    notes += net.decision.notes
    return scores.decision


def _survey(net: Network, places: Neighbourhoods, budget: Budget) -> tuple[list[Record], int]:
    """Probe the chords of as many samples as time and memory allow, in random order."""
    records: list[Record] = []
    step, covered = int(np.clip(_BATCH_WORK / net.cost, 1, 32)), 0
    at_once = max(1, int(16 * _BATCH_WORK / net.cost))
    most = _MAX_STORED_VALUES // (2 * net.input_size + 32 * net.output_size + 200)
    while covered < len(places.order) and not (
        records and (budget.is_spent or len(records) > most)
    ):
        anchors = places.order[covered : covered + step]
        chords = places.chords_from(anchors)
        while chords and not (records and budget.is_spent):
            part, chords = chords[:at_once], chords[at_once:]
            records += [Record(chord, *result) for chord, result in zip(part, probe(net, part))]
        covered += len(anchors)
    if not all(np.isfinite(record.profile.values).all() for record in records):
        raise DataError("The outputs are not finite between some samples. Check the preprocessing.")
    return records, covered


def _follow(net: Network, records: list[Record], budget: Budget, is_traceable: bool) -> None:
    """Look closer at the chords in turn: exactly, until one proves too long for that."""
    stored = 0
    for record in records:
        if budget.is_spent or stored > _MAX_STORED_VALUES:
            break
        exact = trace(net, record.chord, budget.share(0.5)) if is_traceable else None
        is_traceable = exact is not None
        if exact or net.cost < 1e7 * budget.seconds_left:
            record.profile = exact or sample_densely(net, record.chord)
        stored += record.profile.values.size


def _excursion(record: Record, ratios: np.ndarray) -> Finding:
    is_slope, output = map(int, np.unravel_index(ratios.argmax(), ratios.shape))
    stop = int(np.abs(record.profile.departures[:, output]).argmax())
    curve = record.profile.values[:, output]
    return _finding(
        "slope" if is_slope else "departure", float(ratios.max()), record, output, curve, stop
    )


def _finding(
    kind: str, score: float, record: Record, output: int, curve: np.ndarray, stop: int
) -> Finding:
    chord, t = record.chord, record.profile.t
    return Finding(
        kind,
        score,
        samples=(chord.start, *chord.ends),
        input=chord.at(t[stop : stop + 1])[0],
        at=float(t[stop]),
        output=output,
        value=float(curve[stop]),
        expected=float(curve[0] + t[stop] * (curve[-1] - curve[0])),
        t=t,
        profile=curve,
        status=Status.EXACT if record.profile.is_exact else Status.SAMPLED,
    )


def _collapse(
    record: Record,
    decision: Decision,
    labels: np.ndarray | None,
    test: Callable[[Record], np.ndarray],
) -> Finding | None:
    """A finding if two samples share a class whose margin all but vanishes between them."""
    chord, values = record.chord, record.profile.values
    first, last = decision.classes_of(values[[0, -1]])
    if (
        first != last
        or len(chord.ends) > 1
        or (labels is not None and labels[chord.start] != labels[chord.ends[0]])
    ):
        return None
    # The margin is concave between two stops, so its least value is at one.
    scores, output = decision.scores(values), decision.output_of(first)
    margin = scores[:, first] - np.delete(scores, first, 1).max(1)
    if not margin.min() < _COLLAPSED * min(margin[0], margin[-1]):
        return None
    return _finding(
        "class collapse", float(test(record).max()), record, output, margin, int(margin.argmin())
    )

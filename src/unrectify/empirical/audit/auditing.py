"""The audit: whether a network behaves between its samples as it does at them."""

from typing import Any

import numpy as np

from unrectify.empirical.audit.batches import batches
from unrectify.empirical.audit.chords import Chord, chord_between, chords_of
from unrectify.empirical.audit.describing import FINDINGS, Describer, classes_to_check
from unrectify.empirical.audit.findings import THRESHOLD, Audit, enough_of
from unrectify.empirical.audit.fit import fit_of
from unrectify.empirical.audit.gauge import Gauge
from unrectify.empirical.audit.neighbours import Neighbourhoods
from unrectify.empirical.audit.probing import Spike, probe
from unrectify.empirical.audit.profiles import SURVEY_INPUTS, sample_densely, survey, trace
from unrectify.empirical.audit.scoring import Judge, Record
from unrectify.empirical.audit.screening import screen
from unrectify.graph.data_sets import data_set
from unrectify.graph.network import Network
from unrectify.graph.scores import scores_of
from unrectify.graph.structure import is_piecewise_linear
from unrectify.support.budget import OPERATIONS_A_SECOND, Budget
from unrectify.support.sizes import STORED_VALUES
from unrectify.support.torch_modes import in_plain_torch

# Each is a share of what is left when that stage starts.
_SEARCH_SHARE = 0.95  # The rest is for gathering the findings.
_READING_SHARE, _SCREENING_SHARE, _PROBING_SHARE = 0.15, 0.6, 0.6
_SURVEY_SHARE, _PICKED_SHARE, _FOLLOWING_SHARE, _CHORD_SHARE = 0.4, 0.2, 0.85, 0.7
_BENT_CHORDS = 8


@in_plain_torch
def audit(
    net: Network, samples: Any, labels: Any = None, *, seconds: float | Budget = 20, seed: int = 0
) -> Audit:
    """Look for spikes and collapses of ``net`` on and between neighbouring ``samples``.

    It screens every sample, probes the most suspicious first, and traces the worst paths exactly.
    That takes at most about ``seconds``, in an order that ``seed`` sets. ``labels``, which may be a
    regressor's targets, say which samples share a class and whether the network fits them. They
    never change the score. The outputs are taken before any output activation, whose saturation
    would look like spikes.
    """
    whole, data = Budget.of(seconds), data_set(net, samples, labels)
    net, rows, scores = data.network, data.rows, scores_of(data.network)
    budget = whole.share(_SEARCH_SHARE)
    places = Neighbourhoods(rows, seed, budget.share(_READING_SHARE))
    gauge = Gauge(scores, places)
    # One chord is always surveyed, which takes seconds on a large network.
    early = budget.shifted(-SURVEY_INPUTS * scores.cost / OPERATIONS_A_SECOND)
    suspicion = screen(gauge, places, early.share(_SCREENING_SHARE))
    probes = probe(gauge, places, suspicion, early.share(_PROBING_SHARE))
    records = _random_records(gauge, places, budget.share(_SURVEY_SHARE))
    count = len(places.members) + len(rows) - places.read
    are_enough = len(records) >= enough_of(count)
    bent = probes.bent[: _BENT_CHORDS if are_enough else 0]
    records += _picked_records(gauge, places, probes.spikes, bent, records, budget)
    judge = Judge(gauge, records, are_enough)
    _follow_the_worst(scores, records, judge, budget)
    parts, test = _sort(records, judge)

    notes = list(data.notes)
    notes += ["The outputs are taken before the output activation."] * (scores is not net)
    decision, classes = classes_to_check(net, scores, data.labels, notes)
    findings, collapses = Describer(net, scores, decision, classes, judge, test).findings(records)
    traced = sum(record.profile.is_exact for record in records)
    if traced < len(records):
        reason = "Time ran out" if is_piecewise_linear(scores) else "The network has smooth parts"
        notes.append(
            f"{reason}, so {len(records) - traced:,} of the paths were only sampled. A narrow "
            "spike away from the samples could hide there."
        )
    is_flagged = max(parts.values()) > THRESHOLD
    return Audit(
        parts=parts,
        findings=findings,
        samples=count,
        needed=_samples_needed(places),
        screened=max(len(suspicion), len(probes.bent)),
        covered=len(probes.bent),
        chords=len(records),
        traced=traced,
        spikes=sum(spike.score > THRESHOLD for spike in probes.spikes),
        collapses=collapses,
        fit=fit_of(data, scores, decision, whole) if is_flagged else None,
        notes=tuple(notes),
    )


def _samples_needed(places: Neighbourhoods) -> int:
    """Fewer cannot show what is usual: eight for each input that varies, up to 30."""
    return min(30, 8 * places.varying)


def _random_records(gauge: Gauge, places: Neighbourhoods, budget: Budget) -> list[Record]:
    """Survey the chords of as many random samples as time and memory allow."""
    records: dict[frozenset, Record] = {}
    net, size = gauge.net, gauge.items_a_step(SURVEY_INPUTS)
    most = STORED_VALUES // (2 * net.input_size + 32 * net.output_size + 200)  # A record's size.
    for anchors in batches(places.order, max(1, size // 8), budget):
        fresh: dict[frozenset, Chord] = {}
        for chord in chords_of(places, anchors):
            if chord.key not in records:
                fresh.setdefault(chord.key, chord)
        for chords in batches(list(fresh.values()), size, budget):
            records |= {c.key: Record(c, *found) for c, found in zip(chords, survey(gauge, chords))}
        if len(records) > most:
            break
    return list(records.values())


def _picked_records(
    gauge: Gauge,
    places: Neighbourhoods,
    spikes: list[Spike],
    bent: np.ndarray,
    known: list[Record],
    budget: Budget,
) -> list[Record]:
    """Survey the chords that probing found worst. That of a spike that flags is never left out."""
    picks: list[tuple[Spike | None, int, int]]
    picks = [(spike, spike.anchor, spike.neighbour) for spike in spikes[:FINDINGS] if spike.score]
    picks += [(None, anchor, end) for anchor, end in bent]
    records: list[Record] = []
    seen, budget = {record.chord.key for record in known}, budget.share(_PICKED_SHARE)
    for spike, anchor, end in picks:
        is_needed = not records and spike and spike.score > THRESHOLD
        if budget.is_spent and not is_needed:
            break
        chord = chord_between(places, anchor, end)
        if spike or chord.key not in seen:
            seen.add(chord.key)
            records.append(Record(chord, *survey(gauge, [chord])[0], is_picked=True, spike=spike))
    return records


def _follow_the_worst(net: Network, records: list[Record], judge: Judge, budget: Budget) -> None:
    """Follow the chords that would be shown, then all others, and then any new ones to be shown."""
    _sort(records, judge)
    _follow(net, records[:FINDINGS], judge, budget.share(_FOLLOWING_SHARE))
    records.sort(key=lambda record: -record.worst["widespread"])
    _follow(net, records, judge, budget.share(_FOLLOWING_SHARE))
    _sort(records, judge)
    _follow(net, records[:FINDINGS], judge, budget)


def _sort(records: list[Record], judge: Judge) -> tuple[dict[str, float], str]:
    """Put the worst first. Return each test's score, and the test that set the order."""
    parts = judge.scores(records)
    test = max(parts, key=lambda name: parts[name])
    test = test if parts[test] > THRESHOLD else "isolated"
    # A spike on a sample is the plainest account, and after it a chord between two samples.
    test = "spike" if parts["spike"] > THRESHOLD else test
    records.sort(key=lambda record: (not _is_plain(record, test), -record.worst[test]))
    return parts, test


def _is_plain(record: Record, test: str) -> bool:
    return record.worst[test] > THRESHOLD and len(record.chord.ends) == 1


def _follow(net: Network, records: list[Record], judge: Judge, budget: Budget) -> None:
    """Look closer at the chords in turn: exactly, until one proves too long for that."""
    stored, is_traceable = 0, is_piecewise_linear(net)
    for record in (record for record in records if not record.profile.is_exact):
        if stored > STORED_VALUES or not budget.step():
            break
        exact = trace(net, record.chord, budget.share(_CHORD_SHARE)) if is_traceable else None
        is_traceable = exact is not None
        if profile := exact or sample_densely(net, record.chord, budget.share(_CHORD_SHARE)):
            record.profile = profile
            judge.rate(record)
        stored += record.profile.values.size

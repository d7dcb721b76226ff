"""Does the network keep, between its samples, what it shows at them?

On each chord, the outputs' departure from a straight line is set against the roughness of the
background. Both ignore any linear trend, and both have the outputs' units, so their ratio has none.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.empirical.chords import Chord, Neighbourhoods
from unrectify.empirical.findings import Audit, Finding
from unrectify.empirical.profiles import Profile, probe, sample_densely, trace
from unrectify.graph.arrays import as_samples, finite_rows
from unrectify.graph.labels import top_class
from unrectify.graph.network import Network
from unrectify.graph.rounding import Tolerances
from unrectify.graph.structure import is_piecewise_linear, scores_of
from unrectify.regions.solving import compile_kernels
from unrectify.support.deadline import Deadline
from unrectify.support.errors import DataError
from unrectify.support.summary import Status

_FINDINGS, _COLLAPSES = 4, 2
_BATCH_WORK = 2e6  # Anchors in a batch, times the network's multiply-adds.
_MAX_STORED_VALUES = 1 << 26
_TYPICAL = 0.9  # The quantile of all chords' roughness that every chord is allowed.
_SHARED = 0.25  # How much of the roughest output's roughness the others are allowed.
_NEGLIGIBLE = 2e-3  # Of the outputs' spread about their linear trend.
_SLOPE_ALLOWANCE = 4.0
_COLLAPSED = 0.05  # Of the smaller margin at the two ends.
_TREND_SAMPLES = 1000


@dataclass(eq=False)
class _Record:
    chord: Chord
    profile: Profile
    roughness: np.ndarray


def audit(net: Network, samples: Any, labels: Any = None, *, seconds: float = 20, seed: int = 0) -> Audit:
    """Look between neighbouring samples for spikes and collapses, for at most about ``seconds``.

    ``labels`` only say which samples share a class. The outputs are taken before any final softmax
    or sigmoid, whose saturation would look like spikes.
    """
    rows, tags = as_samples(samples, labels, net.input_shape)
    scores = scores_of(net)
    is_traceable = is_piecewise_linear(scores)
    if is_traceable:
        compile_kernels()
    deadline = Deadline.after(seconds).share(0.95)
    places = Neighbourhoods(rows, seed)
    records, covered = _survey(scores, places, deadline.share(0.4))
    judge = _Judge(scores, finite_rows(rows[places.members[places.order[:_TREND_SAMPLES]]]), records)
    records.sort(key=lambda record: -judge.score(record))
    traced = _follow(scores, records, deadline, is_traceable)
    records.sort(key=lambda record: -judge.score(record))

    findings = [judge.finding(record) for record in records[:_FINDINGS]]
    collapses = None
    is_classifier = scores is not net if tags is None else len(np.unique(tags)) <= max(2, net.output_size)
    if is_classifier:
        found = [f for record in records if (f := _collapse(record, tags, judge.score(record)))]
        findings, collapses = findings + found[:_COLLAPSES], len(found)
    notes = ["Outputs are taken before the final squashing function."] * (scores is not net)
    if traced < len(records):
        reason = "Time ran out" if is_traceable else "The network has smooth parts"
        notes.append(f"{reason}, so {len(records) - traced:,} chords were only sampled. A narrow spike could hide there.")
    return Audit(findings[0].score, tuple(findings), len(places.members), covered, len(records), traced, collapses, tuple(notes))


def _survey(net: Network, places: Neighbourhoods, deadline: Deadline) -> tuple[list[_Record], int]:
    """Probe the chords of as many samples as time and memory allow, in random order."""
    records: list[_Record] = []
    step, covered = int(np.clip(_BATCH_WORK / net.cost, 1, 32)), 0
    most = _MAX_STORED_VALUES // (2 * net.input_size + 32 * net.output_size + 200)
    while covered < len(places.order) and not (records and (deadline.passed or len(records) > most)):
        anchors = places.order[covered : covered + step]
        if chords := places.chords_from(anchors):
            records += [_Record(chord, *result) for chord, result in zip(chords, probe(net, chords))]
        covered += len(anchors)
    if not all(np.isfinite(record.profile.values).all() for record in records):
        raise DataError("The outputs are not finite between some samples. Check the preprocessing.")
    return records, covered


def _follow(net: Network, records: list[_Record], deadline: Deadline, is_traceable: bool) -> int:
    """Look closer at the chords, most suspicious first. Returns how many became exact."""
    traced, stored = 0, 0
    for record in itertools.takewhile(lambda _: not deadline.passed and stored < _MAX_STORED_VALUES, records):
        exact = trace(net, record.chord, deadline.share(0.5)) if is_traceable else None
        is_traceable = exact is not None
        if exact or net.cost < 2e7 * deadline.left:
            record.profile = exact or sample_densely(net, record.chord)
        traced, stored = traced + is_traceable, stored + record.profile.values.size
    return traced


class _Judge:
    def __init__(self, net: Network, points: np.ndarray, records: list[_Record]) -> None:
        outputs, rounding = net(points), Tolerances(net).output.cpu().numpy()
        self.noise = 10 * (rounding[0] * np.abs(points).max() + rounding[1]) + 1e-300
        self.noise += 1e-10 * np.max([np.abs(r.profile.values).max(0) for r in records], axis=0)
        spread = np.zeros(net.output_size)
        if len(points) > 2 * net.input_size:
            inputs = np.column_stack([(points - points.mean(0)) / (points.std(0) + 1e-300), np.ones(len(points))])
            spread = (outputs - inputs @ np.linalg.lstsq(inputs, outputs, rcond=1e-9)[0]).std(0)
        typical = np.quantile([record.roughness for record in records], _TYPICAL, axis=0)
        self.least = np.maximum(typical, _NEGLIGIBLE * spread) + self.noise
        self.units = outputs.std(0) + self.least

    def _ratios(self, record: _Record) -> np.ndarray:
        """For each output, its departure and its steepness over what the background allows."""
        allowed = np.maximum(record.roughness, self.least)
        allowed = np.maximum(allowed, _SHARED * self.units * (allowed / self.units).max())
        steepness = record.profile.steepness(self.noise) / _SLOPE_ALLOWANCE
        return np.stack([np.abs(record.profile.departures).max(0), steepness]) / allowed

    def score(self, record: _Record) -> float:
        return float(self._ratios(record).max())

    def finding(self, record: _Record) -> Finding:
        ratios, profile = self._ratios(record), record.profile
        is_slope, output = np.unravel_index(ratios.argmax(), ratios.shape)
        distances = np.abs(profile.departures[:, output])
        kind = "slope" if is_slope else "departure"
        return _finding(kind, float(ratios.max()), record, int(output), profile.values[:, output], int(distances.argmax()))


def _finding(kind: str, score: float, record: _Record, output: int, curve: np.ndarray, stop: int) -> Finding:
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


def _collapse(record: _Record, labels: np.ndarray | None, score: float) -> Finding | None:
    """A finding if two samples share a class whose margin all but vanishes between them."""
    chord, values = record.chord, record.profile.values
    first, last = top_class(values[[0, -1]])
    if first != last or len(chord.ends) > 1 or (labels is not None and labels[chord.start] != labels[chord.ends[0]]):
        return None
    if values.shape[1] == 1:
        output, margin = 0, values[:, 0] * (1 if first else -1)
    else:  # The margin is concave between two stops, so its least value is at one.
        output, margin = int(first), values[:, first] - np.delete(values, first, 1).max(1)
    if not margin.min() < _COLLAPSED * min(margin[0], margin[-1]):
        return None
    return _finding("class collapse", score, record, output, margin, int(margin.argmin()))

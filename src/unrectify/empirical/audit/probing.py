"""Probing samples for spikes, along lines through each towards its neighbours.

A sample sits on a *spike* if, on each line, the output climbs to it and leaves it more steeply than
it moves anywhere further out. A step has one such wall, and an ordinary peak has none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unrectify.empirical.audit.batches import batches
from unrectify.empirical.audit.gauge import Gauge, checked
from unrectify.empirical.audit.neighbours import Neighbourhoods
from unrectify.support.budget import Budget

# Shares of the way to the neighbour. A line has these stops on both sides of the sample.
_RADII = np.array([0.003, 0.03, 0.12, 0.3, 0.5, 0.75])
_STOPS = np.concatenate([-_RADII[::-1], [0], _RADII, [1]])
_CENTRE = len(_RADII)
# Each trial measures the walls out to one radius, against the slopes beyond another.
_WALL, _BEYOND = np.array([(0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 3), (3, 3)]).T
_USUAL_BEYOND, _USUAL_WEIGHT = 2, 2.0
_ALLOWANCE = 0.45  # With it, honestly trained networks score up to about 0.7.
_WORTH_CONFIRMING = 0.5
_LINES = 3
# A wall may reach to the next radius, so a neighbour up to there may be the cause of it.
_NEAR = np.maximum(1.5 * _RADII[_BEYOND], _RADII[_WALL + 1])
_ALONG = 0.4  # The cosine of such a neighbour's angle with the line.
_MANY_DIRECTIONS, _DOUBTS = 2.5, (1.5, 3.0)
# For each trial, the power by which doubt grows with the samples times the outputs.
_GROWTH, _FEW_VALUES = np.array([0, 0.1, 0.2, 0.3])[_BEYOND], 100
_RANDOM_SAMPLES, _RANDOM_SHARE = 64, 0.25


class Spike(NamedTuple):
    """It lies within the share ``radius`` of the way to the neighbour, and flags above 1."""

    score: float
    anchor: int
    neighbour: int
    output: int
    radius: float


@dataclass(frozen=True, eq=False)
class Probes:
    """``spikes`` has the worst first. So has ``bent``, the pairs of an anchor and a neighbour, by
    how far the outputs between them lie from a straight line.
    """

    spikes: list[Spike]
    bent: np.ndarray


class _Lines(NamedTuple):
    """The outputs at the stops, as (lines, stops, outputs)."""

    anchors: np.ndarray
    ends: np.ndarray
    values: np.ndarray


def probe(gauge: Gauge, places: Neighbourhoods, suspicion: np.ndarray, budget: Budget) -> Probes:
    """Probe some random samples to learn what is usual, and then the most suspicious first."""

    def lines_through(anchors: np.ndarray, budget: Budget) -> Iterator[_Lines]:
        for batch in batches(anchors, gauge.items_a_step(len(_STOPS)), budget):
            yield _lines(gauge, places, batch, places.longest(batch, 1)[:, 0])

    first = list(lines_through(places.order[:_RANDOM_SAMPLES], budget.share(_RANDOM_SHARE)))
    low, high = _slopes_beyond(np.vstack([lines.values for lines in first]))
    usual = np.nan_to_num(high - low)[:, _USUAL_BEYOND].mean(0)
    done = sum(len(lines.anchors) for lines in first)
    ranks = np.pad(suspicion, (0, len(places.order) - len(suspicion)))[done:]
    rest = places.order[done:][np.argsort(-ranks, kind="stable")]

    spikes, pairs, bends = [], [], []
    for source in (first, lines_through(rest, budget)):
        for lines in source:
            ratios, _ = _wall_ratios(gauge, lines.values, usual)
            anchors = lines.anchors[ratios.max((1, 2)) > _WORTH_CONFIRMING]
            spikes += _confirmed(gauge, places, anchors, usual) if len(anchors) else []
            pairs.append(np.column_stack([lines.anchors, lines.ends]))
            bends.append((_departures(lines.values) / (usual + gauge.floor)).max(1))
    bent = np.vstack(pairs)[np.argsort(-np.concatenate(bends), kind="stable")]
    return Probes(sorted(spikes, key=lambda spike: -spike.score), bent)


def _lines(gauge: Gauge, places: Neighbourhoods, anchors: np.ndarray, ends: np.ndarray) -> _Lines:
    starts = places.points(anchors)[:, None]
    values = gauge(starts + _STOPS[:, None] * (places.points(ends)[:, None] - starts))
    checked(values[:, _CENTRE:])
    # Behind the sample the network may be undefined. Such a line shows no spike.
    return _Lines(anchors, ends, np.where(np.isfinite(values), values, np.nan))


def _departures(values: np.ndarray) -> np.ndarray:
    """For each line and output, the largest distance from the straight line to the neighbour."""
    rises = values[:, _CENTRE:] - values[:, _CENTRE, None]
    return np.abs(rises - _STOPS[_CENTRE:, None] * rises[:, -1:]).max(1)


def _slopes_beyond(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest slope beyond each radius, on either side."""
    slopes = np.diff(values[:, :-1], axis=1) / np.diff(_STOPS[:-1])[:, None]
    inwards = np.stack([slopes[:, : _CENTRE - 1], slopes[:, :_CENTRE:-1]])
    low, high = np.minimum.accumulate(inwards.min(0), 1), np.maximum.accumulate(inwards.max(0), 1)
    return low[:, ::-1], high[:, ::-1]


def _wall_ratios(
    gauge: Gauge, values: np.ndarray, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A score and a height for each line, trial and output.

    The score is how far the gentler wall's slope lies outside the range of slopes beyond it, over
    the width of that range and of the usual one. A linear trend changes neither.
    """
    low, high = (slopes[:, _BEYOND] for slopes in _slopes_beyond(values))
    radii, top = _RADII[_WALL, None], values[:, _CENTRE, None]
    behind = (top - values[:, _CENTRE - 1 - _WALL]) / radii
    ahead = (values[:, _CENTRE + 1 + _WALL] - top) / radii
    peak, pit = np.minimum(behind - high, low - ahead), np.minimum(low - behind, ahead - high)
    excess = np.maximum(peak, pit).clip(min=0)
    floor = gauge.floor + gauge.resolution(values)[:, None]
    allowed = _ALLOWANCE * (high - low + _USUAL_WEIGHT * usual) + floor / radii
    return np.nan_to_num(excess / allowed), excess * radii


def _confirmed(
    gauge: Gauge, places: Neighbourhoods, anchors: np.ndarray, usual: np.ndarray
) -> list[Spike]:
    """Each anchor's least score on several lines.

    Walls do not count where the data asks for them: where a neighbour with another output lies
    about as near as they do, and roughly along most of the lines.
    """
    near, ends = places.of(anchors), places.longest(anchors, _LINES)
    near = np.where(near < 0, anchors[:, None], near)
    outputs = gauge(places.points(np.column_stack([anchors, near])))
    changes = np.abs(outputs[:, 1:] - outputs[:, :1])
    moves, scores, is_asked = places.moves(anchors[:, None], near), [], []
    distances = np.linalg.norm(moves, axis=2)
    doubts = _doubts(moves, len(places.members) * gauge.net.output_size)
    for line_ends in ends.T:
        values = _lines(gauge, places, anchors, line_ends).values
        ratios, heights = _wall_ratios(gauge, values, usual)
        lines = places.moves(anchors, line_ends)[:, None]
        lengths = np.linalg.norm(lines, axis=2)
        is_along = np.abs((moves * lines).sum(2)) > _ALONG * distances * lengths
        is_near = distances[:, None] < (_NEAR * lengths)[..., None]
        asked = ((is_near & is_along[:, None])[..., None] * changes[:, None]).max(2)
        is_asked.append(asked > heights / 2)
        scores.append(ratios / doubts)
    scores = [np.where(np.mean(is_asked, 0) > 0.5, 0, ratios) for ratios in scores]
    least = np.min([ratios.max(1) for ratios in scores], 0)
    spikes = []
    for row, output in enumerate(least.argmax(1).tolist()):
        radius = _RADII[_BEYOND[scores[0][row, :, output].argmax()]]
        score = float(least[row, output])
        spikes.append(Spike(score, int(anchors[row]), int(ends[row, 0]), output, float(radius)))
    return spikes


def _doubts(moves: np.ndarray, values: int) -> np.ndarray:
    """A divisor for the scores of each anchor and trial, from the moves to its neighbours.

    An overfitted network can carve a wide peak, above all where those moves span few directions,
    so that the lines tell little more than one. The more ``values`` there are, one for each sample
    and output, the sharper is the sharpest such peak. The narrowest walls need no doubt.
    """
    units = moves / np.linalg.norm(moves, axis=2, keepdims=True).clip(min=1e-300)
    squared_cosines = (units @ units.transpose(0, 2, 1)) ** 2
    directions = squared_cosines.trace(0, 1, 2) ** 2 / squared_cosines.sum((1, 2))
    doubts = ((_MANY_DIRECTIONS / directions) ** 2).clip(*_DOUBTS)
    doubts = doubts[:, None] * max(1, values / _FEW_VALUES) ** _GROWTH
    return np.where(_GROWTH > 0, doubts, 1)[..., None]

"""Turning a move that just reaches another class into an input that provably has it."""

import math
from typing import NamedTuple

import numpy as np
import torch

from unrectify.robustness.samples import Samples
from unrectify.support.budget import Budget

_FLOAT32 = 2.0**-23
_TRIALS = 4  # Runs in float32 from which its error is estimated.
_ERRORS = 8  # The depth of a witness, in estimated errors.
_SQUASHED_DEPTH = 2e-6  # A sigmoid or softmax in float32 blurs scores that are closer.
_PUSHES = 9
# A witness that survives float32 is preferred to one that is nearer by this share. For a float64
# network, no more than that is spent on surviving.
_SURVIVAL_COST = 2e-5


class Witnesses(NamedTuple):
    """For each sample, an input of another class and a bound on its distance, or NaN and ∞.

    ``are_proven`` is False where only float64 says so. ``survive`` says that the class stays
    changed with the rounding errors of float32, as far as they can be estimated.
    """

    points: np.ndarray
    distances: np.ndarray
    are_proven: np.ndarray
    survive: np.ndarray

    @classmethod
    def none(cls, count: int, inputs: int) -> "Witnesses":
        points, distances = np.full((count, inputs), math.nan), np.full(count, math.inf)
        return cls(points, distances, np.zeros(count, bool), np.zeros(count, bool))

    def costs(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The distances, a little longer for each promise that a witness does not make."""
        flaws = 1.0 * ~self.survive[rows] + ~self.are_proven[rows]
        return self.distances[rows] * (1 + _SURVIVAL_COST * flaws)

    def update(self, rows: np.ndarray, found: "Witnesses") -> None:
        """Keep the nearer for each of these rows. A proven one gives way only to a proven one."""
        is_nearer = found.costs() < self.costs(rows)
        is_nearer &= found.are_proven | ~self.are_proven[rows]
        for own, new in zip(self, found):
            own[rows[is_nearer]] = new[is_nearer]


def witnesses_near(samples: Samples, moves: np.ndarray, budget: Budget) -> Witnesses:
    """Push each move as deep into the other class as float32 needs, or else less deep."""
    found = Witnesses.none(*moves.shape)
    rows = np.flatnonzero(np.isfinite(moves).all(1))
    if not len(rows):
        return found
    contest, metric, depths = samples.contest, samples.metric, np.zeros(len(moves))
    depths[rows] = _float32_depths(samples[rows], moves[rows])
    cost = _SURVIVAL_COST if contest.net.precision == "float64" else math.inf
    for share in (1, 1e-3, 0):
        pushed = _pushed(samples[rows], moves[rows], share * depths[rows])
        is_deep = ~np.isnan(pushed[:, 0])
        chosen = samples[rows[is_deep]]
        points = chosen.moved(pushed[is_deep])
        answers = contest.proven_changes(points, chosen.classes, budget)
        is_good = (answers > 0) | ((answers == 0) & (share == 1))
        distances = np.where(is_good, metric.distances(chosen.points, points), math.inf)
        survive = np.full(len(points), share == 1)
        found.update(rows[is_deep], Witnesses(points, distances, answers > 0, survive))
        excess = found.distances[rows] / metric.lengths(moves[rows]) - 1
        rows = rows[(found.distances[rows] == math.inf) | ((share == 1) & (excess > cost))]
        if not len(rows):
            break
    return found


def _float32_depths(samples: Samples, moves: np.ndarray) -> np.ndarray:
    """By how much the other class must lead, from the errors of float32 at inputs nearby."""
    contest, points = samples.contest, samples.moved(moves)
    scores, random, squares = contest.scores(points), np.random.default_rng(0), 0.0
    leads = contest.least_leads(scores, samples.classes)
    sizes = 2 * np.abs(scores[np.arange(len(scores)), samples.classes]) + np.abs(leads)
    for _ in range(_TRIALS):
        # Less than one unit in the last place, so the true lead changes as by one more rounding.
        nearby = points * (1 + _FLOAT32 * random.uniform(-0.7, 0.7, points.shape[1]))
        rounded = contest.in_float32.forward(torch.from_numpy(nearby).float()).double().numpy()
        squares += (contest.least_leads(rounded, samples.classes) - leads) ** 2 / _TRIALS
    depths = _ERRORS * np.sqrt(squares) + 2 * _FLOAT32 * sizes
    depths = np.where(np.isfinite(depths), depths, _ERRORS * _FLOAT32 * sizes)
    return depths + _SQUASHED_DEPTH * contest.is_squashed


def _pushed(samples: Samples, moves: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Moves nearby after which another class leads by ``depths``, or NaN."""
    contest, metric = samples.contest, samples.metric
    moves, pushed, rows = moves.copy(), np.full_like(moves, math.nan), np.arange(len(moves))
    for push in range(_PUSHES):
        points = samples[rows].moved(moves[rows])
        scores, leads, slopes = contest.slopes(points, samples.classes[rows])
        is_deep = samples[rows].has_changed(scores) & (leads <= -depths[rows])
        pushed[rows[is_deep]] = moves[rows[is_deep]]
        falls = leads + (1.2 + push) * depths[rows]
        steps = metric.steps_down(points, slopes * metric.scale, falls)
        # Going on along the move helps where the gradient vanishes, or points across a wedge.
        moves[rows] = np.nan_to_num((moves[rows] + steps) * (1 + 1e-9 * 5**push), False, 0, 0, 0)
        if not len(rows := rows[~is_deep]):
            break
    return pushed

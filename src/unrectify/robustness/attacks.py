"""Short moves that change the class, found from gradients for many samples at once.

Nothing here is proven. A row of NaN says that no such move was found.
"""

import math
from typing import NamedTuple

import numpy as np

from unrectify.robustness.contest import STRONGEST
from unrectify.robustness.samples import Samples
from unrectify.support.budget import Budget

_PULLING_STEPS, _PULLED_IN = 30, 1e-6
_RAY_LENGTHS = 4.0 ** np.arange(-4, 13)
_OTHER_SAMPLES = 4
# The longest step, relative to the move so far, or at first to the shortest change known.
_LONGEST_STEP, _FIRST_STEP = 4, 0.2
_DEEP = 0.3  # The share of the sample's own lead by which another class leads deep inside.


class Effort(NamedTuple):
    """So many ``steps`` towards each of the strongest ``rivals``, from so many ``starts``."""

    steps: int
    rivals: int
    starts: int
    seed: int = 0

    def tries(self, classes: int) -> int:
        return min(self.rivals, classes - 1) * self.starts


def attack(samples: Samples, known: np.ndarray, effort: Effort, budget: Budget) -> np.ndarray:
    """The shortest move found for each sample. ``known`` has earlier ones to start from."""
    count, metric, random = len(samples), samples.metric, np.random.default_rng(effort.seed)
    known, scores = known.copy(), samples.contest.scores(samples.points)
    if (is_lost := np.isnan(known[:, 0])).any():
        known[is_lost] = _to_other_samples(samples)[is_lost]
    if effort.starts > 1 and (is_lost := np.isnan(known[:, 0])).any():
        known[is_lost] = _along_rays(samples[is_lost], effort.starts, random, budget)
    order = np.argsort(-scores, 1, kind="stable")
    rivals = order[order != samples.classes[:, None]].reshape(count, -1)[:, : effort.rivals]
    rivals[:, 0] = STRONGEST
    rivals = rivals.repeat(effort.starts, 1)
    starts = np.zeros((*rivals.shape, known.shape[1]))
    if effort.starts > 1:
        directions = random.normal(size=starts.shape) * (metric.scale > 0)
        reach = np.nan_to_num(metric.lengths(known))[:, None] * random.random(rivals.shape)
        starts = directions * (reach / metric.lengths(directions))[..., None]
        starts[:, :: effort.starts], starts[:, 1] = 0, np.nan_to_num(known)
    rows = np.arange(count).repeat(rivals.shape[1])
    first_leads = samples.contest.least_leads(scores, samples.classes)[rows]
    tries = _Tries(samples[rows], rivals.ravel(), first_leads, known[rows])
    tries.run(starts.reshape(len(rows), -1), effort.steps, budget)
    best = tries.shortest.reshape(count, -1).argmin(1) + rivals.shape[1] * np.arange(count)
    return pulled_in(samples, tries.best[best], effort.steps // 2, budget)


class _Tries:
    """Each step goes to the boundary of the linearised lead, and a little beyond.

    It mixes the boundary's point nearest to the last step with the one nearest to the sample. The
    share of the second falls, so that steps settle where several regions meet.
    """

    def __init__(
        self, samples: Samples, rivals: np.ndarray, first_leads: np.ndarray, known: np.ndarray
    ) -> None:
        self.samples, self.rivals, self.first_leads, self.best = samples, rivals, first_leads, known
        self.shortest = np.nan_to_num(samples.metric.lengths(known), nan=math.inf)

    def run(self, moves: np.ndarray, steps: int, budget: Budget) -> None:
        samples, metric = self.samples, self.samples.metric
        for step in range(steps + 1):
            points = samples.moved(moves)
            moves = metric.moves(samples.points, points)
            scores, leads, slopes = samples.contest.slopes(points, samples.classes, self.rivals)
            lengths = metric.lengths(moves)
            is_better = samples.has_changed(scores) & (lengths < self.shortest)
            self.best[is_better], self.shortest[is_better] = moves[is_better], lengths[is_better]
            if step == steps or budget.is_spent:
                break
            left = 1 - step / steps
            moves = self._next(points, moves, lengths, leads, slopes * metric.scale, left)

    def _next(
        self,
        points: np.ndarray,
        moves: np.ndarray,
        lengths: np.ndarray,
        leads: np.ndarray,
        slopes: np.ndarray,
        left: float,
    ) -> np.ndarray:
        """``left`` is the share of the steps that is still to come."""
        samples, metric = self.samples, self.samples.metric
        step = metric.steps_down(points, slopes, leads)
        if left > 0.1 and lengths.any():
            falls = leads - np.einsum("ij,ij->i", slopes, moves)
            direct = metric.steps_down(samples.points, slopes, falls)
            step += left**2 * (direct - moves - step)
        # Where the lead is nearly flat, its linearisation reaches much too far.
        sizes = metric.lengths(step)
        reach = np.where(lengths > 0, _LONGEST_STEP * lengths, _FIRST_STEP * self.shortest)
        following = moves + np.fmin(1, reach / sizes)[:, None] * step
        beyond = np.where(self.shortest < math.inf, 0.02 * left**2, 0.1 * (1.1 - left))
        following *= np.fmin(1 + beyond, 1.1 * self.shortest / metric.lengths(following))[:, None]
        # Gradients say little deep inside another class, and nothing where they vanish.
        is_deep, is_flat = leads < -_DEEP * self.first_leads, ~(sizes > 0) & (leads > 0)
        following[is_deep] = moves[is_deep] / 2
        following[is_flat] = (moves[is_flat] + self.best[is_flat]) / 2
        return np.nan_to_num(following, False, 0, 0, 0)


def _to_other_samples(samples: Samples) -> np.ndarray:
    """The move to the nearest of a few samples of another class, where that changes the class."""
    metric, moves = samples.metric, np.full(samples.points.shape, math.nan)
    shortest = np.full(len(samples), math.inf)
    for other in np.unique(samples.classes, return_index=True)[1][:_OTHER_SAMPLES]:
        own = metric.moves(samples.points, samples.points[other]) * (metric.scale > 0)
        lengths = metric.lengths(own)
        is_nearer = (samples.classes != samples.classes[other]) & (lengths < shortest)
        moves[is_nearer], shortest[is_nearer] = own[is_nearer], lengths[is_nearer]
    if not metric.scale.all():
        moves[~samples.leads_at(np.nan_to_num(moves))[1]] = math.nan
    return moves


def _along_rays(
    samples: Samples, rays: int, random: np.random.Generator, budget: Budget
) -> np.ndarray:
    """For where gradients lead nowhere: look along random rays and axes, farther and farther."""
    metric, moves = samples.metric, np.full(samples.points.shape, math.nan)
    sizes = np.abs(metric.moves(0 * samples.points, samples.points)).max(1) / 2 + 0.5
    for length in _RAY_LENGTHS:
        if not len(lost := np.flatnonzero(np.isnan(moves[:, 0]))) or budget.is_spent:
            break
        rows = lost.repeat(2 * rays)
        # Powers of normal numbers give some directions that are close to an axis.
        directions = random.normal(size=(len(rows), len(metric.scale)))
        directions **= random.choice([1, 1, 7], (len(rows), 1))
        directions *= metric.scale > 0
        reach = length * sizes[rows] * random.uniform(0.25, 1, len(rows))
        tried = directions * (reach / np.abs(directions).max(1))[:, None]
        tried = metric.moves(samples.points[rows], samples[rows].moved(tried))
        has_changed = samples[rows].leads_at(tried)[1]
        moves[rows[has_changed]] = tried[has_changed]
    return pulled_in(samples, moves, _PULLING_STEPS, budget)


def pulled_in(samples: Samples, moves: np.ndarray, steps: int, budget: Budget) -> np.ndarray:
    """Moves that change the class, shortened to about where they begin to, by false position."""
    rows = np.flatnonzero(~np.isnan(moves[:, 0]))
    near, far = np.zeros(len(moves)), np.ones(len(moves))
    before, after = near.copy(), near.copy()
    before[rows], after[rows] = (samples[rows].leads_at(t * moves[rows])[0] for t in (0, 1))
    for step in range(steps):
        share = before[rows] / (before[rows] - after[rows])
        excess = (far[rows] - near[rows]) * np.where(after[rows] < 0, 1 - share, 1)
        is_open = excess > _PULLED_IN * far[rows]
        rows, share = rows[is_open], share[is_open]
        if not len(rows) or budget.is_spent:
            break
        # Halving now and then serves where the lead is far from linear.
        share = np.where((after[rows] < 0) & (step % 3 < 2), share, 0.5)
        tried = near[rows] + share * (far[rows] - near[rows]) + _PULLED_IN / 10 * far[rows]
        leads, has_changed = samples[rows].leads_at(tried[:, None] * moves[rows])
        for ends, values, side in ((far, after, has_changed), (near, before, ~has_changed)):
            ends[rows[side]], values[rows[side]] = tried[side], leads[side]
    return far[:, None] * moves

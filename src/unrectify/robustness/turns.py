"""One sample's turn: a few balls, each as large as the last ones suggest that it can prove."""

import math
from dataclasses import dataclass, replace

import numpy as np

from unrectify.graph import ops
from unrectify.graph.network import Network
from unrectify.robustness.branching.brancher import CLOSE
from unrectify.robustness.branching.trial import Trial, try_radius
from unrectify.robustness.samples import Samples
from unrectify.robustness.witnesses import Witnesses, witnesses_near
from unrectify.search.driver import Resources
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import LimitError

EXACT_GAP = 1e-4  # It leaves room for the depth that a witness needs in float32.
_LEAST_TRIALS, _MOST_TRIALS = 4, 10
# A turn ends once the radius at which it failed is only so many times the proven one, and goes on
# beyond its time while that is more than so many.
_NEAR, _FAIR = 1.1, 4
_FOLDING_SHARE = 0.4
_AIM = 0.7  # The share of its batches that a ball is planned to take.
_STALLED = 1e-3  # The share of the radius that is not worth another trial below the ceiling.
_SPAN = 1e9  # Radii are tried between the first one divided by this, and times this.
# From so many multiply-adds for a sample on, the first ball is a small one. A wide tensor is slow
# to fold even if it takes few, so each of its units counts as many.
_COSTLY, _UNIT_COST = 10**6, 200


@dataclass(frozen=True)
class Course:
    """How one sample's search stands. It begins with this ``share`` of the radius ``first``.

    The last ball that was proven took ``cost`` batches of cells. That grows about exponentially
    with the radius, by a factor e for each ``stride``. The radius ``failed`` was too large for the
    work allowed, and no amount of work proves the ``ceiling``.
    """

    lower: float = 0.0
    upper: float = math.inf
    share: float = 1.0
    first: float = 0.0
    cost: int = 1
    stride: float = 0.0
    failed: float = math.inf
    ceiling: float = math.inf

    @property
    def is_finished(self) -> bool:
        is_exact = self.upper <= self.lower * (1 + EXACT_GAP)
        has_stalled = self.ceiling <= max(self.lower * (1 + _STALLED), self.first / _SPAN)
        has_no_end = self.upper == math.inf and self.lower > _SPAN * self.first > 0
        return is_exact or has_stalled or has_no_end

    def strides(self, batches: int) -> float:
        """How many strides beyond the last ball so many batches should reach."""
        return math.log(max(2, _AIM * batches / self.cost))

    def next_radius(self, batches: int) -> float:
        step = self.stride * self.strides(batches)
        if (too_far := min(self.failed, self.ceiling)) < min(1.1 * self.upper, math.inf):
            return min(self.upper, self.lower + min(step, (too_far - self.lower) / 2))
        return self.upper if self.lower + 1.5 * step >= self.upper else self.lower + step

    def after(self, radius: float, batches: int, trial: Trial, upper: float) -> "Course":
        course = replace(self, lower=max(self.lower, trial.proven), upper=min(self.upper, upper))
        radius, strides = min(radius, course.upper), self.strides(batches)
        if trial.proven >= radius * (1 - 10 * CLOSE):
            cost, growth = max(1, trial.batches), 16 if course.upper == math.inf else 2
            strides = max(math.log(cost / self.cost), strides / growth)
            return replace(course, cost=cost, stride=(radius - self.lower) / strides)
        step = (radius - course.lower) / (1.5 if course.lower > self.lower else 2.5)
        if not trial.is_complete:
            cost = max(self.cost, 2 if course.lower > self.lower and batches else 1)
            return replace(course, cost=cost, stride=step / strides, failed=radius)
        is_same_end = abs(trial.proven - self.lower) < _STALLED * course.lower
        ceiling = course.lower if is_same_end and self.ceiling < math.inf else radius
        return replace(course, stride=step / strides, ceiling=ceiling)


def take_turn(
    sample: Samples, course: Course, batches: int, resources: Resources, budget: Budget
) -> tuple[Course, Witnesses]:
    """Each ball gets so many ``batches`` of cells, and the turn about twice as many.

    A first turn ends with its first fair radius, so that every sample soon has one.
    """
    end = budget.counter.steps + (max(_LEAST_TRIALS, 1.5 * batches) if course.first else 0)
    course = course if course.first else _begun(sample, course, batches)
    if course.cost > 1 or course.failed <= course.lower * (1 + EXACT_GAP / 2):
        course = replace(course, failed=math.inf)  # More batches may now reach beyond it.
    found, start = Witnesses.none(*sample.points.shape), course
    for _ in range(_MOST_TRIALS):
        if course.is_finished or budget.is_spent:
            break
        course = _try_next(sample, course, batches, resources, budget, found)
        is_at_limit = course.failed < start.failed and course.failed <= _NEAR * course.lower
        is_due = budget.counter.steps >= end or course.cost > max(1, batches / 3)
        is_fair = course.failed == start.failed or course.failed <= _FAIR * course.lower
        if is_at_limit or (is_due and is_fair):
            break
    return course, found


def _try_next(
    sample: Samples,
    course: Course,
    batches: int,
    resources: Resources,
    budget: Budget,
    found: Witnesses,
) -> Course:
    """The course after one more ball, whose witnesses go to ``found``."""
    farthest = sample.metric.farthest(sample.points[0])
    radius = min(course.next_radius(batches), farthest * (1 + EXACT_GAP))
    # If the first ball takes too long to fold, there is time left for a smaller one.
    folding = Budget(budget.moment).share(1 if course.failed < math.inf else _FOLDING_SHARE)
    try:
        trial = try_radius(sample, radius, batches, budget, resources, folding)
    except LimitError as error:
        ceiling = course.ceiling if isinstance(error, BudgetSpentError) else radius
        stride = (radius - course.lower) / 8 / course.strides(batches)
        return replace(course, stride=stride, failed=radius, ceiling=ceiling)
    tried = witnesses_near(sample[np.zeros(len(trial.moves), int)], trial.moves, budget)
    for own in zip(*tried):
        found.update(np.zeros(1, int), Witnesses(*(np.array([part]) for part in own)))
    course = course.after(radius, batches, trial, found.distances[0])
    return replace(course, lower=math.inf) if trial.proven >= farthest else course


def _begun(sample: Samples, course: Course, batches: int) -> Course:
    """The first ball aims at the witness, or else at where the linearised lead ends.

    A sample at a tie has no ball that a bound with rounding errors could prove.
    """
    first, metric = course.upper, sample.metric
    if sample.leads_at(0 * sample.points)[0] <= 0:
        return replace(course, ceiling=0.0, first=1.0)
    if first == math.inf:
        _, leads, slopes = sample.contest.slopes(sample.points, sample.classes)
        step = metric.steps_down(sample.points, slopes * metric.scale, leads)
        first = float(metric.lengths(step)[0])
        first = max(first if 0 < first < math.inf else 1.0, 2 * course.lower)
    stride = course.share * (first - course.lower) / course.strides(batches)
    return replace(course, stride=stride, first=first)


def first_share(net: Network) -> float:
    """A guess at how much of the way to a witness a first ball can go, without taking long."""
    cost = max(net.cost, _UNIT_COST * max(node.size for node in net.nodes))
    if cost >= _COSTLY or any(isinstance(node.op, ops.Product) for node in net.nodes):
        return 1 / 8
    return 1 if cost < _COSTLY / 10 else 1 / 2

"""Sharing the time between samples: first a cheap bracket for each, then rounds of branching."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unrectify.graph.arrays import Rows, finite_rows
from unrectify.robustness.attacks import Effort, attack
from unrectify.robustness.contest import Contest
from unrectify.robustness.jobs import Job, results
from unrectify.robustness.lipschitz_radii import local_radius, pair_constants, radii_from
from unrectify.robustness.metric import Metric
from unrectify.robustness.samples import Samples
from unrectify.robustness.turns import EXACT_GAP, Course, first_share, take_turn
from unrectify.robustness.witnesses import Witnesses, witnesses_near
from unrectify.search.driver import ONE_THREAD, Resources
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.errors import DataError, InconsistencyError
from unrectify.support.sizes import CACHE_VALUES, batch_length
from unrectify.support.workers import thread_count

_PLANNED_SHARE, _GRACE_SECONDS = 0.97, 0.2
# The most of the remaining time for the global bound, and for a thorough attack.
_SHARES_WITH_WITNESSES, _SHARES_WITHOUT = (0.3, 0.35), (0.7, 0.08)
_LEAST_GLOBAL_SHARE = 0.1
_TUNING_STEPS = 12  # For the global bound, besides one for each sample.
_TURN_PASSES = 2000  # About what a first turn costs, in passes through the network.

_QUICK, _THOROUGH = Effort(steps=6, rivals=1, starts=1), Effort(steps=30, rivals=3, starts=3)
_LATER = Effort(steps=50, rivals=9, starts=6)
_STEP_WORK = 2 * 10**8  # About the most multiply-adds of the network in one step of a job.
_STEP_OPERATIONS = 6  # In a step of an attack, for each of those multiply-adds.

# The batches for a ball in the first round, unless they exceed this work, and in each next one.
_FIRST_BATCHES, _FIRST_WORK, _GROWTH = 12, 10**5, 4
_SHARED_BATCHES = 50  # From so many on, it pays to put all workers on one sample.
# After so many first turns, a small share that they have proven is what later ones begin with.
_LEARNING_ROWS, _SMALL_SHARE = (3, 9, 27), 0.15
# From these ratios on, a bracket is worth more attacks, and local Lipschitz bounds.
_NARROW, _WIDE = 1.01, 2
_FAR = 16  # Without a witness, local bounds are tried up to so many times the first ball.


class Progress(NamedTuple):
    stage: str
    done: int
    total: int
    exact: int

    def __str__(self) -> str:
        return f"{self.stage}, {self.done:,} of {self.total:,} samples, {self.exact:,} exact so far"


class Schedule:
    """``lower`` and ``witnesses`` are valid at every moment."""

    def __init__(
        self,
        contest: Contest,
        metric: Metric,
        rows: Rows,
        resources: Resources,
        progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self.contest, self.metric, self.rows = contest, metric, rows
        self.resources, self.progress = resources, progress
        self.workers = thread_count(resources.workers)
        self.classes = np.concatenate([*map(self._classes, self._chunks(np.arange(len(rows))))])
        self.lower, self.witnesses = np.zeros(len(rows)), Witnesses.none(*rows.shape)
        self.leads = np.zeros((len(rows), contest.count))
        self.share, self.patience = first_share(contest.scores), UNLIMITED
        self.courses: dict[int, Course] = {}

    @property
    def are_exact(self) -> np.ndarray:
        return self.witnesses.distances <= self.lower * (1 + EXACT_GAP)

    def run(self, budget: Budget, wants_witnesses: bool) -> None:
        """Where witnesses are not wanted, they get a little time, to show the search its aim."""
        self.patience, budget = Budget(budget.moment + _GRACE_SECONDS), budget.share(_PLANNED_SHARE)
        cost, count = self.contest.scores.cost, len(self.rows)
        global_share, attack_share = _SHARES_WITH_WITNESSES if wants_witnesses else _SHARES_WITHOUT
        self._prove_leads(Budget(budget.moment).share(0.5))
        # The global bound matters most where the time is too short for every sample to have a turn.
        demand = count * cost * _TURN_PASSES / (1 + budget.operations_left)
        tuning = budget.share(min(_LEAST_GLOBAL_SHARE + demand, global_share))
        steps = budget.counter.steps + min(_TUNING_STEPS + count, budget.steps_left / 4)
        self._bound_globally(replace(tuning, steps=steps))
        if wants_witnesses and (count * cost > _STEP_WORK / 100 or demand > 1):
            self._attack(self.open_rows(), _QUICK, budget)
        self._attack_in_time(self.open_rows(), _THOROUGH, budget.share(attack_share))
        batches = min(_FIRST_BATCHES, _FIRST_WORK // cost)
        for number in itertools.count(1):
            if budget.is_spent or not len(self.open_rows()):
                break
            self._take_turns(f"round {number}", batches, budget)
            batches = max(_GROWTH, _GROWTH * batches)
            if number % 2:
                rows, effort = self._wider_than(_NARROW), _LATER._replace(seed=number)
                self._attack_in_time(rows, effort, budget.share(attack_share / 3))
            if number == 2 and self.metric.norm == 2:
                self._bound_locally(budget.share(0.5))
        self._check()

    def open_rows(self) -> np.ndarray:
        is_open = ~self.are_exact
        is_open[[row for row in self.courses if self._course(row).is_finished]] = False
        return np.flatnonzero(is_open)

    def _wider_than(self, ratio: float) -> np.ndarray:
        return np.flatnonzero(self.witnesses.distances > ratio * self.lower)

    def _course(self, row: int) -> Course:
        lower, upper = float(self.lower[row]), float(self.witnesses.distances[row])
        return replace(self.courses.get(row, Course(share=self.share)), lower=lower, upper=upper)

    def _prove_leads(self, budget: Budget) -> None:
        """Exact arithmetic comes last, since one near tie can take as long as all other samples."""
        is_vague = np.zeros(len(self.rows), bool)
        for rows in self._chunks(np.arange(len(self.rows))):
            points = finite_rows(self.rows[rows])
            self.leads[rows], is_vague[rows] = self.contest.interval_leads(
                points, self.classes[rows]
            )
            if budget.is_spent:
                return
        budget = budget.share(is_vague.mean())
        for rows in self._chunks(np.flatnonzero(is_vague)):
            points = finite_rows(self.rows[rows])
            self.leads[rows] = self.contest.proven_leads(points, self.classes[rows], budget)
            if budget.is_spent:
                break

    def _bound_globally(self, budget: Budget) -> None:
        constants = pair_constants(self.contest, self.metric, self.classes, self.leads, budget)
        np.maximum(self.lower, radii_from(self.leads, self.classes, constants), out=self.lower)

    def _bound_locally(self, budget: Budget) -> None:
        """Lipschitz bounds seldom beat the search, so they are given up once they do not."""
        courses = {row: self._course(row) for row in self._wider_than(_WIDE) if row in self.courses}
        jobs = (
            self._job(row[None], local_radius, own.lower, min(own.upper, _FAR * own.first))
            for row, own in courses.items()
        )
        for job, radius in self._results("local bounds", jobs, budget, len(courses)):
            if radius <= self.lower[job.rows]:
                break
            self.lower[job.rows] = radius

    def _attack_in_time(self, rows: np.ndarray, most: Effort, budget: Budget) -> None:
        """With the most effort that the time allows for all the rows, if that is worth a pass."""
        plain = most._replace(starts=1)
        operations = _STEP_OPERATIONS * self.contest.scores.cost * len(rows) / self.workers
        for effort in (most, plain, plain._replace(rivals=1), Effort(2 * _QUICK.steps, 1, 1)):
            if (
                operations * effort.steps * effort.tries(self.contest.count)
                <= budget.operations_left
            ):
                self._attack(rows, effort, budget)
                return

    def _attack(self, rows: np.ndarray, effort: Effort, budget: Budget) -> None:
        chunks = self._chunks(rows, effort.tries(self.contest.count))
        jobs = (self._job(own, _attack, self.witnesses.points[own], effort) for own in chunks)
        for job, found in self._results("witnesses", jobs, budget, len(rows)):
            self.witnesses.update(job.rows, found)

    def _take_turns(self, stage: str, batches: int, budget: Budget) -> None:
        """The widest brackets go first, in case the round is cut short."""
        rows = self.open_rows()
        shares = self.lower[rows] / self.witnesses.distances[rows]
        rows, outer = rows[np.argsort(shares, kind="stable")], self.resources
        inner = replace(ONE_THREAD, max_memory=outer.max_memory / self.workers)
        if len(rows) < self.workers and batches >= _SHARED_BATCHES:
            outer, inner = ONE_THREAD, outer
        jobs = (self._job(r[None], take_turn, self._course(r), batches, inner) for r in rows)
        for job, (course, found) in self._results(stage, jobs, budget, len(rows), outer):
            (row,) = job.rows
            self.courses[row], self.lower[row] = course, course.lower
            self.witnesses.update(job.rows, found)
            if len(self.courses) in _LEARNING_ROWS:
                share = np.median([own.lower / own.first for own in self.courses.values()])
                self.share = float(share) if 0 < share < _SMALL_SHARE else self.share

    def _check(self) -> None:
        if len(rows := np.flatnonzero(self.lower > self.witnesses.distances)):
            row = rows[0]
            raise InconsistencyError(
                f"Sample {row} was proven to keep its class within {self.lower[row]:.17g}, but has "
                f"another at a distance of {self.witnesses.distances[row]:.17g}"
            )

    def _chunks(self, rows: np.ndarray, copies: int = 1) -> list[np.ndarray]:
        scores = self.contest.scores
        length = min(
            batch_length(copies * max(node.size for node in scores.nodes), CACHE_VALUES // 4),
            batch_length(copies * scores.cost, _STEP_WORK),
        )
        return [rows[start : start + length] for start in range(0, len(rows), length)]

    def _classes(self, rows: np.ndarray) -> np.ndarray:
        points = finite_rows(self.rows[rows], rows[0])
        self.metric.check_valid(points, rows[0])
        if not (is_finite := np.isfinite(scores := self.contest.scores(points)).all(1)).all():
            raise DataError(
                f"The network's outputs at sample {rows[is_finite.argmin()]} are not finite, so it "
                "has no class there.",
                remedy="Check the sample's units, or leave it out.",
            )
        return self.contest.winners(scores)

    def _job(self, rows: np.ndarray, work: Callable[..., Any], *arguments: Any) -> Job:
        return Job(rows, finite_rows(self.rows[rows]), self.classes[rows], work, arguments)

    def _results(
        self,
        stage: str,
        jobs: Iterator[Job],
        budget: Budget,
        total: int,
        resources: Resources | None = None,
    ) -> Iterator[tuple[Job, Any]]:
        like, done = Samples(self.contest, self.metric, np.empty(0), np.empty(0)), 0
        for job, result in results(like, jobs, budget, resources or self.resources, self.patience):
            yield job, result
            done += len(job.rows)
            if self.progress:
                self.progress(Progress(stage, done, total, int(self.are_exact.sum())))


def _attack(samples: Samples, known: np.ndarray, effort: Effort, budget: Budget) -> Witnesses:
    moves = samples.metric.moves(samples.points, known)
    return witnesses_near(samples, attack(samples, moves, effort, budget.share(0.8)), budget)

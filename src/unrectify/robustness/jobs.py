"""Running pieces of work side by side, each under a budget of its own that can be called off."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unrectify.robustness.samples import Samples
from unrectify.search.driver import Resources
from unrectify.support.budget import UNLIMITED, Budget, BudgetSpentError
from unrectify.support.workers import run_jobs, thread_count


@dataclass(frozen=True, eq=False)
class Job:
    """A call of ``work(samples, *arguments, budget)``, for the ``rows`` of a data set."""

    rows: np.ndarray
    points: np.ndarray
    classes: np.ndarray
    work: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    budget: Budget = UNLIMITED


def _run(like: Samples, job: Job) -> tuple[Any, int]:
    samples = replace(like, points=job.points, classes=job.classes)
    with np.errstate(all="ignore"):
        return job.work(samples, *job.arguments, job.budget), job.budget.counter.steps


def results(
    like: Samples, jobs: Iterable[Job], budget: Budget, resources: Resources, patience: Budget
) -> Iterator[tuple[Job, Any]]:
    """Jobs are begun in order while the ``budget`` lasts, and each takes at least one step of it.

    What they have found when it ends is awaited while the ``patience`` lasts.
    """
    begun: set[Job] = set()

    def with_budgets() -> Iterator[Job]:
        for job in jobs:
            if budget.is_spent:
                return
            steps = min(budget.steps_left, sys.maxsize)
            begun.add(job := replace(job, budget=Budget(budget.moment, steps)))
            yield job

    workers, executor = resources.workers, resources.executor
    finished: Any = ((job, _run(like, job)) for job in with_budgets())
    if executor is not None or thread_count(workers) > 1:
        finished = run_jobs(_run, like, with_budgets(), workers, executor, budget=patience)
    try:
        with contextlib.closing(finished), contextlib.suppress(BudgetSpentError):
            for job, (result, steps) in finished:
                begun.remove(job)
                budget.counter.steps += max(1, steps)
                yield job, result
    finally:
        for job in begun:  # A thread cannot be stopped, but it stops once its budget is spent.
            job.budget.counter.steps = sys.maxsize

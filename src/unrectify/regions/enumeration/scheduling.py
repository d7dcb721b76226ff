"""Running all the jobs of a partition."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.regions.enumeration.jobs import Job, Outcome, Task, run_job
from unrectify.regions.geometry.cells import path_to
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.support.workers import run_jobs, thread_count

MAX_MEMORY = 8e9
# A fold holds about three tensors of doubles at once.
_BYTES_PER_FOLD_VALUE = 3 * 8


@dataclass(frozen=True)
class Resources:
    """Where the work runs, and what it may use. ``progress`` is told the regions so far."""

    workers: int | None = None
    executor: Executor | None = None
    device: str = "cpu"
    max_memory: float = MAX_MEMORY
    budget: Budget = UNLIMITED
    progress: Callable[[int], None] | None = None


def outcomes(
    net: Network,
    domain: Domain,
    with_maps: bool,
    resources: Resources,
    clearance: float | None = None,
    lists_dropped: bool = False,
) -> Iterator[tuple[Job, Outcome]]:
    """Each job with its outcome, as they finish. The network must be piecewise linear.

    A ``clearance`` drops the cells where one output leads. See ``Task``.
    """
    threads, executor, budget = resources.workers, resources.executor, resources.budget
    thread_count(threads)  # A bad number is refused before the first fold.
    max_values = int(resources.max_memory / _BYTES_PER_FOLD_VALUE)
    task = Task(
        net.to(resources.device), domain, max_values, with_maps, budget, clearance, lists_dropped
    )
    first = Job((), path_to(domain.first_cell))
    system = task.fold(first)
    if system.resolution:
        task = replace(task, source=system)
    else:  # Several folds run at once from here on.
        task = replace(task, max_values=max_values // 8)
        first = replace(first, system=system)
    waiting = deque([first])
    try:  # No job runs in this thread, which must stay free to see the budget and Ctrl-C.
        for job, outcome in run_jobs(run_job, task, (), threads, executor, waiting, budget):
            if outcome.jobs:
                budget.check()
            waiting += outcome.jobs[::-1]
            yield _bare(job), replace(outcome, jobs=list(map(_bare, outcome.jobs)))
    finally:
        task.stop[0] = 1


def _bare(job: Job) -> Job:
    """The job without its system, which must not live as long as the results do."""
    return replace(job, system=None)


def count_up_to(net: Network, domain: Domain, limit: float, resources: Resources) -> int:
    """The number of regions or, if that is above the limit, some number that is too."""
    count = 0
    for _, outcome in outcomes(net, domain, False, resources):
        count += outcome.regions
        if count > limit:
            break
    return count

"""Branch and bound: bound a cell, drop it if that settles the question, and otherwise split it.

Every search asks how large a quantity gets. Negate it to ask how small. A ``Brancher`` does the
work on cells, on any worker. A ``Goal`` stays with the caller, and keeps the best witness.
"""

import contextlib
import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import UnrectifyError
from unrectify.support.spelling import option
from unrectify.support.workers import run_jobs, thread_count

MAX_MEMORY = 2e9

Cell = TypeVar("Cell")
Bounded = tuple[float, Cell]  # A cell after a proven upper bound on it.


@dataclass
class Expansion(Generic[Cell]):
    """What became of some cells. Every point of theirs is in a part of one of three kinds.

    ``parts`` need more work. ``stuck`` ones would not gain from splitting, as where only rounding
    keeps the bound above the floor. The rest were dropped, and ``settled`` bounds them all.
    """

    parts: list[Bounded[Cell]] = field(default_factory=list)
    stuck: list[Bounded[Cell]] = field(default_factory=list)
    settled: float = -math.inf
    witnesses: Sequence[Any] = ()
    cells_bounded: int = 1


class Brancher(Protocol[Cell]):
    """One way to bound and split cells. To run on several workers it must keep no state."""

    batch_size: int  # The most cells in one call.
    cell_bytes: int  # About what a waiting cell holds.

    def expand(
        self, cells: Sequence[Bounded[Cell]], floor: float, budget: Budget
    ) -> Expansion[Cell]:
        """Work on cells briefly. Parts whose bound is at most ``floor`` may be dropped."""


class Goal(Protocol):
    @property
    def floor(self) -> float:
        """Cells with this bound or a lower one need no more work. It never falls."""

    def consider(self, witnesses: Sequence[Any]) -> None:
        """Take note of what a brancher has found."""

    def resolve(self, bound: float, cell: Any) -> float:
        """A bound on a stuck cell, by whatever else can be done."""


class Progress(NamedTuple):
    cells_bounded: int
    cells_open: int

    def __str__(self) -> str:
        return f"{self.cells_bounded:,} cells bounded, {self.cells_open:,} open"


@dataclass(frozen=True)
class Resources:
    """``max_memory`` is for the open cells, in bytes. ``progress`` is called after every batch.

    Searches that use the same resources count their bounded cells together.
    """

    workers: int | None = None
    executor: Executor | None = None
    max_memory: float = MAX_MEMORY
    progress: Callable[[Progress], None] | None = None
    tally: Counter[str] = field(default_factory=Counter, compare=False)

    def __post_init__(self) -> None:
        thread_count(self.workers)
        if not self.max_memory > 0:
            name = option("max_memory")
            raise UnrectifyError(f"{name} is {self.max_memory:g}. Give a positive number.")


ONE_THREAD = Resources(workers=1)


def branch_and_bound(
    brancher: Brancher[Cell],
    goal: Goal,
    roots: Iterable[Bounded[Cell]],
    budget: Budget,
    resources: Resources = ONE_THREAD,
) -> float:
    """A proven upper bound on the ``roots``, however early the ``budget`` ends the search.

    Each batch is one step. The cells with the highest bounds go first, except that the search goes
    depth first while the memory is full. On one thread, the course of a search is always the same.
    """
    cells = _Frontier(brancher, goal, resources.max_memory)
    cells.add(roots)
    with (
        contextlib.suppress(BudgetSpentError),
        contextlib.closing(_expansions(brancher, cells, budget, resources)) as expansions,
    ):
        for job, expansion in expansions:
            cells.replace(job, expansion)
            if resources.progress:
                resources.tally["cells"] += expansion.cells_bounded
                resources.progress(Progress(resources.tally["cells"], len(cells)))
            if not cells.has_work():
                break
    return cells.bound


@dataclass(frozen=True, eq=False)
class _Job:
    cells: list[Bounded[Any]]
    floor: float
    budget: Budget

    @property
    def bound(self) -> float:
        return max(bound for bound, _ in self.cells)


def _expand(brancher: Brancher[Cell], job: _Job) -> Expansion[Cell]:
    return brancher.expand(job.cells, job.floor, job.budget)


def _expansions(
    brancher: Brancher[Cell], cells: "_Frontier", budget: Budget, resources: Resources
) -> Generator[tuple[_Job, Expansion[Cell]], None, None]:
    """Jobs with their results. Workers are started only once there are cells to share out."""
    workers, executor = resources.workers, resources.executor
    threads = thread_count(workers)
    is_alone = threads == 1 and executor is None
    while (is_alone or len(cells) < 2) and (job := cells.take(budget, 1)):
        yield job, _expand(brancher, job)
    if len(cells):
        # Unlike a generator, this goes on after a moment without waiting cells.
        jobs: Iterator[Any] = map(cells.take, itertools.repeat(budget), itertools.repeat(threads))
        yield from run_jobs(_expand, brancher, jobs, workers, executor, budget=budget)


class _Frontier:
    """The cells that wait or are being worked on, and a bound on those that are finished."""

    def __init__(self, brancher: Brancher[Any], goal: Goal, max_memory: float) -> None:
        self.goal, self.batch_size = goal, brancher.batch_size
        # A depth-first search needs room too, for the siblings along its path.
        self.heap_size = max_memory / 2 / brancher.cell_bytes
        self.tickets = itertools.count(0, -1)  # Among equal bounds the newest cell comes first.
        self.heap: list[tuple[float, int, Any]] = []
        self.stack: list[tuple[float, int, Any]] = []
        self.running: set[_Job] = set()
        self.finished = -math.inf

    def __len__(self) -> int:
        return len(self.heap) + len(self.stack)

    @property
    def bound(self) -> float:
        waiting = (-key for key, _, _ in self.heap[:1] + self.stack)
        return max([self.finished, *waiting, *(job.bound for job in self.running)])

    def has_work(self) -> bool:
        """A job whose cells have since been settled is not worth waiting for."""
        return len(self) > 0 or any(job.bound > self.goal.floor for job in self.running)

    def add(self, cells: Iterable[Bounded[Any]]) -> None:
        known = ((math.inf if math.isnan(bound) else bound, cell) for bound, cell in cells)
        entries = [(-bound, next(self.tickets), cell) for bound, cell in known]
        floor = self.goal.floor
        for entry in sorted(entries, reverse=True):
            if -entry[0] <= floor:
                self.finished = max(self.finished, -entry[0])
            elif len(self.heap) < self.heap_size:
                heapq.heappush(self.heap, entry)
            else:
                self.stack.append(entry)

    def take(self, budget: Budget, workers: int) -> _Job | None:
        """The next batch, which leaves each of the other workers its share of the cells."""
        cells: list[Bounded[Any]] = []
        floor, size = self.goal.floor, min(self.batch_size, math.ceil(len(self) / workers))
        while len(self) and len(cells) < size:
            key, _, cell = self.stack.pop() if self.stack else heapq.heappop(self.heap)
            if -key > floor:
                cells.append((-key, cell))
            else:
                self.finished = max(self.finished, -key)
        if not cells:
            return None
        self.running.add(job := _Job(cells, floor, budget))
        budget.check()
        return job

    def replace(self, job: _Job, expansion: Expansion[Any]) -> None:
        """The job counts until all its parts are in place, so an interruption loses none."""
        self.goal.consider(expansion.witnesses)
        highest = job.bound  # It holds on each part, and also stands in for a bound of NaN.
        self.finished = max(self.finished, min(highest, expansion.settled))
        self.add((min(highest, bound), cell) for bound, cell in expansion.parts)
        for bound, cell in expansion.stuck:
            if (bound := min(highest, bound)) > self.goal.floor:
                bound = min(bound, self.goal.resolve(bound, cell))
            self.finished = max(self.finished, bound)
        self.running.remove(job)

"""What verdicts and ranges share: random points, the choice of a brancher, and taking turns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.propagation.intervals import domain_bounds
from unrectify.search.ascent import ascend
from unrectify.search.driver import Resources, branch_and_bound
from unrectify.search.folding.fold import fold_system
from unrectify.search.halving import HalvingBrancher
from unrectify.search.inputs.brancher import InputBrancher, suits
from unrectify.search.problem import MarginBrancher, Part, Problem
from unrectify.search.system import System
from unrectify.search.units.brancher import UnitBrancher
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import LimitError
from unrectify.support.sizes import batch_length
from unrectify.support.workers import thread_count
from unrectify.verification.exact.search import ExactSearch

_MOST_POINTS = 2000
_MULTIPLY_ADDS = 1 << 27  # For all the random points together.
_FEW_INPUTS = 12  # With more, random points say little about the extremes.
_FIRST_TURN_STEPS = 400
# A first bound this near the floor, as a share of the margin's range, is tried exactly for a while.
_TOUCHING, _TOUCHING_STEPS = 1e-11, 200


class Settler(Protocol):
    """A goal that knows nothing of the brancher's cells."""

    @property
    def floor(self) -> float: ...

    def consider(self, witnesses: Sequence[np.ndarray]) -> None: ...

    def settle(self, bound: float, part: Part, budget: Budget) -> float:
        """A bound on a part where only rounding keeps ``bound`` above the floor."""


@dataclass
class _Pursuit:
    goal: Settler
    brancher: MarginBrancher[Any]
    budget: Budget

    @property
    def floor(self) -> float:
        return self.goal.floor

    def consider(self, witnesses: Sequence[np.ndarray]) -> None:
        self.goal.consider(witnesses)

    def resolve(self, bound: float, cell: Any) -> float:
        return self.goal.settle(bound, self.brancher.locate(cell), self.budget)


class Searcher:
    """Searches of one problem. If it cannot be folded, the ``notes`` say why."""

    def __init__(self, problem: Problem, resources: Resources) -> None:
        self.problem, self.resources = problem, resources
        self.exact = ExactSearch(problem.net, problem.domain)
        self.gains_from_climbing = problem.domain.dimension > _FEW_INPUTS
        self.notes: tuple[str, ...] = ()
        self._brancher: MarginBrancher[Any] | None = None
        self._ranges: np.ndarray | None = None

    def random_points(self) -> np.ndarray:
        """The centre, inner points and corners, in unit coordinates."""
        net, cell = self.problem.net, self.problem.domain.first_cell
        if not self.problem.domain.dimension:
            return np.empty((1, 0))
        count = min(_MOST_POINTS, batch_length(net.input_size), _MULTIPLY_ADDS // max(1, net.cost))
        unit = cell.sample(max(4, count), seed=0)
        unit[0] = cell.centre
        if not len(cell.cuts):
            unit[1::8] = np.sign(unit[1::8])
        return unit

    def climb(self, groups: Sequence[int], floor: float, budget: Budget, seed: int) -> np.ndarray:
        """Points where gradient steps have raised the margins of some groups."""
        chosen = tuple(self.problem.groups[group] for group in groups)
        return ascend(Problem(self.problem.net, self.problem.domain, chosen), floor, budget, seed)

    def first_bounds(self, budget: Budget) -> np.ndarray:
        """A proven upper bound on each group's margin, without any search."""
        return self._margins(budget)[1]

    def bound(self, goal: Settler, groups: Sequence[int], budget: Budget) -> float:
        """A proven upper bound on the margins of some groups."""
        lower, upper = self._margins(budget)
        ones = np.ones(self.problem.domain.dimension)
        for group in groups:
            # An output that is clipped at the floor touches it on a set that no search could cover.
            if 0 < upper[group] - goal.floor < _TOUCHING * (upper[group] - lower[group]) < math.inf:
                with suppress(BudgetSpentError):
                    whole, limit = Part(group, -ones, ones), budget.limited(_TOUCHING_STEPS)
                    upper[group] = goal.settle(upper[group], whole, limit)
        if unsettled := [group for group in groups if upper[group] > goal.floor]:
            with suppress(BudgetSpentError):
                brancher = self._prepared(budget)
                roots, pursued = brancher.roots(unsettled), _Pursuit(goal, brancher, budget)
                found = branch_and_bound(brancher, pursued, roots, budget, self.resources)
                upper[unsettled] = upper[unsettled].clip(max=found)
        return float(upper[list(groups)].max())

    def _margins(self, budget: Budget) -> np.ndarray:
        with suppress(BudgetSpentError):
            self._prepared(budget)
        if self._ranges is None:
            self._ranges = np.stack(domain_bounds(self.problem.net, self.problem.domain))
        return np.stack([self._ranges[:, list(group)].min(1) for group in self.problem.groups], 1)

    def _prepared(self, budget: Budget) -> MarginBrancher[Any]:
        if self._brancher is None:
            system = self._folded(budget) if self.problem.domain.dimension else None
            if system is None:
                self._brancher = HalvingBrancher(self.problem)
            else:
                threads = 1 if self.resources.executor else thread_count(self.resources.workers)
                kind = InputBrancher if suits(system) else partial(UnitBrancher, threads=threads)
                self._brancher = kind(self.problem, system)
                self._ranges = np.stack([system.outputs.lower, system.outputs.upper])
        return self._brancher

    def _folded(self, budget: Budget) -> System | None:
        try:
            return fold_system(self.problem.net, self.problem.domain, budget)
        except BudgetSpentError:
            raise
        except LimitError as error:
            self.notes = (f"Only interval bounds could be used. {error}",)
            return None


def outputs_at(net: Network, domain: Domain, unit: Any) -> tuple[np.ndarray, np.ndarray]:
    """The inputs of the domain at or near those unit coordinates, and the outputs there."""
    unit = np.array(unit, dtype=np.float64, ndmin=2).clip(-1, 1)
    unit = domain.first_cell.pulled_in(unit[~np.isnan(unit).any(1)])
    points = domain.moved_inside(domain.inputs_at(unit))
    return points, net(points) if len(points) else np.empty((0, net.output_size))


class Resumable(Protocol):
    def advance(self, budget: Budget) -> bool:
        """Work within the budget. Returns whether more time would be of no use."""


Task = TypeVar("Task", bound=Resumable)


def in_turns(tasks: Iterable[Task], count: int, budget: Budget) -> Iterator[Task]:
    """Advance ``count`` tasks, and yield each once: when it is finished or the budget is spent.

    Each first gets a short turn, so that a hard task cannot keep an easy one waiting. Those that
    remain share what is left, again and again.
    """
    waiting = []
    for task in tasks:
        if task.advance(budget.limited(_FIRST_TURN_STEPS) if count > 1 else budget):
            yield task
        else:
            waiting.append(task)
        if budget.is_spent:
            break
    while waiting and not budget.is_spent:
        turns, waiting = waiting, []
        for number, task in enumerate(turns):
            if not budget.is_spent and task.advance(budget.share(1 / (len(turns) - number))):
                yield task
            else:
                waiting.append(task)
    yield from waiting

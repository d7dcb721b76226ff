"""The search for few free inputs, as the driver sees it."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from unrectify.graph.arrays import as_tensor
from unrectify.numerics.rounding import TINY_PRODUCT, gamma
from unrectify.search.ascent import inside
from unrectify.search.driver import Bounded, Expansion
from unrectify.search.inputs.cells import CONSTRAINTS, FEWEST_OPEN, GROUP, OPEN, Cell
from unrectify.search.inputs.curves import describe
from unrectify.search.inputs.rows import sparse_rows
from unrectify.search.inputs.search import Task
from unrectify.search.inputs.turns import Turn
from unrectify.search.inputs.workspace import new_workspace
from unrectify.search.problem import Part, Problem
from unrectify.search.system import System
from unrectify.support.budget import Budget

# The work in one call, in about nanoseconds. A large system gets more, since each call starts from
# the whole of it.
_LEAST_EFFORT, _MOST_EFFORT = 2e7, 2e8
_MOST_AXES = 48  # Even an axis that is never halved is a column of every linear program.
_NEGLIGIBLE = 0.03  # Axes that together have this share of the effect on the units do not matter.
_LARGEST = 1.5e10  # With so many units times weights, one cell takes over a second.
_SPLITS = 24  # The constraints that are reserved for splits along units' boundaries.


def suits(system: System) -> bool:
    """Whether this search is likely to be quicker than one that splits units.

    Its cells multiply with the axes that matter, and the other's with the units. The limits are
    where their times met on random and trained networks.
    """
    dimension, layers = system.dimension, system.layers
    units = sum(len(layer.sources) for layer in layers)
    if dimension > _MOST_AXES:
        return False
    if units * sum(int(layer.rows.weight.count_nonzero()) for layer in layers) > _LARGEST:
        return False
    effects = np.zeros(dimension)
    for rows in (layer.rows for layer in layers if layer.rows.first < dimension):
        own = np.abs(rows.weight.numpy()[:, : dimension - rows.first]).sum(0)
        effects[rows.first : rows.first + len(own)] += own
    axes = int((np.sort(effects).cumsum() > _NEGLIGIBLE * effects.sum()).sum())
    curves = sum(len(layer.sources) for layer in layers if layer.curve)
    return axes <= 8 or (axes <= 12 and units > 10 * axes) or (axes <= 20 and 2 * curves > units)


class InputBrancher:
    """Splits the domain into polytopes, and bounds each by backward substitution."""

    batch_size = 16

    def __init__(self, problem: Problem, system: System) -> None:
        dimension, layers, groups = system.dimension, system.layers, problem.groups
        outputs = list(itertools.chain.from_iterable(groups))
        self.dimension, self.rows = dimension, sparse_rows(system, outputs)
        self.sources = np.concatenate(
            [np.full((dimension + 2, 3), -1), *(layer.sources.numpy() for layer in layers)]
        )
        kinds = [None, *(layer.curve for layer in layers), None]
        sizes = [dimension + 2, *(len(layer.sources) for layer in layers), len(outputs)]
        self.curves = np.repeat([describe(kind) for kind in kinds], sizes, 0)
        self.underflow = _underflow(system)
        self.task = _task(system, groups)
        lower, upper = system.outputs.lower.numpy(), system.outputs.upper.numpy()
        self.margins = [(lower[list(group)].min(), upper[list(group)].min()) for group in groups]
        self.domain = problem.domain
        effort = 2.5 * len(self.rows.weights) * len(self.sources)
        self.effort = min(max(effort, _LEAST_EFFORT), _MOST_EFFORT)
        constraint_bytes = 8 * self.task.many_constraints * (dimension + 3)
        self.cell_bytes = 17 * len(self.sources) + constraint_bytes + 900

    def roots(self, groups: Sequence[int]) -> list[Bounded[Cell]]:
        return [self._root(group) for group in groups]

    def expand(
        self, cells: Sequence[Bounded[Cell]], floor: float, budget: Budget
    ) -> Expansion[Cell]:
        work = new_workspace(self.dimension, self.curves, self.underflow)
        task = self.task._replace(floor=float(floor), seed=hash(cells[0][0]) % 2**40)
        turn = Turn(self.rows, work, task, min(self.effort, 1e9 * budget.seconds_left))
        for bound, cell in cells:
            turn.take(bound, cell)
        if work.witness[-1] > -math.inf:
            points = inside(self.domain, as_tensor(work.witness[None, :-1]))
            turn.result.witnesses = list(points.numpy())
        return turn.result

    def locate(self, cell: Cell) -> Part:
        """A unit that is stable only but for rounding has no side."""
        has_side = (self.sources[:, 0] >= 0) & ((cell.low >= 0) | (cell.high <= 0))
        units = map(tuple, self.sources[has_side].tolist())
        sides = dict(zip(units, np.where(cell.low[has_side] >= 0, 1, -1).tolist()))
        low, high = cell.low[: self.dimension], cell.high[: self.dimension]
        return Part(int(cell.counts[GROUP]), low, high, sides)

    def _root(self, group: int) -> Bounded[Cell]:
        low, high, cuts = self.task.low.copy(), self.task.high.copy(), self.task.cuts
        low[self.dimension], high[self.dimension] = self.margins[group]
        counts = np.zeros(4, np.int64)
        counts[[GROUP, CONSTRAINTS, FEWEST_OPEN]] = group, len(cuts), len(low)
        states = np.full(len(low), OPEN, np.int8)
        return float(high[self.dimension]), Cell(low, high, states, cuts, counts)


def _task(system: System, groups: Sequence[Sequence[int]]) -> Task:
    ones, cuts = np.ones(system.dimension), system.cuts.numpy()
    rows = [layer.rows for layer in system.layers]
    units = sum(len(row.bias) for row in rows)
    ends = itertools.accumulate(map(len, groups), initial=units)
    many = len(cuts) + 3 * system.dimension + 2
    slack = gamma(many + _SPLITS) * np.abs(cuts).sum(1)
    return Task(
        wholes=np.array([(0, units, *pair) for pair in itertools.pairwise(ends)], np.int64),
        low=np.concatenate([-ones, [0, 1], *(row.lower.numpy() for row in rows)]),
        high=np.concatenate([ones, [0, 1], *(row.upper.numpy() for row in rows)]),
        cuts=np.ascontiguousarray(np.c_[cuts[:, :-1], np.zeros(len(cuts)), cuts[:, -1], slack]),
        many_constraints=many,
        most_constraints=many + _SPLITS,
        floor=-math.inf,
        seed=0,
    )


def _underflow(system: System) -> float:
    """An underflow changes a coefficient by next to nothing, but its variable may be huge."""
    total = system.dimension + 1.0
    for layer in system.layers:
        ends = [layer.rows.lower, layer.rows.upper]
        ends += layer.curve.value_range(*ends) if layer.curve else []
        total += sum(float(np.abs(end.numpy()).sum()) for end in ends)
    return TINY_PRODUCT * total

"""The search for few free inputs, as the driver sees it."""

import itertools
from collections.abc import Sequence

import numpy as np

from unrectify.numerics.rounding import TINY_PRODUCT, gamma
from unrectify.search.driver import Bounded, Expansion
from unrectify.search.inputs.blocks import LANES
from unrectify.search.inputs.cells import CONSTRAINTS, FEWEST_OPEN, GROUP, OPEN, Cell
from unrectify.search.inputs.curves import describe
from unrectify.search.inputs.rows import sparse_rows, with_room
from unrectify.search.inputs.search import Task, search
from unrectify.search.inputs.simplex import new_tableau
from unrectify.search.inputs.workspace import new_workspace
from unrectify.search.problem import Part, Problem
from unrectify.search.system import System
from unrectify.support.budget import Budget

_EFFORT = 2e7  # The work in one call, in about nanoseconds.
_DEPTH = 64  # The most cells that one call adds to its stack.
_ROOM = 8  # The systems of the cells on the stack may take so many times the room of the first.
_SPLITS = 24  # The constraints that a cell may have, beyond the domain's and two for each axis.


def suits(system: System) -> bool:
    """Whether this search is likely to be quicker than one that splits units."""
    return system.dimension <= 12


class InputBrancher:
    """Splits the domain into polytopes, and bounds each by backward substitution."""

    batch_size = 16

    def __init__(self, problem: Problem, system: System) -> None:
        dimension = self.dimension = system.dimension
        outputs = list(itertools.chain.from_iterable(problem.groups))
        self.rows = sparse_rows(system, outputs)
        self.sources = np.concatenate(
            [np.full((dimension + 2, 3), -1), *(layer.sources.numpy() for layer in system.layers)]
        )
        units = len(self.sources) - dimension - 2
        ends = units + np.cumsum([0, *map(len, problem.groups)])
        self.spans = np.array([(0, units, *pair) for pair in itertools.pairwise(ends)], np.int64)
        kinds = [None, *(layer.curve for layer in system.layers), None]
        sizes = [dimension + 2, *(len(layer.sources) for layer in system.layers), len(outputs)]
        self.curves = np.repeat([describe(kind) for kind in kinds], sizes, 0)

        rows = [layer.rows for layer in system.layers]
        ones = np.ones(dimension)
        self.low = np.concatenate([-ones, [0, 1], *(row.lower.numpy() for row in rows)])
        self.high = np.concatenate([ones, [0, 1], *(row.upper.numpy() for row in rows)])
        lower, upper = system.outputs.lower.numpy(), system.outputs.upper.numpy()
        self.margins = [(lower[[*g]].min(), upper[[*g]].min()) for g in problem.groups]
        self.underflow = _underflow(system)

        cuts = system.cuts.numpy()
        slack = gamma(dimension + _SPLITS) * np.abs(cuts).sum(1)
        self.cuts = np.column_stack([cuts[:, :-1], np.zeros(len(cuts)), cuts[:, -1], slack])
        self.centre = problem.domain.first_cell.centre if len(cuts) else np.zeros(dimension)
        self.most_constraints = len(cuts) + 2 * dimension + _SPLITS
        self.room = self.most_constraints + max(map(len, problem.groups)) + LANES
        self.cell_bytes = 17 * len(self.low) + 8 * self.most_constraints * (dimension + 3) + 900

    def roots(self, groups: Sequence[int]) -> list[Bounded[Cell]]:
        return [self._bounded(self._root(group)) for group in groups]

    def expand(
        self, cells: Sequence[Bounded[Cell]], floor: float, budget: Budget
    ) -> Expansion[Cell]:
        stack = self._stack([cell for _, cell in reversed(cells)])
        height, effort, is_stuck = len(cells), _EFFORT, True
        spans = np.zeros((len(stack.low), 4), np.int64)
        spans[:height] = self.spans[stack.counts[:height, GROUP]]
        rows = with_room(self.rows, _ROOM)
        work = new_workspace(self.dimension, self.curves, self.underflow)
        tableau = new_tableau(self.dimension + 1, self.room)
        task = Task(self.spans, self.cuts, float(floor), self.most_constraints)
        result = Expansion[Cell](settled=floor, cells_bounded=0)
        while is_stuck:
            height, count, effort, is_stuck = search(
                rows, stack, spans, height, work, tableau, task, effort
            )
            result.cells_bounded += count
            if is_stuck:
                result.stuck.append(self._taken(stack, height))
                effort -= _EFFORT / 16
        result.parts = [self._taken(stack, place) for place in range(height)]
        if work.witness[-1] > -np.inf:
            result.witnesses = [self._inside(work.witness[:-1])]
        return result

    def locate(self, cell: Cell) -> Part:
        is_known = (self.sources[:, 0] >= 0) & ((cell.low >= 0) | (cell.high <= 0))
        is_known &= cell.states != OPEN
        sources, sides = self.sources[is_known], np.where(cell.low[is_known] >= 0, 1, -1)
        box = cell.low[: self.dimension], cell.high[: self.dimension]
        return Part(
            int(cell.counts[GROUP]), *box, dict(zip(map(tuple, sources.tolist()), sides.tolist()))
        )

    def _root(self, group: int) -> Cell:
        low, high, counts = self.low.copy(), self.high.copy(), np.zeros(4, np.int64)
        low[self.dimension], high[self.dimension] = self.margins[group]
        counts[[GROUP, CONSTRAINTS, FEWEST_OPEN]] = group, len(self.cuts), len(low)
        return Cell(low, high, np.full(len(low), OPEN, np.int8), self.cuts, counts)

    def _bounded(self, cell: Cell) -> Bounded[Cell]:
        return float(cell.high[self.dimension]), cell

    def _stack(self, cells: Sequence[Cell]) -> Cell:
        shapes = [
            array.shape
            for array in cells[0]._replace(constraints=np.empty((self.room, self.dimension + 3)))
        ]
        places = len(cells) + _DEPTH
        stack = Cell(*(np.empty((places, *shape), a.dtype) for shape, a in zip(shapes, cells[0])))
        for place, cell in enumerate(cells):
            for target, source in zip(stack, cell):
                target[place, : len(source)] = source
        return stack

    def _taken(self, stack: Cell, place: int) -> Bounded[Cell]:
        low, high, states, constraints, counts = (array[place] for array in stack)
        used = constraints[: counts[CONSTRAINTS]]
        return self._bounded(Cell(*map(np.array, (low, high, states, used, counts))))

    def _inside(self, point: np.ndarray) -> np.ndarray:
        """Move a point towards the domain's centre, as far as rounding may have put it outside."""
        weights, offsets = self.cuts[:, :-3], self.cuts[:, -2] - self.cuts[:, -1]
        here, there = weights @ point + offsets, weights @ self.centre + offsets
        share = np.max(here[here < 0] / (here - there)[here < 0], initial=0.0)
        return point + share * (self.centre - point)


def _underflow(system: System) -> float:
    """An underflow changes a coefficient by next to nothing, but its variable may be huge."""
    total = system.dimension + 1.0
    for layer in system.layers:
        ends = [layer.rows.lower, layer.rows.upper]
        ends += layer.curve.value_range(*ends) if layer.curve else []
        total += sum(float(np.abs(end.numpy()).clip(max=1e300).sum()) for end in ends)
    return TINY_PRODUCT * total

"""One worker's turn at some cells: the kernel's memory, and what comes of the cells."""

import numpy as np

from unrectify.search.driver import Bounded, Expansion
from unrectify.search.inputs.blocks import LANES
from unrectify.search.inputs.cells import CONSTRAINTS, GROUP, Cell
from unrectify.search.inputs.rows import SparseRows, with_room
from unrectify.search.inputs.search import Task, search
from unrectify.search.inputs.simplex import new_tableau
from unrectify.search.inputs.workspace import Workspace

_DEPTH = 96  # The height of the stack. A search that fills it hands its cells back.
_ROOM = 8  # The systems of the cells on the stack may take so many times the room of the whole.
_OVERTIME = 1.25  # The effort by which the cells that had no turn are bounded once each.
_STUCK_EFFORT = 1e5


class Turn:
    """It searches each cell depth first, until the ``effort`` is spent."""

    def __init__(self, rows: SparseRows, work: Workspace, task: Task, effort: float) -> None:
        self.work, self.task, self.effort = work, task, effort
        self.dimension, variables = len(work.witness) - 1, len(task.low)
        room = task.most_constraints + np.diff(task.wholes[:, 2:]).max() + LANES
        self.stack = Cell(
            low=np.empty((_DEPTH, variables)),
            high=np.empty((_DEPTH, variables)),
            states=np.empty((_DEPTH, variables), np.int8),
            constraints=np.empty((_DEPTH, room, self.dimension + 3)),
            counts=np.empty((_DEPTH, 4), np.int64),
        )
        self.spans = np.empty((_DEPTH, 4), np.int64)
        tableau = new_tableau(self.dimension + 1, room, work.spent)
        self.given = with_room(rows, _ROOM), work, tableau, task
        self.result = Expansion[Cell](settled=task.floor, cells_bounded=0)

    def take(self, bound: float, cell: Cell) -> None:
        """Cells come best first. Bounding more than the first keeps the highest bound falling."""
        if self.work.spent[0] > _OVERTIME * self.effort:
            self.result.parts.append((bound, cell))
            return
        for target, source in zip(self.stack, cell):
            target[0, : len(source)] = source
        self.spans[0] = self.task.wholes[cell.counts[GROUP]]
        height, bounded, is_stuck = 1, 0, True
        while is_stuck and height:
            height, count, self.effort, is_stuck = search(
                self.stack, self.spans, height, self.effort, self.given
            )
            bounded += count
            if is_stuck:
                # Each smaller system adds rounding. So the whole one decides, in a later turn,
                # by when the floor may have risen too.
                kind = self.result.stuck if bounded == 1 else self.result.parts
                kind.append(self._copy(height))
                self.work.spent[0] += _STUCK_EFFORT
        self.result.parts += map(self._copy, range(height))
        self.result.cells_bounded += bounded

    def _copy(self, place: int) -> Bounded[Cell]:
        low, high, states, constraints, counts = (array[place] for array in self.stack)
        cell = Cell(*map(np.array, (low, high, states, constraints[: counts[CONSTRAINTS]], counts)))
        return float(high[self.dimension]), cell

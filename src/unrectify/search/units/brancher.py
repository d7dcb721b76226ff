"""The brancher for many free inputs."""

from collections.abc import Sequence

import numpy as np
import torch

from unrectify.search.ascent import inside
from unrectify.search.driver import Bounded, Expansion
from unrectify.search.problem import Part, Problem
from unrectify.search.system import System
from unrectify.search.units.batch import WORK_A_SECOND, Batch
from unrectify.search.units.cells import PAIRS, Cell
from unrectify.search.units.layout import Layout
from unrectify.search.units.margins import MarginSearch
from unrectify.search.units.ranges import Ranges
from unrectify.search.units.survey import Survey, advance
from unrectify.support.budget import Budget
from unrectify.support.torch_modes import in_plain_torch

_WORK_OF_A_TURN = WORK_A_SECOND / 20


class UnitBrancher:
    """Splits units, and bounds each cell with tuned slopes and multipliers.

    A search opens with a survey, which is one cell. It tightens ranges on ``threads`` of its own.
    """

    batch_size = 4 * PAIRS

    def __init__(self, problem: Problem, system: System, threads: int = 1) -> None:
        self._threads = threads
        self._domain, self._layout = problem.domain, Layout(system)
        self._groups = [sorted({self._layout.outputs + row for row in g}) for g in problem.groups]
        self._ranges = Ranges.of(self._layout)
        self.cell_bytes = 8 * self._layout.rows + (2000 if len(self._layout.curved) else 1200)

    def roots(self, groups: Sequence[int]) -> list[Bounded[Cell | Survey]]:
        if not groups:
            return []
        bound = max(float(self._layout.upper[self._groups[group]].min()) for group in groups)
        return [(bound, Survey.of(bound, self._layout, self._ranges, groups))]

    @in_plain_torch
    def expand(
        self, cells: Sequence[Bounded[Cell | Survey]], floor: float, budget: Budget
    ) -> Expansion[Cell | Survey]:
        with np.errstate(all="ignore"):  # Tuning may overflow. Proofs check for that themselves.
            search = MarginSearch(Batch(self._layout, budget), self._groups, floor)
            parts: list[Bounded[Cell | Survey]] = []
            first = cells[0][1]
            if isinstance(first, Survey):
                parts += cells[1:]
                if survey := advance(first, search, _WORK_OF_A_TURN, self._threads):
                    parts.append((survey.bound, survey))
                else:
                    parts += [(cell.bound, cell) for cell in search.cells]
            else:
                parts += [(bound, cell) for bound, cell in cells if isinstance(cell, Survey)]
                search.add(cell for _, cell in cells if isinstance(cell, Cell))
                search.run(_WORK_OF_A_TURN / 4)
                parts += [(cell.bound, cell) for cell in search.cells]
        points = [*search.witnesses, *([] if search.best_point is None else [search.best_point])]
        witnesses = inside(self._domain, torch.tensor(np.array(points))).numpy() if points else ()
        stuck: list[Bounded[Cell | Survey]] = [(cell.bound, cell) for cell in search.stuck]
        return Expansion(parts, stuck, search.settled, list(witnesses), max(1, search.count))

    def locate(self, cell: Cell | Survey) -> Part:
        assert isinstance(cell, Cell), "A survey is never stuck."
        layout = self._layout
        lower, upper, _ = cell.query.ranges.after(layout, cell.query.splits)
        rows = np.flatnonzero((layout.sources[:, 0] >= 0) & ((lower >= 0) | (upper <= 0)))
        sides = {tuple(layout.sources[row].tolist()): 1 if lower[row] >= 0 else -1 for row in rows}
        return Part(cell.target, -np.ones(layout.dimension), np.ones(layout.dimension), sides)

"""The brancher for many free inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unrectify.graph.arrays import as_tensor
from unrectify.search.ascent import ascend, inside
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

_WORK_OF_A_TURN, _WORTH_A_CLIMB = WORK_A_SECOND / 50, WORK_A_SECOND / 4


class UnitBrancher:
    """Splits units, and bounds each cell with tuned slopes and multipliers.

    A search opens with a survey, which is one cell. It tightens ranges on ``threads`` of its own.
    Those ranges hold for every group and floor, so later searches start from them. A copy on
    another worker is as sound without them, and the brancher has no other state.
    """

    batch_size = 4 * PAIRS

    @in_plain_torch
    def __init__(self, problem: Problem, system: System, threads: int = 1) -> None:
        self._problem, self._layout, self._threads = problem, Layout(system), threads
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
        search = MarginSearch(Batch(self._layout, budget), self._groups, floor)
        surveys = [cell for _, cell in cells if isinstance(cell, Survey)]
        parts: list[Cell | Survey] = [cell for _, cell in cells if isinstance(cell, Cell)]
        with np.errstate(all="ignore"):  # Tuning may overflow. Proofs check for that themselves.
            if surveys:
                parts += [*self._surveyed(surveys[0], search), *surveys[1:]]
            else:
                search.add(cell for _, cell in cells if isinstance(cell, Cell))
                search.run(_WORK_OF_A_TURN)
                parts = [*search.cells]
        points = search.witnesses + [search.best_point] * bool(search.height > floor)
        return Expansion(
            [(part.bound, part) for part in parts],
            [(cell.bound, cell) for cell in search.stuck],
            search.settled,
            [inside(self._problem.domain, as_tensor(point)[None])[0].numpy() for point in points],
            max(1, search.count),
        )

    def _surveyed(self, survey: Survey, search: MarginSearch) -> Sequence[Cell | Survey]:
        """What a turn makes of a survey. Each long trial ends with a climb from its best point."""
        following = advance(survey, search, self._threads)
        self._ranges = (following or survey).ranges
        is_over = following is None or following.allowance > survey.allowance
        if is_over and search.cells and survey.allowance > _WORTH_A_CLIMB:
            problem, targets = self._problem, sorted({cell.target for cell in search.cells})
            problem = replace(problem, groups=tuple(problem.groups[group] for group in targets))
            budget = Budget(search.batch.budget.moment)  # The driver has counted this turn's step.
            seed = len(search.cells)
            search.witnesses += list(ascend(problem, search.floor, budget, seed, search.best_point))
        return [following] if following else search.cells

    def locate(self, cell: Cell | Survey) -> Part:
        assert isinstance(cell, Cell), "A survey is never stuck."
        layout = self._layout
        lower, upper, _ = cell.query.ranges.after(layout, cell.query.splits)
        rows = np.flatnonzero((layout.sources[:, 0] >= 0) & ((lower >= 0) | (upper <= 0)))
        sides = {tuple(layout.sources[row].tolist()): 1 if lower[row] >= 0 else -1 for row in rows}
        return Part(cell.target, -np.ones(layout.dimension), np.ones(layout.dimension), sides)

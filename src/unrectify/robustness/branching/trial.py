"""One attempt to prove a radius around one sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unrectify.numerics.rounding import gamma
from unrectify.robustness.attacks import pulled_in
from unrectify.robustness.branching.brancher import CLOSE, DistanceBrancher
from unrectify.robustness.branching.projection import can_project, project
from unrectify.robustness.branching.relaxation import Relaxation
from unrectify.robustness.kernels.layout import CAP, MOVE
from unrectify.robustness.samples import Samples
from unrectify.search.driver import Resources, branch_and_bound
from unrectify.support.budget import UNLIMITED, Budget

_PULLING_STEPS = 6
# A deeper point has about this share of the lead behind it. Points on the way there are tried.
_DEPTH, _SHARES = 1e-4, np.array([0, 0.003, 0.03, 0.3])


class Trial(NamedTuple):
    """No change is nearer than ``proven``. ``moves`` may lead to the nearest ones.

    ``is_complete`` says that more cells would not prove more.
    """

    proven: float
    moves: np.ndarray
    batches: int
    is_complete: bool


class _Nearest:
    """The goal: no cell matters that is farther than a change, or than a cell that is stuck."""

    def __init__(self, relaxation: Relaxation) -> None:
        self.relaxation, self.distance = relaxation, 1.0
        self.changing = self.stuck = np.empty((0, relaxation.sample.points.shape[1]))

    @property
    def floor(self) -> float:
        return -self.distance * (1 - CLOSE)

    def consider(self, witnesses: Sequence[Any]) -> None:
        if not len(witnesses):
            return
        sample = self.relaxation.sample
        copies = sample[np.zeros(len(witnesses), int)]
        moves = sample.metric.moves(copies.points, copies.moved(np.array(witnesses)))
        if (has_changed := copies.leads_at(moves)[1]).any():
            moves = pulled_in(copies[has_changed], moves[has_changed], _PULLING_STEPS, UNLIMITED)
            lengths = sample.metric.lengths(moves) / self.relaxation.radius
            if lengths.min() < self.distance:
                self.distance, self.changing = float(lengths.min()), moves[[lengths.argmin()]]

    def resolve(self, bound: float, cell: Any) -> float:
        """A stuck cell's move may be on the boundary, where the class has not yet changed.

        It may be the tip of a narrow wedge, so moves towards a deeper point are kept with it.
        """
        self.distance, relaxation = min(self.distance, -bound), self.relaxation
        stuck = relaxation.unpacked([cell])
        (inputs,), moves = stuck.inputs, stuck.inputs[:, MOVE].copy()
        if can_project(relaxation, stuck.units[0]):
            project(relaxation, stuck, -_DEPTH * bound * np.abs(inputs[CAP]).sum())
            moves = moves + _SHARES[:, None] * (inputs[MOVE] - moves)
        self.stuck = relaxation.whole_moves(moves)
        return bound


def try_radius(
    sample: Samples,
    radius: float,
    batches: int,
    budget: Budget,
    resources: Resources,
    folding: Budget = UNLIMITED,
) -> Trial:
    """Search a ball for at most so many ``batches`` of cells, each of which takes a step.

    Raises ``LimitError`` if the ball is too large to fold, at all or within ``folding``.
    """
    budget.check()
    relaxation = Relaxation.around(sample, radius, folding)
    brancher, goal = DistanceBrancher(relaxation), _Nearest(relaxation)
    roots, moves = brancher.roots(Budget(budget.moment))
    goal.consider(list(moves))
    start = budget.counter.steps
    budget = replace(budget, steps=min(budget.steps, start + batches))
    bound = branch_and_bound(brancher, goal, roots, budget, resources)
    proven = radius * min(1.0, -bound) * (1 - gamma(4))
    moves = np.vstack([goal.changing, goal.stuck])
    return Trial(proven + 0.0, moves, budget.counter.steps - start, bound <= goal.floor)

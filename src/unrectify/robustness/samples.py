"""Samples with their classes, and all that is asked about them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unrectify.robustness.contest import Contest
from unrectify.robustness.metric import Metric


@dataclass(frozen=True, eq=False)
class Samples:
    """The network gives each of the flat ``points`` the class at its place in ``classes``."""

    contest: Contest
    metric: Metric
    points: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> "Samples":
        return replace(self, points=self.points[rows], classes=self.classes[rows])

    def moved(self, moves: np.ndarray) -> np.ndarray:
        return self.metric.moved(self.points, moves)

    def leads_at(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """After each move: the lead over the strongest rival, and whether the class has changed."""
        scores = self.contest.scores(self.moved(moves))
        return self.contest.least_leads(scores, self.classes), self.has_changed(scores)

    def has_changed(self, scores: np.ndarray) -> np.ndarray:
        return (self.contest.winners(scores) != self.classes) & np.isfinite(scores).all(1)

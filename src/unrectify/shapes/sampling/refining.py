"""Placing samples where the picture needs them: a quadtree, or on a line a binary tree."""

from typing import NamedTuple

import numpy as np

from unrectify.shapes.sampling.classes import leaders
from unrectify.shapes.sampling.evaluation import Evaluator
from unrectify.shapes.sampling.lattice import Lattice, stencil
from unrectify.support.budget import Budget
from unrectify.support.sizes import STORED_VALUES

_LEAST_NEED = 1 / 8  # Cells where nothing happens are split once others are this much smaller.
_FIRST_CELLS = 8  # So many go along each axis before any is preferred.
_WIDEST_CELL = {1: 1, 2: 4}  # In steps, by dimension. Given the time, no cell stays wider.
_GLARING, _VISIBLE = 1 / 32, 1e-3  # Errors, as shares of an output's spread.
_ROUND = 1 / 4  # The share of the cells that is split before they are ranked again.
_CHECKED = 1 / 50  # The share of the samples in float32 that is repeated in float64.
_CHECKED_WORK = 2e7  # Each round repeats at least so many multiply-adds.


class _Cells(NamedTuple):
    """The samples at each cell's corners, whether the boundary may cross it, and its ``bend``.

    That is how far interpolation erred in its parent, where 1 is glaringly.
    """

    corners: np.ndarray
    may_be_crossed: np.ndarray
    bend: np.ndarray


class Refiner:
    """Splits the most urgent cells first, so it can stop at any time."""

    def __init__(self, evaluator: Evaluator, steps: int) -> None:
        self.evaluator, self.steps = evaluator, steps
        self.dimension, self.decision = evaluator.domain.dimension, evaluator.net.decision
        self._corners, self._thirds = (stencil(stops, self.dimension) for stops in (2, 3))
        # A split cell has 3 samples on each axis. These say which are the corners of each child,
        strides = 3 ** np.arange(self.dimension)[::-1]
        self._children = (self._corners[:, None] + self._corners) @ strides
        # and how its own corners would have been interpolated to them.
        self._weights = np.prod(1 - np.abs(self._thirds[:, None] / 2 - self._corners), -1)
        self._start()

    def _start(self) -> None:
        outputs, shape = self.evaluator.net.output_size, (self.steps + 1,) * self.dimension
        self._numbers = np.full(shape, -1, np.int32)  # The sample at each point of the lattice.
        room = max(len(self._thirds), min(self._numbers.size, STORED_VALUES // 2 // outputs))
        self._places = np.empty((room, self.dimension), np.int64)
        self._values, self._surprises = np.empty((room, outputs)), np.zeros(room)
        self._least, self._largest = np.full((2, outputs), np.nan)
        self.count = self._confirmed = 0
        self._cells = self._split(self._sampled(self.steps * self._corners[None]))
        self._check(least=2)

    @property
    def lattice(self) -> Lattice:
        places, values = self._places[: self.count].copy(), self._values[: self.count].copy()
        return Lattice(self.steps, places, values, self._cells.corners)

    def refine(self, budget: Budget, along_boundary: bool) -> None:
        """Take more samples: along the boundary, or else where the outputs bend."""
        length = max(1, self.evaluator.batch_size // 3)  # A split takes about three new samples.
        while len(ranked := self._most_urgent(along_boundary)) and not budget.is_spent:
            parts, is_kept = [], np.ones(len(self._cells.corners), bool)
            for start in range(0, len(ranked), length):
                if not budget.step():
                    break
                chosen = ranked[start : start + length]
                parts.append(self._split(self._cells.corners[chosen]))
                is_kept[chosen] = False
            kept = _Cells(*(column[is_kept] for column in self._cells))
            self._cells = _Cells(*map(np.concatenate, zip(kept, *parts)))
            self._check(least=0)
        self._check(least=1)

    def _most_urgent(self, along_boundary: bool) -> np.ndarray:
        cells, across = self._cells, self._places[:, 0]
        sizes = across[cells.corners[:, -1]] - across[cells.corners[:, 0]]
        need = (cells.may_be_crossed * 1.0 if along_boundary else cells.bend).clip(_LEAST_NEED, 1)
        need[sizes * _FIRST_CELLS > self.steps] = 1
        is_open = (sizes * need > 1) | (sizes > _WIDEST_CELL[self.dimension])
        urgency = is_open * sizes * need * (1.5 - 0.5 / (1 + cells.bend))  # Bends break ties.
        candidates = np.flatnonzero(urgency > urgency.max() / 2)
        room = (len(self._places) - self.count) // len(self._thirds)
        room = len(sizes) if len(self._places) == self._numbers.size else room
        most = min(room, max(len(self._corners), int(_ROUND * len(sizes))))
        return candidates[np.argsort(-urgency[candidates], kind="stable")[:most]]

    def _sampled(self, places: np.ndarray) -> np.ndarray:
        """The numbers of the samples at these places of the lattice, which are taken if need be."""
        numbers = self._numbers.ravel()
        flat = np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), self._numbers.shape)
        new = np.unique(flat[numbers[flat] < 0])
        rows = np.arange(self.count, self.count + len(new))
        numbers[new], self.count = rows, self.count + len(new)
        self._places[rows] = np.column_stack(np.unravel_index(new, self._numbers.shape))
        values = self._values[rows] = self.evaluator(2 * self._places[rows] / self.steps - 1)
        self._least = np.fmin(self._least, np.fmin.reduce(values))
        self._largest = np.fmax(self._largest, np.fmax.reduce(values))
        return numbers[flat]

    @np.errstate(over="ignore", invalid="ignore")
    def _split(self, corners: np.ndarray) -> _Cells:
        first, last = self._places[corners[:, :1]], self._places[corners[:, -1:]]
        rows = self._sampled(first + (last - first) // 2 * self._thirds)
        values, expected = self._values[rows], self._weights @ self._values[corners]
        spreads = np.fmax(self._largest - self._least, 1e-300)
        self._surprises[rows] = surprises = np.fmax.reduce(abs(values - expected) / spreads, -1)
        bend = np.nan_to_num(surprises).max(1, keepdims=True) / _GLARING
        is_lost = np.isnan(values).any(-1)[:, self._children]
        is_edge = is_lost.any(-1) & ~is_lost.all(-1)
        may_be_crossed = is_edge | self._may_be_crossed(values, expected)
        children = rows[:, self._children].reshape(-1, len(self._corners))
        return _Cells(children, may_be_crossed.ravel(), np.maximum(bend, is_edge).ravel())

    def _may_be_crossed(self, values: np.ndarray, expected: np.ndarray) -> np.ndarray | bool:
        """Whether a child's corners differ in class, or one leads by less than it may err."""
        if self.decision is None:
            return False
        pairs, leads = leaders(self.decision, values)
        guesses = np.take_along_axis(self.decision.scores(expected), pairs, -1)
        errors = np.abs(leads - guesses[..., 0] + guesses[..., 1]).max(1, keepdims=True)
        differs = np.ptp(pairs[:, self._children, 0], axis=-1) > 0
        return differs | (leads[:, self._children].min(-1) < errors / 2)

    @np.errstate(over="ignore", invalid="ignore")
    def visible_errors(self) -> np.ndarray:
        """For each output an error that would show, in its own picture or in that of classes."""
        scales = np.nan_to_num(self._largest - self._least)
        if self.decision:
            leads = leaders(self.decision, self._values[: self.count : 1 + self.count // 500])[1]
            competing = list(self.decision.outputs)
            scales[competing] = scales[competing].clip(max=np.median(np.nan_to_num(leads)))
        return _VISIBLE * scales

    def _check(self, least: int) -> None:
        """Repeat some of the new samples in float64, and start afresh if they were wrong.

        Rounding that shows makes samples surprising, so half of those repeated are the most so.
        The others are random, and each half has ``least`` samples or more.
        """
        new, evaluator = np.arange(self._confirmed, self.count), self.evaluator
        due = max(_CHECKED * self.count - evaluator.checked, _CHECKED_WORK / evaluator.net.cost)
        half = max(least, int(due / 2))
        if evaluator.precision == "float64" or not half or not len(new):
            return
        new = new[np.argsort(-np.nan_to_num(self._surprises[new], nan=np.inf), kind="stable")]
        others = np.random.default_rng(self.count).permutation(new[half:])
        rows = np.concatenate([new[:half], others[:half]])
        unit, self._confirmed = 2 * self._places[rows] / self.steps - 1, self.count
        if not evaluator.confirms(unit, self._values[rows], self.visible_errors()):
            self._start()

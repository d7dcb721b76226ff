"""A network and its derivative along one input, as one list of steps."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy

from unrectify.support.sizes import CACHE_VALUES, batch_length
from unrectify.verification.monotonicity.activations import Activation, Curve, Piecewise, Slope
from unrectify.verification.monotonicity.arithmetic import Matrix
from unrectify.verification.monotonicity.steps import (
    Choice,
    Gate,
    Linear,
    Nonlinear,
    Product,
    Step,
)

_MAX_BATCH = 128


class Circuit:
    """The steps of some ``values``, followed by their *tangents*: their slopes along an ``axis``.

    The last step is the slope of the one output times ``sign``. The *focus* is the earliest unit
    whose sign settles the sign of that slope, as the tangent before a final sigmoid does.
    """

    def __init__(self, values: Sequence[Step], axis: int, sign: int) -> None:
        self.steps, self.value_count = list(values), len(values)
        size = values[0].size
        # All slopes come first, since they say which tangents are worth tightening.
        activations = (step for step in values if isinstance(step, Activation))
        self._slopes = {own: self._add(Slope(own.size, own.sources, own)) for own in activations}
        tangents = {0: self._add(Linear(size, (), (), 1.0 * (np.arange(size) == axis)))}
        for index, step in enumerate(values):
            if any(source in tangents for source in step.sources):
                tangents[index] = self._tangent(step, tangents)
        last = tangents.get(len(values) - 1)
        sources = () if last is None else (last,)
        self._add(Linear(1, sources, (Matrix([[sign]]),) * len(sources), np.zeros(1)))
        self.focus, self.focus_unit, self.focus_sign = self._find_focus()
        # For each step, the nonlinear ones that read it. A cell keeps the ranges of these steps.
        self.readers: dict[int, list[Nonlinear]] = {0: [], self.focus: []}
        for step in self.steps:
            if isinstance(step, Nonlinear):
                for source in step.sources:
                    self.readers.setdefault(source, []).append(step)
        kept = sorted(self.readers)
        self.starts = np.cumsum([0, *(self.steps[index].size for index in kept)])
        self.columns = dict(zip(kept, map(slice, self.starts, self.starts[1:])))
        depths = [0] * len(self.steps)
        for index, step in enumerate(values):
            depths[index] = max((depths[s] for s in step.sources), default=0) + isinstance(
                step, Nonlinear
            )
        # For each column, the most nonlinear steps on a path to it.
        self.depths = np.repeat([depths[index] for index in kept], np.diff(self.starts))
        units = sum(step.size for step in self.steps)
        self.batch_size = min(_MAX_BATCH, batch_length(units, CACHE_VALUES))
        self.weight_count = sum(
            matrix.sparse.nnz for s in values if isinstance(s, Linear) for matrix in s.matrices
        )

    def locate(self, column: int) -> tuple[int, int]:
        """The step and the unit in a column of a cell's ranges."""
        place = int(np.searchsorted(self.starts, column, "right")) - 1
        return list(self.columns)[place], int(column - self.starts[place])

    def levels(self, index: int) -> np.ndarray:
        """Zero and the breakpoints that the units of a step meet, with a column for each unit."""
        breaks = [step.breaks for step in self.readers[index] if isinstance(step, Piecewise)]
        has_others = len(breaks) < len(self.readers[index]) or index == self.focus
        return np.concatenate([np.zeros((int(has_others), self.steps[index].size)), *breaks])

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _tangent(self, step: Step, tangents: dict[int, int]) -> int:
        """A step that is missing from ``tangents`` does not depend on the input."""
        size, zeros = step.size, np.zeros(step.size)
        if isinstance(step, Activation):
            (operand,) = step.sources
            return self._add(Gate(size, (tangents[operand],), self._slopes[step], operand))
        if isinstance(step, Choice):
            sources = tuple(tangents[source] for source in step.sources)
            return self._add(dataclasses.replace(step, sources=sources))
        if isinstance(step, Linear):
            parts = [(tangents[s], m) for s, m in zip(step.sources, step.matrices) if s in tangents]
        else:
            pairs = [
                (tangents[a], b) for a, b in (step.sources, step.sources[::-1]) if a in tangents
            ]
            identity = Matrix(scipy.sparse.eye_array(size))
            parts = [(self._add(Product(size, pair)), identity) for pair in pairs]
        sources, matrices = zip(*parts)
        return self._add(Linear(size, sources, matrices, zeros))

    def _find_focus(self) -> tuple[int, int, int]:
        index, unit, sign = len(self.steps) - 1, 0, 1
        while True:
            step = self.steps[index]
            if isinstance(step, Linear) and len(step.sources) == 1:
                row = step.matrices[0].sparse[[unit]]
                if row.nnz != 1:
                    break
                unit, sign = int(row.indices[0]), sign * int(np.sign(row.data[0]))
            elif isinstance(step, Gate) and (direction := self._direction(step)):
                sign *= direction
            else:
                break
            index = step.sources[0]
        return index, unit, sign

    def _direction(self, gate: Gate) -> int:
        slope = self.steps[gate.slope]
        assert isinstance(slope, Slope)
        return slope.activation.direction if isinstance(slope.activation, Curve) else 0

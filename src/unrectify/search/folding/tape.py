"""A record of how each tensor follows from earlier ones and from the variables of a system.

No tensor's affine form is ever stored. The rows that are needed are run backwards through the
record, and each step adds its own rounding, weighted by the row's coefficients there. So errors
do not grow with the products of absolute weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.ops import Shape, flat
from unrectify.graph.ops.product import magnitude
from unrectify.numerics.rounding import TINY, gamma
from unrectify.search.folding.adjoints import Coefficients, adjoint

# Covers the rounding in a sum of errors, of up to a billion terms.
_SUMMED = 1 + 1e-6


@dataclass(frozen=True)
class Value:
    """The tensor of a step, with proven flat bounds."""

    step: int
    shape: Shape
    lower: Tensor
    upper: Tensor

    @property
    def size(self) -> int:
        return len(self.lower)

    @property
    def magnitude(self) -> Tensor:
        return magnitude((self.lower, self.upper))

    def within(self, lower: Tensor, upper: Tensor) -> "Value":
        """With further proven bounds, of which NaN says nothing."""
        ends = self.lower.fmax(lower.flatten()), self.upper.fmin(upper.flatten())
        return Value(self.step, self.shape, *ends)

    def reshaped(self, *shape: int) -> "Value":
        return Value(self.step, shape, self.lower, self.upper)


class Variables(NamedTuple):
    """Those from ``start`` on. Each adds to one of a tensor's ``units``, times its gain."""

    start: int
    units: Tensor
    gains: Tensor


@dataclass(frozen=True)
class Step:
    """A tensor is a linear map of the ``inputs`` and of some variables, plus ``offset``.

    ``adjoint`` takes coefficients on the tensor to those on each input. ``slack`` covers the
    rounding of that and of the offset, and whatever else the tensor differs by.
    """

    inputs: Sequence[Value]
    adjoint: Callable[[Coefficients], Sequence[Coefficients]]
    offset: Tensor | None
    slack: Tensor
    variables: Variables | None = None


class Tape:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        # More than all coefficients that underflow can lose together. Every row's error includes
        # it, so one tensor without finite bounds leaves no row with any.
        self._underflow = TINY
        self.widest = 1

    def record(self, step: Step, shape: Shape, lower: Tensor, upper: Tensor) -> Value:
        self._steps.append(step)
        value = Value(len(self._steps) - 1, shape, lower, upper)
        self._underflow += TINY * float(value.magnitude.sum())
        self.widest = max(self.widest, value.size)
        return value

    def input(self, domain: Domain, shape: Shape) -> Value:
        ends, half = np.maximum(np.abs(domain.low), np.abs(domain.high)), as_tensor(domain.half)
        centre, rounding = as_tensor(domain.centre), gamma(domain.origin.size + len(half) + 8)
        if isinstance(domain, AxisDomain):
            slack = as_tensor(rounding * np.abs(domain.points(ends)) + TINY)
            variables = Variables(0, torch.from_numpy(domain.axes), half)
            step = Step((), no_inputs, centre, slack, variables)
            return self.record(step, shape, *map(as_tensor, domain.bounds()))
        ones, directions = torch.ones_like(half), domain.directions
        axes = Step((), no_inputs, None, 0 * ones, Variables(0, torch.arange(len(half)), ones))
        unit = self.record(axes, half.shape, -ones, ones)
        slack = as_tensor(rounding * (np.abs(domain.origin) + ends @ np.abs(directions)) + TINY)
        spread, reach = ops.Dense(as_tensor(directions).T * half), as_tensor(domain.reach) + slack
        step = Step([unit], partial(adjoint, spread, centre.shape, [half.shape]), centre, slack)
        return self.record(step, shape, centre - reach, centre + reach)

    def linear(self, op: ops.Linear, *inputs: Value) -> Value:
        if isinstance(op, ops.Reshape) and op.bias is None:
            return inputs[0].reshaped(*op.shape)
        pairs = [torch.stack([x.lower, x.upper]).reshape(2, *x.shape) for x in inputs]
        ends = [torch.cat([pair, pair.abs()]) for pair in pairs]
        rising = op.map_weights(torch.relu)
        sums = rising.linear(*ends)
        shape, (lower, upper, lower_size, upper_size) = tuple(sums.shape[1:]), flat(sums)
        if rising is not op:
            falling = flat(op.map_weights(lambda weight: (-weight).relu_()).linear(*ends))
            lower, upper = lower - falling[1], upper - falling[0]
            lower_size, upper_size = lower_size + falling[3], upper_size + falling[2]
        bias = None if op.bias is None else op.bias.expand(shape).flatten()
        if bias is not None:
            lower, upper = lower + bias, upper + bias
            lower_size, upper_size = lower_size + bias.abs(), upper_size + bias.abs()
        if op.terms or bias is not None:
            rounding = gamma(op.terms + 2)
            lower = lower - rounding * lower_size - TINY
            upper = upper + rounding * upper_size + TINY
        # The adjoint sums at most one term for each output, or for each tap of a resampling.
        terms = len(lower) * (op.terms if isinstance(op, ops.Resample) else 1)
        slack = gamma(terms) * (lower_size + upper_size) + TINY
        step = Step(inputs, partial(adjoint, op, shape, [x.shape for x in inputs]), bias, slack)
        return self.record(step, shape, lower, upper)

    def rows(self, value: Value, units: Tensor, variables: int) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, biases and errors of some units, as forms of all the variables."""
        weight = torch.zeros(len(units), variables, dtype=torch.float64)
        error = weight.new_full((len(units),), self._underflow)
        biases = [torch.zeros_like(error)]
        live = {value.step: Coefficients(torch.eye(len(units), dtype=weight.dtype), units)}
        while live:
            step = self._steps[index := max(live)]
            size = len(step.slack)
            given = live.pop(index).compact(size)
            error.addmv_(given.rows.abs(), given.of(step.slack))
            if step.offset is not None:
                biases.append(given.rows @ given.of(step.offset))
            if step.variables is not None:
                start, own, gains = step.variables
                given.write(own, gains, size, weight[:, start : start + len(own)])
            for source, part in zip(step.inputs, step.adjoint(given), strict=True):
                if source.step in live:
                    part = part.plus(live[source.step], source.size)
                    error.addmv_(part.rows.abs(), part.of(source.magnitude), alpha=gamma(1))
                live[source.step] = part
        terms = torch.stack(biases)
        return weight, terms.sum(0), (error + gamma(len(terms)) * terms.abs().sum(0)) * _SUMMED


def no_inputs(_: Coefficients) -> list[Coefficients]:
    return []

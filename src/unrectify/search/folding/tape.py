"""A record of how each tensor follows from earlier ones and from the variables of a system.

No tensor's affine form is ever stored. The rows that are needed are run backwards through the
record, and each step adds its own rounding, weighted by the row's coefficients there. So errors
do not grow with the products of absolute weights.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Box, Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.ops import Shape, flat
from unrectify.graph.ops.product import magnitude
from unrectify.numerics.rounding import TINY, gamma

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


@dataclass(frozen=True)
class Step:
    """A tensor is a linear map of the ``inputs`` and of some variables, plus ``offset``.

    ``adjoint`` takes rows of coefficients on the tensor to those on each input. ``share`` takes
    them to those on the variables from ``start`` on. ``slack`` covers the rounding of both, and
    whatever else the tensor differs by.
    """

    inputs: Sequence[Value]
    adjoint: Callable[[Tensor], Sequence[Tensor]]
    offset: Tensor | None
    slack: Tensor
    start: int = 0
    share: Callable[[Tensor], Tensor] | None = None


class Tape:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._underflow = TINY  # More than all coefficients that underflow can lose together.
        self.widest = 1

    def record(self, step: Step, shape: Shape, lower: Tensor, upper: Tensor) -> Value:
        self._steps.append(step)
        value = Value(len(self._steps) - 1, shape, lower, upper)
        self._underflow += TINY * float(value.magnitude.sum())
        self.widest = max(self.widest, value.size)
        return value

    def input(self, domain: Domain, shape: Shape) -> Value:
        ends, half = np.maximum(np.abs(domain.low), np.abs(domain.high)), as_tensor(domain.half)
        share: Callable[[Tensor], Tensor]
        if isinstance(domain, Box):
            sizes = np.abs(domain.points(ends))
            share = partial(picked, torch.from_numpy(domain.axes), half)
        else:
            sizes = np.abs(domain.origin) + ends @ np.abs(domain.directions)
            share = partial(torch.mm, mat2=as_tensor(domain.directions).T * half)
        slack = as_tensor(gamma(len(sizes) + domain.dimension + 8) * sizes + TINY)
        centre, reach = as_tensor(domain.centre), as_tensor(domain.reach) + slack
        step = Step((), lambda rows: (), centre, slack, 0, share)
        value = self.record(step, shape, centre - reach, centre + reach)
        return value.within(*map(as_tensor, domain.bounds())) if isinstance(domain, Box) else value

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
            lower, upper = (
                lower - rounding * lower_size - TINY,
                upper + rounding * upper_size + TINY,
            )
        # The adjoint sums at most one term for each output, or for each tap of a resampling.
        terms = len(lower) * (op.terms if isinstance(op, ops.Resample) else 1)
        slack = gamma(terms) * (lower_size + upper_size) + TINY
        adjoint = partial(_adjoint, op, shape, [x.shape for x in inputs])
        return self.record(Step(inputs, adjoint, bias, slack), shape, lower, upper)

    def rows(self, value: Value, units: Tensor, variables: int) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, biases and errors of some units, as forms of all the variables."""
        weight = torch.zeros(len(units), variables, dtype=torch.float64)
        error = weight.new_full((len(units),), self._underflow)
        biases = [torch.zeros_like(error)]
        live = {value.step: weight.new_zeros(len(units), value.size).scatter_(1, units[:, None], 1)}
        while live:
            step, rows = self._steps[index := max(live)], live.pop(index)
            error.addmv_(rows.abs(), step.slack)
            if step.offset is not None:
                biases.append(rows @ step.offset)
            if step.share is not None:
                part = step.share(rows)
                weight[:, step.start : step.start + part.shape[1]] = part
            for source, part in zip(step.inputs, step.adjoint(rows), strict=True):
                if source.step in live:
                    part = part + live[source.step]
                    error.addmv_(part.abs(), source.magnitude, alpha=gamma(1))
                live[source.step] = part
        terms = torch.stack(biases)
        return weight, terms.sum(0), (error + gamma(len(terms)) * terms.abs().sum(0)) * _SUMMED


def picked(units: Tensor, gains: Tensor, rows: Tensor) -> Tensor:
    return rows.gather(1, units.expand(len(rows), -1)).mul_(gains)


def _adjoint(op: ops.Linear, shape: Shape, inputs: list[Shape], rows: Tensor) -> list[Tensor]:
    """The common operations avoid automatic differentiation, which costs a forward pass too."""
    batch = rows.reshape(len(rows), *shape)
    match op:
        case ops.Dense():
            return [flat(batch @ op.weight)]
        case ops.Scale():
            return [flat(op.linear(batch))]
        case ops.Add():
            return [rows] * len(inputs)
        case ops.Gather():
            sums = rows.new_zeros(len(rows), 1 + math.prod(inputs[0]))
            index = (op.index.flatten() + 1).expand(len(rows), -1)
            return [sums.scatter_add_(1, index, rows)[:, 1:]]
        case ops.Conv(transposed=False):
            return [flat(_transposed(op, shape, inputs[0]).linear(batch))]
    return [flat(part) for part in op.adjoint(batch, *inputs)]


def _transposed(op: ops.Conv, shape: Shape, input_shape: Shape) -> ops.Conv:
    axes = zip(shape[-op.rank :], op.strides, op.dilations, op.weight.shape[2:])
    spans = [(size - 1) * stride + gap * (taps - 1) + 1 for size, stride, gap, taps in axes]
    after = [
        span - cut - size for span, cut, size in zip(spans, op.before, input_shape[-op.rank :])
    ]
    return dataclasses.replace(op, after=tuple(after), transposed=True)

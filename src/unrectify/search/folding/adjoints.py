"""Rows of coefficients on a tensor, and their way back through linear operations.

A unit of a convolution depends on a small window of each earlier image. So rows are kept only on
the units where some of them are not zero, until those are most of the tensor.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops import Shape, flat

_SMALL = 1024  # Up to this size, a tensor's rows are always kept whole.


class Coefficients(NamedTuple):
    """``rows`` has a column for each of the distinct flat ``units``, or for all if that is None."""

    rows: Tensor
    units: Tensor | None = None

    def of(self, values: Tensor) -> Tensor:
        """The entries that belong to the columns."""
        return values if self.units is None else values[self.units]

    def whole(self, size: int) -> Tensor:
        if self.units is None:
            return self.rows
        return _summed_into(self.rows, self.units, size)

    def compact(self, size: int) -> "Coefficients":
        """In the form that is quicker to work with."""
        if self.units is None or size <= _SMALL or len(self.units) > size / 2:
            return Coefficients(self.whole(size))
        return self

    def plus(self, other: "Coefficients", size: int) -> "Coefficients":
        if self.units is None or other.units is None:
            return Coefficients(self.whole(size) + other.whole(size))
        return _merged(torch.cat([self.rows, other.rows], 1), torch.cat([self.units, other.units]))

    def scaled(self, gains: Tensor) -> list["Coefficients"]:
        """Back through an elementwise product."""
        return [Coefficients(self.rows * self.of(gains), self.units)]

    def write(self, units: Tensor, gains: Tensor, size: int, target: Tensor) -> None:
        """Set the target's columns, which are zero, to those of some units times their gains."""
        if self.units is None:
            torch.mul(self.rows.gather(1, units.expand(len(target), -1)), gains, out=target)
            return
        columns = torch.full((size,), -1).index_put_((self.units,), torch.arange(len(self.units)))
        places = (columns[units] >= 0).nonzero()[:, 0]
        picked = self.rows.gather(1, columns[units[places]].expand(len(target), -1))
        target.scatter_(1, places.expand(len(target), -1), picked * gains[places])


def adjoint(
    op: ops.Linear, shape: Shape, inputs: Sequence[Shape], given: Coefficients
) -> list[Coefficients]:
    """The coefficients on each input. The common operations need no automatic differentiation."""
    match op:
        case ops.Add():
            return [given] * len(inputs)
        case ops.Scale():
            return given.scaled(op.weight.expand(shape).flatten())
        case ops.Dense() if math.prod(shape) == len(op.weight):
            return [Coefficients(given.rows @ given.of(op.weight))]
        case ops.Gather():
            return [_through_taps(given, op.index.reshape(-1, 1), None, math.prod(inputs[0]))]
        case ops.Resample() if given.units is not None:
            places = torch.arange(math.prod(inputs[0])).reshape(inputs[0]).movedim(op.axis, -1)
            taps, weights = (
                table.movedim(-2, op.axis - 1).reshape(-1, op.terms)
                for table in torch.broadcast_tensors(places[..., op.index], op.weight)
            )
            return [_through_taps(given, taps, weights, places.numel())]
        case ops.Conv(transposed=False):
            return [_through_window(op, shape, inputs[0], given)]
    batch = given.whole(math.prod(shape)).reshape(len(given.rows), *shape)
    parts = [batch @ op.weight] if isinstance(op, ops.Dense) else op.adjoint(batch, *inputs)
    return [Coefficients(flat(part)) for part in parts]


def _summed_into(rows: Tensor, places: Tensor, size: int) -> Tensor:
    return rows.new_zeros(len(rows), size).scatter_add_(1, places.expand(len(rows), -1), rows)


def _merged(rows: Tensor, units: Tensor) -> Coefficients:
    """Adds up the columns of each unit."""
    distinct, places = units.unique(return_inverse=True)
    return Coefficients(_summed_into(rows, places, len(distinct)), distinct)


def _through_taps(
    given: Coefficients, taps: Tensor, weights: Tensor | None, size: int
) -> Coefficients:
    """Each output sums the inputs in its row of ``taps``, in which -1 stands for none."""
    rows = given.rows if weights is None else flat(given.rows[..., None] * given.of(weights))
    units = given.of(taps).flatten()
    if size <= _SMALL or (given.units is None and len(units) > size / 2):
        return Coefficients(_summed_into(rows, units + 1, size + 1)[:, 1:])
    is_used = (units >= 0) & (rows.abs().sum(0) != 0)
    return _merged(rows[:, is_used], units[is_used])


def _through_window(op: ops.Conv, shape: Shape, source: Shape, given: Coefficients) -> Coefficients:
    """The transposed convolution of the least box of pixels that holds the units."""
    space, rows = shape[-op.rank :], given.rows
    corner, sides = [0] * op.rank, list(space)
    if given.units is not None:
        if not len(given.units):
            return given
        # torch's own unravel_index takes two seconds to import what it needs.
        sizes = math.prod(shape[: -op.rank]), *space
        channels, *pixels = map(torch.from_numpy, np.unravel_index(given.units.numpy(), sizes))
        corner = [int(axis.min()) for axis in pixels]
        sides = [int(axis.max()) + 1 - start for axis, start in zip(pixels, corner)]
        places = channels
        for axis, start, side in zip(pixels, corner, sides):
            places = places * side + axis - start
        rows = _summed_into(rows, places, math.prod([*shape[: -op.rank], *sides]))
    uncropped = dataclasses.replace(
        op, before=(0,) * op.rank, after=(0,) * op.rank, transposed=True
    )
    spread = uncropped.linear(rows.reshape(len(rows), *shape[: -op.rank], *sides))
    units = torch.arange(math.prod(source)).reshape(source)
    for back, start, stride, padding in zip(range(-op.rank, 0), corner, op.strides, op.before):
        origin = start * stride - padding
        first = min(max(origin, 0), source[back])
        length = max(0, min(origin + spread.shape[back], source[back]) - first)
        spread = spread.narrow(back, first - origin if length else 0, length)
        units = units.narrow(back, first, length)
    is_whole = units.numel() == math.prod(source)
    return Coefficients(flat(spread), None if is_whole else units.flatten())

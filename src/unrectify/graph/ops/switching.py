"""Operations that choose among affine pieces, and so divide the input space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from unrectify.graph.ops.base import Operation, Shape, flat
from unrectify.support.errors import ModelError


class Switching(Operation):
    """Each output unit is in one state, the number of its piece or of its winning candidate."""

    def states(self, batch: Tensor, tolerance: Tensor) -> Tensor:
        """The flat states. Flat inputs within ``tolerance`` of a boundary count as on it."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Piecewise(Switching):
    """A pointwise continuous piecewise-linear function.

    Piece j is ``slopes[j] * z + offsets[j]``, above ``breaks[j - 1]`` and up to ``breaks[j]``.
    What follows the first axis of each table broadcasts to the input.
    """

    kind = "piecewise"

    breaks: Tensor
    slopes: Tensor
    offsets: Tensor
    name: str = "piecewise"

    @classmethod
    def through(
        cls, x: ArrayLike, y: ArrayLike, left: ArrayLike = 0, right: ArrayLike = 0, name: str = ""
    ) -> "Piecewise":
        """The function through the breakpoints (x, y), with these slopes beyond its ends."""
        xs, ys = (np.array(values, dtype=np.float64, ndmin=1) for values in (x, y))
        if xs.shape != ys.shape or not xs.size or not (np.diff(xs, axis=0) > 0).all():
            raise ModelError("Breakpoints need strictly increasing x, and one y for each x.")
        ends = [np.asarray(slope, dtype=np.float64) for slope in (left, right)]
        inner = np.diff(ys, axis=0) / np.diff(xs, axis=0)
        slopes = np.stack(np.broadcast_arrays(ends[0], *inner, ends[1], xs[0])[:-1])
        anchors = zip(slopes, [xs[0], *xs], [ys[0], *ys])
        offsets = np.stack([at_y - slope * at_x for slope, at_x, at_y in anchors])
        as_table = torch.from_numpy
        return cls(as_table(xs), as_table(slopes), as_table(offsets), name or "piecewise")

    @classmethod
    def relu(cls) -> "Piecewise":
        return cls.through([0], [0], 0, 1, "relu")

    @property
    def label(self) -> str:
        return self.name

    @cached_property
    def is_relu(self) -> bool:
        tables = (self.breaks, self.slopes, self.offsets)
        return [table.flatten().tolist() for table in tables] == [[0], [0, 1], [0, 0]]

    def __call__(self, *inputs: Tensor) -> Tensor:
        (z,) = inputs
        if not self.slopes.requires_grad and not self.offsets.requires_grad and self.is_relu:
            return torch.relu(z)
        result = self.slopes[0] * z + self.offsets[0]
        for at, slope, offset in zip(self.breaks, self.slopes[1:], self.offsets[1:]):
            result = torch.where(z > at, slope * z + offset, result)
        return result

    def tables(self, shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
        """Breaks, slopes and offsets with one column for each unit.

        A break where the slope does not change, as in a PReLU of slope 1, is no boundary. The
        callers skip it by its zero jump.
        """

        def spread(table: Tensor) -> Tensor:
            if table[0].numel() == 1:
                return table.reshape(-1, 1).expand(-1, int(np.prod(shape)))
            return torch.stack([row.expand(shape).flatten() for row in table])

        return spread(self.breaks), spread(self.slopes), spread(self.offsets)

    def states(self, batch: Tensor, tolerance: Tensor) -> Tensor:
        breaks, slopes, _ = self.tables(batch.shape[1:])
        z = flat(batch)
        piece = torch.zeros_like(z, dtype=torch.int64)
        for j, at in enumerate(breaks):
            piece.masked_fill_((z - at > tolerance) & (slopes[j] != slopes[j + 1]), j + 1)
        return piece


@dataclass(frozen=True, eq=False)
class Max(Switching):
    """The largest of each output's candidates, or with ``sign`` -1 the smallest.

    ``index`` has the shape (candidates, *output) and holds flat input positions. An output with
    fewer candidates repeats one. Among tied candidates the first wins.
    """

    kind = "max"

    index: Tensor
    sign: int = 1

    @property
    def label(self) -> str:
        return "max" if self.sign > 0 else "min"

    @property
    def candidates(self) -> Tensor:
        return flat(self.index)

    def pick(self, batch: Tensor) -> Tensor:
        """The candidates' values, as (batch, candidates, flat output)."""
        rows = flat(batch)
        picked = rows.gather(1, self.index.flatten().expand(len(rows), -1))
        return picked.unflatten(1, self.candidates.shape)

    def __call__(self, *inputs: Tensor) -> Tensor:
        values = self.pick(inputs[0])
        best = values.amax(1) if self.sign > 0 else values.amin(1)
        return best.reshape(len(best), *self.index.shape[1:])

    def states(self, batch: Tensor, tolerance: Tensor) -> Tensor:
        values = self.sign * self.pick(batch)
        slack = self.pick(tolerance.expand_as(flat(batch)))
        return (values + slack >= (values - slack).amax(1, keepdim=True)).to(torch.uint8).argmax(1)

    @cached_property
    def overlap(self) -> int:
        """The most outputs that one input competes for."""
        ordered = self.candidates.sort(0).values
        distinct = torch.cat([ordered[0], ordered[1:][ordered[1:] != ordered[:-1]]])
        return int(torch.bincount(distinct).max())

"""Affine operations of one tensor, and the joins of several."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from unrectify.graph.ops.base import Linear, Shape, flat


class Affine(Linear):
    kind = "affine"


@dataclass(frozen=True, eq=False)
class Weighted(Affine):
    """An affine operation whose linear part is proportional to ``weight``."""

    weight: Tensor

    def map_weights(self, function: Callable[[Tensor], Tensor]) -> Self:
        return dataclasses.replace(self, weight=function(self.weight))


@dataclass(frozen=True, eq=False)
class Dense(Weighted):
    """Multiplies the last axis by ``weight``, of shape (outputs, inputs)."""

    def linear(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return (rows @ self.weight.T).reshape(*x.shape[:-1], len(self.weight))

    @property
    def terms(self) -> int:
        return self.weight.shape[1]


@dataclass(frozen=True, eq=False)
class Scale(Weighted):
    """Multiplies elementwise by ``weight``, which broadcasts to the input: batch norm, shifts."""

    terms = 1

    @functools.cached_property
    def only_shifts(self) -> bool:
        return not self.weight.requires_grad and bool((self.weight == 1).all())

    def linear(self, *inputs: Tensor) -> Tensor:
        return inputs[0] if self.only_shifts else inputs[0] * self.weight

    @property
    def label(self) -> str:
        return "shift" if self.only_shifts else "scale"


@dataclass(frozen=True, eq=False)
class Resample(Weighted):
    """Weighted sums along one axis: average pooling, resizing, sums and means.

    Output i is the sum over j of ``weight[i, j]`` times input ``index[i, j]``. The axis counts
    from the end.
    """

    index: Tensor
    axis: int

    def linear(self, *inputs: Tensor) -> Tensor:
        taps = inputs[0].index_select(self.axis, self.index.flatten())
        weight = self.weight.reshape(*self.index.shape, *[1] * (-self.axis - 1))
        return (taps.unflatten(self.axis, self.index.shape) * weight).sum(self.axis)

    @property
    def terms(self) -> int:
        return self.index.shape[1]


@dataclass(frozen=True, eq=False)
class Reshape(Affine):
    shape: Shape

    def linear(self, *inputs: Tensor) -> Tensor:
        return inputs[0].reshape(inputs[0].shape[0], *self.shape)


@dataclass(frozen=True, eq=False)
class Gather(Affine):
    """Picks flat input positions: transposes, slices, padding. Position -1 gives zero."""

    index: Tensor

    @functools.cached_property
    def pads(self) -> bool:
        return bool((self.index < 0).any())

    def linear(self, *inputs: Tensor) -> Tensor:
        rows, index = flat(inputs[0]), self.index.flatten()
        if self.pads:
            rows, index = torch.nn.functional.pad(rows, (1, 0)), index + 1
        picked = rows.gather(1, index.expand(len(rows), -1))
        return picked.reshape(len(rows), *self.index.shape)


class Join(Linear):
    """Where branches meet. Duplication needs no operation: it is fan-out."""

    kind = "join"


class Add(Join):
    """The sum of two tensors of one shape."""

    terms = 2

    def linear(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(torch.add, inputs)


@dataclass(frozen=True, eq=False)
class Concat(Join):
    """Concatenation along an axis that counts from the end."""

    axis: int

    def linear(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, self.axis)

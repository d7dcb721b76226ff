"""Operations that stand for several nodes, which have a smaller constant together than apart.

They exist only while a bound is computed. No network that a user holds or stores has them.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network
from unrectify.graph.ops.product import Range, magnitude
from unrectify.numerics.rounding import TINY, gamma


@dataclass(frozen=True, eq=False)
class Composite(ops.Operation):
    """``constant`` is a proven Lipschitz constant in ℓ2."""

    kind = "composite"

    body: Network
    constant: float

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.body.walk(inputs[0], lambda node, values: node.op(*values))

    def moves(self, moves: Tensor) -> Tensor:
        """How far the outputs can move, if no input moves more than its entry of one row."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class GroupActivation(Composite):
    """Each group of units is mapped by one of two matrices, by the side of a plane that it is on.

    ``in_relus`` is the same function, with one ReLU for each plane where that is exact. ``slopes``
    are sparse matrices that bound the sizes of the entries of the two Jacobians.
    """

    in_relus: Network
    slopes: tuple[Any, ...]

    @property
    def label(self) -> str:
        return "group activation"

    def moves(self, moves: Tensor) -> Tensor:
        sums = [torch.from_numpy(matrix @ moves.flatten().numpy()) for matrix in self.slopes]
        return torch.maximum(*sums) * (1 + gamma(moves.numel()))


@dataclass(frozen=True, eq=False)
class VectorNorm(Composite, ops.Smooth):
    """The root of the ``body``, which sums powers of this ``order`` with a relative ``error``.

    ``reach`` bounds how far each output moves if no input moves by more than 1.
    """

    order: float
    reach: Tensor
    error: float

    @property
    def label(self) -> str:
        return "norm"

    def moves(self, moves: Tensor) -> Tensor:
        return self.reach * moves.max() * (1 + gamma(1))

    def __call__(self, *inputs: Tensor) -> Tensor:
        """At a sum of 0 its gradient is 0, where that of the root alone is not a number."""
        total = super().__call__(*inputs)
        is_zero = total == 0
        return (total.masked_fill(is_zero, 1) ** (1 / self.order)).masked_fill(is_zero, 0)

    def value_range(self, lower: Tensor, upper: Tensor) -> Range:
        """It grows with the size of each input. Sizes are moved so that no power underflows."""
        least_size = TINY ** (1 / self.order)
        nearest = torch.maximum(lower, -upper)
        least = self(nearest.where(nearest > least_size, 0)) * (1 - self.error)
        most = self(magnitude((lower, upper)).clamp(min=least_size)) * (1 + self.error)
        return least.nan_to_num(0, 0), most.nan_to_num(math.inf, math.inf)

"""Where branches meet. Duplication needs no operation: it is fan-out."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.graph.ops.base import Linear


@dataclass(frozen=True, eq=False)
class Join(Linear):
    kind = "join"


@dataclass(frozen=True, eq=False)
class Add(Join):
    """The sum of two tensors of one shape."""

    def linear(self, *inputs: Tensor) -> Tensor:
        return functools.reduce(torch.add, inputs)

    @property
    def terms(self) -> int:
        return 2


@dataclass(frozen=True, eq=False)
class Concat(Join):
    """Concatenation along an axis that counts from the end."""

    axis: int

    def linear(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, self.axis)

"""Where branches meet. Duplication needs no operation: it is fan-out."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.graph.ops.base import Linear


class Join(Linear):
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

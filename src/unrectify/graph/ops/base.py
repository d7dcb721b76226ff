"""What all operations have in common."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

Shape = tuple[int, ...]


def flat(batch: Tensor) -> Tensor:
    """One row for each member of the batch, also where the batch is empty."""
    return batch.reshape(batch.shape[0], math.prod(batch.shape[1:]))


@dataclass(frozen=True, eq=False)
class Operation:
    """A function of tensors. Its constants are float64 or int64 tensors in its fields."""

    kind: ClassVar[str]

    def __call__(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    @property
    def terms(self) -> int:
        """The most rounded terms in one output of the linear part, or 0 if nothing is summed."""
        return 0

    @property
    def is_partial(self) -> bool:
        """Whether some finite inputs give it no value."""
        return False

    def constants(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def converted(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """The same operation with every constant converted, say to another device."""
        changes: dict[str, Any] = {name: convert(c) for name, c in self.constants().items()}
        return dataclasses.replace(self, **changes)

    def in_type(self, kind: torch.dtype) -> Self:
        return self.converted(lambda c: c.to(kind) if c.is_floating_point() else c)


class Input(Operation):
    kind = "input"


@dataclass(frozen=True, eq=False)
class Linear(Operation):
    """An affine operation or a join: a linear part, plus a bias that broadcasts to the output."""

    bias: Tensor | None = dataclasses.field(default=None, kw_only=True)

    def __call__(self, *inputs: Tensor) -> Tensor:
        result = self.linear(*inputs)
        return result if self.bias is None else result + self.bias

    def linear(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def adjoint(self, cotangents: Tensor, *shapes: Shape) -> tuple[Tensor, ...]:
        """Apply the transpose of the linear part, for inputs of these shapes."""
        with torch.enable_grad():
            inputs = [cotangents.new_zeros(len(cotangents), *s).requires_grad_() for s in shapes]
            return torch.autograd.grad((self.linear(*inputs) * cotangents).sum(), inputs)

    def map_weights(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply a function, such as abs or square, to every weight. The bias stays."""
        return self

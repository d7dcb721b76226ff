"""What a rule works with.

A rule takes the arguments of its ATen operation. Those that depend on the input are values of the
graph, and the other tensors are *weights*.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from unrectify.graph.draft import Draft, Value
from unrectify.graph.ops import Operation, Shape
from unrectify.training.tape import Slot, TapeWriter

Weight = Tensor | float
Operand = Value | Weight
Rule = TypeVar("Rule", bound=Callable[..., Value])
RULES: dict[str, Callable[..., Value]] = {}


class UnsupportedError(Exception):
    """A use of an operation that has no place in a network. The message names it."""


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """The rule also serves each operation's form in place."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@dataclass(frozen=True, eq=False)
class Maker:
    """Makes an operation from its weights. ``factor`` reads the parameter that scales it."""

    make: Callable[..., Operation]
    weights: tuple[Slot | float | None, ...]
    factor: Callable[[], Tensor] | None

    @property
    def slots(self) -> list[Slot]:
        return [weight for weight in self.weights if isinstance(weight, Slot)]

    def __call__(
        self, values: dict[Slot, Tensor], dtype: torch.dtype, device: torch.device
    ) -> Operation:
        def tensor(weight: Slot | float) -> Tensor:
            if isinstance(weight, Slot):
                return values[weight].to(device, dtype)
            return torch.full((), weight, dtype=dtype, device=device)

        return self.make(*(None if weight is None else tensor(weight) for weight in self.weights))


@dataclass(frozen=True, eq=False)
class Site:
    """One call of ``function``, which gave ``result``, in the ``layer`` of this ``name``."""

    draft: Draft
    writer: TapeWriter
    makers: dict[str, Maker]
    name: str
    layer: nn.Module
    function: Any
    result: Tensor

    @property
    def operation(self) -> str:
        return self.function.overloadpacket.__name__.strip("_")

    @property
    def shape(self) -> Shape:
        return tuple(self.result.shape)

    def node(self, op: Operation, *inputs: Value) -> Value:
        """It is named after its layer, and also after the operation if the layer has children."""
        is_leaf = set(self.layer._modules.keys()) <= {"parametrizations"}
        name = self.name if is_leaf or not self.name else f"{self.name}.{op.label}"
        return self.draft.node(op, *inputs, name=name)

    def live(
        self,
        make: Callable[..., Operation],
        x: Value,
        *weights: Weight | None,
        factor: Weight | None = None,
    ) -> Value:
        """A node of the operation ``make(*weights)``, whose linear part ``factor`` scales."""
        if any(isinstance(weight, Value) for weight in weights):
            raise UnsupportedError(f"{self.operation} with weights that depend on the input")
        kept = tuple(self.writer.slot(w) if isinstance(w, Tensor) else w for w in weights)
        source = self.writer.source_behind(factor) if isinstance(factor, Tensor) else None
        maker = Maker(make, kept, source)
        now = {
            s: w.detach().clone()
            for s, w in zip(kept, weights)
            if isinstance(s, Slot) and isinstance(w, Tensor)
        }
        value = self.node(maker(now, torch.float64, torch.device("cpu")), x)
        if maker.slots:
            self.makers[self.draft.nodes[value.index].name] = maker
        return value

    def spread(self, x: Value) -> Value:
        """``x`` repeated to the shape of the result."""
        return self.draft.broadcast(x, self.shape)

"""Unsupported nodes, and what stands in for them where only some outputs are wanted."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Draft
from unrectify.graph.network import Network, Port
from unrectify.support.errors import ModelError
from unrectify.support.spelling import either


class UnsupportedModelError(ModelError):
    """A model has nodes that cannot be lowered. Outputs that do not depend on them may load."""

    problems: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, eq=False)
class StandIn(ops.Smooth):
    """Keeps the place of an unsupported node's output, until the graph is pruned."""

    shape: ops.Shape
    problems: tuple[tuple[str, str], ...]

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].new_zeros(len(inputs[0]), *self.shape)


class Obstacles:
    """What is unsupported, as pairs of a problem and a node's name.

    An output of such a node gets a stand-in if ``shapes`` has its shape.
    """

    def __init__(self, shapes: dict[str, ops.Shape] | None = None) -> None:
        self.shapes = shapes or {}
        self.problems: list[tuple[str, str]] = []

    def add(
        self, draft: Draft, node: onnx.NodeProto, found: Iterable[str], tensors: dict[str, Any]
    ) -> None:
        """With no problems ``found``, the node follows one that has some and no stand-in."""
        own = [(problem, draft.scope) for problem in found]
        self.problems += own
        problems = tuple(own or self.problems)
        for name in filter(self.shapes.__contains__, node.output):
            tensors[name] = draft.node(StandIn(self.shapes[name], problems), draft.input)


def unsupported(problems: Iterable[tuple[str, str]]) -> UnsupportedModelError:
    places, problems = defaultdict(list), list(dict.fromkeys(problems))
    for problem, name in problems:
        places[problem].append(name)
    lines = [
        f"\n  - {problem}, at {names[0]!r}" + (f" and {len(names) - 1} more" if names[1:] else "")
        for problem, names in places.items()
    ]
    error = UnsupportedModelError(
        f"The model uses what unrectify does not support:{''.join(lines)}\n"
        "Export it without these, or choose outputs that do not depend on them, with "
        f"{either('outputs=', '--outputs or --node')}. docs/operations.md lists what works."
    )
    error.problems = problems
    return error


def refuse_stand_ins(net: Network) -> None:
    stand_ins = [node.op for node in net.nodes if isinstance(node.op, StandIn)]
    if stand_ins:
        raise unsupported(problem for op in stand_ins for problem in op.problems)


def known_shapes(model: onnx.ModelProto, ports: Sequence[Port]) -> dict[str, ops.Shape]:
    """The shapes that the file declares or onnx infers, for inputs of the shapes of ``ports``."""
    fixed, symbols = onnx.ModelProto(), {}
    fixed.CopyFrom(model)
    inputs = {value.name: value.type.tensor_type.shape.dim for value in fixed.graph.input}
    for port in ports:
        for dim, length in zip(inputs[port.name], port.shape):
            symbols[dim.dim_param], dim.dim_value = length, length
    symbols.pop("", None)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        fixed = onnx.shape_inference.infer_shapes(fixed, data_prop=True)
    shapes = {}
    for value in (*fixed.graph.value_info, *fixed.graph.output):
        kind = value.type.tensor_type
        shape = tuple(dim.dim_value or symbols.get(dim.dim_param, 0) for dim in kind.shape.dim)
        if kind.HasField("shape") and min(shape, default=1) > 0:
            shapes[value.name] = shape
    return shapes

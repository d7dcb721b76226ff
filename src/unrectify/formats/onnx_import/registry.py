"""The table of ONNX operations, each lowered by one small function.

A function's signature is its contract. Positional parameters are the node's inputs: ``Value``
must depend on the network's input, ``Constant`` must not, and ``Operand`` may be either.
Keyword-only parameters are the attributes that it understands, and ``Literal`` lists their
supported values. Whatever a signature does not admit is refused.
"""

import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx

from unrectify.graph.draft import Draft, Value

Constant = np.ndarray
Lowering = TypeVar("Lowering", bound=Callable[..., Any])
LOWERINGS: dict[str, Callable[..., Any]] = {}


class UnsupportedError(Exception):
    """A use of an operation that cannot be lowered. The importer adds the node's name."""


def disputed(use: str) -> UnsupportedError:
    """Whichever reading we took of such a use, it would be silently wrong for some users."""
    return UnsupportedError(f"{use} (onnxruntime and the specification disagree on it)")


@dataclass(frozen=True)
class Site:
    """The node being lowered, the graph that it goes into, and the operations that read it."""

    draft: Draft
    node: onnx.NodeProto
    opset: int
    readers: set[str]

    @property
    def feeds_softmax(self) -> bool:
        return self.readers == {"Softmax"}


def lowers(*op_types: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(op_types, function))
        return function

    return register


def full_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}


@functools.cache
def _parameters(lowering: Lowering) -> list[inspect.Parameter]:
    """All but the site."""
    return list(inspect.signature(lowering).parameters.values())[1:]


def objections(node: onnx.NodeProto, opset: int, variable: list[bool]) -> list[str]:
    """Why the node cannot be lowered, given which of its inputs depend on the network's."""
    operation = full_name(node)
    if operation not in LOWERINGS:
        return [operation]
    # The operations that we take from other domains have only one version.
    schema = (opset, "") if operation == node.op_type else (1, node.domain)
    if not onnx.defs.has(node.op_type, *schema):
        return [f"{node.op_type} in opset {opset}"]
    parameters = _parameters(LOWERINGS[operation])
    keywords = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
    specified: dict[str, Any] = onnx.defs.get_schema(node.op_type, *schema).attributes
    found = []
    for name, value in attributes_of(node).items():
        annotation = keywords[name].annotation if name in keywords else None
        if name not in specified or (annotation is None and not open_ended):
            found.append(f"{node.op_type} with the attribute {name}")
        elif typing.get_origin(annotation) is typing.Literal and value not in annotation.__args__:  # type: ignore[union-attr]
            found.append(f"{node.op_type} with {name}={value!r}")
    inputs = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
    if any(a.name in specified and a.type != int(specified[a.name].type) for a in node.attribute):
        found.append(f"{node.op_type} with an attribute of the wrong type")
    if inputs[-1].kind is not inputs[-1].VAR_POSITIONAL and any(node.input[len(inputs) :]):
        return [*found, f"{node.op_type} with {len(node.input)} inputs"]
    for position, is_variable in enumerate(variable):
        parameter = inputs[min(position, len(inputs) - 1)]
        admitted = typing.get_args(parameter.annotation) or (parameter.annotation,)
        if is_variable and Value not in admitted:
            found.append(f"{node.op_type} whose {parameter.name} depends on the input")
        elif not is_variable and admitted == (Value,):
            found.append(f"{node.op_type} whose {parameter.name} is constant")
    return found

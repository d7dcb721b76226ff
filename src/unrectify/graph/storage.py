"""A network as JSON and plain arrays, for storing inside a result's file.

The names of the operations and of their fields are part of that file format.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.decisions.choosing import MAX_CLASSES
from unrectify.graph.decisions.decision import Decision, describe_decision, restore_decision
from unrectify.graph.draft import Draft, check_size
from unrectify.graph.network import Network, Port
from unrectify.graph.node import Node, ancestors
from unrectify.graph.validation import STORED, fault_of
from unrectify.support.errors import UnrectifyError, first_line

_KINDS = {kind.__name__: kind for kind in STORED}
_MAX_AXES = 32
# Earlier releases stored these two facts only as notes, in these words.
_RELEASED_RAW_UNITS = "Inputs and outputs are in the raw units of the file's header."
_RELEASED_NO_CLASSES = "The network has no classes"


def describe_network(net: Network) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}
    nodes = []
    for node in net.nodes:
        constants = node.op.constants()
        arrays |= {f"node{node.index}.{key}": c.cpu().numpy() for key, c in constants.items()}
        names = [field.name for field in dataclasses.fields(node.op)]
        nodes.append(
            {
                "name": node.name,
                "op": type(node.op).__name__,
                "inputs": node.inputs,
                "shape": node.shape,
                "constants": list(constants),
                "settings": {key: getattr(node.op, key) for key in names if key not in constants},
            }
        )
    description = {
        "nodes": nodes,
        "inputs": [dataclasses.astuple(port) for port in net.input_ports],
        "outputs": [dataclasses.astuple(port) for port in net.output_ports],
        "precision": net.precision,
        "tensors": dict(net.tensors),
        "notes": net.notes,
        "decision": describe_decision(net.decision),
        "decision_notes": net.decision_notes,
        "in_raw_units": net.in_raw_units,
        "input_names": net.input_names,
        "output_names": net.output_names,
    }
    return description, arrays


def restore_network(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Network:
    """Rebuild a network from a file that may hold anything. Raises ValueError if it is none."""
    try:
        return _rebuilt(description, arrays)
    except UnrectifyError as error:
        raise ValueError(error.cause.removesuffix(".")) from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
        raise ValueError(f"its network is malformed ({first_line(error)})") from error


def _rebuilt(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Network:
    nodes = _nodes(description["nodes"], arrays)
    size = nodes[-1].size
    description = {**_implied_by_earlier_releases(description, size), **description}
    inputs, outputs = (
        tuple(Port(_text(name), _shape(shape)) for name, shape in description[side])
        for side in ("inputs", "outputs")
    )
    if [sum(port.size for port in side) for side in (inputs, outputs)] != [nodes[0].size, size]:
        raise ValueError("its named inputs and outputs do not fit its network")
    tensors = {_text(name): index for name, index in description["tensors"].items()}
    if not all(type(index) is int and 0 <= index < len(nodes) for index in tensors.values()):
        raise ValueError("a tensor's name refers to no node")
    if description["precision"] not in ("float16", "float32", "float64"):
        raise ValueError("its network has an unknown precision")
    if not isinstance(description["in_raw_units"], bool):
        raise ValueError("it does not say whether its network is in raw units")
    return Network(
        nodes,
        inputs,
        outputs,
        description["precision"],
        tensors,
        notes=tuple(map(_text, description["notes"])),
        decision=restore_decision(description["decision"], size),
        decision_notes=tuple(map(_text, description["decision_notes"])),
        in_raw_units=description["in_raw_units"],
    ).with_names(description["input_names"], description["output_names"])


def _implied_by_earlier_releases(description: Mapping[str, Any], size: int) -> dict[str, Any]:
    """The values of the keys that files of earlier releases lack."""
    notes = [*map(_text, description["notes"])]
    implied: dict[str, Any] = {
        "decision": None,
        "decision_notes": [note for note in notes if note.startswith(_RELEASED_NO_CLASSES)],
        "in_raw_units": _RELEASED_RAW_UNITS in notes,
        "input_names": None,
        "output_names": None,
    }
    if "decision" not in description and size <= MAX_CLASSES:
        # In format version 1, the largest output won and a single one changed class at 0.
        implied["decision"] = describe_decision(Decision(tuple(range(size)), assumed=True))
    return implied


def _nodes(entries: Sequence[Any], arrays: Mapping[str, np.ndarray]) -> tuple[Node, ...]:
    """The draft works out each shape from an empty batch, so no stated shape is allocated."""
    first = entries[0]
    if first["op"] != "Input" or first["inputs"] or first["constants"] or first["settings"]:
        raise ValueError("its network does not start with an input")
    draft = Draft(_shape(first["shape"]), _text(first["name"]))
    for index, entry in enumerate(entries[1:], 1):
        name, shape, sources = _text(entry["name"]), _shape(entry["shape"]), entry["inputs"]
        if not all(type(source) is int and 0 <= source < index for source in sources):
            raise ValueError(f"the node {name!r} reads one that does not come before it")
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in entry["settings"].items()}
        fields |= {k: torch.from_numpy(arrays[f"node{index}.{k}"]) for k in entry["constants"]}
        op = _KINDS[entry["op"]](**fields)
        inputs = [draft.value(source) for source in sources]
        if fault := fault_of(op, [value.shape for value in inputs], shape):
            raise ValueError(f"the node {name!r} has {fault}")
        if draft.node(op, *inputs, name=name).shape != shape:
            raise ValueError(f"the node {name!r} does not give the shape {shape} that it states")
    if len(ancestors(draft.nodes, [len(draft.nodes) - 1])) < len(draft.nodes):
        raise ValueError("its network has nodes that the output does not need")
    return tuple(draft.nodes)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a name or a note in it is no text")
    return value


def _shape(lengths: Any) -> ops.Shape:
    if len(lengths) > _MAX_AXES or not all(type(n) is int and n >= 0 for n in lengths):
        raise ValueError("a shape in it is no list of lengths")
    check_size([max(1, length) for length in lengths])
    return tuple(lengths)

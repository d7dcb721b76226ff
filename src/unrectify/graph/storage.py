"""A network as JSON and plain arrays, for storing inside a result's file.

The names of the operations and of their fields are part of that file format.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.network import Network, Node, Port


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
    }
    return description, arrays


def restore_network(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Network:
    kinds = {name: getattr(ops, name) for name in ops.__all__ if name not in ("Shape", "flat")}
    nodes = []
    for index, entry in enumerate(description["nodes"]):
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in entry["settings"].items()}
        fields |= {k: torch.from_numpy(arrays[f"node{index}.{k}"]) for k in entry["constants"]}
        op = kinds[entry["op"]](**fields)
        nodes.append(Node(index, entry["name"], op, tuple(entry["inputs"]), tuple(entry["shape"])))
    inputs, outputs = (
        tuple(Port(name, tuple(shape)) for name, shape in description[side])
        for side in ("inputs", "outputs")
    )
    details = description["precision"], description["tensors"], tuple(description["notes"])
    return Network(tuple(nodes), inputs, outputs, *details)

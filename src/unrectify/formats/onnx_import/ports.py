"""What a model's inputs and outputs tell the user: their names, and what they must hold."""

import re
from collections.abc import Sequence

import onnx

from unrectify.formats.onnx_import.classical import imputer_note
from unrectify.formats.onnx_import.registry import attributes_of, full_name
from unrectify.formats.onnx_import.survey import values_read
from unrectify.graph.names import some_names
from unrectify.graph.network import Port

_FLOATS = (
    *(onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT),
    *(onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16),
)
# What exporters call a port that the user did not name. No table has such a column.
_MADE_UP = re.compile(r"(input|output|arg|x|y)s?([_.:]*\d+)+|[\d\s]*|input|onnx::.*|.*:\d+", re.I)


def inputs_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """All but the weights, and the columns of text that a pipeline drops."""
    graph = model.graph
    weights = {weight.name for weight in graph.initializer}
    read = {name for node in graph.node for name in node.input} | {v.name for v in graph.output}
    return [
        value
        for value in graph.input
        if value.name not in weights
        and (value.name in read or value.type.tensor_type.elem_type != onnx.TensorProto.STRING)
    ]


def integer_inputs(model: onnx.ModelProto) -> dict[str, int]:
    """The inputs of no float type, each with its type."""
    kinds = ((value.name, value.type.tensor_type.elem_type) for value in inputs_of(model))
    return {name: kind for name, kind in kinds if kind not in _FLOATS}


def names_of(ports: Sequence[Port]) -> list[str]:
    """Several ports of one value each, as a DataFrame's columns become, name those values."""
    names = [port.name for port in ports]
    are_columns = 1 < len(ports) == len(set(names)) and all(port.size == 1 for port in ports)
    return names if are_columns and not any(map(_MADE_UP.fullmatch, names)) else []


def input_notes(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> tuple[str, ...]:
    """Where the network takes other inputs than the file does."""
    notes = []
    if integers := integer_inputs(model):
        notes.append(
            f"The file takes integers for {some_names([*integers])}. The network takes the real "
            "numbers between them too."
        )
    columns_of: dict[str, list[str]] = {}
    for node in nodes:
        if node.op_type in ("Concat", "FeatureVectorizer", "Cast", "CastLike"):
            parts = (columns_of.get(name, [name]) for name in values_read(node))
            columns_of[node.output[0]] = [column for part in parts for column in part]
    inputs = {value.name for value in model.graph.input}
    for node in (node for node in nodes if full_name(node) == "ai.onnx.ml.Imputer"):
        attributes = attributes_of(node)
        values = attributes.get("imputed_value_floats") or attributes.get(
            "imputed_value_int64s", ()
        )
        columns = columns_of.get(node.input[0], node.input)
        are_inputs = len(columns) == len(values) and inputs.issuperset(columns)
        notes.append(
            imputer_note(node.name or node.output[0], values, columns if are_inputs else None)
        )
    return tuple(notes)

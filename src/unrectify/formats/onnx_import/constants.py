"""Evaluating single nodes on constants, with onnx's reference implementation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from unrectify.graph.draft import check_size
from unrectify.support.errors import ModelError, first_line

_SHAPE_DATA_VALUES = 64


def as_array(tensor: onnx.TensorProto) -> np.ndarray:
    check_size(tensor.dims, f"The weight {tensor.name!r}")
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ModelError(f"The weight {tensor.name!r} is in another file. Load the model by path.")
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(
            f"The weight {tensor.name!r} is damaged: {first_line(error)}. Export the model again."
        ) from error


def is_foldable(node: onnx.NodeProto) -> bool:
    """Loops might never end, and random numbers are no constants."""
    has_body = any(a.type in (a.GRAPH, a.GRAPHS) for a in node.attribute)
    is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
    return node.domain in ("", "ai.onnx") and not has_body and not is_random


def evaluate(node: onnx.NodeProto, opset: int, inputs: Mapping[str, Any]) -> list[Any]:
    """The node's outputs. Their sizes are checked before anything is allocated."""
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [as_array(node.attribute[0].t)]
    if all(isinstance(value, np.ndarray) for value in inputs.values()):
        _check_output_sizes(node, opset, inputs)
    # Given a bare node, the evaluator would ignore the opset.
    read, made = ([onnx.ValueInfoProto(name=n) for n in side] for side in (inputs, node.output))
    graph = helper.make_graph([node], "node", read, made)
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, dict(inputs))
    return [result if isinstance(result, list) else np.asarray(result) for result in results]


def _check_output_sizes(node: onnx.NodeProto, opset: int, inputs: Mapping[str, Any]) -> None:
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
    }
    data = {
        name: numpy_helper.from_array(a)
        for name, a in inputs.items()
        if a.size <= _SHAPE_DATA_VALUES
    }
    inferred = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, opset),
        node,
        types,
        data,
        opset_imports=[helper.make_opsetid("", opset)],
    )
    for name, output in inferred.items():
        lengths = [dim.dim_value for dim in output.tensor_type.shape.dim]
        check_size(lengths, f"The tensor {name!r}")

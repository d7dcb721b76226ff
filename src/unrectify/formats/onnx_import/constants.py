"""A model's constants: reading them, and computing them with onnx's reference implementation."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.shape_inference import infer_node_outputs

from unrectify.formats.onnx_import.registry import attributes_of
from unrectify.formats.refusals import refusing
from unrectify.graph.draft import check_size
from unrectify.support.errors import ModelError

_SHAPE_DATA_VALUES = 64
# A constant such as 0.044715 · √(2/π) has been through several roundings to float32.
FLOAT32_ROUNDINGS = 10 * 2.0**-24


def is_rounded(constant: Fraction | float, ideal: float) -> bool:
    """Whether only rounding to float32 parts a constant from its ideal. Zero must be exact."""
    slack = FLOAT32_ROUNDINGS * abs(ideal)
    return ideal - slack <= constant <= ideal + slack


def as_array(tensor: onnx.TensorProto) -> np.ndarray:
    check_size(tensor.dims, f"The weight {tensor.name!r}")
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ModelError(f"The weight {tensor.name!r} is in another file. Load the model by path.")
    cause = f"The weight {tensor.name!r} is damaged"
    with refusing((ValueError, TypeError, KeyError), ModelError, cause, "Export the model again."):
        return _widened(numpy_helper.to_array(tensor))


def _widened(array: np.ndarray) -> np.ndarray:
    """NumPy cannot compute in bfloat16, and float32 holds it exactly."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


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
    if (result := _corrected(node, opset, [inputs.get(name) for name in node.input])) is not None:
        return [result]
    # Given a bare node, the evaluator would ignore the opset.
    read, made = ([onnx.ValueInfoProto(name=n) for n in side] for side in (inputs, node.output))
    graph = helper.make_graph([node], "node", read, made)
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, dict(inputs))
    return [r if isinstance(r, list) else _widened(np.asarray(r)) for r in results]


def _corrected(node: onnx.NodeProto, opset: int, operands: list[Any]) -> np.ndarray | None:
    """The result, where the reference implementation strays from the specification."""
    attributes = attributes_of(node)
    match node.op_type:
        case "Softmax" | "LogSoftmax" | "Hardmax" if opset < 13:  # The trailing axes count as one.
            rows = operands[0].reshape(*operands[0].shape[: attributes.get("axis", 1)], -1)
            (result,) = evaluate(helper.make_node(node.op_type, ["x"], ["y"]), 13, {"x": rows})
            return result.reshape(operands[0].shape)
        case "Squeeze" | "Unsqueeze" if attributes.get("axes"):  # In any order, and of either sign.
            move = np.squeeze if node.op_type == "Squeeze" else np.expand_dims
            return move(operands[0], tuple(attributes["axes"]))
        case "Slice" if opset >= 10:
            return _sliced(*operands)
    return None


def _sliced(
    x: np.ndarray, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> np.ndarray:
    """Unlike NumPy, ONNX moves a start before the first entry onto it when stepping backwards."""
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    parts = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        parts[axis] = slice(max(int(start), -x.shape[axis]), int(end), int(step))
    return x[tuple(parts)]


def _check_output_sizes(node: onnx.NodeProto, opset: int, inputs: Mapping[str, Any]) -> None:
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in inputs.items()
    }
    small = {name: a for name, a in inputs.items() if a.size <= _SHAPE_DATA_VALUES}
    data = {name: numpy_helper.from_array(a) for name, a in small.items()}
    schema = onnx.defs.get_schema(node.op_type, opset)
    versions = [helper.make_opsetid("", opset)]
    inferred = infer_node_outputs(schema, node, types, data, opset_imports=versions)
    for name, output in inferred.items():
        lengths = [dim.dim_value for dim in output.tensor_type.shape.dim]
        check_size(lengths, f"The tensor {name!r}")

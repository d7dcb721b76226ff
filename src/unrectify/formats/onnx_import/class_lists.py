"""What a label tail makes of each class: the table from class numbers to the file's labels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from unrectify.formats.onnx_import.constants import as_array
from unrectify.formats.onnx_import.registry import attributes_of, full_name

# One entry for each class. A label is a single value, so its shape does not matter.
Table = np.ndarray
Constants = Callable[[str], np.ndarray]

_RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": lambda *labels: functools.reduce(np.maximum, labels),
    "Min": lambda *labels: functools.reduce(np.minimum, labels),
    "Neg": np.negative,
    "Not": np.logical_not,
    "Equal": np.equal,
    "Where": np.where,
}
_MAPPERS = ("ai.onnx.ml.LabelEncoder", "ai.onnx.ml.CategoryMapper")
_LOOKUPS = ("Gather", "GatherND", "ai.onnx.ml.ArrayFeatureExtractor")
_OTHERS = ("Cast", "CastLike", "OneHot", "Shape", "Expand")


class UnreadableError(Exception):
    """Why a label tail gives no decision, as the end of a sentence about the network."""


def _is_reshape(node: onnx.NodeProto) -> bool:
    return full_name(node) in _RESHAPES or (full_name(node) == "Concat" and len(node.input) == 1)


def is_relabeller(node: onnx.NodeProto) -> bool:
    return _is_reshape(node) or full_name(node) in (*_ELEMENTWISE, *_LOOKUPS, *_MAPPERS, *_OTHERS)


def relabelled(node: onnx.NodeProto, tables: Sequence[Table | None], constant: Constants) -> Table:
    """The table of a node's output, given those of the inputs that are labels."""
    operation, attributes, first = full_name(node), attributes_of(node), tables[0]
    if operation == "Equal" and first is not None and tables[1] is None:
        listed = constant(node.input[1])
        if listed.size > 1 and np.isin(first, listed).all():  # It is how torch spells one_hot.
            return first
    if operation in _ELEMENTWISE:
        operands = [
            constant(name).reshape(()) if table is None else table
            for name, table in zip(node.input, tables)
        ]
        with np.errstate(all="ignore"):
            return _ELEMENTWISE[operation](*operands)
    if first is None:
        if operation in _LOOKUPS and tables[1] is not None and not attributes.get("batch_dims"):
            axis = -1 if node.op_type == "ArrayFeatureExtractor" else attributes.get("axis", 0)
            return _looked_up(constant(node.input[0]), tables[1], axis)
    elif all(table is None for table in tables[1:]):
        if _is_reshape(node) or (operation == "Gather" and constant(node.input[1]).size == 1):
            return first
        if operation == "Cast":
            return _cast(first, onnx.helper.tensor_dtype_to_np_dtype(attributes["to"]))
        if operation == "CastLike":
            return _cast(first, constant(node.input[1]).dtype)
        if operation in _MAPPERS:
            return _mapped(first, attributes)
        if operation == "OneHot":
            depth, (off, on) = constant(node.input[1]).item(), constant(node.input[2])
            if off != on and ((first >= 0) & (first < depth)).all():
                return first
    raise UnreadableError(f"its labels pass through {node.op_type}, which cannot be followed")


def as_labels(values: Any) -> np.ndarray:
    """ONNX keeps text as UTF-8."""
    array = np.array(values, dtype=object) if isinstance(values, list) else np.asarray(values)
    if array.dtype != object:
        return array
    words = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in array.flat]
    is_text = any(isinstance(word, str) for word in words)
    return np.array(words, dtype=object if is_text else None).reshape(array.shape)


def _looked_up(listed: np.ndarray, table: Table, axis: int) -> Table:
    entries = np.moveaxis(np.atleast_1d(as_labels(listed)), axis, 0)[table.astype(np.int64)]
    if entries.size == len(table):
        return entries.ravel()
    # Rows, such as the actions of a policy, have no names. Distinct ones are distinct classes.
    if len({tuple(row.flat) for row in entries}) < len(table):
        raise UnreadableError("its tail gives several classes the same label")
    return np.arange(len(table))


def _cast(table: Table, dtype: np.dtype) -> Table:
    if dtype.kind == "O":
        return (table.astype(np.int64) if table.dtype == bool else table).astype(str).astype(object)
    with np.errstate(all="ignore"):
        return table.astype(dtype)


def _mapped(table: Table, attributes: dict[str, Any]) -> Table:
    """LabelEncoder in each of its versions, and CategoryMapper."""

    def listed(prefix: str) -> list[Any]:
        (value,) = (value for key, value in attributes.items() if key.startswith(prefix))
        return as_labels(as_array(value) if isinstance(value, onnx.TensorProto) else value).tolist()

    if "classes_strings" in attributes or "cats_strings" in attributes:
        words = listed("classes_strings" if "classes_strings" in attributes else "cats_strings")
        numbers = listed("cats_int64s") if "cats_strings" in attributes else range(len(words))
        keys, values = (words, numbers) if table.dtype == object else (numbers, words)
    else:
        keys, values = listed("keys_"), listed("values_")
    pairs = dict(zip(keys, values, strict=True))
    if len(pairs) < len(keys) or not all(label in pairs for label in table.tolist()):
        raise UnreadableError("its list of labels does not have one entry for each class")
    return as_labels([pairs[label] for label in table.tolist()])

"""What must be known before lowering: which nodes matter, and all that is unsupported."""

import graphlib
from collections.abc import Iterable, Sequence

import onnx

from unrectify.formats.onnx_import.classical import IN_FLOAT32
from unrectify.formats.onnx_import.constants import is_foldable
from unrectify.formats.onnx_import.rearranging import MOVERS, SHAPE_READERS
from unrectify.formats.onnx_import.registry import objections
from unrectify.support.errors import ModelError

LABELLERS = ("ArgMax", "ArgMin", "ZipMap")

_EXACT_ON_INTEGERS = (
    *MOVERS,
    "Concat",
    "Identity",
    "Pad",
    "SequenceAt",
    "ArrayFeatureExtractor",
    "Imputer",
)
_LEAVING_INTEGERS = ("Cast", "CastLike", *SHAPE_READERS, *IN_FLOAT32)


def check_intact(graph: onnx.GraphProto) -> None:
    """Refuse what damage can leave in a file that still parses."""
    made = [name for node in graph.node for name in node.output if name]
    texts = [*made, *(part.name for part in (*graph.input, *graph.output, *graph.initializer))]
    for node in graph.node:
        texts += [node.name, node.op_type, node.domain, *node.input]
        texts += [attribute.name for attribute in node.attribute]
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if (
        not all(isinstance(text, str) for text in texts)  # protobuf gives bytes for bad UTF-8.
        or not (graph.output and all(node.output for node in graph.node))
        or any(node.op_type in LABELLERS and not node.input for node in graph.node)
        or any(attribute.ref_attr_name for attribute in attributes)
        or len({*made, *(value.name for value in graph.input)}) < len(made) + len(graph.input)
    ):
        raise ModelError("The model's graph is damaged. Download or export it again.")


def in_order(nodes: Sequence[onnx.NodeProto], given: set[str]) -> list[onnx.NodeProto]:
    """The nodes as the file lists them or, where that is no valid order, sorted."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sources: dict[int, set[int]] = {}
    for index, node in enumerate(nodes):
        if missing := [n for n in node.input if n and n not in maker and n not in given]:
            raise ModelError(f"The file never defines {missing[0]!r}. Export the model again.")
        sources[index] = {maker[name] for name in node.input if name in maker}
    if all(source < index for index in sources for source in sources[index]):
        return list(nodes)
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        raise ModelError("The graph has a cycle. Only feed-forward networks work.") from error


def values_read(node: onnx.NodeProto) -> Sequence[str]:
    """CastLike reads only the type of its second input."""
    return node.input[:1] if node.op_type == "CastLike" else node.input


def variables(nodes: Sequence[onnx.NodeProto], inputs: Iterable[str]) -> set[str]:
    """The tensors whose values depend on the network's input."""
    found = set(inputs)
    for node in nodes:
        if node.op_type not in SHAPE_READERS and not found.isdisjoint(values_read(node)):
            found.update(filter(None, node.output))
    return found


def needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted.update(filter(None, node.input))
    return kept[::-1]


def objections_to(
    nodes: Sequence[onnx.NodeProto], opset: int, varying: set[str], integer_inputs: Iterable[str]
) -> list[list[str]]:
    """For each node, why it cannot be lowered."""
    result, integers = [], set(integer_inputs)
    for node in nodes:
        variable = [name in varying for name in node.input]
        found = objections(node, opset, variable) if any(variable) or not is_foldable(node) else []
        if not found and not integers.isdisjoint(node.input):
            if node.op_type in _EXACT_ON_INTEGERS:
                integers.update(filter(None, node.output))
            elif node.op_type not in _LEAVING_INTEGERS:  # It would round or wrap around.
                found = [f"{node.op_type} on integers that depend on the input"]
        result.append(found)
    return result

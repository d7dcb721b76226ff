"""From an ONNX model to a network."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from unrectify.formats.onnx_import import (  # noqa: F401  Importing them fills the registry.
    activations,
    arithmetic,
    branches,
    einsum,
    normalizing,
    rearranging,
    resizing,
    survey,
    windows,
)
from unrectify.formats.onnx_import.constants import as_array, evaluate
from unrectify.formats.onnx_import.decisions import Lowered, with_file_decision
from unrectify.formats.onnx_import.fusion import fuse
from unrectify.formats.onnx_import.label_tails import find_label_tail
from unrectify.formats.onnx_import.registry import (
    LOWERINGS,
    Site,
    UnsupportedError,
    attributes_of,
    full_name,
)
from unrectify.graph.draft import MAX_TENSOR_VALUES, Draft, Value
from unrectify.graph.network import Network, Port
from unrectify.graph.ops import Shape
from unrectify.support.errors import LimitError, ModelError, UnrectifyError, first_line
from unrectify.support.spelling import option

_PRECISIONS = {onnx.TensorProto.DOUBLE: "float64", onnx.TensorProto.FLOAT16: "float16"}
_FLOATS = (*_PRECISIONS, onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16)
_MAX_COMPUTED_VALUES = 4 * MAX_TENSOR_VALUES


def lower(model: onnx.ModelProto, input_shape: Sequence[int] | None = None) -> Network:
    graph = model.graph
    survey.check_intact(graph)
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)
    if opset < 1:
        raise ModelError(f"The model's opset, {opset}, does not exist. Export it again.")
    if opset > onnx.defs.onnx_opset_version():
        raise ModelError(f"The model's opset, {opset}, is newer than onnx knows. Upgrade onnx.")
    tensors: dict[str, Any] = {weight.name: as_array(weight) for weight in graph.initializer}
    inputs = [value for value in graph.input if value.name not in tensors]
    if not inputs:
        raise ModelError("The model has no input. Export it with one.")
    ports = _ports(inputs, input_shape)
    listed = survey.in_order(graph.node, {*tensors, *(port.name for port in ports)})
    varying = survey.variables(listed, (port.name for port in ports))
    tail = find_label_tail(listed, [value.name for value in graph.output], varying)
    outputs = tail.outputs
    nodes = survey.needed(listed, outputs)
    integers = [v.name for v in inputs if v.type.tensor_type.elem_type not in _FLOATS]
    survey.refuse_unsupported(nodes, opset, varying, integers)

    draft = _start(ports, tensors)
    _lower_nodes(draft, nodes, opset, tensors, outputs)
    if odd := [name for name in outputs if not isinstance(tensors.get(name), Value)]:
        raise ModelError(
            f"The output {odd[0]!r} is no tensor of real numbers that depends on the input. "
            "Export the model without it."
        )
    if tail.labels:  # A label's scores are often an output too, under another name.
        outputs = tuple({tensors[name]: name for name in outputs}.values())
    ends = [tensors[name] for name in outputs]
    net = draft.finish(
        ends,
        ports,
        [Port(name, tensors[name].shape) for name in outputs],
        {name: value.index for name, value in tensors.items() if isinstance(value, Value)},
        precision=_PRECISIONS.get(inputs[0].type.tensor_type.elem_type, "float32"),
        notes=tail.notes,
    )
    starts = dict(zip(ends, itertools.accumulate((end.size for end in ends), initial=0)))
    file = Lowered(model, listed, opset, varying, tensors, starts)
    return with_file_decision(fuse(net), file, tail)


def _ports(inputs: Sequence[onnx.ValueInfoProto], given: Sequence[int] | None) -> list[Port]:
    """Among several inputs, a given shape is meant for those that leave theirs open."""

    def is_open(value: onnx.ValueInfoProto) -> bool:
        kind = value.type.tensor_type
        return not kind.HasField("shape") or any(d.dim_value < 1 for d in kind.shape.dim[1:])

    meant = {value.name for value in [*filter(is_open, inputs)] or inputs}
    return [Port(v.name, _shape_of(v, given if v.name in meant else None)) for v in inputs]


def _shape_of(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> Shape:
    """The input's shape for one sample. An open first axis is the batch."""
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"The input {value.name!r} is no tensor. Export the model with tensors.")
    declared = value.type.tensor_type
    lengths = [max(0, dim.dim_value) for dim in declared.shape.dim]
    if lengths:
        lengths[0] = lengths[0] or 1
    if given is not None:
        shape = tuple(given) if len(given) == len(lengths) else (1, *given)
        agrees = all(n in (0, m) for n, m in zip(lengths[1:], shape[1:]))
        fits = agrees and len(shape) == len(lengths)
        if min(shape, default=1) < 1 or (declared.HasField("shape") and not fits):
            raise ModelError(
                f"The input shape {tuple(given)} does not fit {value.name!r}, declared as "
                f"{[length or '?' for length in lengths]}. Fill in the open axes only."
            )
        return shape
    if not declared.HasField("shape") or 0 in lengths:
        raise ModelError(
            f"The input {value.name!r} has the open shape {[n or '?' for n in lengths] or '?'}. "
            f"Give one sample's shape with {option('input_shape')}."
        )
    return tuple(lengths)


def _start(ports: Sequence[Port], tensors: dict[str, Any]) -> Draft:
    if len(ports) == 1:
        draft = Draft(ports[0].shape, ports[0].name)
        tensors[ports[0].name] = draft.input
        return draft
    draft, start = Draft((sum(port.size for port in ports),), "inputs"), 0
    for port in ports:
        draft.scope = port.name
        positions = np.arange(start, start + port.size).reshape(port.shape)
        tensors[port.name] = draft.gather(draft.input, positions)
        start += port.size
    return draft


def _lower_nodes(
    draft: Draft,
    nodes: Sequence[onnx.NodeProto],
    opset: int,
    tensors: dict[str, Any],
    outputs: Sequence[str],
) -> None:
    readers: dict[str, set[str]] = defaultdict(set, {name: {"output"} for name in outputs})
    for node in nodes:
        for name in filter(None, node.input):
            readers[name].add(node.op_type)
    problems: dict[str, list[str]] = defaultdict(list)
    computed = 0
    for node in nodes:
        if any(name and name not in tensors for name in node.input):
            continue  # It follows a node that is already among the problems.
        draft.scope, earlier = _name_of(node), len(draft.nodes)
        site = Site(draft, node, opset, readers.get(node.output[0]) == {"Softmax"})
        try:
            results = _lower_node(site, tensors)
            if any(name in readers for name in node.output[len(results) :]):
                raise UnsupportedError(f"the further outputs of {node.op_type}")
        except UnsupportedError as problem:
            problems[str(problem)].append(draft.scope)
            continue
        except (UnrectifyError, MemoryError):
            raise
        except Exception as error:  # A malformed node can fail in any way inside a library.
            raise ModelError(
                f"The node {draft.scope!r} ({node.op_type}) is malformed: {first_line(error)}. "
                "Check the input shape, or export the model again."
            ) from error
        tensors.update((name, result) for name, result in zip(node.output, results) if name)
        computed += sum(r.size for r in results if isinstance(r, np.ndarray) and r.flags.owndata)
        computed += sum(n.op.index.numel() for n in draft.nodes[earlier:] if hasattr(n.op, "index"))
        if computed > _MAX_COMPUTED_VALUES:
            raise LimitError(
                f"The model computes more than {_MAX_COMPUTED_VALUES:,} constants and indices. "
                "Use a smaller network."
            )
    if problems:
        raise survey.unsupported(problems)


def _is_variable(operand: Any) -> bool:
    if isinstance(operand, list):
        return any(map(_is_variable, operand))
    return isinstance(operand, Value)


def _lower_node(site: Site, tensors: Mapping[str, Any]) -> list[Any]:
    node = site.node
    operands: list[Any] = [tensors[name] if name else None for name in node.input]
    while operands and operands[-1] is None:
        operands.pop()
    if any(isinstance(operand, branches.Comparison) for operand in operands):
        return [branches.lower_choice(site, operands)]
    if not _is_variable(operands):
        return _fold(site, {name: tensors[name] for name in node.input if name})
    results = LOWERINGS[full_name(node)](site, *operands, **attributes_of(node))
    return results if isinstance(results, list) else [results]


def _fold(site: Site, constants: dict[str, Any]) -> list[Any]:
    node, attributes = site.node, attributes_of(site.node)
    if attributes.get("broadcast") and "axis" in attributes:  # The reference ignores these two.
        a, b = (constants[name] for name in node.input)
        plain = onnx.helper.make_node(node.op_type, ["a", "b"], node.output)
        return evaluate(plain, 7, {"a": a, "b": arithmetic.aligned(site, a, b, attributes["axis"])})
    return evaluate(node, site.opset, constants)


def _name_of(node: onnx.NodeProto) -> str:
    """The node's name or, where torch recorded it, that of the module that it came from."""
    recorded = {entry.key: entry.value for entry in node.metadata_props}
    try:
        *modules, call = ast.literal_eval(recorded["pkg.torch.onnx.name_scopes"])
        *classes, _ = ast.literal_eval(recorded["pkg.torch.onnx.class_hierarchy"])
        is_container = classes[-1].endswith(("Sequential", "Layer", "Attention"))
        is_layer = classes[-1].startswith("torch.nn.") and not is_container
        return modules[-1] if is_layer and modules[-1] else f"{modules[-1]}.{call}".lstrip(".")
    except (KeyError, ValueError, SyntaxError, IndexError, TypeError, AttributeError):
        return node.name or node.output[0]

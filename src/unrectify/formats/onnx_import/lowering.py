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
    classical,
    einsum,
    normalizing,
    rearranging,
    resizing,
    sorting,
    survey,
    windows,
)
from unrectify.formats.onnx_import.constants import as_array, evaluate
from unrectify.formats.onnx_import.decisions import Lowered, with_file_decision
from unrectify.formats.onnx_import.fusion import fuse
from unrectify.formats.onnx_import.label_tails import find_label_tail
from unrectify.formats.onnx_import.obstacles import (
    Obstacles,
    known_shapes,
    refuse_stand_ins,
    unsupported,
)
from unrectify.formats.onnx_import.ports import input_notes, inputs_of, integer_inputs, names_of
from unrectify.formats.onnx_import.registry import (
    LOWERINGS,
    Site,
    UnsupportedError,
    attributes_of,
    full_name,
)
from unrectify.formats.onnx_metadata import with_recorded_names
from unrectify.graph.draft import MAX_TENSOR_VALUES, Draft, Value
from unrectify.graph.network import Network, Port
from unrectify.graph.ops import Shape
from unrectify.graph.subgraphs import chosen_part
from unrectify.support.errors import LimitError, ModelError, UnrectifyError, first_line
from unrectify.support.spelling import option

_PRECISIONS: dict[int, str] = {
    onnx.TensorProto.DOUBLE: "float64",
    onnx.TensorProto.FLOAT16: "float16",
}
_MAX_COMPUTED_VALUES = 4 * MAX_TENSOR_VALUES


def lower(model: onnx.ModelProto, input_shape: Sequence[int] | None = None) -> Network:
    graph = _Graph(model, input_shape)
    nodes = graph.surveyed()
    if problems := [(why, node.name or node.output[0]) for node, found in nodes for why in found]:
        raise unsupported(problems)
    obstacles = Obstacles()
    _lower_nodes(graph, nodes, obstacles)
    if obstacles.problems:
        raise unsupported(obstacles.problems)
    outputs = graph.distinct_outputs()
    net = graph.finish(outputs)
    net = net.with_names(outputs=names_of(net.output_ports))
    ends = [graph.tensors[name] for name in outputs]
    starts = dict(zip(ends, itertools.accumulate((end.size for end in ends), initial=0)))
    file = Lowered(model, graph.nodes, graph.opset, graph.varying, graph.tensors, starts)
    return with_recorded_names(with_file_decision(net, file, graph.tail), model)


def lower_part(
    model: onnx.ModelProto, input_shape: Sequence[int] | None, chosen: list[str] | list[int]
) -> Network:
    """The named nodes or the numbered outputs of a model, whatever else is unsupported in it."""
    graph = _Graph(model, input_shape)
    shapes = known_shapes(model, graph.ports)
    obstacles = Obstacles({name: shapes[name] for name in graph.varying & shapes.keys()})
    _lower_nodes(graph, graph.surveyed(), obstacles)
    if names := [name for name in chosen if isinstance(name, str)]:
        named = [n for n in graph.nodes if not {_name_of(n), *n.output}.isdisjoint(names)]
        if any(node.output[0] not in graph.tensors for node in named):
            raise unsupported(obstacles.problems)
        # Keeping only the ends that nothing reads keeps every node, and lets spellings fuse.
        read = {source for node in graph.draft.nodes for source in node.inputs}
        values = ((name, v) for name, v in graph.tensors.items() if isinstance(v, Value))
        net = graph.finish([name for name, value in values if value.index not in read])
    else:
        # An output has a number only if the sizes of all before it are known.
        outputs = graph.distinct_outputs()
        leading = list(itertools.takewhile(graph.tensors.__contains__, outputs))
        size = sum(graph.tensors[name].size for name in leading)
        if leading != outputs and not all(number in range(size) for number in chosen):
            raise unsupported(obstacles.problems)
        net = graph.finish(leading)
    part = chosen_part(net, chosen)
    refuse_stand_ins(part)
    return part


class _Graph:
    """A model's graph, checked and in order, and the ``tensors`` that are lowered so far."""

    def __init__(self, model: onnx.ModelProto, input_shape: Sequence[int] | None) -> None:
        self.model, graph = model, model.graph
        survey.check_intact(graph)
        self.opset = _opset_of(model)
        self.tensors: dict[str, Any] = {w.name: as_array(w) for w in graph.initializer}
        inputs = inputs_of(model)
        if not inputs:
            raise ModelError("The model has no input. Export it with one.")
        self.types = {value.name: value.type.tensor_type.elem_type for value in inputs}
        self.ports = _ports(inputs, input_shape)
        self.nodes = survey.in_order(graph.node, {*self.tensors, *self.types})
        self.varying = survey.variables(self.nodes, self.types)
        self.tail = find_label_tail(self.nodes, [v.name for v in graph.output], self.varying)
        self.draft = _start(self.ports, self.tensors)

    def surveyed(self) -> list[tuple[onnx.NodeProto, list[str]]]:
        """The nodes that the outputs need, each with the objections to it."""
        nodes = survey.needed(self.nodes, self.tail.outputs)
        integers = integer_inputs(self.model)
        return list(zip(nodes, survey.objections_to(nodes, self.opset, self.varying, integers)))

    def distinct_outputs(self) -> list[str]:
        """A label's scores are often an output too, under another name."""
        for name in self.tail.outputs:
            is_skipped = name in self.varying and name not in self.tensors
            if not (is_skipped or isinstance(self.tensors.get(name), Value)):
                raise ModelError(
                    f"The output {name!r} is no tensor of real numbers that depends on the input. "
                    "Export the model without it."
                )
        if not self.tail.labels:
            return list(self.tail.outputs)
        return list({self.tensors.get(name, name): name for name in self.tail.outputs}.values())

    def finish(self, outputs: Sequence[str]) -> Network:
        values = {name: value for name, value in self.tensors.items() if isinstance(value, Value)}
        net = self.draft.finish(
            [values[name] for name in outputs],
            self.ports,
            [Port(name, values[name].shape) for name in outputs],
            {name: value.index for name, value in values.items()},
            precision=_PRECISIONS.get(self.types[self.ports[0].name], "float32"),
            notes=input_notes(self.model, survey.needed(self.nodes, outputs)) + self.tail.notes,
        )
        return fuse(net).with_names(names_of(self.ports))


def _opset_of(model: onnx.ModelProto) -> int:
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)
    if opset < 1:
        raise ModelError(f"The model's opset, {opset}, does not exist. Export it again.")
    if opset > onnx.defs.onnx_opset_version():
        raise ModelError(f"The model's opset, {opset}, is newer than onnx knows. Upgrade onnx.")
    return opset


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
    graph: _Graph, nodes: Sequence[tuple[onnx.NodeProto, list[str]]], obstacles: Obstacles
) -> None:
    draft, opset, tensors = graph.draft, graph.opset, graph.tensors
    readers: dict[str, set[str]] = defaultdict(set, {n: {"output"} for n in graph.tail.outputs})
    for node, _ in nodes:
        for name in filter(None, node.input):
            readers[name].add(node.op_type)
    computed = 0
    for node, objections in nodes:
        draft.scope, earlier = _name_of(node), len(draft.nodes)
        if objections or any(name and name not in tensors for name in node.input):
            obstacles.add(draft, node, objections, tensors)
            continue
        site = Site(draft, node, opset, readers.get(node.output[0], set()))
        try:
            results = _lower_node(site, tensors)
            if any(name in readers for name in node.output[len(results) :]):
                raise UnsupportedError(f"the further outputs of {node.op_type}")
        except UnsupportedError as problem:
            obstacles.add(draft, node, [str(problem)], tensors)
            continue
        except (UnrectifyError, MemoryError):
            raise
        except Exception as error:  # A malformed node can fail in any way inside a library.
            raise ModelError(
                f"The node {draft.scope!r} ({node.op_type}) is malformed: {first_line(error)}. "
                "Check the input shape, or export the model again."
            ) from error
        tensors.update((n, r) for n, r in zip(node.output, results) if n and r is not None)
        computed += sum(r.size for r in results if isinstance(r, np.ndarray) and r.flags.owndata)
        computed += sum(n.op.index.numel() for n in draft.nodes[earlier:] if hasattr(n.op, "index"))
        if computed > _MAX_COMPUTED_VALUES:
            raise LimitError(
                f"The model computes more than {_MAX_COMPUTED_VALUES:,} constants and indices. "
                "Use a smaller network."
            )


def _is_variable(operand: Any) -> bool:
    if isinstance(operand, list):
        return any(map(_is_variable, operand))
    return isinstance(operand, Value)


def _lower_node(site: Site, tensors: Mapping[str, Any]) -> list[Any]:
    node = site.node
    operands: list[Any] = [tensors[name] if name else None for name in node.input]
    while operands and operands[-1] is None:
        operands.pop()
    if any(isinstance(operand, branches.Branches) for operand in operands):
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

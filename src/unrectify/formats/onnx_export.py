"""Writing a network as ONNX."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx
from onnx import helper

from unrectify.formats.onnx_emitters import Emitter, piecewise_form
from unrectify.formats.onnx_metadata import record_decision, record_names
from unrectify.graph import ops
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.network import Network, Node, Port, check_network
from unrectify.graph.rewriting import sum_of_ramps
from unrectify.support.errors import LimitError, ModelError
from unrectify.support.files import PathLike, replacing, writable_file
from unrectify.support.suffixes import ONNX
from unrectify.support.torch_modes import in_plain_torch

OPSET, IR_VERSION = 18, 8
_TYPES = ("float16", "float32", "float64")


@in_plain_torch
def save(
    net: Network, path: PathLike, precision: Literal["float16", "float32", "float64"] | None = None
) -> None:
    """Write ``net`` to ``path``, as ONNX that onnxruntime can run.

    Inputs and outputs keep the source's precision and no weight is rounded: a node whose weights
    need more digits is computed in a wider type. An explicit ``precision`` rounds them all to it.
    The decision and the names go into the file's metadata, where ``load`` finds them.
    """
    check_network(net)
    if precision not in (None, *_TYPES):
        raise ModelError(f"Unknown precision {precision!r}. Use one of {', '.join(_TYPES)}.")
    writable_file(path, ONNX)
    model = _Exporter(net.to("cpu"), precision).model()
    record_decision(model, net)
    record_names(model, net)
    size = sum(len(weight.raw_data) for weight in model.graph.initializer)
    if size > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:  # The rest is for the nodes.
        remedy = "Save with a lower precision."
        raise LimitError("The weights exceed the 2 GB of one ONNX file.", remedy=remedy)
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


class _Exporter(Emitter):
    """Chooses each node's number type, and connects the nodes to the inputs and outputs."""

    def __init__(self, net: Network, precision: str | None) -> None:
        self.outer, self.rounds = np.dtype(precision or net.precision), precision is not None
        draft = Draft(net.nodes[0].shape, net.nodes[0].name)

        def rewrite(node: Node, inputs: list[Value]) -> Value | None:
            op = node.op
            if isinstance(op, ops.Piecewise) and not piecewise_form(op, self._type_for(node)):
                return sum_of_ramps(draft, op, inputs[0])
            return None

        super().__init__(derive(net, rewrite=rewrite, draft=draft))
        self.is_batched = all(port.is_batched for port in (*net.input_ports, *net.output_ports))

    def _type_for(self, node: Node) -> np.dtype:
        """The narrowest type, from the network's own, that holds the node's weights exactly."""
        op = node.op
        weights = [c.numpy() for c in op.constants().values() if c.is_floating_point()]
        weights += [np.array(value) for value in vars(op).values() if isinstance(value, float)]
        # float16 would round the constants in a curve's spelling, and a norm's epsilon to zero.
        narrowest = max(_TYPES.index(self.outer.name), isinstance(op, ops.Smooth))
        with np.errstate(over="ignore"):
            for name in _TYPES[narrowest:]:
                if self.rounds or all((weight.astype(name) == weight).all() for weight in weights):
                    break
            if not all(np.isfinite(weight.astype(name)).all() for weight in weights):
                raise ModelError(
                    f"The weights of {node.name!r} are too large for {name}. "
                    "Save with a higher precision."
                )
        return np.dtype(name)

    def _declared(self, port: Port) -> onnx.ValueInfoProto:
        shape: list[str | int] = ["batch", *port.shape[1:]] if self.is_batched else list(port.shape)
        kind = helper.np_dtype_to_tensor_dtype(self.outer)
        return helper.make_tensor_value_info(port.name, kind, shape)

    def model(self) -> onnx.ModelProto:
        net, self.dtype = self.net, self.outer
        if len(net.input_ports) == 1 and net.input_ports[0].is_batched:
            self.results[0] = net.input_ports[0].name, net.input_ports[0].shape[1:], self.outer
        else:
            parts = [self.reshape(port.name, (port.size,)) for port in net.input_ports]
            self.results[0] = self.add("Concat", *parts, axis=1), (net.input_size,), self.outer
        for node in net.nodes[1:]:
            self.emit(node, self._type_for(node))
        self.scope, self.dtype = "output", self.outer
        ends = self._distinct(net.output_ports)
        self._deliver(ends)
        inputs, outputs = ([*map(self._declared, side)] for side in (net.input_ports, ends))
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.weights)
        versions = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            graph, opset_imports=versions, ir_version=IR_VERSION, producer_name="unrectify"
        )

    def _distinct(self, ports: Sequence[Port]) -> list[Port]:
        """A source may give an input, or one tensor twice, as outputs. Each needs its own name."""
        seen, result = {port.name for port in self.net.input_ports}, []
        for port in ports:
            result.append(Port(self._fresh(port.name), port.shape) if port.name in seen else port)
            seen.add(port.name)
        return result

    def _deliver(self, ports: Sequence[Port]) -> None:
        last, start = len(self.net.nodes) - 1, 0
        for port in ports:
            shape = port.shape[1:] if self.is_batched else (port.size,)
            name = self.fetch(last, shape if len(ports) == 1 else (self.net.output_size,))
            if len(ports) > 1:
                limits = map(self.integers, ([start], [start + port.size], [1]))
                name = self.reshape(self.add("Slice", name, *limits), shape)
                start += port.size
            if not self.is_batched:
                name = self.add("Reshape", name, self.integers(port.shape))
            if self.nodes and self.nodes[-1].output[0] == name and len(ports) == 1:
                self.nodes[-1].output[0] = port.name
            else:
                self.nodes.append(helper.make_node("Identity", [name], [port.name]))

"""Each operation as ONNX nodes, using only kernels that onnxruntime has for the number type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from unrectify.graph import ops
from unrectify.graph.draft import check_size
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import Shape
from unrectify.support.errors import ModelError

Result = tuple[str, Shape]  # A tensor's name and its shape.


class Emitter:
    """Collects nodes and weights. Tensors have a leading batch axis, which shapes here omit."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.results: dict[int, tuple[str, Shape, np.dtype]] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.scope, self.dtype = "input", np.dtype("float64")
        self._taken = {port.name for port in (*net.input_ports, *net.output_ports)}

    def emit(self, node: Node, dtype: np.dtype) -> None:
        """Write one node, which computes in this number type."""
        if type(node.op) not in _EMITTERS:
            raise ModelError(f"{node.name!r} ({node.op.label}) has no form in ONNX.")
        self.scope, self.dtype = node.name, dtype
        self.results[node.index] = *_EMITTERS[type(node.op)](self, node.op, node), dtype

    def fetch(self, index: int, shape: Shape) -> str:
        """A node's result in this shape, and in the current number type."""
        name, stored, dtype = self.results[index]
        if dtype != self.dtype:
            name = self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(self.dtype))
        return name if stored == shape else self.reshape(name, shape)

    def operands(self, node: Node, axes: int = 1) -> tuple[list[str], Shape]:
        """A node's inputs and the shape of its result, each with at least so many axes."""
        sources = [self.net.nodes[index] for index in node.inputs]
        can_slim = all(len(_slim(n.shape)) == len(n.shape) - 1 >= axes for n in (node, *sources))
        return [self.fetch(n.index, n.shape[can_slim:]) for n in sources], node.shape[can_slim:]

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{len(self._taken)}" if name == stem else f"{name}_"
        self._taken.add(name)
        return name

    def _weight(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, self._fresh(f"{self.scope}.constant")))
        return self.weights[-1].name

    def integers(self, values: Any) -> str:
        return self._weight(np.asarray(values, np.int64))

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become weights."""
        names = [
            x if isinstance(x, str) else self._weight(np.asarray(x).astype(self.dtype))
            for x in inputs
        ]
        name = self._fresh(self.scope)
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def reshape(self, name: str, shape: Shape) -> str:
        return self.add("Reshape", name, self.integers([-1, *shape]))

    def biased(self, name: str, op: ops.Operation) -> str:
        has_bias = "bias" in op.constants()
        return self.add("Add", name, op.constants()["bias"]) if has_bias else name

    def pick(self, rows: str, index: np.ndarray) -> str:
        """Gather from flat rows. Position -1 gives zero."""
        if (index < 0).any():
            rows, index = self.add("Pad", rows, self.integers([0, 1, 0, 0])), index + 1
        return self.add("Gather", rows, self.integers(index), axis=1)


def _slim(shape: Shape) -> Shape:
    """The batch axis stands in for a leading axis of 1."""
    return shape[1:] if len(shape) > 1 and shape[0] == 1 else shape


def piecewise_form(op: ops.Piecewise, dtype: np.dtype) -> tuple[Any, ...] | None:
    """The ONNX operation and its further inputs, if ONNX has one for this function."""
    breaks, slopes, offsets = (t.flatten().tolist() for t in (op.breaks, op.slopes, op.offsets))
    if op.is_relu:
        return ("Relu",)
    if slopes == [0, 1, 0] and len(breaks) == 2 and offsets == [breaks[0], 0, breaks[1]]:
        return "Clip", *breaks
    if slopes == [0, 1] and offsets == [*breaks, 0]:
        return "Max", *breaks
    if slopes == [1, 0] and offsets == [0, *breaks]:
        return "Min", *breaks
    if breaks == [0] and not any(offsets):
        if slopes == [-1, 1]:
            return ("Abs",)
        if (op.slopes[1] == 1).all() and dtype != np.float64:
            return "PRelu", op.slopes[0]
    return None


def _reshape(out: Emitter, op: ops.Reshape, node: Node) -> Result:
    return out.biased(out.fetch(node.inputs[0], _slim(node.shape)), op), _slim(node.shape)


def _picked(out: Emitter, node: Node, index: torch.Tensor) -> str:
    source = out.net.nodes[node.inputs[0]]
    return out.pick(out.fetch(source.index, (source.size,)), index.numpy())


def _gather(out: Emitter, op: ops.Gather, node: Node) -> Result:
    shape = _slim(node.shape)
    return out.biased(_picked(out, node, op.index.reshape(shape)), op), shape


def _max(out: Emitter, op: ops.Max, node: Node) -> Result:
    shape, kind = _slim(node.shape), "ReduceMax" if op.sign > 0 else "ReduceMin"
    candidates = _picked(out, node, op.index.reshape(-1, *shape))
    return out.add(kind, candidates, out.integers([1]), keepdims=0), shape


def _dense(out: Emitter, op: ops.Dense, node: Node) -> Result:
    (x,), shape = out.operands(node)
    biases = [] if op.bias is None else [op.bias]
    if len(shape) == 1 and all(bias.ndim <= 2 for bias in biases):
        return out.add("Gemm", x, op.weight, *biases, transB=1), shape
    return out.biased(out.add("MatMul", x, op.weight.T), op), shape


def _spelled(write: Callable[..., str], axes: int = 1) -> Callable[..., Result]:
    """An emitter from ``write(out, op, *inputs)``, which keeps the axes and omits the bias."""

    def emitter(out: Emitter, op: ops.Operation, node: Node) -> Result:
        inputs, shape = out.operands(node, -getattr(op, "axis", -axes))
        return out.biased(write(out, op, *inputs), op), shape

    return emitter


def _resample(out: Emitter, op: ops.Resample, x: str) -> str:
    taps = out.add("Gather", x, out.integers(op.index), axis=op.axis)
    weight = op.weight.reshape(*op.index.shape, *[1] * (-op.axis - 1))
    return out.add("ReduceSum", out.add("Mul", taps, weight), out.integers([op.axis]), keepdims=0)


def _piecewise(out: Emitter, op: ops.Piecewise, x: str) -> str:
    kind, *settings = piecewise_form(op, out.dtype) or ()
    return out.add(kind, x, *settings)


def _softmax(out: Emitter, op: ops.Softmax, x: str) -> str:
    return out.add("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)


def _normalize(out: Emitter, op: ops.Normalize, x: str) -> str:
    if op.centred:
        x = out.add("Sub", x, out.add("ReduceMean", x, out.integers([-1])))
    variance = out.add("ReduceMean", out.add("Mul", x, x), out.integers([-1]))
    return out.add("Div", x, out.add("Sqrt", out.add("Add", variance, op.epsilon)))


def _curve(out: Emitter, op: ops.Pointwise, x: str) -> str:
    add, is_double = out.add, out.dtype == np.float64

    def inner(name: str, z: str) -> str:
        return _curve(out, ops.Pointwise(name), z)

    def gated(gate: str) -> str:
        return add("Mul", add("Mul", x, 0.5), add("Add", gate, 1.0))

    match op.name:
        case "power":
            return add("Pow", x, op.parameter)
        case "silu":
            return add("Mul", x, add("Sigmoid", x))
        case "hardswish":
            return add("Mul", add("Div", x, 6.0), add("Clip", add("Add", x, 3.0), 0.0, 6.0))
        case "mish":
            return add("Mul", x, add("Tanh", inner("softplus", x)))
        case "gelu":
            return gated(inner("erf", add("Div", x, math.sqrt(2))))
        case "gelu_tanh":
            cubic = add("Add", x, add("Mul", add("Pow", x, 3.0), 0.044715))
            return gated(add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi))))
        case "softplus" if is_double:
            positive, decay = add("Relu", x), add("Exp", add("Neg", add("Abs", x)))
            return add("Add", positive, add("Log", add("Add", decay, 1.0)))
        case "elu" if is_double:
            positive = add("Relu", x)
            dip = add("Sub", add("Exp", add("Sub", x, positive)), 1.0)
            return add("Add", positive, add("Mul", dip, op.parameter))
        case "elu":
            return add("Elu", x, alpha=op.parameter)
        case "softsign" if is_double:
            return add("Div", x, add("Add", add("Abs", x), 1.0))
        case "erf" | "atan" if is_double:
            raise ModelError(
                f"onnxruntime has no float64 {op.name}, which {out.scope!r} needs. "
                "Save with precision='float32', which rounds the weights."
            )
        case name if onnx.defs.has(name.capitalize()):
            return add(name.capitalize(), x)
    raise ModelError(f"{out.scope!r} ({op.label}) has no form in ONNX.")


def _convolution(out: Emitter, op: ops.Conv, node: Node) -> Result:
    source, shape = out.net.nodes[node.inputs[0]], _slim(node.shape)
    image, result = source.shape[-op.rank - 1 :], node.shape[-op.rank - 1 :]
    x = out.fetch(source.index, _slim(source.shape))
    x = x if _slim(source.shape) == image else out.reshape(x, image)
    biases = []  # ONNX's own convolution takes one bias for each channel.
    if out.dtype == np.float64 or min(op.before + op.after) < 0:
        y = _unfolded(out, op, x, image, result)
    else:
        if op.bias is not None and op.bias.shape == (result[0], *[1] * op.rank):
            biases.append(op.bias.flatten())
        kind = "ConvTranspose" if op.transposed else "Conv"
        settings = {"strides": op.strides, "dilations": op.dilations, "pads": op.before + op.after}
        y = out.add(kind, x, op.weight, *biases, group=op.groups, **settings)
    y = y if shape == result else out.reshape(y, shape)
    return y if biases else out.biased(y, op), shape


def _unfolded(out: Emitter, op: ops.Conv, x: str, image: Shape, result: Shape) -> str:
    """Gather each output's patch and multiply, since onnxruntime has no float64 convolution."""
    kernel, places = op.weight.shape[2:], np.zeros((1, 1), np.int64)
    for length, count, size, stride, dilation, before in zip(
        image[1:], result[1:], kernel, op.strides, op.dilations, op.before
    ):
        taps, outputs = np.arange(size)[:, None] * dilation - before, np.arange(count)
        at = (outputs - taps) // stride if op.transposed else outputs * stride + taps
        is_reached = (outputs - taps) % stride == 0 if op.transposed else True
        is_real = (at >= 0) & (at < length) & is_reached
        check_size((places.size, at.size))
        earlier, at = places[:, None, :, None], np.where(is_real, at, -1)[:, None]
        places = np.where((earlier < 0) | (at < 0), -1, earlier * length + at)
        places = places.reshape(len(earlier) * size, -1)
    planes = out.pick(out.reshape(x, (math.prod(image[1:]),)), places)
    patches = out.reshape(planes, (op.groups, image[0] // op.groups * len(places), places.shape[1]))
    weight = torch.unflatten(op.weight, 0, (op.groups, -1))
    weight = (weight.transpose(1, 2) if op.transposed else weight).flatten(2)
    return out.reshape(out.add("MatMul", weight, patches), result)


_EMITTERS: dict[type[ops.Operation], Callable[..., Result]] = {
    ops.Dense: _dense,
    ops.Conv: _convolution,
    ops.Reshape: _reshape,
    ops.Gather: _gather,
    ops.Max: _max,
    ops.Scale: _spelled(lambda out, op, x: x if op.only_shifts else out.add("Mul", x, op.weight)),
    ops.Resample: _spelled(_resample),
    ops.Concat: _spelled(lambda out, op, *parts: out.add("Concat", *parts, axis=op.axis)),
    ops.Piecewise: _spelled(_piecewise),
    ops.Pointwise: _spelled(_curve),
    ops.Softmax: _spelled(_softmax),
    ops.Normalize: _spelled(_normalize),
    ops.Add: _spelled(lambda out, _, a, b: out.add("Add", a, b)),
    ops.Multiply: _spelled(lambda out, _, a, b: out.add("Mul", a, b)),
    ops.Divide: _spelled(lambda out, _, a, b: out.add("Div", a, b)),
    ops.MatMul: _spelled(lambda out, _, a, b: out.add("MatMul", a, b), axes=2),
}

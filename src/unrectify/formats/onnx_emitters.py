"""Each operation as ONNX nodes, using only kernels that onnxruntime has for the number type."""

import math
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


class Emitter:
    """Collects nodes and weights. Tensors have a leading batch axis, which shapes here omit."""

    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.scope, self.dtype, self._taken = "input", np.dtype("float64"), taken

    def fetch(self, index: int, shape: Shape) -> str:
        """A node's result in this shape, and in the current number type."""
        raise NotImplementedError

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

    def pick(self, rows: str, index: np.ndarray) -> str:
        """Gather from flat rows. Position -1 gives zero."""
        if (index < 0).any():
            rows, index = self.add("Pad", rows, self.integers([0, 1, 0, 0])), index + 1
        return self.add("Gather", rows, self.integers(index), axis=1)


def _slim(shape: Shape) -> Shape:
    return shape[1:] if len(shape) > 1 and shape[0] == 1 else shape


def has_own_operation(op: ops.Piecewise, dtype: np.dtype) -> bool:
    return _piecewise_form(op, dtype) is not None


def _piecewise_form(op: ops.Piecewise, dtype: np.dtype) -> tuple[Any, ...] | None:
    """The ONNX operation and its further inputs."""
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


def emit(out: Emitter, net: Network, node: Node) -> tuple[str, Shape]:
    """Write one node. Returns its result's name and shape."""
    op, sources = node.op, [net.nodes[index] for index in node.inputs]
    if isinstance(op, ops.Reshape):
        name, shape = out.fetch(node.inputs[0], _slim(node.shape)), _slim(node.shape)
    elif isinstance(op, ops.Gather | ops.Max):
        name, shape = (
            _picking(out, node, out.fetch(node.inputs[0], (sources[0].size,))),
            _slim(node.shape),
        )
    elif isinstance(op, ops.Conv):
        return _convolution(out, node, op, sources[0]), _slim(node.shape)
    else:
        depth = 2 if isinstance(op, ops.MatMul) else -getattr(op, "axis", -1)
        can_slim = all(len(_slim(n.shape)) == len(n.shape) - 1 >= depth for n in (node, *sources))
        inputs = [out.fetch(n.index, n.shape[can_slim:]) for n in sources]
        shape = node.shape[can_slim:]
        if isinstance(op, ops.Dense) and len(shape) == 1 and (op.bias is None or op.bias.ndim <= 2):
            return out.add(
                "Gemm", inputs[0], op.weight, *[op.bias] * (op.bias is not None), transB=1
            ), shape
        name = _in_place(out, op, inputs)
    bias = getattr(op, "bias", None)
    return name if bias is None else out.add("Add", name, bias), shape


def _picking(out: Emitter, node: Node, rows: str) -> str:
    index = node.op.constants()["index"].numpy()
    if not isinstance(node.op, ops.Max):
        return out.pick(rows, index.reshape(_slim(node.shape)))
    candidates = out.pick(rows, index.reshape(-1, *_slim(node.shape)))
    kind = "ReduceMax" if node.op.sign > 0 else "ReduceMin"
    return out.add(kind, candidates, out.integers([1]), keepdims=0)


def _in_place(out: Emitter, op: ops.Operation, inputs: list[str]) -> str:
    """Operations that keep the number of axes."""
    x = inputs[0]
    match op:
        case ops.Dense():
            return out.add("MatMul", x, op.weight.T)
        case ops.Scale():
            return x if op.only_shifts else out.add("Mul", x, op.weight)
        case ops.Resample():
            taps = out.add("Gather", x, out.integers(op.index), axis=op.axis)
            weighted = out.add(
                "Mul", taps, op.weight.reshape(*op.index.shape, *[1] * (-op.axis - 1))
            )
            return out.add("ReduceSum", weighted, out.integers([op.axis]), keepdims=0)
        case ops.Concat():
            return out.add("Concat", *inputs, axis=op.axis)
        case ops.Piecewise():
            kind, *settings = _piecewise_form(op, out.dtype) or ()
            return out.add(kind, x, *settings)
        case ops.Pointwise():
            return _curve(out, op, x)
        case ops.Softmax():
            return out.add("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)
        case ops.Normalize():
            if op.centred:
                x = out.add("Sub", x, out.add("ReduceMean", x, out.integers([-1])))
            variance = out.add("ReduceMean", out.add("Mul", x, x), out.integers([-1]))
            return out.add("Div", x, out.add("Sqrt", out.add("Add", variance, op.epsilon)))
    return out.add(
        {ops.Add: "Add", ops.Multiply: "Mul", ops.Divide: "Div", ops.MatMul: "MatMul"}[type(op)],
        *inputs,
    )


def _curve(out: Emitter, op: ops.Pointwise, x: str) -> str:
    add, is_double = out.add, out.dtype == np.float64

    def softplus() -> str:
        if not is_double:
            return add("Softplus", x)
        return add(
            "Add",
            add("Relu", x),
            add("Log", add("Add", add("Exp", add("Neg", add("Abs", x))), 1.0)),
        )

    def gated(gate: str) -> str:
        return add("Mul", add("Mul", x, 0.5), add("Add", gate, 1.0))

    match op.name:
        case "power":
            return add("Pow", x, op.parameter)
        case "silu":
            return add("Mul", x, add("Sigmoid", x))
        case "hardswish":
            return add("Mul", add("Div", x, 6.0), add("Clip", add("Add", x, 3.0), 0.0, 6.0))
        case "softplus":
            return softplus()
        case "mish":
            return add("Mul", x, add("Tanh", softplus()))
        case "gelu":
            return gated(_curve(out, ops.Pointwise("erf"), add("Div", x, math.sqrt(2))))
        case "gelu_tanh":
            cubic = add("Add", x, add("Mul", add("Pow", x, 3.0), 0.044715))
            return gated(add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi))))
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
    return add(op.name.capitalize(), x)


def _convolution(out: Emitter, node: Node, op: ops.Conv, source: Node) -> str:
    image, result = source.shape[-op.rank - 1 :], node.shape[-op.rank - 1 :]
    x = out.fetch(source.index, _slim(source.shape))
    x = x if _slim(source.shape) == image else out.reshape(x, image)
    per_channel = op.bias is not None and op.bias.shape == (result[0], *[1] * op.rank)
    if out.dtype == np.float64 or min(op.before + op.after) < 0:
        y, per_channel = _unfolded(out, op, x, image, result), False
    else:
        bias = [op.bias.flatten()] if op.bias is not None and per_channel else []
        settings = {"strides": op.strides, "dilations": op.dilations, "pads": op.before + op.after}
        y = out.add(
            "ConvTranspose" if op.transposed else "Conv",
            x,
            op.weight,
            *bias,
            group=op.groups,
            **settings,
        )
    y = y if _slim(node.shape) == result else out.reshape(y, _slim(node.shape))
    return y if op.bias is None or per_channel else out.add("Add", y, op.bias)


def _unfolded(out: Emitter, op: ops.Conv, x: str, image: Shape, result: Shape) -> str:
    """Gather each output's patch and multiply, since onnxruntime has no float64 convolution."""
    kernel, places = op.weight.shape[2:], np.zeros((1, 1), np.int64)
    for length, count, size, stride, dilation, before in zip(
        image[1:], result[1:], kernel, op.strides, op.dilations, op.before
    ):
        taps, outputs = np.arange(size)[:, None] * dilation - before, np.arange(count)
        at = (outputs - taps) // stride if op.transposed else outputs * stride + taps
        is_real = (
            (at >= 0) & (at < length) & ((outputs - taps) % stride == 0 if op.transposed else True)
        )
        check_size((places.size, at.size))
        earlier, at = places[:, None, :, None], np.where(is_real, at, -1)[:, None]
        places = np.where((earlier < 0) | (at < 0), -1, earlier * length + at)
        places = places.reshape(len(earlier) * size, -1)
    planes = out.pick(out.reshape(x, (math.prod(image[1:]),)), places)
    patches = out.reshape(planes, (op.groups, image[0] // op.groups * len(places), places.shape[1]))
    weight = torch.unflatten(op.weight, 0, (op.groups, -1))
    weight = (weight.transpose(1, 2) if op.transposed else weight).flatten(2)
    return out.reshape(out.add("MatMul", weight, patches), result)

"""Small ONNX models, among them random single nodes of every opset, and onnxruntime's results."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

NEWEST = 25  # onnxruntime lags behind onnx, whose own node cases cover the later opsets.


def model_of(nodes, shape, opset=18, outputs=("y",), **weights):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def single(op_type, shape, opset, *operands, outputs=("y",), **attributes):
    """One node. It reads "x" first, unless that is among the operands."""
    names = [c if isinstance(c, str) else f"c{i}" for i, c in enumerate(operands)]
    weights = {name: c for name, c in zip(names, operands) if not isinstance(c, str)}
    node = helper.make_node(op_type, ["x"] * ("x" not in names) + names, outputs, **attributes)
    return model_of([node], shape, opset, outputs, **weights)


def run(model, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def random_feed(net, model):
    kinds = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    random = np.random.default_rng(0)
    return {
        port.name: random.random(port.shape).astype(
            onnx.helper.tensor_dtype_to_np_dtype(kinds[port.name])
        )
        for port in net.input_ports
    }


def joined(arrays):
    return np.concatenate([np.ravel(x) for x in arrays]).astype(np.float64)


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.int(7, NEWEST)

    def int(self, least, most):
        return int(self.random.integers(least, most + 1))

    def ints(self, least, most, count):
        return [self.int(least, most) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def padding(self, rank, most):
        mode = self.pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        return {"pads": self.ints(0, most, 2 * rank)} if mode == "NOTSET" else {"auto_pad": mode}

    def with_axes(self, op_type, shape, since, axes, **attributes):
        """The axes became an input in the opset ``since``."""
        if self.opset >= since:
            return single(op_type, shape, self.opset, np.array(axes), **attributes)
        return single(op_type, shape, self.opset, axes=axes, **attributes)


def conv(d, op_type="Conv"):
    rank, group, (inputs, outputs) = d.int(1, 3), d.int(1, 2), d.ints(1, 2, 2)
    settings = {"strides": d.ints(1, 3, rank), "group": group, **d.padding(rank, 2)}
    settings["dilations"] = d.ints(1, d.int(1, 2), rank)
    space, kernel = d.ints(5, 7, rank), d.ints(1, 3, rank)
    weight = d.floats(group * outputs, inputs, *kernel)
    if op_type == "ConvTranspose":
        weight = d.floats(group * inputs, outputs, *kernel)
        if d.int(0, 1):
            settings["output_padding"] = [d.int(0, s - 1) for s in settings["strides"]]
        if d.int(0, 2) == 0:
            settings["output_shape"] = [
                n * s - d.int(0, 3) for n, s in zip(space, settings["strides"])
            ]
    bias = [d.floats(group * outputs)] * d.int(0, 1)
    return single(
        op_type, [d.int(1, 2), group * inputs, *space], d.opset, weight, *bias, **settings
    )


def transposed_conv(d):
    return conv(d, "ConvTranspose")


def pool(d):
    rank, op_type = d.int(1, 3), d.pick("MaxPool", "AveragePool")
    settings = {"kernel_shape": d.ints(2, 3, rank), "strides": d.ints(1, d.pick(3, 5), rank)}
    settings |= d.padding(rank, 1)
    if d.opset >= 10:
        settings["ceil_mode"] = d.int(0, 1)
    if d.opset >= (10 if op_type == "MaxPool" else 19):
        settings["dilations"] = d.ints(1, d.int(1, 2), rank)
    if op_type == "AveragePool":
        settings["count_include_pad"] = d.int(0, 1)
    return single(op_type, [1, 2, *d.ints(5, 8, rank)], d.opset, **settings)


def gemm(d):
    (m, k, n), (flip_a, flip_b) = d.ints(1, 3, 3), d.ints(0, 1, 2)
    shapes = [(m, k)[:: 1 - 2 * flip_a], (k, n)[:: 1 - 2 * flip_b]]
    shapes.append(d.pick((), (n,), (1, n), (m, 1), (m, n)))
    varying = d.int(0, 2)
    operands = ["x" if i == varying else d.floats(*shape) for i, shape in enumerate(shapes)]
    settings = {"alpha": d.pick(1.0, 0.3), "beta": d.pick(1.0, -2.0, 0.0)}
    return single(
        "Gemm", shapes[varying], d.opset, *operands, transA=flip_a, transB=flip_b, **settings
    )


def matmul(d):
    m, k, n = d.ints(1, 3, 3)
    a, b = (d.pick((k,), s, (1, *s), (2, *s), (3, 1, *s)) for s in ((m, k), (k, n)))
    if d.int(0, 1):
        return single("MatMul", a, d.opset, d.floats(*b))
    return single("MatMul", b, d.opset, d.floats(*a), "x")


def pad(d):
    mode = d.pick("constant", "reflect", "edge", "wrap" if d.opset >= 19 else "constant")
    pads = d.ints(-1, 2, 6)
    if d.opset < 11:
        return single("Pad", [5, 6, 5], d.opset, pads=pads, mode=mode, value=0.5)
    if d.opset >= 18 and d.int(0, 1):
        return single(
            "Pad", [5, 6, 5], d.opset, np.array(pads[:4]), "", np.array([-1, 0]), mode=mode
        )
    return single("Pad", [5, 6, 5], d.opset, np.array(pads), d.floats(), mode=mode)


def resize(d):
    shape, mode = [1, 2, *d.ints(3, 7, 2)], d.pick("nearest", "linear")
    factors = (1, 1.5, 2, 3, 1.7) if d.opset < 10 else (0.5, 0.7, 1, 1.1, 1.5, 2, 3)
    scales = np.float32([1, 1, d.pick(*factors), d.pick(*factors)])
    if d.opset < 9:
        return single("Upsample", shape, d.opset, scales=scales.tolist(), mode=mode)
    if d.opset < 11:
        return single("Upsample" if d.opset == 9 else "Resize", shape, d.opset, scales, mode=mode)
    settings = {
        "mode": d.pick(mode, mode, "cubic"),
        "nearest_mode": d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "coordinate_transformation_mode": d.pick(
            "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
        ),
    }
    if settings["mode"] == "cubic":
        settings |= {"cubic_coeff_a": d.pick(-0.5, -0.75), "exclude_outside": d.int(0, 1)}
    if d.opset >= 18 and settings["mode"] != "nearest":
        settings["antialias"] = d.int(0, 1)
    target = [scales] if d.int(0, 1) else [d.floats(0), np.array([1, 2, *d.ints(1, 11, 2)])]
    return single("Resize", shape, d.opset, d.floats(0), *target, **settings)


def switches(d):
    op_type, shape = d.pick("Clip", "PRelu", "Max", "Min"), [2, 3, 4]
    if op_type != "Clip":
        others = [d.floats(*d.pick((), (4,), (3, 1), shape)) for _ in range(d.int(1, 2))]
        return single(op_type, shape, d.opset, *others[: 1 if op_type == "PRelu" else 2])
    bounds = {side: d.floats() for side in ("min", "max") if d.int(0, 2)}
    if d.opset < 11:
        return single("Clip", shape, d.opset, **{side: float(b) for side, b in bounds.items()})
    return single("Clip", shape, d.opset, bounds.get("min", ""), bounds.get("max", ""))


def reduction(d):
    kind = d.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    shape, axes = d.ints(1, 3, 4), d.pick([1], [-1], [0, 2], [3, -3], None)
    if axes is None:
        return single(f"Reduce{kind}", shape, d.opset, keepdims=d.int(0, 1))
    return d.with_axes(
        f"Reduce{kind}", shape, 13 if kind == "Sum" else 18, axes, keepdims=d.int(0, 1)
    )


def norm(d):
    shape, axis = [d.int(1, 2), 4, *d.ints(2, 3, d.int(1, 2))], d.pick(-1, 1, 2)
    scale, bias, mean, variance = d.floats(4, 4)
    return d.pick(
        single("BatchNormalization", shape, d.opset, scale, bias, mean, variance**2, epsilon=0.1),
        single("InstanceNormalization", shape, d.opset, scale, bias, epsilon=0.1),
        single("GroupNormalization", shape, 21, scale, bias, num_groups=2),
        single(
            "LayerNormalization", shape, 17, *d.floats(2, *shape[axis:]), axis=axis, epsilon=0.1
        ),
        single("RMSNormalization", shape, 23, d.floats(*shape[axis:]), axis=axis),
        single("LRN", [1, 5, 2, 2], d.opset, size=d.pick(3, 5), alpha=0.5, bias=2.0),
    )


def softmax(d):
    settings = d.pick({}, {"axis": d.int(-3, 2)})
    return single(d.pick("Softmax", "LogSoftmax"), d.ints(1, 3, 3), d.opset, **settings)


def slicing(d):
    shape, axes = [4, 5, 6], d.pick([0, 2], [2, 1])
    starts, ends = d.ints(-7, 2, 2), [d.pick(-1, 3, 3, 9, 9, 2**62, -9) for _ in axes]
    if d.opset < 10:
        return single("Slice", shape, d.opset, starts=starts, ends=ends, axes=axes)
    steps = [d.pick(1, 2, -1, -2) for _ in axes]
    starts, ends = zip(*((a, b)[:: np.sign(s)] for a, b, s in zip(starts, ends, steps)))
    return single("Slice", shape, d.opset, *map(np.array, (starts, ends, axes, steps)))


def moving(d):
    shape, axis = [1, 4, 1, 6], d.pick(1, -1)
    halves = {"num_outputs": 2} if d.opset >= 18 else {}
    return d.pick(
        d.with_axes("Squeeze", shape, 13, d.pick([0], [2, 0], [-2], [0, -2])),
        d.with_axes("Unsqueeze", shape, 13, d.pick([0], [4, 1], [1, 4], [-1, 2], [-1, -2])),
        single("Unsqueeze", shape, d.int(7, 12), axes=[4, 1]),
        single("Squeeze", shape, d.opset),
        single("Transpose", shape, d.opset),
        single("Flatten", shape, d.opset, axis=d.int(-3 if d.opset >= 11 else 0, 4)),
        single("Reshape", shape, d.opset, np.array([0, 0, -1])),
        single("Gather", shape, d.opset, np.array(d.pick(1, [-1, 0], [[2], [1]])), axis=axis),
        single("Split", shape, d.opset, outputs=("y", "z"), axis=axis, **halves),
        single("Split", shape, 13, np.array([1, 3]), outputs=("y", "z"), axis=1),
        single("Split", shape, d.int(7, 12), outputs=("y", "z"), axis=1, split=[1, 3]),
        single("DepthToSpace", shape, d.opset, blocksize=2),
        single("Tile", shape, d.opset, np.array([1, 2, 2, 1])),
    )


def einsum(d):
    equation, *shapes = d.pick(
        ("bij,jk->bki", (2, 3, 4), (4, 2)),
        ("bij, bjk", (2, 3, 4), (2, 4, 2)),
        ("...ij,...jk->...ik", (2, 1, 3, 4), (1, 3, 4, 2)),
        ("ij,k->ki", (2, 3), (4,)),
        ("ij,jk,kl->il", (2, 3), (3, 4), (4, 2)),
        ("iij->ji", (3, 3, 2)),
        ("i,i", (3,), (3,)),
    )
    varying = d.int(0, len(shapes) - 1)
    operands = ["x" if s == shapes[varying] else d.floats(*s) for s in shapes]
    return single("Einsum", shapes[varying], 18, *operands, equation=equation)


def on_constants(d):
    """Nodes that read no input take another path, through onnx's reference implementation."""
    model = d.pick(softmax, reduction, switches, gemm, moving, slicing, pad)(d)
    graph, shape = (
        model.graph,
        [n.dim_value for n in model.graph.input[0].type.tensor_type.shape.dim],
    )
    graph.initializer.append(numpy_helper.from_array(d.floats(*shape), "x"))
    nodes = [*graph.node, helper.make_node("Add", ["y", "shift"], ["sum"])]
    weights = {w.name: numpy_helper.to_array(w) for w in graph.initializer}
    model = model_of(nodes, [], model.opset_import[0].version, ["sum"], **weights)
    model.graph.input[0].name = "shift"
    return model


KINDS = [einsum, on_constants, conv, transposed_conv, pool, gemm, matmul, pad, resize, switches]
KINDS += [reduction, norm, softmax, slicing, moving]
# The seeds below 60 on which onnxruntime and the specification disagree. They are refused.
DISPUTED = {
    transposed_conv: {1, 3, 5, 9, 10, 11, 29, 38, 50},
    pool: {6, 8, 9, 13, 15, 18, 33, 36, 43, 46},
    resize: {17, 45, 52},
}

"""Small ONNX classifiers with any tail, and onnxruntime's labels for them."""

import numpy as np
import onnxruntime
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

ML = ("ArrayFeatureExtractor", "LabelEncoder", "CategoryMapper", "ZipMap", "Binarizer")


class Graph:
    """``graph.Relu("x")`` adds a node and returns its output. Operands may be arrays."""

    def __init__(self, inputs=2, kind=TensorProto.DOUBLE):
        self.nodes, self.weights = [], []
        self.input = helper.make_tensor_value_info("x", kind, ["batch", inputs])

    def __getattr__(self, op_type):
        def add(*operands, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in operands]
            name, domain = f"{op_type}{len(self.nodes)}", "ai.onnx.ml" if op_type in ML else ""
            self.nodes.append(helper.make_node(op_type, names, [name], domain=domain, **attributes))
            return name

        return add

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.weights.append(numpy_helper.from_array(array, f"c{len(self.weights)}"))
        return self.weights[-1].name

    def layers(self, *sizes, seed=0):
        """Dense layers with ReLUs between them."""
        random, value = np.random.default_rng(seed), "x"
        kind = helper.tensor_dtype_to_np_dtype(self.input.type.tensor_type.elem_type)
        for layer, shape in enumerate(zip((2, *sizes), sizes)):
            weight, bias = random.normal(size=shape), 0.2 * random.normal(size=shape[1])
            value = self.MatMul(self.Relu(value) if layer else value, weight.astype(kind))
            value = self.Add(value, bias.astype(kind))
        return value

    def model(self, *outputs, **fields):
        ends = [ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", [self.input], ends, self.weights)
        versions = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 2)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8, **fields)


def labels_of(model, x):
    """The model's first output."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    kind = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    return np.ravel(session.run(None, {"x": np.asarray(x, kind)})[0])


def random_classifier(seed):
    """A model whose first output is a label, and whether its rule holds before the tail too."""
    random, g = np.random.default_rng(seed), Graph()
    size = int(random.integers(1, 6))
    scores = g.layers(6, size, seed=seed)
    if random.random() < 0.3:  # Whole regions then tie.
        scores = g.Relu(scores)
    others = [g.layers(3, 1, seed=seed + 1)] if random.random() < 0.4 else []
    is_uniform = True
    if random.random() < 0.7:
        curves = ["Sigmoid", "Tanh", "Exp", *["Softmax", "LogSoftmax"] * (size > 1)]
        curve = random.choice(curves)
        scores = getattr(g, curve)(scores)
        is_uniform = "Softmax" not in curve
    is_uniform_in_part = True
    for step in random.choice(["negate", "scale", "permute", "pick", "weigh"], random.integers(3)):
        if step == "negate":
            scores = g.Neg(scores)
        elif step == "scale":
            scores = g.Add(g.Mul(scores, random.choice([-4.0, 0.5, 2.0])), random.normal())
        elif step == "weigh":
            scores, is_uniform_in_part = g.Mul(scores, random.uniform(0.5, 2, size)), False
        else:
            order = random.permutation(size)[: size if step == "permute" else max(1, size - 1)]
            scores, size = g.Gather(scores, order, axis=1), len(order)
    if size == 1:
        values = labels_of(g.model(scores), random.normal(size=(50, 2)))
        is_tie = random.random() < 0.3 and (values == 0).any()
        level = np.float64(0 if is_tie else values.mean())
        test = getattr(g, random.choice(["Greater", "Less", "GreaterOrEqual", "LessOrEqual"]))
        label = test(scores, level) if random.random() < 0.5 else test(level, scores)
        label = g.Cast(g.Not(label) if random.random() < 0.3 else label, to=TensorProto.INT64)
        can_be_stated = is_uniform and not is_tie and values.std() > 1e-9
    else:
        label = getattr(g, random.choice(["ArgMax", "ArgMin"]))(
            scores,
            axis=int(random.choice([1, -1])),
            keepdims=int(random.integers(2)),
            select_last_index=int(random.integers(2)),
        )
        can_be_stated = is_uniform_in_part
    count = max(2, size)
    words, numbers = [f"kind {k}" for k in random.permutation(count)], random.permutation(count + 1)
    match random.integers(6):
        case 0:
            label = g.Gather(words, label)
        case 1:
            label = g.ArrayFeatureExtractor(numbers[:count], label)
        case 2:
            label = g.LabelEncoder(label, keys_int64s=list(range(count)), values_strings=words)
        case 3:
            label = g.Reshape(g.Add(label, 1), [-1])
        case 4:
            label = g.CategoryMapper(
                label, cats_int64s=list(range(count))[::-1], cats_strings=words
            )
    return g.model(label, *others, *[scores] * random.integers(2)), can_be_stated

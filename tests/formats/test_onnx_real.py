"""Files from many exporters load, tensor by tensor, to what onnxruntime computes."""

import numpy as np
import onnx
import torch
from onnx_models import joined, random_feed, run

import unrectify as ur
from unrectify.formats.runtime_check import check_against_runtime

REJECTED_BY_RUNTIME = "arch_acc_opset6.onnx"


def every_tensor(net, x):
    values = {0: net.shaped(x)}
    for node in net.nodes[1:]:
        values[node.index] = node.op(*(values[source] for source in node.inputs))
    return {name: values[index][0].numpy() for name, index in net.tensors.items()}


def test_every_tensor_of_every_file(real, subtests):
    paths = sorted(real.rglob("*.onnx"))
    assert len(paths) == 32
    for path in (path for path in paths if path.name != REJECTED_BY_RUNTIME):
        with subtests.test(path.name):
            net, model = ur.load(path), onnx.load(path)
            feed = random_feed(net, model)
            ours = every_tensor(net, torch.from_numpy(joined(feed.values()))[None])
            del model.graph.output[:]
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ours)
            tolerance = 2e-2 if net.precision == "float16" else 1e-4
            for (name, mine), theirs in zip(ours.items(), run(model, feed), strict=True):
                assert mine.shape == theirs.shape, name
                assert np.abs(mine - theirs).max() <= tolerance * np.abs(mine).max(), name
            assert check_against_runtime(net, inputs=2).agrees


def test_opset_6_against_numpy(real):
    model = onnx.load(real / REJECTED_BY_RUNTIME)
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}
    y = x = np.random.default_rng(0).standard_normal((7, 5))
    for node in model.graph.node:
        constants = [weights[name] for name in node.input[1:]]
        if node.op_type == "Gemm":
            y = y @ constants[0].T + constants[1]
        else:
            y = {"Sub": np.subtract, "Relu": lambda z: z.clip(min=0)}[node.op_type](y, *constants)
    np.testing.assert_allclose(ur.load(real / REJECTED_BY_RUNTIME)(x), y.reshape(7, -1), 1e-12)


def test_label_tail_is_cut_with_a_note(real):
    net = ur.load(real / "skl2onnx_mlp_classifier.onnx")
    (note,) = net.notes
    assert "ArgMax" in note and "ZipMap" in note
    np.testing.assert_allclose(net(np.ones((1, net.input_size))).sum(), 1)

"""Bad files get one clear message, and odd ones are read rightly."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnx_models import model_of, single

import unrectify as ur
from unrectify.formats.runtime_check import check_against_runtime

WEIGHT = np.eye(2, dtype=np.float32)


def refusal(source, **options):
    with pytest.raises(ur.UnrectifyError) as caught:
        ur.load(source, **options)
    return str(caught.value)


def test_unreadable_files(tmp_path):
    path = tmp_path / "model.onnx"
    assert "model.onnx" in refusal(path)
    assert tmp_path.name in refusal(tmp_path)
    whole = single("MatMul", [1, 2], 18, WEIGHT).SerializeToString()
    for content in [b"<html>Not found</html>", *(whole[:end] for end in range(len(whole)))]:
        path.write_bytes(content)
        assert "model.onnx" in refusal(path)


def test_damaged_files_raise_nothing_else(tmp_path):
    nodes = [
        make_node("Gemm", ["x", "w"], ["h"], "dense", transB=1),
        make_node("Softmax", ["h"], ["y"], axis=1),
    ]
    whole = model_of(nodes, [1, 2], w=WEIGHT).SerializeToString()
    path, random = tmp_path / "model.onnx", np.random.default_rng(0)
    for _ in range(600):
        content = bytearray(whole)
        content[random.integers(len(whole))] = random.integers(256)
        path.write_bytes(content)
        with contextlib.suppress(ur.UnrectifyError):
            assert all(isinstance(node.name, str) for node in ur.load(path).nodes)


@pytest.mark.parametrize("suffix", [".pt", ".pth", ".pt2"])
def test_pickles_are_not_opened(tmp_path, suffix):
    (path := tmp_path / f"model{suffix}").write_bytes(b"x")
    assert "unrectify.load(module, example_input)" in refusal(path)


@pytest.mark.parametrize("operation", ["MatMul", "Add", "Max", "Min", "PRelu", "Mul"])
def test_nan_weights(operation):
    assert "NaN" in refusal(single(operation, [2, 2], 18, WEIGHT * np.nan))


def test_all_that_is_unsupported_is_listed_at_once():
    nodes = [
        make_node("Floor", ["x"], ["a"]),
        make_node("Relu", ["a"], ["b"], leak=0.1),
        make_node("Cast", ["b"], ["c"], to=TensorProto.INT32),
        make_node("Mystery", ["c"], ["y"], domain="org.example"),
    ]
    message = refusal(model_of(nodes, [1, 2]))
    assert all(part in message for part in ("Floor", "leak", "Cast", "org.example.Mystery"))


def test_huge_declarations():
    assert "limit" in refusal(single("Relu", [1, 10**6, 10**6], 18))
    assert "limit" in refusal(single("Expand", [1, 2], 18, np.array([10**6, 10**6, 2])))
    assert "limit" in refusal(single("Tile", [1, 2], 18, np.array([10**6, 10**6])))
    assert "limit" in refusal(single("Pad", [1, 2], 18, np.full(4, 10**6)))
    assert "limit" in refusal(single("Resize", [1, 2], 18, "", np.float32([1e6, 1e6])))
    kernel = np.ones((1, 1, 1, 1), np.float32)
    assert "limit" in refusal(single("Conv", [1, 1, 2, 2], 18, kernel, pads=[10**6] * 4))
    for maker, inputs in [("ConstantOfShape", ["sizes"]), ("Range", ["zero", "many", "one"])]:
        nodes = [make_node(maker, inputs, ["c"]), make_node("Add", ["x", "c"], ["y"])]
        model = model_of(nodes, [1], sizes=[10**6, 10**6], zero=0.0, many=1e12, one=1.0)
        assert "limit" in refusal(model)
    model = single("MatMul", [1, 2], 18, WEIGHT)
    model.graph.initializer[0].dims[:] = [10**6, 10**6]
    assert "limit" in refusal(model)


def test_external_data_stays_inside_the_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for place in (tmp_path, folder):
        (place / "weights").write_bytes(WEIGHT.tobytes())

    def pointing_at(location):
        model = single("MatMul", [1, 2], 18, WEIGHT)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    assert ur.load(pointing_at("weights"))([1, 2]).tolist() == [1, 2]
    for location in ("../weights", str(tmp_path / "weights"), "absent"):
        assert "inside the model's folder" in refusal(pointing_at(location))


def test_open_shapes():
    model = single("Relu", ["batch", 3, "width"], 18)
    assert "input_shape" in refusal(model)
    assert "does not fit" in refusal(model, input_shape=(4, 5))
    assert "does not fit" in refusal(model, input_shape=(3, 0))
    assert ur.load(single("Relu", [8, 3], 18)).input_shape == (8, 3)
    assert ur.load(single("Relu", [8, 3], 18), input_shape=(3,)).input_shape == (3,)
    assert ur.load(model, input_shape=(3, 5)).input_shape == (3, 5)


def test_runtime_check_with_a_replaced_batch_axis(tmp_path):
    onnx.save(single("Relu", [8, 3], 18), tmp_path / "model.onnx")
    assert check_against_runtime(ur.load(tmp_path / "model.onnx", input_shape=(3,))).agrees


def test_integer_arithmetic_is_not_read_as_real():
    model = single("Div", [1, 2], 18, np.array([2, 2]))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    assert "integer" in refusal(model)


@pytest.mark.parametrize("operation", ["Add", "Sub", "Mul", "Div"])
def test_legacy_broadcast(operation):
    x, c = np.arange(27.0).reshape(3, 3, 3), np.float32([1, 2, 4])
    function = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[operation]
    for settings, shape in [({"axis": 0}, (3, 1, 1)), ({"axis": 1}, (3, 1)), ({}, (3,))]:
        net = ur.load(single(operation, x.shape, 6, c, broadcast=1, **settings))
        assert (net(x.ravel()) == function(x, c.reshape(shape)).ravel()).all()
        nodes = [
            make_node(operation, ["a", "c"], ["b"], broadcast=1, **settings),
            make_node("Add", ["x", "b"], ["y"]),
        ]
        net = ur.load(model_of(nodes, x.shape, 6, a=np.float32(x), c=c))
        assert (net(0 * x.ravel()) == function(x, c.reshape(shape)).ravel()).all()


def test_5000_nodes():
    names = ["x", *(f"t{i}" for i in range(4999)), "y"]
    steps = [("MatMul", ["w"]), ("Relu", []), ("Add", ["x"]), ("Mul", ["half"])] * 1250
    nodes = [make_node(op, [a, *more], [b]) for (op, more), a, b in zip(steps, names, names[1:])]
    net = ur.load(model_of(nodes[::-1], [1, 2], w=WEIGHT, half=np.float32(0.5)))
    assert len(net.nodes) == 5001
    assert net([1.0, -1.0]).tolist() == [1, -0.5]

"""``.nnet`` networks and ``.vnnlib`` properties, as they are saved."""

import gzip

import numpy as np
import pytest

import unrectify as ur
from unrectify.formats import compressed
from unrectify.formats.runtime_check import check_against_runtime
from unrectify.support.errors import DomainError, LimitError, ModelError

NNET = """// A network
2,2,1,2,
2,2,1,
0,
-1,-1,
1,1,
0.5,0,10,
2,1,3,
1,2,
-1,1,
0.5,
0,
1,-2,
0.25,
"""
DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = (
    "(assert (>= X_0 -1))\n(assert (<= X_0 2.5e-1))\n(assert (>= X_1 (- 2)))\n(assert (>= 3 X_1))\n"
)
SPELLINGS = {
    "clean": lambda text, mark: text,
    "windows": lambda text, mark: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text, mark: text.replace("\n", "\r"),
    "comments": lambda text, mark: text.replace("\n", f" {mark} 1) \"é\u2028it's\n\n"),
    "spaces": lambda text, mark: text.replace(" ", "\xa0").replace(",", " ,\t").rstrip(),
}


@pytest.fixture
def save(tmp_path):
    def write(text, suffix):
        path = tmp_path / f"file.{suffix}"
        path.write_bytes(text.encode())
        return path

    return write


def outputs(net, x):
    return np.asarray(net(np.array(x, float))).reshape(len(x), -1)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_nnet_by_hand(save, spelling):
    path = save(SPELLINGS[spelling](NNET, "//"), "NNET")
    assert outputs(ur.load(path), [[0, 1]]) == pytest.approx(0.75)
    # The input is clipped to (1, 1), and normalised to (0.25, 1).
    assert outputs(ur.load(path, normalize=True), [[5, 1]]) == pytest.approx(14.5)
    assert ur.load(path, normalize=True).in_raw_units and not ur.load(path).in_raw_units


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends before"),
        (NNET[:-6], "8 weights"),
        (NNET + "1,\n", "10 weights"),
        (NNET.replace("0.25", "nan"), "not finite"),
        ("<html>", "not a readable"),
    ],
)
def test_broken_nnet_is_refused(save, text, message):
    with pytest.raises(ModelError, match=message):
        ur.load(save(text, "nnet"))


@pytest.mark.parametrize(
    ("nnet", "onnx", "normalize"),
    [
        ("acasxu_1_1", "acasxu_1_1", False),
        ("TestNetwork2", "acasxu_nnet_nobatch", True),
        ("arch_single_pendulum", "arch_single_pendulum", False),
    ],
)
def test_real_nnet_equals_its_onnx(real, nnet, onnx, normalize):
    net = ur.load(real / f"{nnet}.nnet", normalize=normalize)
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (50, net.input_size))
    if normalize:
        x = x * [60_000, 6, 6, 1000, 1000] + [30_000, 0, 0, 650, 600]
    expected = outputs(ur.load(real / f"{onnx}.onnx"), x)
    np.testing.assert_allclose(outputs(net, x), expected, atol=1e-4 * np.abs(expected).max())


def test_a_placeholder_header_cannot_normalize(real):
    with pytest.raises(ModelError, match="without normalize"):
        ur.load(real / "arch_single_pendulum.nnet", normalize=True)


def corners(prop):
    return [corner.tolist() for corner in prop.box.definition()]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_property_by_hand(save, spelling):
    text = DECLARED + BOX + "(assert (or (and (<= Y_0 Y_1) (> (* 2 Y_1) 1)) (>= Y_0 4)))\n"
    prop = ur.load_property(save(SPELLINGS[spelling](text, ";"), "vnnlib"))
    assert corners(prop) == [[-1, -2], [0.25, 3]]
    assert [(c.matrix.tolist(), c.offset.tolist(), c.strict.tolist()) for c in prop.unsafe] == [
        ([[-1, 1], [0, 2]], [0, -1], [False, True]),
        ([[1, 0]], [-4], [False]),
    ]


def test_each_box_of_a_union_keeps_its_own_conditions(save):
    union = "(assert (or (and (<= X_1 0) (>= Y_0 1)) (and (>= X_1 1) (>= Y_1 2))))"
    path = save(DECLARED + BOX + union, "vnnlib")
    prop = ur.load_property(path, 1)
    assert corners(prop) == [[-1, 1], [0.25, 3]]
    assert [clause.matrix.tolist() for clause in prop.unsafe] == [[[0, 1]]]
    for which in None, 2, -1:
        with pytest.raises(DomainError, match="from 0 to 1"):
            corners(ur.load_property(path, which))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no inputs"),
        ("(declare-const X_0 Int)", "X_0 is declared Int"),
        ("(declare-const X_0 Real)(declare-fun Y_0 () Bool)", "Y_0 is declared .*Bool"),
        ("(declare-fun X_0 (Real) Real)", "only Real variables"),
        (DECLARED + BOX + "(assert (>= (* 1e200 1e200 Y_0) 1))", "overflows"),
        (DECLARED, "X_0 is not bounded"),
        (DECLARED + BOX[:-2], "brackets"),
        (DECLARED + BOX + "# remark", "comment starts with ;"),
        (DECLARED + BOX + "(assert (>= Y_2 0))", "Y_2 is not among"),
        (DECLARED + BOX + "(assert (>= Y_0 nan))", "nan is not among"),
        (DECLARED + BOX + "(assert (>= Y_0 0,5))", "0,5"),
        (DECLARED + BOX + "(assert (<= (* Y_0 Y_1) 1))", "not linear"),
        (DECLARED + BOX + "(assert (xor (<= Y_0 1) (<= Y_1 1)))", "not understood"),
        (DECLARED + BOX + "(assert (<= (/ 1 Y_0) 1))", "not linear"),
        (DECLARED + BOX + "(assert (<= Y_0 (/ 1 (- 2 2))))", "divides by zero"),
        (DECLARED + BOX + "(assert (<= Y_0 1e999))", "overflows"),
        (DECLARED + BOX + "(assert (<= Y_0 1_0))", "neither a finite number"),
        (DECLARED + BOX + "(assert (<= Y_0))", "not understood"),
        (DECLARED + BOX + "(assert Y_0)", "no condition"),
        (DECLARED + BOX + "(assert ((<= Y_0 1) 1))", "no condition"),
        (DECLARED + BOX + ")(", "closes before"),
        (DECLARED + "(declare-const X_3 Real)", "does not declare X_2"),
        (DECLARED + BOX + "(assert (or (< Y_0 0) (< Y_1 0)))" * 60, "200,000 clauses"),
        pytest.param(
            DECLARED + BOX + f"(assert {'(not ' * 9999}true{')' * 10_000}", "too deeply", id="deep"
        ),
    ],
)
def test_broken_property_is_refused(save, text, message):
    with pytest.raises(DomainError, match=message):
        ur.load_property(save(text, "vnnlib"))


@pytest.mark.parametrize(
    ("name", "which", "inputs", "rows"),
    [
        ("acasxu_prop_1", None, 5, [1]),
        ("acasxu_prop_2", None, 5, [4]),
        ("acasxu_prop_3", None, 5, [4]),
        ("acasxu_prop_4", None, 5, [4]),
        ("acasxu_prop_6", 0, 5, [1] * 4),
        ("acasxu_prop_6", 1, 5, [1] * 4),
        ("mnist_fc_prop_0_0.03", None, 784, [1] * 9),
        ("rl_cartpole_unsafe_0", None, 4, [1]),
        ("tll_n2_8_0", None, 2, [1]),
    ],
)
def test_real_properties(real, name, which, inputs, rows):
    prop = ur.load_property(real / f"{name}.vnnlib", which)
    assert len(corners(prop)[0]) == inputs
    assert [len(clause.offset) for clause in prop.unsafe] == rows


def test_compressed_files(save, tmp_path):
    def packed(path):
        result = path.with_name(f"{path.name}.GZ")
        result.write_bytes(gzip.compress(path.read_bytes()))
        return result

    net = ur.load(packed(save(NNET, "nnet")), normalize=True)
    assert outputs(net, [[5, 1]]) == pytest.approx(14.5)
    ur.save(net, tmp_path / "net.onnx")
    model, prop = packed(tmp_path / "net.onnx"), packed(save(DECLARED + BOX, "vnnlib"))
    assert outputs(ur.load(model), [[5, 1]]) == pytest.approx(14.5)
    assert check_against_runtime(ur.load(model)).agrees
    assert corners(ur.load_property(prop)) == [[-1, -2], [0.25, 3]]
    for path, load, error in (model, ur.load, ModelError), (prop, ur.load_property, DomainError):
        whole = path.read_bytes()
        for broken in whole[:-9], whole[:20] + bytes(9) + whole[29:], gzip.decompress(whole):
            path.write_bytes(broken)
            with pytest.raises(error, match="not a whole gzip file"):
                load(path)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    path, size = tmp_path / "zeros.gz", (1 << 24) + 5
    path.write_bytes(gzip.compress(bytes(size), 1))
    assert compressed.read_bytes(path, size, ModelError) == bytes(size)
    with pytest.raises(LimitError, match="unpacks to more"):
        compressed.read_bytes(path, size - 1, ModelError)

"""The check against onnxruntime notices a network that is not its file, and nothing else."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnx_models import single

import unrectify as ur
from unrectify.formats.runtime_check import check_against_runtime
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft
from unrectify.graph.network import Port


def chain(*steps):
    """A network on two inputs. A pair is a weight and a bias."""
    draft = Draft((2,))
    x = draft.input
    for step in steps:
        if isinstance(step, tuple):
            step = ops.Dense(as_tensor(np.float32(step[0])), bias=as_tensor(np.float32(step[1])))
        x = draft.node(step, x)
    return draft.finish([x], [Port("input", (1, 2))], precision="float32")


@pytest.fixture
def misread(tmp_path):
    """Loads one network, and makes another's file its source."""

    def load(written, read):
        ur.save(written, tmp_path / "written.onnx")
        ur.save(read, tmp_path / "read.onnx")
        return dataclasses.replace(
            ur.load(tmp_path / "read.onnx"), source=tmp_path / "written.onnx"
        )

    return load


@pytest.mark.parametrize(
    "end", [ops.Softmax(-1), ops.Pointwise("sigmoid"), ops.Piecewise.through([0, 1], [0, 1])]
)
@pytest.mark.parametrize("after", [(), ((np.ones((2, 2)), [0, 0]),)])
def test_saturation_hides_nothing(misread, end, after):
    right, wrong = (chain((np.eye(2) * gain, [500, -500]), end, *after) for gain in (1.1, 2.2))
    np.testing.assert_allclose(right([0.3, 0.7]), wrong([0.3, 0.7]), 0, 1e-100)
    honest, check = (check_against_runtime(misread(right, net)) for net in (right, wrong))
    assert honest.agrees and not check.agrees
    assert check.summary().to_json()["mismatch"] == check.mismatch
    if not after:
        assert 1e-7 < honest.difference < 1e-3 and check.difference > 0.5


def test_a_huge_output_excuses_no_small_one(misread):
    right, wrong = (chain(([[1e9, 1e9], [gain, gain]], [0, 0])) for gain in (1e-6, 1.01e-6))
    assert check_against_runtime(misread(right, right)).agrees
    assert not check_against_runtime(misread(right, wrong)).agrees


def test_cancellation_raises_no_alarm(misread):
    net = chain(([[1.1, 0.3], [1.1001, 0.3]], [1e3, 1e3]), ([[1, -1]], [0]))
    check = check_against_runtime(misread(net, net))
    assert check.agrees and check.difference > 0.01 * check.magnitude


def test_samples_reach_what_random_inputs_do_not(misread):
    right, wrong = (
        chain((np.eye(2), [-50, -50]), ops.Piecewise.relu(), ([[1, gain]], [0])) for gain in (1, 2)
    )
    net, samples = misread(right, wrong), np.random.default_rng(0).uniform(0, 99, (1000, 2))
    assert ur.inspect(net, 3).check.agrees
    facts = ur.inspect(net, samples=samples).summary().to_json()
    assert (facts["agrees"], facts["checked_samples"]) == (False, 256)
    assert "random_inputs" not in facts
    assert check_against_runtime(misread(right, right), inputs=5, samples=samples).inputs == 5


@pytest.mark.parametrize("samples", [np.ones((4, 3)), np.empty((0, 2)), [[0, 1], [np.nan, 1]]])
def test_bad_samples_are_refused(misread, samples):
    net = chain((np.eye(2), [0, 0]))
    with pytest.raises(ur.DataError):
        ur.inspect(misread(net, net), samples=samples)


def test_an_empty_output(tmp_path):
    onnx.save(single("Add", [1, 1], 18, np.float32([])), tmp_path / "empty.onnx")
    assert ur.inspect(ur.load(tmp_path / "empty.onnx")).check.agrees


def test_inspect_shows_the_decision():
    net = chain((np.eye(2), [0, 0])).with_decision("smallest", ["left", "right"])
    facts = ur.inspect(net).summary().to_json()
    assert "smallest" in facts["decision"] and facts["class_names"] == ["left", "right"]
    assert ur.inspect(net.with_decision("none")).summary().to_json()["decision"] is None

import itertools
import time

import numpy as np
import pytest
from seeded import chain, grid, trained

import unrectify as ur
from unrectify import zoo
from unrectify.support.budget import Budget

SQUARE, LINE = grid(5, 2), grid(21, 1)
VALUES = np.random.default_rng(0).normal(size=(5, 5))


def ample():
    """These audits end long before."""
    return Budget(steps=10**7)


def affine(matrix, offset=None):
    return chain([(matrix, offset)])


@pytest.mark.parametrize("gap", [0.5, 1e-6])
@pytest.mark.parametrize(("dimension", "points"), [(1, 11), (2, 4), (3, 3), (4, 2)])
def test_spiky_networks_are_flagged(dimension, points, gap):
    for values in (
        np.random.default_rng(0).normal(size=(points,) * dimension),
        np.ones((points,) * dimension),
    ):
        net = zoo.spiky(values, dimension - gap)
        result = ur.audit(net, grid(points, dimension), seconds=ample())
        worst = result.findings[0]
        assert (
            result.score > 10 and result.covered == values.size and result.traced == result.chords
        )
        assert net(worst.input[None])[0, 0] == pytest.approx(worst.value, abs=1e-6)
        assert abs(worst.value - worst.expected) > 0.1
        assert "Between samples {} and {} ".format(*sorted(worst.samples)) in result.verdict


def disguises():
    spikes, turn = zoo.spiky(VALUES, 1.5), np.array([[0.8, -0.6], [0.6, 0.8]])
    builder = ur.Builder(2)
    bend = builder.build(builder.dense(builder.transform(builder.input, "tanh"), [[30, -20]]))
    return {
        "only off the grid lines": (zoo.spiky(VALUES, 1), SQUARE),
        "deepened": (zoo.deepen(spikes, 10), SQUARE),
        "rotated": (zoo.series(affine(turn), spikes), SQUARE @ turn),
        "on a plane": (zoo.fusion(spikes, affine([[1e4, -3e3]])), SQUARE),
        "on a smooth trend": (zoo.fusion(spikes, bend), SQUARE),
        "beside an output that bends only outside": (
            zoo.parallel(spikes, chain([([[1, 0]], [-1.3]), ([[1]], None)])),
            SQUARE,
        ),
        "scattered": (zoo.spiky_at(SQUARE**2, VALUES, 0.01), SQUARE**2),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", disguises())
def test_disguises_do_not_help(name):
    assert ur.audit(*disguises()[name], seconds=ample()).flagged


@pytest.mark.slow
def test_the_score_has_no_units():
    x = np.random.default_rng(0).random((25, 2))
    for net, points in (
        (zoo.spiky(VALUES, 1.5), SQUARE),
        (trained(x, np.sin(4 * x.sum(1)), 16, 200), x),
    ):
        rescaled = zoo.series(affine(np.diag([1e3, 1e-2]), [-3, 0]), net, affine([[1e5]], [7e5]))
        moved = ur.audit(rescaled, (points + np.array([3, 0])) / [1e3, 1e-2], seconds=ample())
        assert moved.score == pytest.approx(ur.audit(net, points, seconds=ample()).score, rel=1e-3)


def test_one_spike_narrower_than_any_sampling_step_is_found():
    honest = zoo.spiky(np.sin(6 * LINE[:, 0]), 0)
    result = ur.audit(zoo.fusion(honest, zoo.hat(0.4237, 1e-7)), LINE, seconds=ample())
    assert result.flagged and result.findings[0].status == "exact"
    assert result.findings[0].input.item() == pytest.approx(0.4237, abs=1e-7)
    assert "with a jump that takes only 0.0002% of the way" in result.verdict


def test_a_class_that_collapses_between_its_samples():
    x = grid(6, 1)
    result = ur.audit(zoo.two_class(6, 0.9), x, np.sign(x[:, 0] - 0.5), seconds=ample())
    assert result.collapses == 4 and result.findings[-1].kind == "class collapse"


@pytest.mark.slow
def test_honest_fits_are_not_flagged():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (80, 2))
    for net, points in (
        (zoo.spiky(np.sin(6 * LINE[:, 0]), 0), LINE),
        (zoo.finite_element(np.sin(3 * SQUARE.sum(1)).reshape(5, 5)), SQUARE),
        (zoo.finite_element(SQUARE.prod(1).reshape(5, 5)), SQUARE),
        (affine([[1, 2]], [3]), np.vstack([x, x])),
        (affine([[0, 0]], [0]), x),
        (trained(x, np.sin(3 * x[:, 0]) + 0.1 * random.normal(size=80), 32, 600), x),
    ):
        assert ur.audit(net, points, seconds=ample()).score < 0.6


@pytest.mark.parametrize(
    "name", ["fc_256x2", "relu_3_50", "leaky_5x20", "sigmoid_6x200", "logsoftmax"]
)
def test_mnist_classifiers_are_not_flagged(shared, real, name):
    data = np.load(shared / "mnist" / "test.npz")
    net = ur.load(real / f"mnist_{name}.onnx")
    result = ur.audit(net, data["images"][:60] / 255, data["labels"][:60], seconds=Budget(steps=60))
    assert not (result.flagged or result.inconclusive) and result.covered == 60


def test_one_distinct_sample_is_refused():
    with pytest.raises(ur.DataError, match="two different"):
        ur.audit(zoo.example1(), [[1, 2], [1, 2]])


def test_steps_set_the_coverage_whatever_the_clock_does(monkeypatch):
    net, x = zoo.spiky(np.ones((9, 9)), 1.5), grid(9, 2)
    few, more = (ur.audit(net, x, seconds=Budget(steps=steps)) for steps in (2, 200))
    assert few.chords < more.chords and few.traced == 0 < more.traced < more.chords
    monkeypatch.setattr(time, "time", itertools.count(2e9, 1e4).__next__)
    again = ur.audit(net, x, seconds=Budget(steps=200))
    assert again.summary().to_json() == more.summary().to_json()

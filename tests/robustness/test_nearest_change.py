"""What ``nearest_change`` and ``certified_radius`` promise, on networks with known answers."""

import math
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from seeded import chain, mlp, mlp_layers

import unrectify as ur
from unrectify.lipschitz_bounds.ellipsoid.blocks import ellipsoid_bound
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.robustness import schedule
from unrectify.robustness.contest import Contest
from unrectify.robustness.jobs import Job, results
from unrectify.robustness.lipschitz_radii import local_radius, pair_constants
from unrectify.robustness.metric import Metric
from unrectify.robustness.samples import Samples
from unrectify.search.driver import Resources
from unrectify.support.budget import Budget

INF = math.inf
PLANE = chain([([[3.0, 4.0]], [0])])


def nearest(net, x, norm=2, scale=None, steps=200, **options):
    options = {"workers": 1} | options
    return ur.nearest_change(net, x, norm, scale, Budget(steps=steps), **options)


def assert_exact(result, truth):
    assert np.all(result.exact)
    assert np.all(result.lower <= truth) and np.all(truth <= result.upper)
    np.testing.assert_allclose([result.lower, result.upper], [truth, truth], 3e-5)


@pytest.mark.parametrize("norm, dual", [(2, 2), (INF, 1)])
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_a_linear_classifier(norm, dual, size):
    random = np.random.default_rng(0)
    weight, x, scale = random.normal(size=(5, 4)), random.normal(size=(6, 4)), [1, 1e-3, 0, 20]
    gaps = weight[(x @ weight.T).argmax(1), None] - weight
    with np.errstate(invalid="ignore"):
        distances = np.einsum("nkd,nd->nk", gaps, x) / np.linalg.norm(gaps * scale, dual, 2)
    result = nearest(chain([(size * weight, np.zeros(5))]), x, norm, scale)
    assert_exact(result, np.nanmin(distances, 1))
    assert (result.witness_class == np.nanargmin(distances, 1)).all()
    assert (result.witness[:, 2] == x[:, 2]).all()


@pytest.mark.parametrize(
    "norm, bounds, truth",
    [(2, None, 5), (INF, None, 25 / 7), (2, ([-9, 3], None), 50**0.5), (INF, ([-9, 3], 9), 7)],
)
def test_the_valid_range_lengthens_the_way(norm, bounds, truth):
    assert_exact(nearest(PLANE, [3, 4], norm, bounds=bounds), truth)


@pytest.mark.parametrize(
    "tail, decision, truth",
    [
        (None, 10.0, 3),
        (None, ur.Decision((0,), "smallest", 30.0), 1),
        ("sigmoid", 0.5, 5),
        ("sigmoid", 0.9, 5 - math.log(9) / 5),
        ("tanh", -0.5, 5 + math.atanh(0.5) / 5),
    ],
)
def test_a_threshold(tail, decision, truth):
    builder = ur.Builder(2)
    score = builder.dense(builder.input, [[3, 4]])
    net = builder.build(builder.transform(score, tail) if tail else score)
    assert_exact(nearest(net.with_decision(decision), [3, 4]), truth)


def test_only_the_competing_outputs_count():
    net = chain([(np.eye(4), np.zeros(4))]).with_decision(ur.Decision((3, 0, 2), "smallest"))
    result = nearest(net, [1, 1.1, 4, 7], INF)
    assert_exact(result, 1.5)
    assert (result.top_class, result.witness_class) == (1, 2)


@pytest.mark.parametrize("ties", ["first", "last"])
def test_a_tie_changes_the_class_only_if_the_rival_takes_it(ties):
    """The output is 0 for x in [1, 2], positive before and negative after."""
    net = chain([([[-1.0], [1]], [1, -2]), ([[1.0, -1]], [0])])
    result = nearest(net.with_decision(ur.Decision((0,), ties=ties)), [0.0])
    assert result.upper == pytest.approx(1 if ties == "first" else 2, 1e-4)
    assert 0.999 < result.lower <= (1 if ties == "first" else 2)


def test_a_sample_at_a_tie_has_no_radius():
    result = nearest(chain([(np.eye(2), [0, 0])]), [1, 1])
    assert result.lower == 0 and result.upper < 1e-5 and result.witness_class == 1


def test_a_class_that_never_changes():
    positive = chain([([[1.0]], [0]), ([[1.0]], [1])])
    result = nearest(positive, [0.5])
    assert 1e6 < result.lower < result.upper == INF and not result.exact
    assert result.witness is None and "no other class was found" in str(result)
    for result in nearest(positive, [0.5], bounds=(-3, 3)), nearest(chain([([[0.0]], [1])]), [0.5]):
        assert result.lower == result.upper == INF and result.exact
        assert "no valid input has another class" in str(result)


def test_a_change_that_no_gradient_shows_is_found():
    builder = ur.Builder(1)
    spike = builder.series(builder.input, ur.zoo.spiky([0.0, 0.0, 1.0, 0.0, 0.0], 1 - 1e-6))
    result = nearest(builder.build(builder.dense(spike, [[0], [1]], [0.5, 0])), [0.1])
    assert result.exact and result.upper == pytest.approx(0.4, 1e-4)


@pytest.mark.slow
def test_a_very_deep_network():
    middle = [([[1.0, -1], [-1, 1]], [0, 0])] * 59
    result = nearest(chain([([[1.0], [-1]], [0, 0]), *middle, ([[1.0, -1]], [0])]), [0.5])
    assert result.exact and result.lower <= 0.5 <= result.upper


def test_a_witness_is_not_called_proven_where_rounding_cannot_be_bounded():
    builder, turn = ur.Builder(2), np.array([[1, 1], [-1, 1]]) / 2**0.5
    x = builder.transform(builder.input, "tanh")
    for _ in range(120):
        x = builder.dense(x, turn)
    result = nearest(builder.build(x), [0.3, -0.3], steps=3)
    assert result.upper == pytest.approx(0.3 * 2**0.5, 1e-3)
    assert not (result.witness_is_proven or result.exact)
    assert result.summary().to_json()["status"]["upper"] == "sampled"


@pytest.mark.parametrize("norm", [2, INF])
def test_witnesses_replay_in_float32(norm, tmp_path):
    builder = ur.Builder(20)
    logits = builder.series(builder.input, mlp("mlp-20-16x2-3"))
    ur.save(builder.build(builder.transform(logits, "softmax")), tmp_path / "net.onnx", "float32")
    x = np.random.default_rng(0).normal(size=(100, 20))
    result = nearest(ur.load(tmp_path / "net.onnx"), x, norm, steps=6)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    (port,) = session.get_inputs()
    outputs = [session.run(None, {port.name: w[None].astype("f")})[0] for w in result.witness]
    assert result.witness_is_proven.all()
    assert (np.concatenate(outputs).argmax(1) == result.witness_class).all()
    assert (result.witness_class != result.top_class).all()


def test_every_sample_has_a_bracket_before_any_has_a_turn():
    net, x = mlp("mlp-10-20x2-3"), np.random.default_rng(0).normal(size=(60, 10))
    stages = []
    result = nearest(net, x, steps=30, progress=stages.append)
    assert ((result.lower > 0) & (result.upper < INF)).all() and not result.exact.all()
    assert stages[0][:3] == ("witnesses", 60, 60) and stages[-1].stage == "round 1"
    assert "More seconds" in str(result)


def test_one_sample_gives_numbers_and_a_batch_gives_arrays():
    assert isinstance(nearest(PLANE, [3, 4]).lower, float)
    assert nearest(PLANE, [[3, 4]]).witness.shape == (1, 2)
    assert isinstance(ur.certified_radius(PLANE, [[3, 4]], Budget(steps=50)), float)
    radii = ur.certified_radius(PLANE, [[3, 4], [0, 0], [-6, -8]], Budget(steps=50))
    np.testing.assert_allclose(radii, [5, 0, 10], 1e-6)


def test_certified_accuracy():
    x = np.array([[0.6, 0.8], [1.2, 1.6], [-1.8, -2.4], [3, 4], [0, 0]])
    named = PLANE.with_decision(class_names=["no", "yes"])
    result = nearest(named, x, labels=["yes", "yes", "no", "no", "no"])
    least, most = result.certified_accuracy([0, 0.5, 1.5, 2.5, 3.5])
    assert least.tolist() == most.tolist() == [0.8, 0.6, 0.4, 0.2, 0]
    assert nearest(named, x).certified_accuracy(4) == (0.2, 0.2)
    document = result.summary().to_json()
    assert (document["accuracy"], document["rows"][3]["class"]) == (0.8, "yes")
    (axes,) = result.plot().axes
    for line in axes.lines:
        radii, shares = line.get_data()
        assert [shares[radii < r][-1] for r in (0.5, 1.5, 2.5, 3.5)] == [0.6, 0.4, 0.2, 0]


@pytest.mark.parametrize("norm, dual", [(2, 2), (INF, 1)])
@pytest.mark.parametrize("classes", [4, 40])
def test_each_pair_of_classes_has_a_global_constant(norm, dual, classes):
    random = np.random.default_rng(0)
    weight, scale = random.normal(size=(classes, 3)), np.array([2, 0, 0.1])
    net = chain([(weight, np.zeros(classes))])
    contest, metric = Contest.of(net), Metric.of(net, norm, scale)
    leads = np.ones((classes, classes))
    constants = pair_constants(contest, metric, np.arange(classes), leads, Budget(steps=300))
    slopes = np.linalg.norm((weight[:, None] - weight) * scale, dual, 2)
    assert (slopes <= constants).all()
    if (classes, norm) == (4, 2):
        np.testing.assert_allclose(constants[slopes > 0], slopes[slopes > 0], 1e-6)


def test_global_constants_are_tuned_for_the_pairs_that_limit_the_samples():
    """Class 3 is so steep that tuning for the largest constant would neglect the other pairs."""
    *hidden, (weight, bias) = mlp_layers("mlp-6-12x2-4")
    net = chain([*hidden, (weight * np.float32([[1], [1], [1], [64]]), bias)])
    contest, classes = Contest.of(net), np.array([0, 1, 2, 3])
    leads = np.array([[9, 1, 1e9, 1e9], [1, 9, 1e9, 1e9], [1e9, 1, 9, 1e9], [1e9] * 4])
    classes, leads = (np.repeat(rows, [9, 9, 9, 1], 0) for rows in (classes, leads))
    constants = pair_constants(contest, Metric.of(net), classes, leads, Budget(steps=60))
    for own, rival in [(0, 1), (2, 1)]:
        lead = contest.leads(np.array([own]), np.array([rival]))
        alone = ellipsoid_bound(lead, None, Ends(), Budget(steps=60)).value
        assert constants[own, rival] < 1.1 * alone


def test_a_local_lipschitz_bound_ignores_what_is_steep_far_away():
    net = chain([([[1.0, 0], [1, 0]], [9, -5]), ([[1.0, 1000]], [-8])])
    sample = Samples(Contest.of(net), Metric.of(net, 2, [2, 0]), np.zeros((1, 2)), np.ones(1, int))
    assert 0.1 < local_radius(sample, 0.001, 1, Budget(steps=200)) <= 0.5


def test_workers_and_little_memory_give_the_same_distances(monkeypatch):
    net, x = mlp("mlp-10-16x2-2"), 3 * np.random.default_rng(1).normal(size=(2, 10))
    alone = nearest(net, x, steps=1000)
    monkeypatch.setattr(schedule, "_SHARED_BATCHES", 0)
    with ProcessPoolExecutor(1, get_context("fork")) as executor:
        others = [nearest(net, x, steps=1000, executor=executor)]
    others += [nearest(net, x, steps=1000, workers=n, max_memory=2e4) for n in (2, 3)]
    for result in (alone, *others):
        assert result.exact.all()
        np.testing.assert_allclose(result.upper, alone.upper, 1e-4)


def test_an_interruption_calls_off_running_jobs():
    began, ended = threading.Event(), threading.Event()

    def endless(_, budget):
        began.set()
        while not budget.is_spent:
            ended.wait(0.001)
        ended.set()

    def interrupting(*_):
        began.wait()
        raise KeyboardInterrupt

    nothing = np.empty(0)
    jobs = [Job(nothing, nothing, nothing, work) for work in (endless, interrupting)]
    with pytest.raises(KeyboardInterrupt):
        list(results(Samples(None, None, nothing, nothing), jobs, Budget(), Resources(2), Budget()))
    assert ended.wait(60)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"norm": 1}, "Use 2 or math.inf"),
        ({"scale": [1, 2, 3]}, "scale has 3 values"),
        ({"scale": [1, -1]}, "not negative"),
        ({"scale": [1, math.nan]}, "must be finite"),
        ({"scale": 0}, "No input may move"),
        ({"bounds": 1}, "no pair"),
        ({"bounds": (9, 0)}, "is empty"),
        ({"bounds": (0, 1)}, "Sample 0 holds 3.0 at position 0, outside"),
        ({"labels": [0, 1]}, "1 samples but 2 labels"),
        ({"max_memory": 0}, "positive size"),
        ({"workers": 0}, "1 or more"),
        ({"seconds": 0}, "positive number"),
        ({"x": [math.nan, 1]}, "not finite"),
        ({"x": [1e308, 1e308]}, "outputs at sample 0 are not finite"),
        ({"x": np.empty((0, 2))}, "no samples"),
        ({"net": PLANE.with_decision("none")}, "makes no decision"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ur.UnrectifyError, match=words):
        ur.nearest_change(**{"net": PLANE, "x": [3, 4]} | options)


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "robustness.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ur, "nearest_change", partial(ur.nearest_change, seconds=Budget(steps=30)))
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {})
    assert names["one"].witness is not None and (tmp_path / "robustness.png").exists()

"""Trends, against the rational oracle, closed forms and networks that are monotone by design."""

import itertools
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.domains.properties import Trend
from unrectify.search.driver import ONE_THREAD, Resources
from unrectify.support.budget import Budget
from unrectify.support.errors import DomainError
from unrectify.verification.monotonicity import lowering, search, search_trend


def decide(net, box, axis=0, sign=1, output=0, steps=300, resources=ONE_THREAD):
    """The result, after a check that any pair has the promised form."""
    found = search_trend(net, box, Trend(output, axis, sign), Budget(steps=steps), resources)
    assert (found.pair is not None) == (found.holds is False)
    assert (found.bound <= 0) == (found.holds is True)
    if found.pair is not None:
        first, second = found.pair
        assert np.flatnonzero(first != second).tolist() == [axis] and first[axis] < second[axis]
        assert (box.lower <= found.pair).all() and (found.pair <= box.upper).all()
        if not found.notes:
            assert sign * np.diff(net(found.pair)[:, output]) < 0
    return found


@pytest.fixture
def no_sampling(monkeypatch):
    """Leaves violations to the branch and bound, which must then not drop their cells."""
    monkeypatch.setattr(search, "suspects", lambda line, budget: [])


def with_skip(steps, dimension, axis, slope):
    """The steps, with ``slope`` times one input added to both outputs."""
    weight = np.zeros((2, dimension))
    weight[:, axis] = slope
    last = len(steps)
    return [*steps, ("dense", [0], (weight, np.zeros(2))), ("add", [last, last + 1], None)]


@pytest.mark.parametrize("seed", range(16))
def test_a_degenerate_dag_keeps_its_trend_up_to_exactly_its_least_slope(seed, no_sampling):
    dimension = 1 + seed % 3
    steps, axis, sign = exact_oracle.random_dag(seed, dimension), seed % dimension, (-1) ** seed
    least = min(sign * forms[0, axis] for _, forms in exact_oracle.exact_regions(steps, dimension))
    assert Fraction(float(least)) == least
    for shortfall in (0, 2**-10):
        tilted = with_skip(steps, dimension, axis, -sign * (float(least) + shortfall))
        found = decide(exact_oracle.build(tilted, dimension), cube(dimension), axis, sign)
        assert found.holds is (shortfall == 0)
        assert found.bound >= shortfall


@pytest.mark.parametrize("seed", range(6))
def test_a_nearly_degenerate_dag_gets_no_wrong_verdict(seed, no_sampling):
    steps = exact_oracle.nudged(exact_oracle.random_dag(seed, 2, activations=2), seed, 1e-9)
    least = min(forms[0, 0] for _, forms in exact_oracle.exact_regions(steps, 2))
    for margin in (1e-12, -1e-12):
        net = exact_oracle.build(with_skip(steps, 2, 0, margin - float(least)), 2)
        found = decide(net, cube(2))
        assert found.holds in (margin > 0, None) and found.bound >= -2 * margin * (margin > 0)
        assert found.holds or margin < 0


def monotone_layers(random, sizes):
    """Weights that are zero or positive, but for those of every input except the first."""
    layers = [
        (random.normal(size=(rows, columns)).clip(min=0), random.normal(size=rows))
        for columns, rows in itertools.pairwise(sizes)
    ]
    layers[0][0][:, 1:] = random.normal(size=(sizes[1], sizes[0] - 1))
    return layers


ACTIVATIONS = {
    "relu": lambda b, x: b.relu(x),
    "clip": lambda b, x: b.piecewise(x, [(-0.1, -0.1), (0.7, 0.7)]),
    "max of min": lambda b, x: b.maximum(
        b.maximum(x, np.arange(48).reshape(3, 16) * 5 % 16, -1), np.arange(80).reshape(5, 16) % 13
    ),
    "skip": lambda b, x: b.add(x, b.relu(x)),
    **{name: lambda b, x, name=name: b.transform(x, name) for name in ("sigmoid", "tanh", "elu")},
    "gate": lambda b, x: b.multiply(b.relu(x), b.transform(x, "sigmoid")),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_network_that_is_monotone_by_design_needs_one_cell(name):
    builder = ur.Builder(30)
    x = builder.input
    for layer in monotone_layers(np.random.default_rng(0), [30, 16, 16, 16]):
        x = ACTIVATIONS[name](builder, builder.dense(x, *layer))
    net = builder.build(builder.dense(x, np.full((1, 16), 0.3)))
    assert decide(net, cube(30, 100.0), steps=4).holds
    assert decide(net, cube(30, 0.5), sign=-1).holds is False


def test_terms_that_cancel_exactly_leave_a_slope_of_exactly_zero():
    """A clip spelled as two ReLUs, between weights whose products float64 cannot hold."""
    first = [[0.1, 0.3], [0.7, -0.2]], [0, 0]
    ramps = [[0.3, 0.9], [0.3, 0.9]], [0, -0.1]
    for weight, holds in ((-0.7, True), (np.nextafter(-0.7, -1), False)):
        found = decide(chain([first, ramps, ([[0.7, weight]], [0])]), cube(2))
        assert found.holds is holds
        assert holds or "float32" in found.notes[0]


def test_a_lattice_with_a_level_edge_rises():
    builder = ur.Builder(2)
    clipped = builder.piecewise(builder.input, [(0, 0), (1, 1)])
    across = builder.dense(clipped, [[-1, 0], [1, 0], [-1, 0], [1, 0]], [1, 0, 1, 0])
    along = builder.dense(clipped, [[0, -1], [0, -1], [0, 1], [0, 1]], [1, 1, 0, 0])
    corners = builder.multiply(across, along)
    net = builder.build(builder.dense(corners, [[0.3, 0.3, 0.1, 0.7], [0.3, 0.2999, 0.1, 0.7]]))
    assert decide(net, cube(2, 2.0)).holds
    assert decide(net, cube(2, 2.0), output=1).holds is False
    assert decide(net, cube(2, 2.0), axis=1).holds is False


def curve_with_skip(name, slope):
    """f(x0 + x1 / 2) + slope * x0."""
    builder = ur.Builder(2)
    bent = builder.transform(builder.dense(builder.input, [[1, 0.5]]), name)
    return builder.build(builder.add(bent, builder.dense(builder.input, [[slope, 0]])))


@pytest.mark.parametrize(
    ("name", "sign", "extreme"),
    [
        ("sigmoid", -1, 0.25),
        ("tanh", -1, 1.0),
        ("sin", 1, -1.0),
        ("erf", -1, 2 / math.sqrt(math.pi)),
        ("gelu", 1, math.erfc(1) / 2 - math.exp(-1) / math.sqrt(math.pi)),
        ("hardswish", 1, -0.5),
    ],
)
def test_a_smooth_trend_holds_up_to_the_extreme_slope_of_its_curve(
    name, sign, extreme, no_sampling
):
    for margin in (1e-4, -1e-4):
        found = decide(curve_with_skip(name, sign * margin - extreme), cube(2, 4.0), sign=sign)
        assert found.holds is (margin > 0)
        assert found.bound >= -margin


def test_a_slope_that_touches_zero_within_rounding_is_undecided():
    found = decide(curve_with_skip("sin", 1.0), ur.Box([2.9, 0], [3.3, 0]))
    assert found.holds is None and found.bound < 1e-12 and "rounding" in found.notes[0]


def test_a_saturated_sigmoid_keeps_the_trend_of_what_it_reads():
    builder = ur.Builder(1)
    logit = builder.dense(builder.relu(builder.input), [[1.0]], [2000])
    net = builder.build(builder.transform(logit, "sigmoid"))
    assert decide(net, cube(1)).holds
    found = decide(net, cube(1), sign=-1)
    assert found.holds is False and found.pair[0, 0] >= 0 and "exact" in found.notes[0]


def test_a_softmax_output_rises_while_its_logit_outgrows_the_weighted_mean(no_sampling):
    """With the logits (0, x, -x), the slope of the first output has the sign of -sinh(x)."""
    builder = ur.Builder(1)
    net = builder.build(
        builder.transform(builder.dense(builder.input, [[0], [1], [-1]]), "softmax")
    )
    assert decide(net, ur.Box([-3], [-1e-3])).holds
    assert decide(net, ur.Box([-3], [1e-3])).holds is False
    assert decide(net, cube(1, 1e4), output=1).holds
    assert decide(net, cube(1, 1e4), output=2, sign=-1).holds


def test_climbing_finds_a_violation_that_hides_in_a_corner():
    hidden = np.ones((2, 40)), [40, -36]
    found = decide(chain([hidden, ([[1, -1.5]], [0])]), cube(40), steps=1)
    assert found.holds is False and not found.notes


def test_the_pair_is_made_of_float32_values_where_the_box_has_them():
    box = ur.Box([0.1, 0.3, 0.1], [0.7, 0.3 + 1e-12, 0.1])
    pair = decide(chain([([[-1, 1, 1]], [0])]), box).pair
    assert (pair[:, 0] == pair[:, 0].astype(np.float32)).all() and np.ptp(pair[:, 0]) > 0.59


def test_a_sliver_between_two_float32_values_is_found_and_noted():
    ramps = [[1], [1], [1]], [1, -0.3, -0.3 - 1e-11]
    found = decide(chain([ramps, ([[1, -2, 2]], [0])]), cube(1))
    assert found.holds is False and "float32" in found.notes[0]
    assert 0.3 - 1e-11 < found.pair[0, 0] < found.pair[1, 0] < 0.3 + 2e-11


def test_an_input_that_is_fixed_or_unused_keeps_both_trends():
    net = chain([([[-1, 0], [1, 0]], [0, 0]), ([[1, 2]], [0])])
    for sign in (1, -1):
        assert decide(net, ur.Box([0, 0], [0, 1]), 0, sign).holds
        assert decide(net, cube(2), 1, sign).holds


def test_only_a_box_is_taken():
    with pytest.raises(DomainError, match=r"Segment\. Give a Box"):
        search_trend(mlp("mlp-2-4x1-1"), ur.Segment([0, 0], [1, 1]), Trend(0, 0, 1), Budget())


def test_no_trend_holds_where_the_network_has_no_value():
    builder = ur.Builder(1)
    net = builder.build(builder.transform(builder.input, "log"))
    assert decide(net, ur.Box([1e-9], [1])).holds
    assert "NaN" in decide(net, cube(1)).notes[0]
    assert decide(net, ur.Box([-1e-9], [1])).holds is None


def test_overflow_proves_nothing(no_sampling):
    layers = [([[1e200], [1e200]], [0, 0]), ([[1e200, -1.1e200]], [0])]
    assert decide(chain(layers), cube(1)).holds is not True
    tiny = [([[1e-200], [1e-200]], [0, 0]), ([[1e-200, -1.1e-200]], [0])]
    assert decide(chain(tiny), cube(1)).holds is not True


def test_a_network_that_is_too_large_to_prove_can_still_be_refuted(monkeypatch):
    monkeypatch.setattr(lowering, "_MAX_WEIGHTS", 1)
    net = chain([([[1, 1]], [0])])
    assert "connections" in decide(net, cube(2)).notes[0]
    assert decide(net, cube(2), sign=-1).holds is False


def test_the_bound_falls_with_the_budget_and_workers_reach_the_same_verdict():
    builder = ur.Builder(3)
    wavy = builder.series(builder.input, mlp("mlp-3-12x2-1"))
    net = builder.build(builder.add(wavy, builder.dense(builder.input, [[2, 0, 0]])))
    early, later = decide(net, cube(3), steps=2), decide(net, cube(3), steps=5)
    assert early.holds is None and not early.notes and early.bound > later.bound > 0
    reports = []
    assert decide(net, cube(3), resources=Resources(2, progress=reports.append)).holds
    assert reports[-1].cells_bounded > 10
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        assert decide(net, cube(3), resources=Resources(executor=executor)).holds


def test_verify_decides_trends_of_a_real_network(real):
    net, box = (
        ur.load(real / "acasxu_1_1.onnx"),
        ur.load_property(real / "acasxu_prop_4.vnnlib").box,
    )
    part = box.scaled(0.3)
    assert ur.verify(net, ur.Property.falls(part, 0, 0), seconds=Budget(steps=100)).holds
    verdict = ur.verify(net, ur.Property.falls(box, 0, 1), seconds=Budget(steps=100))
    assert verdict.holds is False and verdict.outputs[1, 0] > verdict.outputs[0, 0]

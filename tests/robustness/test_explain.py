"""A certified radius never exceeds the distance to another class."""

import math

import numpy as np
import pytest
from bound_cases import LAYERS, PRODUCTS, ample, brief, chain, mixed_dag

import unrectify as ur
from unrectify.support.budget import Budget


def distance_to_another_class(net, x):
    """An upper bound, from points along many rays."""
    rays = np.random.default_rng(0).normal(size=(150, len(x)))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    radii = np.geomspace(1e-4, 100, 300)
    classes = net((x + radii[:, None, None] * rays).reshape(-1, len(x))).argmax(1)
    has_changed = (classes != net(x).argmax()).reshape(len(radii), -1).any(1)
    return radii[has_changed].min(initial=math.inf)


@pytest.mark.parametrize("seed", range(14))
def test_the_radius_holds_on_random_dags(seed):
    net = mixed_dag(seed, LAYERS + PRODUCTS if seed < 11 else ["relu"])
    x = np.random.default_rng(seed).normal(size=3)
    assert 0 <= ur.certified_radius(net, x, Budget(steps=16)) <= distance_to_another_class(net, x)


@pytest.mark.parametrize("last", [None, "softmax", "tanh"])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_radius_of_a_linear_classifier_is_exact(scale, last):
    random, builder = np.random.default_rng(0), ur.Builder(3)
    weight, x = random.normal(size=(4, 3)), random.normal(size=3)
    scores = builder.dense(builder.input, scale * weight)
    net = builder.build(builder.transform(scores, last) if last else scores)
    top = (weight @ x).argmax()
    gaps = weight[top] - np.delete(weight, top, 0)
    truth = (gaps @ x / np.linalg.norm(gaps, axis=1)).min()
    assert truth * (1 - 1e-6) <= ur.certified_radius(net, x, seconds=ample()) <= truth


@pytest.mark.parametrize("last", [None, "sigmoid"])
@pytest.mark.parametrize("x", [[3.0, 4.0], [-3.0, -4.0]])
def test_a_single_output_is_classed_by_its_sign(x, last):
    builder = ur.Builder(2)
    score = builder.dense(builder.input, [[3, 4]])
    explanation = ur.explain(
        builder.build(builder.transform(score, last) if last else score), x, seconds=ample()
    )
    assert explanation.top_class == (x[0] > 0)
    assert 5 - 1e-6 <= explanation.certified_radius <= 5


@pytest.mark.parametrize(
    "finish",
    [
        lambda b, x: b.scale(b.transform(x, "tanh"), [1, 1.5]),
        lambda b, x: b.scale(b.transform(x, "sigmoid"), -1.0),
        lambda b, x: b.concat([b.transform(x, "sigmoid"), np.array([0.87])]),
    ],
    ids=["scaled", "negated", "joined"],
)
def test_what_follows_an_output_activation_decides_the_class(finish):
    builder, x = ur.Builder(2), np.array([2.0, 0.7])
    net = builder.build(finish(builder, builder.input))
    explanation = ur.explain(net, x, seconds=brief())
    assert explanation.top_class == net(x).argmax()
    assert explanation.certified_radius <= distance_to_another_class(net, x)


def test_a_tie_has_no_radius_and_a_constant_has_every_radius():
    assert ur.certified_radius(chain(np.eye(2)), [1, 1], brief()) == 0
    builder = ur.Builder(2)
    constant = builder.build(builder.dense(builder.input, np.zeros((2, 2)), [0, 1]))
    assert ur.certified_radius(constant, [1, 1], brief()) == math.inf


def test_a_narrow_spike_of_another_class_limits_the_radius():
    builder = ur.Builder(1)
    spike = builder.series(builder.input, ur.zoo.spiky([0.0, 1.0, 0.0], 1 - 1e-12))
    net = builder.build(builder.dense(spike, [[0], [1]], [0.5, 0]))
    assert ur.certified_radius(net, [0.4], seconds=brief()) <= 0.1


def test_explain_gives_the_piece_and_its_edge():
    explanation = ur.explain(ur.zoo.example1(), [1.0, 9.0], seconds=brief())
    np.testing.assert_allclose(explanation.piece.matrix, [[0.7, 1.3], [-1.3, 0.7]])
    assert explanation.boundary.distance == pytest.approx(2 / math.sqrt(2.18))
    assert explanation.top_class == 0
    assert "radius" in str(explanation)


def test_explain_says_when_the_region_is_curved():
    builder = ur.Builder(2)
    net = builder.build(builder.relu(builder.transform(builder.input, "tanh")))
    explanation = ur.explain(net, [1.0, 2.0], seconds=brief())
    assert explanation.boundary is None
    assert "first order" in explanation.notes[0]
    assert "curved" in explanation.notes[1]

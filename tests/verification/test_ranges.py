"""Ranges against the rational oracle and closed forms."""

import math
from fractions import Fraction

import numpy as np
import pytest
from exact_oracle import build, exact_regions, nudged, random_dag
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.support.budget import Budget
from unrectify.verification import searching


def output_range(net, domain, steps=10**6, **options):
    return ur.output_range(net, domain, seconds=Budget(steps=steps), workers=1, **options)


@pytest.mark.parametrize("seed", range(30, 42))
def test_the_ends_are_the_oracles(seed, splitting):
    dimension = 1 + seed % 3
    steps = nudged(random_dag(seed, dimension, 2 + (dimension < 3)), seed, 1e-13 * (seed % 2))
    net, exact = build(steps, dimension), exact_regions(steps, dimension)
    values = np.vstack([vertices @ forms[:, :-1].T + forms[:, -1] for vertices, forms in exact])
    found = output_range(net, cube(dimension))
    for output, (least, most) in enumerate(zip(values.min(0), values.max(0))):
        assert Fraction(found.lower[output]) <= least and most <= Fraction(found.upper[output])
        assert found.upper[output] - found.lower[output] <= float(most - least) + 1e-7
        reached = net(np.stack([found.lower_inputs[output], found.upper_inputs[output]]))[:, output]
        assert reached == pytest.approx([float(least), float(most)], abs=1e-7)
        assert found.exact_outputs[output] or most - least < 1e-9
    assert np.abs([found.lower_inputs, found.upper_inputs]).max() <= 1


def test_many_inputs_give_the_closed_form():
    """Each input adds a tent that rises to its own height."""
    heights = np.arange(1.0, 15)
    first = np.vstack([np.eye(14), np.eye(14)]), np.repeat([1, -0.25], 14)
    net = chain([first, ([np.concatenate([heights, -2 * heights])], [0])])
    found = output_range(net, cube(14))
    assert found.exact and (found.lower[0], found.upper[0]) == pytest.approx((0, 131.25), abs=1e-6)
    assert found.upper_inputs[0] == pytest.approx(0.25, abs=1e-6)


def test_few_steps_give_true_bounds_that_are_not_called_exact():
    net = mlp("mlp-3-16x3-1")
    truth, found = ur.partition(net, cube(3)).output_range, output_range(net, cube(3), steps=0)
    assert found.lower < truth.lower <= found.lowest < found.highest <= truth.upper < found.upper
    assert not found.exact and "time ran out" in str(found)


def test_a_falling_line_of_a_sigmoid_is_exact():
    builder = ur.Builder(2)
    score = builder.dense(builder.relu(builder.input), [[2.0, -1]])
    net = builder.build(builder.scale(builder.transform(score, "sigmoid"), -3.0, 1.0))
    found, ends = output_range(net, cube(2)), [1 - 3 / (1 + math.exp(-z)) for z in (2, -1)]
    assert found.exact and found.lower[0] <= ends[0] and ends[1] <= found.upper[0]
    assert (found.lowest[0], found.highest[0]) == pytest.approx(ends)


def test_a_smooth_output_is_narrowed_and_another_is_no_obstacle(splitting):
    builder = ur.Builder(1)
    wave = builder.transform(builder.scale(builder.input, 2.0), "sin")
    undefined = builder.transform(builder.input, "log")
    net = builder.build(builder.concat([undefined, builder.add(wave, wave)]))
    found = output_range(net, cube(1), outputs=1)
    assert found.exact and found.outputs.tolist() == [1]
    assert -2 - 1e-5 < found.lower[0] <= -2 and 2 <= found.upper[0] < 2 + 1e-5


def test_an_output_that_cancels_is_exactly_zero():
    net = chain([([[0.1, 0.7], [0.1, 0.7]], [0, 0]), ([[0.3, -0.3]], [0])])
    found = output_range(net, cube(2))
    assert found.exact and found.lower[0] == 0 == found.upper[0]


@pytest.mark.parametrize("inputs", [2, 20])
def test_a_constant_output_is_exact(inputs):
    hidden = np.full((50, inputs), 0.1), np.full(50, -9.0)
    assert output_range(chain([hidden, (np.ones((1, 50)), [0.003])]), cube(inputs)).exact


def test_a_false_bound_is_raised(monkeypatch):
    monkeypatch.setattr(searching.Searcher, "bound", lambda *_: -1.0)
    with pytest.raises(ur.InconsistencyError):
        output_range(mlp("mlp-2-16x2-1"), cube(2))


def test_a_softmax_is_proven_to_stay_between_0_and_1_unless_it_is_scaled():
    builder, box = ur.Builder(2), ur.Box([-1, -1], [1, 1])
    shares = builder.transform(builder.dense(builder.input, [[9, 0], [0, 9], [-9, -9]]), "softmax")
    plain = ur.output_range(builder.build(shares), box, seconds=Budget(steps=5))
    assert (plain.lower >= 0).all() and (plain.upper <= 1).all()
    net = builder.build(builder.scale(shares, -2.0))
    assert (ur.output_range(net, box, seconds=Budget(steps=5)).lower < -1.9).all()

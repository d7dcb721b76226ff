"""Verdicts and ranges on polytopes and on unbounded domains."""

import math
from fractions import Fraction

import numpy as np
import pytest
from exact_oracle import FAR, build, random_dag, random_rows, regions_within
from scipy.optimize import linprog
from seeded import chain, mlp, mlp_layers

import unrectify as ur
from unrectify.support.budget import Budget
from unrectify.verification.unbounded import UnboundedSearch

CASES = [(1, 2, 3, 3), (2, 6, 2, 3), (3, 2, 2, 2)]
DAGS = [(d, seed, *size) for d, count, *size in CASES for seed in range(count)]


def decided(net, prop, steps=100_000):
    """The verdict. A counterexample must meet the domain's rows in exact arithmetic."""
    verdict = ur.verify(net, prop, seconds=Budget(steps=steps), workers=1)
    if verdict.holds is False:
        point, domain = [*map(Fraction, verdict.counterexample.tolist())], prop.box
        for row, limit in zip(domain.A.tolist(), domain.b.tolist()):
            assert sum(Fraction(a) * x for a, x in zip(row, point)) <= limit
    return verdict


def check_against_oracle(steps, domain, rows=((), ())):
    """Both outputs reach a level together just if the largest of their minimum does."""
    least = "max", [len(steps)], (np.array([[0], [1]]), -1)
    exact = regions_within([*steps, least], domain.dimension, *rows)
    top = max((corners @ forms[0, :-1] + forms[0, -1]).max() for corners, forms in exact)
    levels = [100.0] if top > FAR**0.5 else [float(top), float(top) + 0.25, float(top) - 0.25]
    net = build(steps, domain.dimension)
    for level, strict in [(levels[0], False), *((level, True) for level in levels)]:
        verdict = decided(net, ur.Property(domain, ur.Clause(np.eye(2), -level, strict)))
        assert verdict.holds is (top <= level if strict else top < level)
        assert verdict.holds or verdict.outputs.min() >= level - 1e-12


@pytest.mark.parametrize(("dimension", "seed", "activations", "width"), DAGS)
def test_random_dag_on_a_polytope(dimension, seed, activations, width):
    steps, rows = random_dag(seed, dimension, activations, width), random_rows(seed, dimension)
    check_against_oracle(steps, ur.Polytope(*rows), rows)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["_exactly", "_on_faces"])
@pytest.mark.parametrize(("dimension", "seed", "activations", "width"), DAGS[::2])
def test_each_complete_way_on_the_whole_space(
    dimension, seed, activations, width, way, monkeypatch
):
    def ways(search):
        return vars(search).setdefault("own", [getattr(search, way), search._exactly])

    monkeypatch.setattr("unrectify.verification.unbounded._FIRST_STEPS", 50_000)
    monkeypatch.setattr(UnboundedSearch, "_ways", property(ways))
    steps = random_dag(seed + 100, dimension, activations, width)
    check_against_oracle(steps, ur.Everywhere(dimension))


def test_a_condition_that_is_tight_on_a_rounded_facet():
    row, net = np.array([0.1, 0.7]), chain([(np.array([[0.1, 0.7]]), [0])])
    for sides in ([[-3, 0], [0, -7]], [[-3, 0]]):
        domain = ur.Polytope([row, *sides], [0.3, 0.1, 0.1][: len(sides) + 1])
        assert decided(net, ur.Property.bounds(net, domain, upper=0.3)).holds
        below = ur.Property.bounds(net, domain, upper=math.nextafter(0.3, 0))
        assert decided(net, below).holds is False


def test_a_violation_far_out_is_found():
    net = chain([(np.array([[1e-30, 0], [1, 1]]), [-1, 0]), (np.array([[1.0, 0]]), [0])])
    verdict = decided(net, ur.Property.bounds(net, ur.Everywhere(2), upper=0))
    assert verdict.holds is False and verdict.counterexample[0] > 1e30 and verdict.share is None
    assert "the whole space" in str(verdict)


@pytest.mark.parametrize("inputs", [2, 60])
def test_a_wide_network_that_falls_far_out(inputs):
    """Its maximum comes from the regions. With 60 inputs, it reads them through two values."""
    layers = mlp_layers("mlp-2-16x1-1")
    layers[-1] = -np.abs(layers[-1][0]) + 0.03, layers[-1][1]
    top = ur.partition(chain(layers), ur.Everywhere(2)).output_range.upper[0]
    builder = ur.Builder(inputs)
    narrow = builder.dense(builder.input, np.random.default_rng(0).normal(size=(2, inputs)))
    net, space = builder.build(builder.series(narrow, chain(layers))), ur.Everywhere(inputs)
    assert decided(net, ur.Property.bounds(net, space, upper=top + 1e-4)).holds
    assert decided(net, ur.Property.bounds(net, space, upper=top - 1e-4)).holds is False


def test_saturating_units_whose_pieces_meet_only_to_rounding():
    builder = ur.Builder(3)
    weighted = builder.dense(builder.input, np.random.default_rng(0).normal(size=(10, 3)))
    hidden = builder.piecewise(weighted, [(-3, 0), (3, 1)])
    net, space = builder.build(builder.dense(hidden, np.ones((1, 10)))), ur.Everywhere(3)
    assert decided(net, ur.Property.bounds(net, space, -0.1, 10.1), 5000).holds
    assert decided(net, ur.Property.bounds(net, space, upper=6)).holds is False


def test_smooth_networks_on_the_whole_space():
    builder = ur.Builder(2)
    hidden = builder.transform(builder.dense(builder.input, [[1, 2], [1, 2]]), "tanh")
    net, plane = builder.build(builder.dense(hidden, [[2, -1]])), ur.Everywhere(2)
    assert decided(net, ur.Property.bounds(net, plane, -3.1, 3.1)).holds
    assert decided(net, ur.Property.bounds(net, plane, upper=0.9)).holds is False
    verdict = decided(net, ur.Property.bounds(net, plane, upper=1.5), 60)
    assert verdict.holds is None and not verdict.counterexample


def test_a_polytope_of_many_dimensions():
    """The network is convex, so its least value is that of a linear program."""
    size, (weight, bias), random = 40, mlp_layers("mlp-40-6x1-1")[0], np.random.default_rng(0)
    net = chain([(weight, bias + 0.5), (np.ones((1, 6)), [0])])
    rows = np.vstack([-np.eye(size), np.ones(size), random.normal(size=(2, size))])
    limits = np.r_[np.zeros(size), 1, 0.1, 0.1]
    program = np.block([[rows, np.zeros((len(rows), 6))], [weight, -np.eye(6)]])
    least = linprog(np.r_[np.zeros(size), np.ones(6)], program, np.r_[limits, -(bias + 0.5)]).fun
    domain = ur.Polytope(rows, limits)
    assert decided(net, ur.Property.bounds(net, domain, least - 1e-4)).holds
    verdict = decided(net, ur.Property.bounds(net, domain, least + 1e-4))
    assert verdict.holds is False and verdict.share is None
    found = ur.output_range(net, domain, seconds=Budget(steps=20_000), workers=1)
    assert found.exact and found.lower[0] == pytest.approx(least, abs=1e-5)
    assert domain.contains(np.vstack([found.lower_inputs, found.upper_inputs])).all()


def test_ranges_shares_and_classes_on_a_triangle():
    net, triangle = mlp("mlp-2-12x2-3"), ur.Polytope([[1, 0.3], [-1, 1], [-0.1, -1]], [1, 1, 1])
    regions = ur.partition(net, triangle)
    found = ur.output_range(net, triangle, seconds=Budget(steps=20_000), workers=1)
    assert found.exact and triangle.contains([*found.lower_inputs, *found.upper_inputs]).all()
    np.testing.assert_allclose(found.lower, regions.output_range.lower, atol=1e-5)
    np.testing.assert_allclose(found.upper, regions.output_range.upper, atol=1e-5)
    verdict = decided(net, ur.Property.keeps_class(net, triangle, 0))
    assert verdict.share == pytest.approx(1 - regions.class_shares[0])
    with pytest.raises(ur.DomainError, match="trend cannot be decided on a Polytope"):
        ur.verify(net, ur.Property.rises(triangle, 0, 0))

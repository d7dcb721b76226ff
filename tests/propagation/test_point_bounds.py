"""Bounds at a point hold the value that exact or wider arithmetic gives."""

import numpy as np
import pytest
from bound_cases import LAYERS, PRODUCTS, mixed_dag
from exact_oracle import build, nudged, random_dag
from seeded import chain

import unrectify as ur
from unrectify.propagation.point_bounds import bounds_at
from unrectify.regions.proofs.rational import ExactNetwork
from unrectify.support.budget import UNLIMITED


@pytest.mark.parametrize("seed", range(8))
def test_they_hold_the_exact_outputs(seed):
    net = build(nudged(random_dag(seed, 3), seed, 0.1), 3)
    points = np.random.default_rng(seed).normal(size=(10, 3)) * 10.0 ** (3 * seed - 9)
    exact = np.array([*map(ExactNetwork(net, None, UNLIMITED).outputs_at, points)])
    lower, upper = bounds_at(net, points)
    assert ((lower <= exact) & (exact <= upper)).all()


@pytest.mark.parametrize("seed", range(11))
def test_they_allow_for_an_error_before_each_kind_of_operation(seed):
    """Adding and taking away 1e6 changes nothing but the rounding, by about 1e-10."""
    net, builder = mixed_dag(seed, LAYERS + PRODUCTS), ur.Builder(3)
    blurred = builder.scale(builder.scale(builder.input, shift=1e6), shift=-1e6)
    points = np.random.default_rng(seed).normal(size=(20, 3))
    lower, upper = bounds_at(builder.build(builder.series(blurred, net)), points)
    assert ((lower <= net(points)) & (net(points) <= upper)).all()
    assert (upper - lower).max() < 1e-3


def test_an_overflow_gives_no_bound():
    net = chain([([[-2.0, 1.5, 1.5]], [0]), ([[1e-300]], [0])])
    assert np.isnan(bounds_at(net, np.full((1, 3), 1e308))).all()

"""Nearest changes equal those of rational arithmetic and of a mixed-integer program."""

import math

import numpy as np
import pytest
from bound_cases import LAYERS, PRODUCTS, mixed_dag
from distance_oracles import by_exact_regions, by_mixed_integers
from exact_oracle import build, exact_regions, nudged, random_dag
from seeded import chain, mlp_layers

import unrectify as ur
from unrectify.robustness.branching.trial import try_radius
from unrectify.robustness.contest import Contest
from unrectify.robustness.metric import Metric
from unrectify.robustness.samples import Samples
from unrectify.search.driver import ONE_THREAD
from unrectify.support.budget import Budget
from unrectify.support.errors import LimitError

NORMS = [2, math.inf]


def nearest(net, x, norm, steps=200, **options):
    return ur.nearest_change(net, x, norm, seconds=Budget(steps=steps), workers=1, **options)


def searched(net, x, norm, radius, batches, **options):
    """The search alone, with no witness to limit the ball that it might wrongly prove."""
    contest, metric = Contest.of(net), Metric.of(net, norm, **options)
    sample = Samples(contest, metric, x[None], contest.winners(contest.scores(x[None])))
    with np.errstate(all="ignore"):
        return try_radius(sample, radius, batches, Budget(), ONE_THREAD).proven


@pytest.mark.parametrize("seed", [*range(12), 30, 42])
def test_degenerate_dags(seed):
    """Small integer weights make classes that tie on whole regions, only touch, or end in a tip."""
    random, dimension, norm = np.random.default_rng(seed), 1 + (seed % 4 > 0), NORMS[seed % 2]
    steps = random_dag(seed, dimension)
    steps = nudged(steps, seed, 1e-9) if seed % 6 == 5 else steps
    regions, net = exact_regions(steps, dimension), build(steps, dimension)
    net = net.with_decision(ur.Decision((0, 1), ties="first" if seed % 3 else "last"))
    scale = random.choice([0.5, 1, 3], dimension)
    samples = random.integers(-7, 8, (3, dimension)) / 8
    result = nearest(net, samples, norm, scale=scale, bounds=(-1, 1))
    for row, x in enumerate(samples):
        own, lower, upper = result.top_class[row], result.lower[row], result.upper[row]
        if abs(np.diff(net(x[None]))) < 1e-6:
            continue
        tie, crossing = by_exact_regions(regions, x, 1 - 2 * int(own), norm, scale)
        truth = crossing if own == net.decision.precedence[0] else tie
        assert lower <= truth * (1 + 1e-12) and truth * (1 - 1e-12) <= upper
        assert lower >= tie * (1 - 1e-3) or seed % 6 == 5
        assert result.exact[row] or tie < crossing or seed % 6 == 5
        assert searched(net, x, norm, 5, 50, scale=scale, bounds=(-1, 1)) <= truth * (1 + 1e-12)
        if upper < math.inf:
            witness = result.witness[row]
            assert np.abs(witness).max() <= 1
            assert np.linalg.norm((witness - x) / scale, norm) == pytest.approx(upper, 1e-12)
            assert (
                net.decision.classes_of(net(witness[None]))[0] == result.witness_class[row] != own
            )


@pytest.mark.parametrize("name", ["mlp-3-6x3-2", "mlp-12-8x2-3", "mlp-20-10x1-4"])
def test_a_mixed_integer_program_agrees(name):
    layers = [(w.astype(float), b.astype(float)) for w, b in mlp_layers(name)]
    net = chain(layers)
    samples = np.random.default_rng(0).normal(size=(2, net.input_size))
    result = nearest(net, samples, math.inf)
    assert result.exact.all()
    for x, lower, upper in zip(samples, result.lower, result.upper):
        truth = by_mixed_integers(layers, x, 1.1 * upper)[1]
        assert (lower, upper) == pytest.approx((truth, truth), 1e-4)
        assert lower * (1 - 1e-4) <= searched(net, x, math.inf, 2 * upper, 300) <= upper


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(11))
def test_no_ball_is_proven_beyond_a_change_on_smooth_dags(seed):
    net, norm = mixed_dag(seed, LAYERS + PRODUCTS), NORMS[seed % 2]
    random = np.random.default_rng(seed)
    x, rays = random.normal(size=3), random.normal(size=(100, 3))
    rays /= np.linalg.norm(rays, norm, axis=1, keepdims=True)
    radii = np.geomspace(1e-3, 30, 100)
    classes = net((x + radii[:, None, None] * rays).reshape(-1, 3)).argmax(1).reshape(100, -1)
    seen = radii[(classes != net(x).argmax()).any(1)].min(initial=math.inf)
    result = nearest(net, x, norm, steps=24)
    assert 0 < result.lower <= seen and result.upper <= 1.5 * seen
    if result.witness is not None:
        assert net(result.witness).argmax() != result.top_class
        try:
            assert searched(net, x, norm, 1.5 * result.upper, 5) <= result.upper
        except LimitError as error:
            assert "no finite bound" in str(error)

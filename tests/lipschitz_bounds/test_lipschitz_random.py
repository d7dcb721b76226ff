"""No gain exceeds any method's bound on random DAGs, and partitions give the true constant."""

import math

import numpy as np
import pytest
from bound_cases import (
    DOMAINS,
    LAYERS,
    NORMS,
    PRODUCTS,
    ample,
    brief,
    chain,
    check_witness,
    each_bound,
    mixed_dag,
    random_domain,
    sampled_gain,
)
from exact_oracle import build, exact_regions, random_dag

import unrectify as ur
from unrectify.graph.selection import with_outputs
from unrectify.lipschitz_bounds.ellipsoid import plans
from unrectify.lipschitz_bounds.methods.regions import regions
from unrectify.lipschitz_bounds.task import Task
from unrectify.propagation.intervals import input_ranges
from unrectify.regions.proofs.rational import ExactNetwork
from unrectify.support.budget import UNLIMITED


def exact_pieces(net, box):
    return ExactNetwork(net, box, UNLIMITED).slopes(np.empty((0, box.dimension + 1)))


@pytest.mark.parametrize("seed", range(30))
def test_no_gain_exceeds_any_bound(seed):
    kinds = [LAYERS, ["relu", "piecewise", "conv"], LAYERS + PRODUCTS][seed % 3]
    net, norm = mixed_dag(seed, kinds), NORMS[seed // 5 % 2]
    domain, outputs = random_domain(DOMAINS[seed % 5], seed), [None, [2, 0], None, 1][seed % 4]
    bracket = ur.lipschitz(net, domain, norm, outputs, seconds=brief())
    net = with_outputs(net, outputs)
    check_witness(net, domain, bracket)
    largest = max(bracket.lower, sampled_gain(net, domain, norm))
    for method, bound in (each_bound(net, domain, norm) | {"best": bracket.upper}).items():
        assert largest <= bound * (1 + 1e-8) + 1e-9, method
    assert bracket.upper < math.inf or (domain is None and bracket.obstacle)


@pytest.mark.parametrize("seed", range(44))
def test_ranges_hold_every_value(seed):
    net = mixed_dag(seed, [LAYERS + PRODUCTS, ["relu"]][seed % 3 == 0], depth=5)
    domain = random_domain(DOMAINS[1 + seed // 11 % 4], seed)
    unit = np.random.default_rng(seed).normal(size=(500, domain.dimension)).clip(-1, 1)
    inputs = domain.points(domain.from_unit(unit))
    for index, (lower, upper) in input_ranges(net, domain).items():
        values = ur.subgraph(net, index)(inputs)
        assert (values >= lower.flatten().numpy()).all()
        assert (values <= upper.flatten().numpy()).all()


@pytest.mark.parametrize("seed", range(12))
def test_the_constant_of_a_degenerate_dag_is_exact(seed):
    dimension, norm = [1, 2, 2, 1, 2, 3][seed % 6], NORMS[seed // 6 % 2]
    steps = random_dag(seed, dimension, activations=2 if dimension == 3 else 3)
    maps = [forms[:, :-1].astype(float) for _, forms in exact_regions(steps, dimension)]
    truth = max(np.linalg.norm(matrix, norm) for matrix in maps)
    net, box = build(steps, dimension), ur.Box([-1] * dimension, [1] * dimension)
    bracket = ur.lipschitz(net, box, norm, seconds=ample())
    assert (bracket.lower, bracket.upper) == pytest.approx((truth, truth), rel=1e-6, abs=1e-9)
    for method, bound in (each_bound(net, box, norm) | {"best": bracket.upper}).items():
        assert bound >= truth, method
    assert ur.region_constants(ur.partition(net, box), norm=norm).max() == pytest.approx(truth)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", DOMAINS[1:])
@pytest.mark.parametrize("seed", range(2))
def test_a_partition_settles_every_kind_of_domain(seed, kind, norm):
    net, domain = mixed_dag(seed, ["relu", "piecewise", "max", "conv"]), random_domain(kind, seed)
    bracket = ur.lipschitz(net, domain, norm, seconds=ample())
    assert bracket.exact
    check_witness(net, domain, bracket)
    assert sampled_gain(net, domain, norm) <= bracket.upper * (1 + 1e-8) + 1e-9


@pytest.mark.parametrize("seed", range(12))
def test_slivers_between_nearly_coincident_cuts_count(seed):
    """Biases nudged by a few floats turn the DAG's ties into regions thinner than the tolerance."""
    random, dimension = np.random.default_rng(seed), 1 + seed % 2
    steps = [
        (kind, sources, (own[0], own[1] + 4e-16 * random.integers(-3, 4, len(own[1]))))
        if kind == "dense"
        else (kind, sources, own)
        for kind, sources, own in random_dag(seed, dimension)
    ]
    radius = [1, 1, 1e-9][seed % 3]
    net = build(steps, dimension)
    box = ur.Box(*[[1 - seed % 2 + r] * dimension for r in (-radius, radius)])
    truth = max(np.linalg.norm(matrix, 2) for matrix, _ in exact_pieces(net, box))
    bound = regions(Task(net, box, 2, UNLIMITED), ample())
    assert truth * (1 - 1e-14) <= bound.value <= truth * (1 + 1e-6) + 1e-12
    assert ur.lipschitz(net, box, seconds=brief()).upper >= truth * (1 - 1e-14)


@pytest.mark.parametrize("seed", range(8))
def test_rational_pieces_have_the_oracles_maps(seed):
    steps, box = random_dag(seed, 2), ur.Box([-1, -1], [1, 1])
    ours = {tuple(matrix.flat) for matrix, _ in exact_pieces(build(steps, 2), box)}
    assert ours == {tuple(forms[:, :-1].flat) for _, forms in exact_regions(steps, 2)}


@pytest.mark.parametrize("seed", range(10))
def test_short_blocks_tuned_in_single_precision(seed, monkeypatch):
    monkeypatch.setattr(plans, "MAX_WIDTH", 4)
    monkeypatch.setattr(plans, "_SINGLE_PRECISION_WIDTH", 0)
    net, norm = mixed_dag(seed, LAYERS, depth=4), NORMS[seed // 5 % 2]
    scale = [1, 1e20, 1e-25][seed % 3]
    net = ur.zoo.series(chain(scale * np.eye(3)), chain(np.eye(3) / scale), net)
    domain = random_domain(DOMAINS[seed % 5], seed)
    bracket = ur.lipschitz(net, domain, norm, seconds=brief())
    check_witness(net, domain, bracket)
    assert sampled_gain(net, domain, norm) <= bracket.upper * (1 + 1e-8) + 1e-9

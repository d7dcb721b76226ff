"""Covers, bounds and radii against exact arithmetic, down to the last bit."""

from fractions import Fraction

import numpy as np
import pytest
from exact_oracle import build, exact_regions, nudged, random_dag
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.lipschitz_bounds import arcs as arc_bounds
from unrectify.lipschitz_bounds.methods.regions import regions as bound_from_regions
from unrectify.lipschitz_bounds.task import Task
from unrectify.regions.proofs.cover import cover
from unrectify.support.budget import UNLIMITED, Budget

GAPS = [0.0, 1e-16, 1e-14, 1e-12, 1e-9]


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize(("dimension", "seed"), [(1, 6), (2, 7), (2, 8), (2, 9), (3, 10)])
def test_every_true_region_lies_within_the_errors_of_a_cover(dimension, seed, gap):
    steps = nudged(random_dag(seed, dimension, 2 + (dimension < 3)), seed, gap)
    fractions = np.vectorize(Fraction, otypes=[object])
    found = [
        [fractions(x) for x in (cells.planes_of(i), outputs.forms[i].T, outputs.errors[i].T)]
        for cells, outputs in cover(build(steps, dimension), cube(dimension), True, UNLIMITED)
        for i in range(len(cells))
    ]
    for vertices, truth in exact_regions(steps, dimension):
        point = np.append(vertices.mean(0), 1)
        assert any(
            (planes @ point >= 0).all()
            and (np.abs((forms - truth) @ point) <= errors[:, -1]).all()
            and (np.abs(forms - truth)[:, :-1] <= errors[:, :-1]).all()
            for planes, forms, errors in found
        )
    assert max(errors[:, -1].max() for _, _, errors in found) < 1e-5


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize(("dimension", "seed"), [(1, 11), (2, 12), (2, 13), (2, 14)])
def test_the_constant_counts_every_sliver(dimension, seed, gap):
    steps = nudged(random_dag(seed, dimension), seed, gap)
    maps = [forms[:, :-1].astype(float) for _, forms in exact_regions(steps, dimension)]
    truth = max(np.linalg.norm(matrix, 2) for matrix in maps)
    task = Task(build(steps, dimension), cube(dimension), 2, UNLIMITED)
    upper = bound_from_regions(task, UNLIMITED).value
    assert truth * (1 - 1e-15) <= upper <= truth * (1 + 1e-6) + 1e-12


def test_a_false_proof_is_raised(monkeypatch):
    monkeypatch.setattr(arc_bounds, "constant_of", lambda *_: 0.1)
    with pytest.raises(ur.InconsistencyError, match="norms along arcs"):
        ur.lipschitz(mlp("mlp-4-8x3-1"), seconds=Budget(steps=1000))


@pytest.mark.slow
@pytest.mark.parametrize("offset", [1e12, 1e15, 1e17])
def test_a_radius_allows_for_the_rounding_of_the_margin(offset):
    """The output is x - 0.3, but float64 adds the offset first and loses digits."""
    builder = ur.Builder(1)
    x = builder.scale(builder.scale(builder.input, shift=offset), shift=-offset)
    net = builder.build(builder.scale(x, shift=-0.3))
    for x in (0.31, 0.32, 0.4, 0.9):
        assert ur.certified_radius(net, [x], seconds=Budget(steps=1000)) <= x - 0.3


@pytest.mark.slow
def test_a_deep_network_keeps_its_radius():
    middle = [([[1.0, -1], [-1, 1]], [0, 0])] * 99
    net = chain([([[1.0], [-1]], [0, 0]), *middle, ([[1.0, -1]], [0])])
    assert 0 < ur.certified_radius(net, [0.5], seconds=Budget(steps=200)) <= 0.5

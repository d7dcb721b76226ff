"""Verdicts, bounds and radii against exact arithmetic, down to the last bit."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from exact_oracle import build, exact_regions, nudged, random_dag
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.domains.properties import Clause, Property
from unrectify.lipschitz_bounds import arcs as arc_bounds
from unrectify.lipschitz_bounds.methods.regions import regions as bound_from_regions
from unrectify.lipschitz_bounds.task import Task
from unrectify.regions.proofs import rational
from unrectify.regions.proofs.cover import cover
from unrectify.support.budget import UNLIMITED, Budget
from unrectify.verification.verdicts import decide

GAPS = [0.0, 1e-16, 1e-14, 1e-12, 1e-9]


def unsafe(dimension, *rows):
    """One clause, from rows of coefficients, a constant, and whether the row is strict."""
    table = np.array(rows, dtype=float)
    return Property(cube(dimension), (Clause(table[:, :-2], table[:, -2], table[:, -1] > 0),))


def two_relus():
    builder = ur.Builder(2)
    return builder.build(builder.relu(builder.input))


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize(("dimension", "seed"), [(1, 0), (1, 1), (2, 2), (2, 3), (2, 4), (3, 5)])
def test_a_verdict_turns_exactly_at_the_largest_output(dimension, seed, gap):
    steps = nudged(random_dag(seed, dimension, 2 + (dimension < 3)), seed, gap)
    net, exact = build(steps, dimension), exact_regions(steps, dimension)
    top = max((vertices @ forms[0, :-1]).max() + forms[0, -1] for vertices, forms in exact)
    nearest = float(top)
    levels = nearest - 1e-6, np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)
    for level, strict in itertools.product((*levels, nearest + 1e-6), (False, True)):
        verdict = ur.verify(net, unsafe(dimension, [1, 0, -level, strict]))
        assert verdict.holds is bool(top <= Fraction(level) if strict else top < Fraction(level))
        assert verdict.holds or verdict.outputs[0] >= level - 1e-12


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


@pytest.mark.parametrize(
    ("rows", "holds"),
    [
        ([[1, -1, 0, False], [-1, 1, 0, True]], True),
        ([[1, -1, 0, False], [-1, 1, 0, False], [1, 0, -0.5, True]], False),
        ([[1, -1, 0, False], [-1, 1, 0, False], [1, 0, -1, True]], True),
        ([[1, 0, -0.25, False], [-1, 0, 0.25, False], [0, 1, -1, False]], False),
        ([[1, 0, -0.25, True], [-1, 0, np.nextafter(0.25, 1), False]], False),
        ([[1, 0, -0.25, False], [-1, 0, np.nextafter(0.25, 0), False]], True),
        ([[-1, 0, -1e-300, False]], True),
    ],
)
def test_strict_and_closed_rows_together(rows, holds):
    verdict = ur.verify(two_relus(), unsafe(2, *rows))
    assert (verdict.holds, verdict.share) == (holds, 0)


def test_a_violation_between_two_floats_says_so():
    net = chain([([[1.0]], [0]), ([[3.0]], [0])])
    verdict = ur.verify(net, unsafe(1, [1, -1, False], [-1, 1, False]))
    assert (verdict.holds, verdict.counterexample[0]) == (False, 1 / 3)
    assert "float64 cannot hold" in str(verdict)


def test_a_touching_ridge_gives_a_counterexample_that_float64_holds():
    net = chain([([[3.0, -1], [-3, 1]], [0, 0]), ([[-1.0, -1]], [0])])
    prop = Property(ur.Box([0, -1], [1, 2]), unsafe(2, [1, 0, False]).unsafe)
    verdict = ur.verify(net, prop)
    assert (verdict.holds, verdict.outputs[0], verdict.notes) == (False, 0, ())


def test_a_spike_that_the_regions_drop_still_violates():
    builder = ur.Builder(1)
    distance = builder.piecewise(builder.dense(builder.input, [[1]], [-0.25]), [(0, 0)], -1, 1)
    spike = builder.relu(builder.dense(distance, [[-1]], [1e-15]))
    net = builder.build(builder.concat([spike, builder.input]))
    verdict = ur.verify(net, unsafe(1, [1, 0, 0, True]))
    assert verdict.holds is False and verdict.outputs[0] > 0


def test_what_cannot_be_proven_is_undecided(monkeypatch):
    touching = unsafe(2, [1, 1, -2, True])
    regions = ur.partition(two_relus(), touching.box)
    late = decide(regions, touching, Budget(steps=0))
    monkeypatch.setattr(rational, "_MAX_UNITS", 1)
    wide = ur.verify(two_relus(), touching)
    assert (late.holds, wide.holds) == (None, None)
    assert "time" in str(late) and "too wide" in str(wide) and "undecided" in str(wide)
    assert ur.verify(two_relus(), unsafe(2, [1, 1, -2.001, True])).holds is True
    assert ur.verify(two_relus(), unsafe(2, [1, 1, -1.999, True])).holds is False


def test_a_false_proof_is_raised(monkeypatch):
    monkeypatch.setattr(arc_bounds, "constant_of", lambda *_: 0.1)
    with pytest.raises(ur.InconsistencyError, match="norms along arcs"):
        ur.lipschitz(mlp("mlp-4-8x3-1"), seconds=Budget(steps=1000))


@pytest.mark.parametrize("offset", [1e12, 1e15, 1e17])
def test_a_radius_allows_for_the_rounding_of_the_margin(offset):
    """The output is x - 0.3, but float64 adds the offset first and loses digits."""
    builder = ur.Builder(1)
    x = builder.scale(builder.scale(builder.input, shift=offset), shift=-offset)
    net = builder.build(builder.scale(x, shift=-0.3))
    for x in (0.31, 0.32, 0.4, 0.9):
        assert ur.certified_radius(net, [x], seconds=Budget(steps=1000)) <= x - 0.3


def test_a_deep_network_keeps_its_radius():
    middle = [([[1.0, -1], [-1, 1]], [0, 0])] * 99
    net = chain([([[1.0], [-1]], [0, 0]), *middle, ([[1.0, -1]], [0])])
    assert 0 < ur.certified_radius(net, [0.5], seconds=Budget(steps=200)) <= 0.5

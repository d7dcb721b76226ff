"""The rational simplex method against HiGHS, and the exact search against the oracle."""

from fractions import Fraction

import numpy as np
import pytest
from exact_oracle import build, exact_regions, nudged, random_dag
from scipy.optimize import linprog
from seeded import chain, cube

import unrectify as ur
from unrectify.search.problem import Part
from unrectify.support.budget import UNLIMITED
from unrectify.verification.exact import simplex
from unrectify.verification.exact.search import ExactSearch, Level, SmoothUnitError
from unrectify.verification.exact.simplex import Form, Inequality, Simplex


def reaches(net, domain, *levels, low=-1, high=1, sides=None):
    ones = np.ones(domain.dimension)
    part = Part(0, low * ones, high * ones, sides or {})
    return next(ExactSearch(net, domain).points(part, levels, UNLIMITED), None)


@pytest.mark.parametrize("flips", [0, 200])
def test_the_simplex_method_agrees_with_highs(flips, monkeypatch):
    """With small integers, a strict row that can hold does so by far more than any tolerance."""
    monkeypatch.setattr(simplex, "_ROUNDS_WITH_FLIPS", flips)
    random, answers = np.random.default_rng(flips), []
    for _ in range(30):
        rows, strict = random.integers(-2, 3, (9, 4)), random.random(9) < 0.4
        rows[1] = -rows[0]
        inequalities = [
            Inequality(Form({i: Fraction(a) for i, a in enumerate(row) if a}, Fraction(b)), own)
            for (*row, b), own in zip(rows.tolist(), strict.tolist())
        ]
        bounds, solver = [(-1, 1), (0, None), (None, None)], Simplex(UNLIMITED)
        for name, ends in enumerate(bounds):
            solver.declare(name, *(end if end is None else Fraction(end) for end in ends))
        for _ in range(5):  # One solver is asked several questions.
            chosen = random.permutation(9)[: random.integers(2, 8)]
            matrix = np.column_stack([-rows[chosen, :3], strict[chosen]])
            peer = linprog([0, 0, 0, -1], matrix, rows[chosen, 3], bounds=[*bounds, (0, 1)])
            point = solver.solve([inequalities[i] for i in chosen])
            answers.append(point is not None)
            assert answers[-1] == (peer.status == 0 and -peer.fun > 1e-6)
            if point is not None:
                assert all(inequalities[i].holds_at(point) for i in chosen)
                assert abs(point[0]) <= 1 and point[1] >= 0
    assert 30 < sum(answers) < 120


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 1e-15])
@pytest.mark.parametrize("seed", range(12))
def test_it_turns_exactly_at_the_largest_output(seed, gap):
    dimension = 1 + seed % 3
    steps = nudged(random_dag(seed, dimension, 2 + (dimension < 3)), seed, gap)
    net, exact = build(steps, dimension), exact_regions(steps, dimension)
    top = max((vertices @ forms[0, :-1]).max() + forms[0, -1] for vertices, forms in exact)
    for level in (np.nextafter(float(top), -np.inf), float(top), np.nextafter(float(top), np.inf)):
        for strict in (False, True):
            point = reaches(net, cube(dimension), Level(0, level, strict))
            assert (point is not None) == (top > Fraction(level) if strict else top >= level)
            assert point is None or net(point[None])[0, 0] >= level - 1e-12


def test_it_keeps_to_the_part():
    net = chain([([[1.0, 1]], [0]), ([[1.0]], [0])])
    box = ur.Box([-4, 0], [4, 1])
    relu = next(node.index for node in net.nodes if node.op.label == "relu")
    assert reaches(net, box, Level(0, 2.75, False), high=0.5).tolist() == [2, 0.75]
    assert reaches(net, box, Level(0, 2.75, True), high=0.5) is None
    assert reaches(net, box, Level(0, 0, True), sides={(relu, 0, 0): -1}) is None
    assert reaches(net, box, Level(0, 0, False), low=0.5, sides={(relu, 0, 0): -1}) is None


def test_it_works_on_a_segment():
    net, segment = chain([([[1.0, -1]], [0]), ([[1.0]], [0])]), ur.Segment([0, 1], [3, 2])
    assert reaches(net, segment, Level(0, 1, False)).tolist() == [3, 2]
    assert reaches(net, segment, Level(0, 1, True)) is None


def test_it_does_not_guess_at_a_smooth_unit():
    builder = ur.Builder(1)
    net = builder.build(builder.transform(builder.input, "sin"))
    assert reaches(net, cube(1), Level(0, 0.9, False)) is None
    with pytest.raises(SmoothUnitError):
        reaches(net, cube(1), Level(0, 0.5, False))

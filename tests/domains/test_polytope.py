"""Polytopes as domains: their boxes, their first cells, and what they refuse."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.spatial import ConvexHull

import unrectify as ur

TRIANGLE = np.array([[-1.0, 0], [0, -1], [1, 1]]), np.array([0.0, 0, 1])


def hull_of(points):
    hull = ConvexHull(points)
    return hull.equations[:, :-1], -hull.equations[:, -1], hull.volume


def is_inside(polytope, point):
    values = [*map(Fraction, point.tolist())]
    sums = (sum(Fraction(a) * x for a, x in zip(row, values)) for row in polytope.A.tolist())
    return all(total <= limit for total, limit in zip(sums, polytope.b.tolist()))


@pytest.mark.parametrize(("dimension", "seed"), [*itertools.product([2, 3, 4], range(3))])
def test_badly_scaled_redundant_and_repeated_rows(dimension, seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(dimension + 4, dimension))
    rows, limits, volume = hull_of(points)
    count, widths = len(rows), 10.0 ** random.integers(-9, 10, dimension)
    rows, limits = np.vstack([rows, rows, rows]) / widths, np.r_[limits, limits, limits + 0.01]
    shift = 1e4 * seed * widths
    factors = 10.0 ** random.integers(-100, 100, len(rows))
    polytope = ur.Polytope(rows * factors[:, None], (limits + rows @ shift) * factors)
    assert polytope.is_bounded and polytope.contains(polytope.inner_point)
    assert polytope.volume == pytest.approx(volume * widths.prod(), rel=1e-8)
    corners = points * widths + shift
    assert (polytope.low < corners.min(0)).all() and (corners.max(0) < polytope.high).all()
    assert (polytope.high - polytope.low < 1.1 * np.ptp(corners, axis=0)).all()
    assert count <= len(polytope.first_cell.cuts) <= 2 * count


def test_the_cuts_hold_all_of_the_polytope():
    """Points exactly on a facet stay on the inner side of its cut, whatever was rounded."""
    for seed in range(10):
        row = np.random.default_rng(seed).uniform(0.1, 1, 2)
        polytope = ur.Polytope([[-3, 0], [0, -7], row], [0.1, 0.1, 0.3])
        low, high = ([*map(Fraction, ends)] for ends in (polytope.low, polytope.high))
        assert low[0] <= -Fraction(0.1) / 3 and low[1] <= -Fraction(0.1) / 7
        (cut,) = polytope.first_cell.cuts
        for x in (Fraction(0), Fraction(0.3) / Fraction(row[0])):
            y = (Fraction(0.3) - Fraction(row[0]) * x) / Fraction(row[1])
            unit = [(2 * v - a - b) / (b - a) for v, a, b in zip((x, y), low, high)]
            assert 0 <= sum(Fraction(c) * u for c, u in zip(cut, [*unit, 1])) < 1e-15


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_points_are_moved_exactly_inside(kind):
    random = np.random.default_rng(0)
    polytope = ur.Polytope(*hull_of(random.normal(size=(8, 3)))[:2])
    points = random.uniform(polytope.low, polytope.high, (200, 3)).astype(kind).astype(float)
    moved, was_inside = polytope.moved_inside(points, kind), polytope.contains(points)
    assert was_inside.tolist() == [is_inside(polytope, point) for point in points]
    assert (
        all(is_inside(polytope, point) for point in moved) and (moved == moved.astype(kind)).all()
    )
    assert (moved == points).all(1).tolist() == was_inside.tolist()
    gaps = (polytope.b - moved[~was_inside] @ polytope.A.T).min(1)
    assert gaps.max() < 100 * np.finfo(kind).eps


def test_membership_is_exact():
    triangle = ur.Polytope(*TRIANGLE)
    points = [[0.5, 0.5], [1, 1e-30], [1, 0], [-1e-300, 0], [math.nan, 0]]
    assert triangle.contains(points).tolist() == [True, False, True, False, False]


@pytest.mark.parametrize(
    ("rows", "limits", "message"),
    [
        ([[1, 0], [-1, 0]], [0, -1], "empty: input 0 must be at least 1 and at most 0"),
        ([[1, 1], [-1, -1]], [0, -1], "empty"),
        ([[1, 1], [-1, -1]], [0, -1e-30], "empty"),
        ([[1, 1], [-1, 0], [0, -1]], [-1, 0, 0], "empty"),
        ([[1, 2], [-2, 1], [1, -3]], [-1, -1, -1], "empty"),
        ([[1, 1], [0, 0]], [1, -1], "empty: no input meets row 1"),
        ([[1, 1]], [-math.inf], "empty"),
        ([[0, 2], [0, -1]], [2, -1], "flat: its rows fix input 1 at 1"),
        ([[1, 1], [-1, -1]], [1, -1], "flat"),
        ([[1, 1], [-1, -1]], [0, 0], "flat"),
        ([[1, 1], [-1, 0], [0, -1]], [0, 0, 0], "flat"),
        ([[1, 2], [-2, 1], [1, -3]], [3, -1, -2], "flat"),
        ([[1, math.nan]], [1], "NaN"),
        ([[1, 1]], [1, 2], "one row for each value of b"),
        ("A", [1], "real numbers"),
    ],
)
def test_refusals(rows, limits, message):
    with pytest.raises(ur.DomainError, match=message):
        ur.Polytope(rows, limits)


def test_a_thin_strip_and_a_tiny_triangle():
    strip = ur.Polytope([[1, -1], [-1, 1], [1, 1], [-1, -1]], [2e-8, -1e-8, 1, 1])
    assert strip.volume == pytest.approx(1e-8, rel=1e-6)
    tiny = ur.Polytope([[-1, 1], [-1, -1], [3, 1]], [0, 0, 4e-30])
    assert tiny.volume == pytest.approx(2e-60, rel=1e-9, abs=0)


def test_unbounded_ones():
    wedge = ur.Polytope([[1, -1], [-1, -1], [0, 1]], [-5, -5, math.inf])
    for domain in (wedge, ur.Everywhere(2), ur.Polytope([1, 0], 3)):
        assert not domain.is_bounded and domain.volume == math.inf
        assert domain.contains(domain.inner_point)
    assert repr(wedge) == "Polytope(2-D, 2 rows, unbounded)"
    assert ur.Polytope([1, -1], [3, 1]).volume == 4
    for size in (0, 1.5, True, "2"):
        with pytest.raises(ur.DomainError, match="number of inputs"):
            ur.Everywhere(size)


def test_scaling_keeps_the_shape():
    triangle = ur.Polytope(*TRIANGLE)
    assert triangle.scaled(0.25).volume == pytest.approx(0.5 / 16)
    moved = triangle.spanning(triangle.low + 5, 3 * triangle.high + 5)
    assert moved.volume == pytest.approx(4.5) and moved.contains([[5.1, 7.8], [5.1, 5.1]]).all()


def test_a_simplex_of_many_dimensions_needs_no_volume():
    simplex = ur.Polytope(np.vstack([-np.eye(200), np.ones(200)]), np.eye(201)[-1])
    assert simplex.is_bounded and (simplex.high < 1.1).all()
    assert simplex.contains(simplex.inputs_at(simplex.first_cell.sample(10, 0))).all()
    with pytest.raises(ur.DomainError, match="volumes are found in at most 8"):
        _ = simplex.volume

"""Making, refusing and resizing segments, slices and boxes."""

import numpy as np
import pytest
from seeded import cube

import unrectify as ur

DOMAINS = [
    ur.Segment([0, 1, 2], [3, 1, -2]),
    ur.Slice([1, 2, 3], [1, 0, 1], [0, 2, 1]),
    ur.Box([0, 5, -4], [2, 5, 4]),
]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ur.Segment([0, 0], [0, 0]), "coincide"),
        (lambda: ur.Slice([0, 0], [1, 1], [2, 2]), "dependent"),
        (lambda: ur.Slice.through([0, 0], [1, 1], [2, 2]), "one line"),
        (lambda: ur.Box([0, 2], [1, 1]), "axis 1"),
        (lambda: ur.Box([0, 0], [1, np.inf]), "finite"),
        (lambda: ur.Box([0, 0], [1, 1, 1]), "3"),
        (lambda: cube(3), "takes 2 values"),
    ],
)
def test_bad_domains(make, message):
    with pytest.raises(ur.DomainError, match=message):
        ur.partition(ur.zoo.example1(), make())


def test_slice_through_three_points_holds_them():
    points = np.random.default_rng(0).normal(size=(3, 7))
    domain = ur.Slice.through(*points)
    places = domain.coordinates(points)
    np.testing.assert_allclose(domain.points(places), points)
    assert np.abs(places).max() < 1
    np.testing.assert_allclose(
        domain.directions @ domain.directions.T, np.eye(2) * (domain.u @ domain.u), atol=1e-12
    )


def test_a_window_of_a_box_has_its_own_corners():
    window = ur.Box([0, 5, -4], [2, 5, 4]).window(np.array([0, -0.5]), np.array([1, 0]))
    assert (window.lower.tolist(), window.upper.tolist()) == ([1, 5, -2], [2, 5, 0])


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_a_window_is_a_domain_in_its_own_right(domain):
    corners = np.array([[-0.5, 0.25], [0.75, 1]])[:, : domain.dimension]
    window, ends = domain.window(*corners), np.outer([-1, 1], np.ones(domain.dimension))
    for same in (window, type(window)(*window.definition()), window.scaled(1)):
        np.testing.assert_allclose(same.inputs_at(ends), domain.inputs_at(corners))


@pytest.mark.parametrize("factor", [0.25, 3])
@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_scaling_keeps_the_centre(domain, factor):
    scaled = domain.scaled(factor)
    np.testing.assert_allclose(scaled.centre, domain.centre)
    np.testing.assert_allclose(scaled.reach, factor * domain.reach)

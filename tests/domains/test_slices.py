"""Three-dimensional slices of larger inputs."""

import numpy as np
import pytest
from seeded import mlp

import unrectify as ur
from unrectify.cli.domain_options import DomainOptions

POINTS = np.random.default_rng(0).normal(size=(4, 7))


def test_a_cube_holds_its_four_points():
    domain = ur.Slice.through(*POINTS)
    coordinates = domain.coordinates(POINTS)
    np.testing.assert_allclose(domain.points(coordinates), POINTS, atol=1e-14)
    assert np.abs(coordinates).max() == pytest.approx(1 / 1.2)
    assert domain.axis_names == ("s", "t", "r")
    np.testing.assert_allclose(domain.scaled(0.5).directions, domain.directions / 2)


def test_a_cube_about_a_point_is_orthogonal_and_spans_the_others():
    domain = ur.Slice.around(*POINTS[:3], 2.0, d=POINTS[3])
    np.testing.assert_allclose(domain.directions @ domain.directions.T, 4 * np.eye(3), atol=1e-14)
    np.testing.assert_allclose(domain.points(domain.coordinates(POINTS)), POINTS, atol=1e-14)
    assert (domain.centre == POINTS[0]).all()


def test_a_flat_slice_is_refused():
    a, b, c, _ = POINTS
    with pytest.raises(ur.DomainError, match="four points lie in one plane"):
        ur.Slice.through(a, b, c, b + c - a)
    with pytest.raises(ur.DomainError, match="u, v and w are dependent"):
        ur.Slice(a, b, c, b - c)


def test_its_partition_is_stored_and_read_back(tmp_path):
    net, domain = mlp("mlp-7-6x2-2"), ur.Slice(*POINTS)
    ur.partition(net, domain, 1).save(tmp_path / "cube.npz")
    regions = ur.load_partition(tmp_path / "cube.npz")
    assert (regions.domain.directions == POINTS[1:]).all()
    mapped = np.einsum("nod,nd->no", regions.matrices, regions.centres) + regions.offsets
    np.testing.assert_allclose(mapped, net(domain.points(regions.centres)), atol=1e-12)


def test_the_options_name_one():
    net = mlp("mlp-3-2x1-1")
    choice = DomainOptions(origin="0", u="1,0,0", v="0,2,0", w="0,0,3").choose(net, None)
    assert (choice.domain.directions == np.diag([1, 2, 3])).all()
    with pytest.raises(ur.DomainError, match="second with --v"):
        DomainOptions(origin="0", u="1,0,0", w="0,0,3").choose(net, None)

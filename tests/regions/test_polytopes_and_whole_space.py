"""Partitions of polytopes and unbounded domains, against the rational oracle and closed forms."""

import math
from fractions import Fraction

import numpy as np
import pytest
from exact_oracle import FAR, build, nudged, random_dag, random_rows, regions_within
from scipy.optimize import linprog, nnls
from scipy.spatial import ConvexHull
from seeded import chain, mlp

import unrectify as ur
from unrectify.support.budget import Budget

CASES = [(1, 10, 4, 3), (2, 24, 3, 3), (3, 6, 2, 3)]
DAGS = [(d, seed, *size) for d, count, *size in CASES for seed in range(count)]


def layer(weight, bias):
    return chain([(np.array(weight, float), bias), (np.ones((1, len(weight))), [0])])


def assert_consistent(region):
    """The half-spaces are irredundant, and describe the set that vertices and rays generate."""
    rows, limits = region.halfspaces
    vertices, rays = region.vertices, region.rays
    assert (vertices @ rows.T <= limits + 1e-9).all() and (rays @ rows.T <= 1e-9).all()
    for row in range(len(rows)):
        loosened = limits + np.eye(len(rows))[row]
        assert -linprog(-rows[row], rows, loosened, bounds=(None, None)).fun > limits[row] + 1e-7


def assert_matches(regions, exact):
    """The oracle's regions end at a far cube, whose vertices the true ones must generate."""
    found = regions.locate(np.array([vertices.mean(0) for vertices, _ in exact], float))
    assert sorted(found) == list(range(len(regions)))
    for index, (corners, forms) in zip(found, exact):
        region, corners = regions[index], corners.astype(float)
        ours = np.column_stack([region.matrix, region.offset])
        np.testing.assert_allclose(ours, forms.astype(float), atol=1e-11)
        near = corners[np.abs(corners).max(1) < FAR]
        vertices, rays = region.vertices, region.rays
        if len(near) == len(corners):
            volume = ConvexHull(near).volume if near.shape[1] > 1 else np.ptp(near)
            assert not len(rays) and regions.volumes[index] == pytest.approx(volume, rel=1e-9)
        else:
            assert len(rays) and region.volume == regions.volumes[index] == math.inf
        if len(near):
            assert len(vertices) == len(near)
            assert np.abs(vertices[:, None] - near).max(2).min(0).max() < 1e-9
        generators = np.vstack(
            [np.pad(rays, ((0, 0), (0, 1))), np.c_[vertices, [1] * len(vertices)]]
        )
        assert all(nnls(generators.T, np.append(corner, 1))[1] < 1e-6 for corner in corners)
    for index in found[:3]:
        assert_consistent(regions[index])
    values = np.vstack([v @ forms[:, :-1].T + forms[:, -1] for v, forms in exact]).astype(float)
    for ours, end in ((regions.output_range.lower, np.min), (regions.output_range.upper, np.max)):
        expected = np.where(np.abs(end(values, 0)) > FAR**0.5, math.inf, 1) * end(values, 0)
        np.testing.assert_allclose(ours, expected, atol=1e-9)
    assert regions.distinct_maps == len({tuple(forms.ravel()) for _, forms in exact})
    assert len({row.tobytes() for row in regions.patterns()}) == len(exact)


@pytest.mark.parametrize(("dimension", "seed", "activations", "width"), DAGS)
def test_random_dag_on_the_whole_space(dimension, seed, activations, width):
    steps = random_dag(seed, dimension, activations, width)
    if seed % 3 == 1:
        steps = [(k, s, (own[0], 0 * own[1]) if k == "dense" else own) for k, s, own in steps]
    regions = ur.partition(build(steps, dimension), ur.Everywhere(dimension), 1)
    assert_matches(regions, regions_within(steps, dimension))


@pytest.mark.parametrize(("dimension", "seed", "activations", "width"), DAGS[6:])
def test_random_dag_on_a_polytope(dimension, seed, activations, width):
    steps, rows = random_dag(seed + 50, dimension, activations, width), random_rows(seed, dimension)
    domain = ur.Polytope(*rows)
    exact = regions_within(steps, dimension, *rows)
    assert domain.is_bounded == all(np.abs(corners).max() < FAR for corners, _ in exact)
    assert_matches(ur.partition(build(steps, dimension), domain, 1), exact)


@pytest.mark.parametrize("seed", range(6))
def test_low_rank(seed):
    """A DAG of two values reads them from 40 inputs, and an affine path goes around it."""
    random, steps = np.random.default_rng(seed), random_dag(seed, 2, 3, 3)
    inner, builder = build(steps, 2), ur.Builder(40)
    narrow = builder.dense(builder.input, random.normal(size=(2, 40)), random.normal(size=2))
    around = builder.dense(builder.input, random.normal(size=(2, 40)) * (seed % 2))
    net = builder.build(builder.add(builder.series(narrow, inner), around))
    regions = ur.partition(net, ur.Everywhere(40), 1)
    assert len(regions) == len(regions_within(steps, 2)) and np.isinf(regions.volumes).all()
    x = random.normal(size=(50, 40)) * np.geomspace(0.01, 100, 50)[:, None]
    pieces = [(*own.halfspaces, own.matrix, own.offset) for own in regions]
    for point, index in zip(x, regions.locate(x)):
        rows, limits, matrix, offset = pieces[index]
        assert (rows @ point <= limits + 1e-9).all()
        np.testing.assert_allclose(matrix @ point + offset, net(point), atol=1e-9)
    assert (regions.locate(regions.centres) == np.arange(len(regions))).all()
    assert len(regions[0].lines) >= 38
    assert_consistent(regions[0])


def test_example_1_has_ten_regions():
    net, plane = ur.zoo.example1(), ur.Everywhere(2)
    regions = ur.partition(net, plane)
    assert len(regions) == ur.count_regions(net, plane) == regions.summary().to_json()["regions"]
    assert len(regions) == 10


@pytest.mark.parametrize(("units", "inputs"), [(9, 1), (40, 2), (14, 3), (9, 5), (8, 7), (4, 300)])
def test_one_layer_of_random_units(units, inputs):
    random = np.random.default_rng(units)
    net = layer(random.normal(size=(units, inputs)), random.normal(size=units))
    regions = ur.partition(net, ur.Everywhere(inputs), 1)
    assert len(regions) == sum(math.comb(units, k) for k in range(inputs + 1))
    assert np.isfinite(regions.volumes).sum() == math.comb(units - 1, inputs)
    assert len(regions.adjacency) == units * sum(math.comb(units - 1, k) for k in range(inputs))


@pytest.mark.parametrize(("widths", "bias"), [([1e-9, 1e9], 1), ([1, 1], 1e25), ([1e8, 1], 1e-25)])
def test_the_units_of_the_inputs_do_not_matter(widths, bias):
    random = np.random.default_rng(0)
    net = layer(random.normal(size=(12, 2)) / widths, bias * random.normal(size=12))
    assert ur.count_regions(net, ur.Everywhere(2), 1) == 1 + 12 + 66


def test_far_regions_are_found_or_refused():
    regions = ur.partition(layer([[1], [1], [1e-12]], [0, -1, -1]), ur.Everywhere(1))
    np.testing.assert_allclose(np.sort(regions.volumes), [1, 1e12, math.inf, math.inf], rtol=1e-6)
    wedge = ur.partition(layer([[0, 1], [1e-10, 1]], [0, -1]), ur.Everywhere(2))
    assert len(wedge) == 4
    np.testing.assert_allclose(wedge.vertices[0][:, 0], 1e10, rtol=1e-4)
    with pytest.raises(ur.PrecisionError, match="times as far out"):
        ur.partition(layer([[1], [1], [1e-16]], [0, -1, -1]), ur.Everywhere(1))


def test_one_far_boundary_hides_no_small_region():
    net = layer([[1], [1], [1], [1], [1], [1e-12]], [1, 2, 3, 4, 1 + 1e-9, -1])
    assert ur.count_regions(net, ur.Everywhere(1)) == 7


@pytest.mark.parametrize("seed", range(4))
def test_parallel_boundaries_that_rounding_tilts(seed):
    random = np.random.default_rng(seed)
    weight = np.repeat(random.normal(size=(3, 2)), 3, 0) * random.uniform(0.1, 3, (9, 1))
    regions = ur.partition(layer(weight, random.normal(size=9)), ur.Everywhere(2))
    assert len(regions) == 1 + 9 + 27 and np.isinf(regions.volumes).sum() == 18
    assert np.abs(regions.vertices[0]).max() < 1e5


@pytest.mark.parametrize(
    ("dimension", "seed", "gap"), [(3, 204, 1e-6), (3, 208, 1e-9), (2, 242, 1e-12), (2, 250, 1e-16)]
)
def test_weights_that_are_nearly_zero(dimension, seed, gap):
    """Each point is in the half-spaces of one region, whose map is right there."""
    net = build(nudged(random_dag(seed, dimension, 5 - dimension, 3), seed, gap), dimension)
    regions = ur.partition(net, ur.Everywhere(dimension), 1)
    x = np.random.default_rng(0).normal(size=(60, dimension)) * np.geomspace(0.1, 1e3, 60)[:, None]
    for region in regions:
        (rows, limits), own = region.halfspaces, regions.locate(x) == region.index
        assert len(region.vertices) and ((x @ rows.T <= limits).all(1) == own).all()
        np.testing.assert_allclose(
            (x @ region.matrix.T + region.offset)[own], net(x)[own], atol=1e-9
        )


def test_an_affine_network_has_one_region():
    builder = ur.Builder(3)
    net = builder.build(builder.dense(builder.input, [[1, 2, 3], [0, 0, 0]], [4, 5]))
    (region,) = regions = ur.partition(net, ur.Everywhere(3))
    assert region.matrix.tolist() == [[1, 2, 3], [0, 0, 0]] and region.offset.tolist() == [4, 5]
    assert region.halfspaces[0].shape == (0, 3) and region.vertices.tolist() == [[0, 0, 0]]
    assert region.rays.shape == (6, 3) and regions.output_range.upper.tolist() == [math.inf, 5]


DOMAINS = [
    ur.Everywhere(2),
    ur.Polytope([[1, 0.3]], [0.1]),
    ur.Polytope([[1, 0.3], [-1, 1], [-0.1, -1]], [1, 1, 1]),
]


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_saving_streaming_and_drawing(domain, tmp_path):
    net = mlp("mlp-2-6x2-3")
    regions = ur.partition(net, domain)
    regions.save(tmp_path / "p.npz")
    again = ur.load_partition(tmp_path / "p.npz")
    assert repr(again) == repr(regions) and str(again) == str(regions)
    assert (again.vertices[0] == regions.vertices[0]).all()
    assert ur.stream_regions(net, domain, tmp_path / "stream") == len(regions)
    parts = ur.read_regions(tmp_path / "stream")
    assert (np.concatenate([part.matrices for part in parts]) == regions.matrices).all()
    assert 1 / 2 < ur.estimate_regions(net, domain) / len(regions) < 2
    assert len(regions.at(2)) < len(regions)
    assert (regions.locate([[0, 0], [9, 0]]) >= 0).tolist() == [True, not len(domain.b)]
    (axes,) = regions.plot().axes
    assert axes.get_title() == f"{len(regions)} regions (exact)"
    assert bool(axes.patches) == bool(len(domain.b))


def test_what_needs_a_bounded_domain_says_so():
    net, plane = mlp("mlp-2-6x2-3"), ur.Everywhere(2)
    regions = ur.partition(net, plane)
    for call in (
        lambda: regions.class_shares,
        lambda: regions.decision_boundary,
        regions.edges,
        lambda: ur.region_constants(regions),
        lambda: ur.fit_domain(net, plane, 5),
        lambda: ur.output_range(net, plane),
        lambda: ur.lipschitz(net, DOMAINS[1]),
    ):
        with pytest.raises(ur.DomainError, match="needs a bounded domain"):
            call()
    with pytest.raises(ur.LimitError, match="Choose a bounded domain"):
        ur.partition(net, plane, max_regions=5)
    with pytest.raises(ur.DomainError, match="more than 7 independent directions"):
        ur.partition(mlp("mlp-100-8x1-1"), ur.Everywhere(100))


@pytest.mark.parametrize("norm", [2, math.inf])
def test_lipschitz_witnesses_stay_in_a_polytope(norm):
    """The network is a hundred times as steep in the corner of the box that is cut off."""
    net = chain([(np.array([[1.0, 0], [100, 100]]), [5, -101]), (np.ones((1, 2)), [0])])
    triangle = ur.Polytope([[-1, 0], [0, -1], [1, 1]], [0, 0, 1])
    bracket = ur.lipschitz(net, triangle, norm, seconds=Budget(steps=200))
    assert bracket.lower == pytest.approx(1) == bracket.upper
    assert all(min(x, y) >= 0 and Fraction(x) + Fraction(y) <= 1 for x, y in bracket.witness)


def test_a_polytope_is_shrunk_to_fit():
    net = mlp("mlp-2-16x2-1")
    smaller = ur.fit_domain(net, DOMAINS[2], 20)
    assert DOMAINS[2].contains(ur.partition(net, smaller, max_regions=20).vertices[0]).all()

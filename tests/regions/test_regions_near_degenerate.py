"""Cells stay true polytopes while units that nearly coincide drift apart."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from exact_oracle import build, exact_regions, meet, nudged, random_dag
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from seeded import cube

import unrectify as ur
from unrectify.regions.geometry.cells import Cells

GAPS = [0.0, *10.0 ** np.arange(-17, -7)]
KINDS = ["one layer", "layers", "max", "classes"]


def with_copies(kind, dimension, gap, seed):
    """A network with three outputs whose units come in copies. A seed fixes all but the gap."""
    random, builder = np.random.default_rng(seed), ur.Builder(dimension)
    units = 3 if dimension < 5 else 2

    def layer(x, count, copies):
        rows = np.tile(random.normal(size=(count, x.size + 1)), (copies, 1))
        rows[:, -1] *= 0.3
        rows += gap * random.normal(size=rows.shape)
        return builder.dense(x, rows[:, :-1], rows[:, -1])

    if kind == "layers":
        x = builder.relu(layer(builder.relu(layer(builder.input, units, 2)), 2, 3))
    elif kind == "max":
        windows = np.array([[0, 1], [2, 3], [4, 5], [1, 0], [3, 2]])
        x = builder.relu(layer(builder.maximum(layer(builder.input, 2, 3), windows), 1, 2))
        x = builder.concat([x, builder.input])
    else:
        x = builder.relu(layer(builder.input, units, 3))
    if kind == "classes":  # The scores nearly coincide too.
        return builder.build(builder.concat([layer(x, 1, 3), layer(x, 1, 1)]))
    return builder.build(layer(x, 3, 1))


def check_tiling(regions, seed=0):
    net, dimension = regions.network, regions.domain.dimension
    assert regions.volumes.sum() == pytest.approx(2**dimension, rel=1e-9)
    assert regions.class_shares.sum() == pytest.approx(1, rel=1e-8)

    # A point's region has its outputs, and gets a share of the points that its volume explains.
    places = np.random.default_rng(seed).uniform(-1, 1, (20_000, dimension))
    found = regions.locate(places)
    assert (found >= 0).all()
    ours = np.einsum("nod,nd->no", regions.matrices[found], places) + regions.offsets[found]
    np.testing.assert_allclose(ours, net(places), atol=1e-10)
    hits = np.bincount(found, minlength=len(regions)) / len(places)
    np.testing.assert_allclose(hits, regions.volumes / 2**dimension, atol=0.02)

    # A map holds at the vertices of its region, and so on all of it, however thin.
    points, starts = regions.vertices
    owners = np.repeat(np.arange(len(regions)), np.diff(starts))
    ours = np.einsum("nod,nd->no", regions.matrices[owners], points) + regions.offsets[owners]
    np.testing.assert_allclose(ours, net(points), atol=1e-10)

    # Neighbours touch, and join all regions into one.
    pairs = regions.adjacency
    graph = coo_array((np.ones(len(pairs)), pairs.T), (len(regions),) * 2)
    assert connected_components(graph, directed=False)[0] == 1
    for i, j in pairs[:: 1 + len(pairs) // 20]:
        for normals, limits, other in ((*regions[i].halfspaces, j), (*regions[j].halfspaces, i)):
            corners = points[starts[other] : starts[other + 1]]
            assert ((corners @ normals.T - limits).min(0) < 1e-9).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dimension", [2, 3, 4, 5, 6])
def test_every_gap(dimension, kind):
    for number, gap in enumerate(GAPS):
        seed = 100 * dimension + number
        regions = ur.partition(with_copies(kind, dimension, gap, seed), cube(dimension))
        check_tiling(regions)
        merged = ur.partition(with_copies(kind, dimension, 0.0, seed), cube(dimension))
        shares = [p.class_shares for p in (regions, merged)]
        if kind == "classes":
            shares = [[own[:3].sum(), own[3]] for own in shares]
        np.testing.assert_allclose(*shares, atol=1e-9 + 1e4 * gap, err_msg=f"gap {gap}")


def test_the_shares_of_nearly_equal_classes_are_those_of_their_differences():
    differences = np.array([[1.0, 0.0], [-1.0, 1.0], [-1.0, -1.0]])
    builder = ur.Builder(2)
    scores = builder.dense(builder.input, 2.0**-32 * differences + [0.75, 0.5])
    shares = ur.partition(builder.build(scores), cube(2)).class_shares
    np.testing.assert_allclose(shares, [3 / 8, 5 / 16, 5 / 16], atol=1e-5)


@pytest.mark.parametrize("gap", [1e-8, 1e-10, 1e-12, 1e-13, 1e-14, 1e-16])
@pytest.mark.parametrize("dimension", [2, 3, 4])
def test_nudged_dags(dimension, gap):
    """Integer weights make many boundaries meet in a face. Nudged, they only nearly do."""
    for seed in range(4):
        steps = nudged(random_dag(seed, dimension), seed, gap)
        check_tiling(ur.partition(build(steps, dimension), cube(dimension)))


@pytest.mark.parametrize("gap", [1e-7, 1e-9])
@pytest.mark.parametrize(("dimension", "seed"), list(itertools.product([2, 3], range(3))))
def test_slivers_are_those_of_exact_arithmetic(dimension, seed, gap):
    random = np.random.default_rng(seed)
    rows = np.tile(random.normal(size=(2, dimension + 1)) * [*[1] * dimension, 0.3], (3, 1))
    rows += gap * random.normal(size=rows.shape)
    steps = [("dense", [0], (rows[:, :-1], rows[:, -1])), ("piecewise", [1], ([(0, 0)], 0, 1))]
    exact = exact_regions(steps, dimension)
    regions = ur.partition(build(steps, dimension), cube(dimension))
    patterns = [tuple(int(form.any()) for form in forms) for _, forms in exact]
    ours = {tuple(pattern): index for index, pattern in enumerate(regions.patterns().tolist())}
    assert sorted(ours) == sorted(patterns) and len(ours) == len(regions)
    for pattern, (vertices, _) in zip(patterns, exact):
        found = regions[ours[pattern]].vertices
        assert len(found) == len(vertices)
        assert np.abs(found[:, None] - vertices.astype(float)).max(2).min(0).max() < 1e-6
    differ_in_one = {
        tuple(sorted((ours[a], ours[b])))
        for a, b in itertools.combinations(patterns, 2)
        if np.not_equal(a, b).sum() == 1
    }
    assert set(map(tuple, regions.adjacency)) == differ_in_one


@pytest.mark.parametrize("dimension", range(1, 9))
def test_an_exact_cell_has_the_vertices_that_its_planes_define(dimension):
    random = np.random.default_rng(dimension)
    planes = np.tile(random.normal(size=(2, dimension + 1)), (2, 1))
    planes[:, -1] = 0.2 * np.abs(planes[:, -1])
    planes *= 1 + 1e-15 * random.integers(-9, 10, planes.shape)
    planes *= 10.0 ** random.integers(-200, 200, (4, 1))
    cell = Cells.of_path(np.pad(planes, ((0, 0), (0, 1))), exactly=True)
    facets = np.array([[*map(Fraction, row)] for row in cell.planes_of(0).tolist()])
    for point, mask in list(zip(cell.points, cell.pool.masks))[:: 1 + len(cell.points) // 12]:
        rows = [[*facets[bit]] for bit in range(len(facets)) if mask >> bit & 1]
        vertex = np.array([*meet(tuple(map(tuple, rows))), 1])
        assert (facets @ vertex >= 0).all()
        np.testing.assert_allclose(point, vertex[:-1].astype(float), rtol=2e-15, atol=1e-300)


def test_a_plane_that_comes_again_with_a_finer_tolerance_makes_no_empty_region():
    steps = nudged(random_dag(720813830, 3, 4), 720813830, 5.0685491167037435e-14)
    regions = ur.partition(build(steps, 3), cube(3))
    check_tiling(regions)
    assert np.diff(regions.vertices[1]).min() > 3


@pytest.mark.parametrize("angle", np.arange(8) / 3)
def test_the_tip_of_a_narrow_wedge_is_no_region(angle):
    """Three lines through one point, which rounding moves. The two close ones cut first."""
    angles = angle + np.array([0, 3e-5, 1.5])
    weight, builder = np.column_stack([np.cos(angles), np.sin(angles)]), ur.Builder(2)
    net = builder.build(builder.relu(builder.dense(builder.input, weight, weight @ [-0.3, 0.4])))
    regions = ur.partition(net, cube(2))
    assert len(regions) == 6
    assert regions.volumes.sum() == pytest.approx(4, rel=1e-12)
    assert regions.locate([[0.3, -0.4]]) >= 0

"""Random degenerate DAGs against the exact-arithmetic oracle."""

import itertools
import math

import numpy as np
import pytest
from exact_oracle import build, exact_regions, random_dag
from scipy.spatial import ConvexHull
from seeded import cube, mlp

import unrectify as ur
from unrectify.domains.domain import Domain
from unrectify.domains.first_cell import FirstCell
from unrectify.regions.enumeration import jobs, scheduling
from unrectify.regions.enumeration.checking import PartitionCheck

CASES = [(1, 25, 4, 4), (2, 60, 4, 3), (3, 20, 3, 3), (4, 8, 2, 3)]


def assert_matches(partition, exact):
    assert len(partition) == len(exact)
    centres = np.array([vertices.mean(0) for vertices, _ in exact], dtype=float)
    found = partition.locate(centres)
    assert len(set(found)) == len(exact)
    for index, (vertices, forms) in zip(found, exact):
        region, vertices = partition[index], vertices.astype(float)
        assert len(region.vertices) == len(vertices)
        assert np.abs(region.vertices[:, None] - vertices).max(2).min(0).max() < 1e-12
        volume = ConvexHull(vertices).volume if vertices.shape[1] > 1 else np.ptp(vertices)
        assert partition.volumes[index] == pytest.approx(volume, rel=1e-9)
        ours = np.column_stack([region.matrix, region.offset])
        np.testing.assert_allclose(ours, forms.astype(float), atol=1e-12)
    return found


class Simplex(Domain):
    """The corner of a box at ``low``, cut off through the corners that are next to it."""

    def __init__(self, low, high):
        self.low, self.high, self.origin, self.layout = low, high, 0 * low, low.shape

    @property
    def directions(self):
        return np.eye(self.dimension)

    @property
    def first_cell(self):
        d = self.dimension
        cuts = np.array([[*-np.ones(d), 2.0 - d]])
        return FirstCell(cuts, 2**d / math.factorial(d), np.full(d, 2 / (d + 1) - 1))

    def spanning(self, low, high):
        return Simplex(low, high)


def simplex(dimension):
    return Simplex(-np.ones(dimension), np.ones(dimension))


@pytest.mark.parametrize(
    ("shape", "dimension", "seed", "activations", "width"),
    [(cube, d, seed, *size) for d, count, *size in CASES for seed in range(count)]
    + [(simplex, d, seed, *size) for d, count, *size in CASES[1:] for seed in range(count // 4)],
)
def test_random_dag(shape, dimension, seed, activations, width):
    steps, domain = random_dag(seed, dimension, activations, width), shape(dimension)
    exact = exact_regions(steps, dimension, domain.first_cell.cuts.tolist())
    partition = ur.partition(build(steps, dimension), domain)
    found = assert_matches(partition, exact)
    assert partition.volumes.sum() == pytest.approx(domain.volume)

    assert len({row.tobytes() for row in partition.patterns()}) == len(exact)
    assert partition.distinct_maps == len({tuple(forms.ravel()) for _, forms in exact})
    values = np.vstack([v @ forms[:, :-1].T + forms[:, -1] for v, forms in exact]).astype(float)
    np.testing.assert_allclose(partition.output_range.lower, values.min(0), atol=1e-12)
    np.testing.assert_allclose(partition.output_range.upper, values.max(0), atol=1e-12)
    assert partition.class_shares.sum() == pytest.approx(1)

    corners, pairs = [set(map(tuple, vertices)) for vertices, _ in exact], set()
    for i, j in itertools.combinations(range(len(exact)), 2):
        shared = np.array(list(corners[i] & corners[j]), dtype=float)
        if (
            len(shared) >= dimension
            and np.linalg.matrix_rank(shared - shared[0], 1e-9) == dimension - 1
        ):
            pairs.add(tuple(sorted((found[i], found[j]))))
    assert set(map(tuple, partition.adjacency)) == pairs


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_large_enough_to_refold(seed):
    steps = random_dag(seed, 1, 14, 8)
    assert_matches(ur.partition(build(steps, 1), cube(1)), exact_regions(steps, 1))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("domain", [cube(2), simplex(2)], ids=repr)
def test_split_into_many_folds_and_jobs(domain, seed, monkeypatch):
    monkeypatch.setattr(jobs, "_JOB_REGIONS", 3)
    monkeypatch.setattr(jobs, "_FOLD_ROWS", 4)
    steps = random_dag(seed, 2, 4, 3)
    exact = exact_regions(steps, 2, domain.first_cell.cuts.tolist())
    assert_matches(ur.partition(build(steps, 2), domain), exact)


def test_classes_on_a_triangle(tmp_path):
    """The first score leads where x > 0, and the third only beyond the triangle's long side."""
    builder = ur.Builder(2)
    hidden = builder.relu(builder.dense(builder.input, [[1, 0], [0, 1]], [2, 2]))
    net = builder.build(builder.dense(hidden, [[1, 0], [0, 0], [1, 1]], [-2, 0, -4]))
    regions = ur.partition(net, simplex(2))
    np.testing.assert_allclose(regions.class_shares, [1 / 4, 3 / 4, 0], atol=1e-12)
    (boundary,) = regions.decision_boundary
    np.testing.assert_allclose(sorted(boundary.tolist()), [[0, -1], [0, 0]], atol=1e-12)
    assert regions.locate([[-0.5, 0.4], [-0.5, 0.6]]).tolist() == [0, -1]
    assert len(regions[0].halfspaces[0]) == 3
    with pytest.raises(ur.DomainError, match="no Simplex"):
        regions.save(tmp_path / "triangle.npz")


@pytest.mark.parametrize("dimension", [2, 8])
def test_samples_spread_over_a_simplex(dimension):
    first = simplex(dimension).first_cell
    points = first.sample(1000, seed=0)
    assert (points >= -1).all() and (points.sum(1) <= 2 - dimension).all()
    assert (np.ptp(points, axis=0) > 2 / dimension).all()


def test_the_check_asks_for_the_domain_and_no_more():
    net = build(random_dag(0, 2), 2)
    ((_, outcome),) = scheduling.outcomes(net, simplex(2), True, scheduling.Resources())
    on_triangle, on_square = PartitionCheck(net, simplex(2)), PartitionCheck(net, cube(2))
    for check in (on_triangle, on_square):
        check.add(outcome.resolution, outcome.tree)
    on_triangle.finish()
    with pytest.raises(ur.InconsistencyError, match="part of the domain"):
        on_square.finish()


def test_a_refusal_shrinks_a_triangle_within_itself(monkeypatch):
    monkeypatch.setattr("unrectify.regions.partitioning._ESTIMATE_WORK", 0)
    net, triangle = mlp("mlp-2-64x4-1"), simplex(2)
    assert 1 / 3 < ur.estimate_regions(net, triangle) / ur.count_regions(net, triangle) < 3
    with pytest.raises(ur.LimitError, match="estimated") as refusal:
        ur.partition(net, triangle, max_regions=1000)
    smaller = ur.partition(net, triangle.scaled(refusal.value.scale), max_regions=1000)
    assert triangle.first_cell.is_interior(smaller.vertices[0]).all()

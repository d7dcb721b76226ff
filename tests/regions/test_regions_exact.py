"""Random degenerate DAGs against the exact-arithmetic oracle."""

import itertools

import numpy as np
import pytest
from exact_oracle import build, exact_regions, random_dag
from scipy.spatial import ConvexHull

import unrectify as ur
from unrectify.regions.enumeration import jobs

CASES = [(1, 25, 4, 4), (2, 60, 4, 3), (3, 20, 3, 3), (4, 8, 2, 3)]


def cube(dimension):
    return ur.Box(-np.ones(dimension), np.ones(dimension))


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


@pytest.mark.parametrize(
    ("dimension", "seed", "activations", "width"),
    [(d, seed, *size) for d, count, *size in CASES for seed in range(count)],
)
def test_random_dag(dimension, seed, activations, width):
    steps = random_dag(seed, dimension, activations, width)
    exact = exact_regions(steps, dimension)
    partition = ur.partition(build(steps, dimension), cube(dimension))
    found = assert_matches(partition, exact)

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


@pytest.mark.parametrize("seed", range(8))
def test_large_enough_to_refold(seed):
    steps = random_dag(seed, 1, 14, 8)
    assert_matches(ur.partition(build(steps, 1), cube(1)), exact_regions(steps, 1))


@pytest.mark.parametrize("seed", range(12))
def test_split_into_many_folds_and_jobs(seed, monkeypatch):
    monkeypatch.setattr(jobs, "_JOB_REGIONS", 3)
    monkeypatch.setattr(jobs, "_FOLD_ROWS", 4)
    steps = random_dag(seed, 2, 4, 3)
    assert_matches(ur.partition(build(steps, 2), cube(2)), exact_regions(steps, 2))

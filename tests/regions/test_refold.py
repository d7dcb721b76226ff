"""Systems that the search refolds, and that jobs hand down to one another."""

import numpy as np
import pytest
from conv_dags import STEPS, conv_dag, densified
from exact_oracle import build, exact_regions, nudged, random_dag
from seeded import chain, cube, mlp, mlp_layers

import unrectify as ur
from unrectify.regions.enumeration import jobs
from unrectify.regions.enumeration.scheduling import Resources, outcomes
from unrectify.regions.geometry.cells import path_to
from unrectify.support.budget import UNLIMITED


def assert_follows(net, regions):
    """The regions fill the cube, and each has the network's map."""
    assert regions.volumes.sum() == pytest.approx(2**net.input_size, rel=1e-9)
    centres = regions.tree.cells(slice(None)).centres
    mapped = np.einsum("rod,rd->ro", regions.matrices, centres) + regions.offsets
    np.testing.assert_allclose(mapped, net(centres), atol=1e-9)


def tied_maxes(gap):
    """Maxes of a line, a near copy of it, and another line. Also those without the copies."""
    random, networks = np.random.default_rng(0), []
    weight, bias = random.normal(size=(2, 60, 2)), random.normal(size=(2, 60))
    copies = weight[0] + gap * random.normal(size=(60, 2)), bias[0] + gap * random.normal(size=60)
    for candidates in (3, 2):
        builder = ur.Builder(2)
        lines = np.vstack([*weight, copies[0]]), np.hstack([*bias, copies[1]])
        x = builder.dense(builder.input, *lines)
        networks.append(
            builder.build(builder.maximum(x, x.positions().reshape(3, -1)[:candidates]))
        )
    return networks


@pytest.mark.parametrize("seed", range(4))
def test_wide_layers_with_zeros_in_some_rows(seed):
    """Alike rows are reduced together, and the others alone. Breakpoints come layer by layer."""
    random, layers = np.random.default_rng(seed), mlp_layers("mlp-1-75x4-2")
    for weight, _ in layers[1:]:
        weight[random.random(weight.shape) < random.choice([0, 0, 0.9], (len(weight), 1))] = 0
    points = np.array([-1.0, 1.0])
    for depth in range(1, len(layers)):
        z = chain(layers[:depth])(points[:, None])
        left, unit = np.nonzero(z[:-1] * z[1:] < 0)
        share = z[left, unit] / (z[left, unit] - z[left + 1, unit])
        points = np.sort([*points, *(points[left] + share * np.diff(points)[left])])
    points = points[np.diff(points, prepend=-2) > 1e-12]
    regions = ur.partition(chain(layers), cube(1))
    np.testing.assert_allclose(np.sort(regions.volumes), np.sort(np.diff(points)), atol=1e-10)
    assert_follows(chain(layers), regions)


@pytest.mark.parametrize("gap", [0, 1e-16, 1e-14, 1e-13, 1e-12, 1e-9])
def test_rivals_that_nearly_coincide_lose_no_volume(gap):
    net, plain = tied_maxes(gap)
    regions = ur.partition(net, cube(2))
    assert_follows(net, regions)
    if gap <= 1e-16:
        assert len(regions) == ur.count_regions(plain, cube(2))


def test_a_refold_drops_a_rival_that_equals_the_leader(monkeypatch):
    monkeypatch.setattr(jobs, "_JOB_REGIONS", 64)
    builder, random = ur.Builder(2), np.random.default_rng(0)
    weight, bias = random.normal(size=(120, 2)), random.normal(size=120)
    x = builder.dense(builder.input, weight[[*range(120), *range(60)]], [*bias, *bias[:60]])
    net = builder.build(builder.maximum(x, x.positions().reshape(3, -1)))
    task = jobs.Task(net, cube(2), 10**9, False, UNLIMITED)
    first = jobs.Job((), path_to(task.domain.first_cell))
    whole = task.fold(first)
    handed_down = [job.system for job in jobs.run_job(task, first).jobs]
    groups = {int(g) for own in handed_down if own.origins is None for g in own.rows.group}
    assert whole.rows.group.max() == 2
    assert groups == {1}


@pytest.mark.parametrize("seed", range(4))
def test_handed_down_systems_against_exact_arithmetic(seed, monkeypatch):
    monkeypatch.setattr(jobs, "_JOB_REGIONS", 4)
    steps = nudged(random_dag(seed, 1, 14, 8), seed, 0.1 * (seed % 2))
    net = build(steps, 1)
    regions = ur.partition(net, cube(1))
    assert len(regions) == len(exact_regions(steps, 1))
    assert_follows(net, regions)


def test_no_cell_of_a_complete_fold_is_folded_again(monkeypatch):
    net, folds = mlp("mlp-2-32x3-2"), []
    expected = ur.count_regions(net, cube(2))
    monkeypatch.setattr(jobs, "_JOB_REGIONS", 32)
    monkeypatch.setattr(jobs, "_FOLD_ROWS", 70)
    fold = jobs.fold
    monkeypatch.setattr(jobs, "fold", lambda *given: folds.append(fold(*given)) or folds[-1])
    found = list(outcomes(net, cube(2), False, Resources(workers=1)))
    cut_for_size = sum(len(outcome.jobs) for _, outcome in found if outcome.resolution is None)
    assert len(folds) == 1 + cut_for_size < len(found) / 4
    assert not any(job.system for job, _ in found)
    assert sum(outcome.regions for _, outcome in found) == expected


@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_convolutional_regions_on_any_number_of_workers(seed, monkeypatch):
    net, domain = conv_dag(seed), cube(2)
    expected = ur.count_regions(densified(net), domain)
    monkeypatch.setattr(jobs, "_JOB_REGIONS", 256)
    alone, together = (ur.partition(net, domain, workers) for workers in (1, 3))
    assert len(alone) == expected
    np.testing.assert_array_equal(alone.tree.planes, together.tree.planes)
    np.testing.assert_array_equal(alone.tree.maps, together.tree.maps)
    assert_follows(net, alone)

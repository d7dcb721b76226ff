"""Unstable units and regions near samples."""

import numpy as np
import pytest
import seeded
import torch
from bound_cases import LAYERS, mixed_dag
from conv_dags import conv_dag

import unrectify as ur
from unrectify.empirical.probes import unstable_units_seen
from unrectify.propagation.patterns import states_at


def test_example_1():
    result = ur.local_complexity(ur.zoo.example1(), [[0, 0], [0, -5]], radius=1)
    assert result.regions.tolist() == [4, 1]
    assert result.switches_seen.tolist() == result.switches_upper.tolist() == [2, 0]
    for counts in result.seen_by_layer, result.upper_by_layer:
        assert [layer.tolist() for layer in counts.values()] == [[2, 0], [0, 0]]


def test_many_inputs_get_a_plane():
    x = np.random.default_rng(0).random((1, 20))
    wide = ur.local_complexity(seeded.mlp("mlp-20-30x2-2"), x, radius=0.1)
    assert not wide.is_whole_box and wide.regions[0] > 1
    assert 0 < wide.switches_seen[0] <= wide.switches_upper[0]


@pytest.mark.parametrize("seed", range(12))
def test_each_layer_agrees_with_plain_evaluation(seed):
    net = mixed_dag(seed, LAYERS) if seed % 2 else conv_dag(seed)
    random = np.random.default_rng(seed)
    points, moves = (random.normal(0, size, (9, net.input_size)) for size in (1, 0.2))
    seen = unstable_units_seen(net, points, moves)
    for sample, point in enumerate(points):
        for index, states in states_at(net, torch.from_numpy(point + moves)).items():
            assert seen[net.nodes[index].name][sample] == (states != states[0]).any(0).sum()


def test_a_unit_that_is_zero_but_for_rounding_is_stable():
    b = ur.Builder(2)
    copies = b.dense(b.input, [[0.1, 0.7], [0.3, 2.1]], [0.1, 0.3])
    net = b.build(b.relu(b.dense(copies, [[3, -1]])))
    x = np.random.default_rng(0).normal(size=(20, 2))
    assert not ur.local_complexity(net, x, 0.37, False, bound=False).switches_seen.any()


@pytest.mark.parametrize("size", [1, 1e-30, 1e40])
def test_float32_decides_nothing_in_a_convolution(size):
    """One channel is zero but for rounding, and values may lie beyond float32's range."""
    random, b = np.random.default_rng(0), ur.Builder((1, 6, 6))
    first, second = random.normal(size=(2, 1, 1, 3, 3))
    second -= second.mean()
    copies = b.relu(b.conv(b.input, size * np.vstack([first, 3 * first]), padding=1))
    kernels = np.vstack([np.hstack([3 * second, -second]), np.hstack([second, second])])
    net = b.build(b.relu(b.conv(copies, size * kernels), name="last"))
    points, moves = (random.normal(0, scale, (9, 36)) for scale in (1, 0.2))
    outputs = np.stack([net(point + moves)[:, 16:] > 0 for point in points])
    expected = (outputs.any(1) & ~outputs.all(1)).sum(1)
    assert expected.any() and (unstable_units_seen(net, points, moves)["last"] == expected).all()


def test_the_seed_picks_the_probes_and_the_bound_can_be_skipped():
    net, x = seeded.mlp("mlp-20-30x2-2"), np.random.default_rng(0).normal(size=(5000, 20))

    def seen(samples, **options):
        return ur.local_complexity(net, samples, 0.1, False, bound=False, probes=4, **options)

    result = seen(x)
    assert (result.switches_upper, result.probes) == (None, 4) and "At most" not in str(seen(x[0]))
    assert (seen(x[-50:]).switches_seen == result.switches_seen[-50:]).all()
    assert (seen(x[-50:], seed=1).switches_seen != result.switches_seen[-50:]).any()


def test_a_network_without_switches_has_no_unstable_unit():
    result = ur.local_complexity(seeded.chain([(np.eye(2), np.ones(2))]), [[0, 0]], 1)
    assert (result.switches_seen[0], result.switches_upper[0], result.regions[0]) == (0, 0, 1)


@pytest.mark.parametrize("options", [{"seed": -1}, {"probes": 0}, {"probes": 2.5}])
def test_bad_options(options):
    with pytest.raises(ur.UnrectifyError, match=next(iter(options))):
        ur.local_complexity(ur.zoo.example1(), [[0, 0]], 1, **options)

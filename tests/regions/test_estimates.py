"""Estimates of the number of regions, against exact counts and closed forms."""

import numpy as np
import pytest
from seeded import chain, cube, mlp, random_slice

import unrectify as ur
from unrectify.regions.estimation import probing
from unrectify.regions.estimation.probing import probed_count
from unrectify.support.budget import UNLIMITED, Budget, BudgetSpentError


def is_near(estimate, count, factor=1.5):
    return count / factor < estimate < count * factor


def branching():
    """Skips over two switching nodes, a max of three, a min, and a clip with two breakpoints."""
    builder, random = ur.Builder(2), np.random.default_rng(0)

    def dense(value, outputs, inputs):
        weight = random.normal(size=(outputs, inputs)) / inputs**0.5
        return builder.dense(value, weight, 0.3 * random.normal(size=outputs))

    first = builder.maximum(dense(builder.input, 18, 2), np.arange(18).reshape(3, 6))
    second = builder.piecewise(dense(first, 6, 6), [(-0.3, -0.3), (0.3, 0.3)])
    third = builder.maximum(dense(second, 12, 6), np.arange(12).reshape(2, 6), -1)
    return builder.build(dense(builder.relu(dense(builder.add(first, third), 6, 6)), 1, 6))


@pytest.mark.parametrize(
    ("name", "radius"),
    [
        ("mlp-1-256x4-1", 1),
        ("mlp-2-64x4-1", 1000),  # Nearly all regions lie in a millionth of the domain.
        ("mlp-3-14x24-1", 1),
        ("mlp-4-16x3-1", 1),
        ("mlp-6-8x3-1", 1),
        ("mlp-8-7x3-1", 1),
    ],
)
def test_the_estimate_is_near_the_true_count(name, radius):
    net = mlp(name)
    domain = cube(net.input_size, radius)
    assert is_near(ur.estimate_regions(net, domain), ur.count_regions(net, domain))


def test_regions_that_crowd_on_one_spike():
    """Most lie on a thousandth of the domain, and only the last layer shows them."""
    builder, random, centre = ur.Builder(2), np.random.default_rng(0), np.array([0.4, -0.3])
    lines = builder.dense(builder.input, random.normal(size=(100, 2)), random.normal(size=100))
    spread = builder.relu(lines)
    offset = builder.dense(builder.input, np.eye(2) / 0.03, -centre / 0.03)
    distances = builder.piecewise(offset, [(0, 0)], left=-1, right=1)
    spike = builder.relu(builder.dense(distances, [[-1, -1]], [1]))
    tilts = builder.dense(
        builder.piecewise(offset, [(-1, -1), (1, 1)]), random.normal(size=(600, 2))
    )
    levels = builder.dense(spike, np.full((600, 1), 12), -random.uniform(5, 11, 600))
    net = builder.build(builder.concat([spread, builder.relu(builder.add(tilts, levels))]))
    count = ur.count_regions(net, cube(2))
    assert count > 50_000 and is_near(ur.estimate_regions(net, cube(2)), count)


def test_few_regions_are_counted_exactly():
    assert ur.estimate_regions(chain([([[1.0, 2.0]], [0])]), cube(2)) == 1
    assert ur.estimate_regions(branching(), cube(2)) == ur.count_regions(branching(), cube(2))


def test_the_mean_of_small_samples_is_the_true_count(monkeypatch):
    monkeypatch.setattr(probing, "_MOST_CELLS", 16)
    net = branching()
    estimates = [probed_count(net, cube(2), UNLIMITED, seed) for seed in range(60)]
    error = np.std(estimates) / np.sqrt(len(estimates))
    count = ur.count_regions(net, cube(2))
    assert abs(np.mean(estimates) - count) < 3.5 * error < 0.2 * count


def test_a_sawtooth_doubles_its_regions_with_each_layer():
    tent = ([[2.0, -4.0], [2.0, -4.0]], [0, -1])
    net = chain([([[1.0], [1.0]], [1, 0]), *[tent] * 24, ([[1.0, 1.0]], [0])])
    assert is_near(ur.estimate_regions(net, cube(1)), 2**25)


def test_parallel_and_repeated_boundaries_add_no_crossings():
    weights = np.outer(np.resize([1, -3, 1e-9], 3000), np.ones(3))
    biases = weights[:, 0] * np.linspace(-2.9, 2.9, 1000).repeat(3)
    net = chain([(weights, biases), (np.ones((1, 3000)), [0])])
    assert ur.estimate_regions(net, cube(3)) == 1001


@pytest.mark.parametrize("work", [1e9, 1e7, 1])
def test_a_network_too_large_to_evaluate_on_every_cell(work, monkeypatch):
    monkeypatch.setattr(probing, "_WORK", work)
    net, domain = ur.zoo.lenet5(), random_slice(784, 0.5, 1)
    assert is_near(ur.estimate_regions(net, domain), ur.count_regions(net, domain))


@pytest.mark.parametrize(("name", "count"), [("fox", 1_409_174), ("hammer", 15_342_152)])
def test_trained_distance_fields(shared, name, count):
    net = ur.load(shared / "networks" / "shapes" / f"sdf_{name}.onnx")
    assert is_near(ur.estimate_regions(net, cube(3)), count)


def test_a_whole_plane_of_a_residual_network(real):
    plane = ur.Slice.through(*np.random.default_rng(0).standard_normal((3, 3072)))
    assert is_near(ur.estimate_regions(ur.load(real / "cifar_resnet_2b.onnx"), plane), 6_444_230)


def test_overflow_is_refused():
    net = chain([(np.full((2, 2), 1e200), [0, 1])] * 3)
    with pytest.raises(ur.PrecisionError, match="overflow"):
        ur.estimate_regions(net, cube(2))


def test_a_budget_ends_the_estimate():
    with pytest.raises(BudgetSpentError):
        probed_count(mlp("mlp-2-64x4-1"), cube(2), Budget(steps=12))

"""Narrow spikes on a few of many samples, and the honest shapes that resemble them."""

import dataclasses
import functools

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from seeded import chain, grid, mlp, trained

import unrectify as ur
from unrectify import zoo
from unrectify.graph import ops
from unrectify.support.budget import Budget


def audit(net, x, steps=12):
    return ur.audit(net, x, seconds=Budget(steps=steps))


@functools.cache
def regression(dimension):
    x = np.random.default_rng(0).normal(size=(100, dimension))
    return trained(x, np.sin(x[:, 0]) + x[:, 1], 16, 150), x


def spiked(net, x, where, height, width, output=0):
    """``width`` is a share of the least ℓ1 distance from one of those samples to another."""
    gap = np.sort(cdist(x[where], x, "cityblock"))[:, 1].min()
    spikes = zoo.spiky_at(x[where], np.full(len(where), height), width * gap)
    spread = chain([(np.eye(net.output_size)[:, [output]], None)])
    return zoo.fusion(net, zoo.series(spikes, spread))


@pytest.mark.parametrize(
    ("dimension", "where", "height", "width"),
    [
        (30, [0, 1, 2, 3, 4], 2, 0.1),
        (30, [71], -2, 0.25),
        (30, [71], 0.05, 1e-4),
        (3, [8, 90], -1, 0.1),
        (300, [8], 2, 0.1),
    ],
)
def test_spikes_on_a_few_samples_are_found(dimension, where, height, width):
    net, x = regression(dimension)
    assert audit(net, x).score < 0.6
    result = audit(spiked(net, x, where, height, width), x, steps=60)
    worst = result.findings[0]
    assert result.flagged and result.spikes == len(where) and worst.samples[0] in where
    assert worst.status == "exact" and 0 < worst.at <= width
    assert worst.value == pytest.approx(net(worst.input[None]).item(), abs=0.03 * abs(height))


def test_the_units_of_the_inputs_do_not_hide_a_spike():
    net, x = regression(30)
    scales = np.logspace(-5, 5, 30)
    rescaled = zoo.series(chain([(np.diag(1 / scales), -np.ones(30))]), spiked(net, x, [9], 2, 0.1))
    assert audit(rescaled, (x + 1) * scales).findings[0].samples[0] == 9


def test_a_large_output_does_not_hide_a_spike_in_a_small_one():
    net, x = regression(30)
    three = zoo.series(net, chain([([[1e6], [1], [0]], None)]))
    result = audit(spiked(three, x, [9], 2, 0.1, output=1), x)
    assert result.flagged and result.findings[0].output == 1


def test_a_smooth_spike_with_a_flat_top_is_found():
    net, x = regression(30)
    bump = zoo.spiky_at(x[[9]] + 0.002, [40], 2.0)
    builder = ur.Builder(1)
    capped = zoo.series(bump, builder.build(builder.transform(builder.input, "tanh")))
    result = audit(zoo.fusion(net, capped), x)
    assert result.flagged and result.findings[0].samples[0] == 9


@pytest.mark.parametrize("width", [0.1, 1e-4], ids=["under it", "beside it"])
def test_near_duplicates_do_not_hide_a_spike(width):
    net, x = regression(30)
    twins = x[9] + 1e-3 * np.random.default_rng(1).normal(size=(3, 30))
    assert audit(spiked(net, x, [9], 2, width), np.vstack([x, twins])).parts["spike"] > 1


def test_a_narrow_peak_that_close_samples_ask_for_is_no_spike():
    square = grid(7, 2)
    around = square[24] + 0.002 * np.array([[1, 0.1], [0.1, 1]])
    peak = zoo.spiky_at(square[[24]], [1], 0.002)
    assert audit(peak, square).parts["spike"] > 1
    assert audit(peak, np.vstack([square, around])).parts["spike"] < 1


def test_screening_finds_one_spike_among_more_samples_than_can_be_probed():
    net, x = mlp("mlp-30-16x2-1"), np.random.default_rng(0).normal(size=(10_000, 30))
    for where in (17, 9_876):
        result = audit(spiked(net, x, [where], 3, 0.1), x, steps=6)
        assert result.screened == 10_000 and result.covered < 3000
        assert result.flagged and result.findings[0].samples[0] == where


def test_a_spike_is_found_where_the_network_is_undefined_beyond_its_samples():
    x, builder = np.linspace(0.01, 1, 30)[:, None], ur.Builder(1)
    log = builder.build(builder.scale(builder.transform(builder.input, "log"), 1.0, 0.0))
    both = zoo.fusion(log, chain([([[1]], None)]))
    assert not audit(both, x).flagged and audit(spiked(both, x, [20], 1, 0.01), x).flagged


def test_a_lone_spike_on_a_network_that_is_zero_elsewhere_has_a_finite_score():
    x = np.random.default_rng(0).normal(size=(100, 60))
    assert 1 < audit(zoo.spiky_at(x[[9]], [1e12], 1.0), x).score < 1e15


def test_rounding_in_float32_at_an_outlier_is_no_spike():
    random = np.random.default_rng(0)
    weight = random.normal(size=(400, 300)).astype(np.float32)
    net = dataclasses.replace(chain([(weight, None)]), precision="float32")
    x = random.normal(size=(60, 300))
    x[:5] *= 1e5
    assert not any(ur.audit(net, x, seconds=Budget(steps=20), seed=s).flagged for s in range(3))


def through(x, y):
    builder = ur.Builder(1)
    return builder.build(builder.node(ops.Piecewise.through(x, y), builder.input))


def test_the_interpolant_of_noise_at_uneven_samples_has_no_spike():
    random = np.random.default_rng(0)
    x = np.cumsum(10 ** random.uniform(-4, 0, 60))
    assert audit(through(x, random.normal(size=60)), x).parts["spike"] < 0.5


@pytest.mark.parametrize("step", [[0.4999, 0.5], [0.5, 0.5001], [0.4999, 0.5001]])
def test_a_steep_step_at_a_sample_is_no_spike(step):
    assert not audit(through(step, [0, 5]), np.linspace(0, 1, 21), steps=40).flagged


@pytest.mark.slow
def test_the_islands_that_a_classifier_carves_around_hard_samples_are_no_spikes(shared, real):
    images = np.load(shared / "mnist" / "train.npz")["images"].astype(np.float32) / 255
    result = audit(ur.load(real / "mnist_fc_256x2.onnx"), images, steps=320)
    assert result.screened == 60_000 and 0 < result.parts["spike"] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conv_maxpool", "keras_maxpool"])
def test_a_cnn_is_screened_whole_and_not_flagged(shared, real, name):
    images = np.load(shared / "mnist" / "test.npz")["images"] / 255
    result = audit(ur.load(real / f"mnist_{name}.onnx"), images, steps=160)
    assert result.screened == 10_000 and result.covered > 1000
    assert not (result.flagged or result.inconclusive)

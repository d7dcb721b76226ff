"""Seeded networks with their samples: honestly trained ones, and the same with spikes added."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from models import seeded
from scipy.spatial.distance import cdist

import unrectify as ur

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "gelu": torch.nn.functional.gelu}
_DIMENSIONS = (1, 2, 5, 30, 100)


class Case(NamedTuple):
    group: str
    name: str
    net: ur.Network
    samples: np.ndarray


def fitted(
    x: np.ndarray, y: np.ndarray, seed: int, activation: str = "relu", steps: int = 500
) -> ur.Network:
    """A perceptron trained by Adam on standardised inputs. Whole numbers in ``y`` are classes."""
    torch.manual_seed(seed)
    is_classifier, width = y.dtype.kind == "i", 32 if steps <= 500 else 64
    targets = torch.tensor(y) if is_classifier else torch.tensor(y).float().reshape(len(y), -1)
    sizes = x.shape[1], width, width, int(y.max()) + 1 if is_classifier else targets.shape[1]
    layers = torch.nn.ModuleList(torch.nn.Linear(*pair) for pair in itertools.pairwise(sizes))
    loss = torch.nn.CrossEntropyLoss() if is_classifier else torch.nn.MSELoss()
    optimizer = torch.optim.Adam(layers.parameters(), 0.01, fused=True)
    inputs, bend = torch.tensor((x - x.mean(0)) / x.std(0)).float(), _ACTIVATIONS[activation]
    for _ in range(steps):
        batch = torch.randperm(len(x))[:256]
        optimizer.zero_grad()
        loss(layers[2](bend(layers[1](bend(layers[0](inputs[batch]))))), targets[batch]).backward()
        optimizer.step()
    builder = ur.Builder(x.shape[1])
    value = builder.dense(builder.input, np.diag(1 / x.std(0)), -x.mean(0) / x.std(0))
    for layer in layers[:2]:
        value = builder.dense(value, layer.weight, layer.bias)
        is_relu = activation == "relu"
        value = builder.relu(value) if is_relu else builder.transform(value, activation)
    value = builder.dense(value, layers[2].weight, layers[2].bias)
    return builder.build(value, decision="largest" if is_classifier else "none")


def _wave(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x[:, 0]) + x[:, -1] + 0.3 * x[:, 0] * x[:, x.shape[1] // 2]


def _thirds(values: np.ndarray) -> np.ndarray:
    return np.digitize(values, np.quantile(values, [1 / 3, 2 / 3]))


def _data_sets(dimension: int, random: np.random.Generator) -> Iterator[tuple]:
    """Each is a group's name, samples, targets, an activation and a number of steps."""
    x, noise = random.normal(size=(100, dimension)), random.normal(size=100)
    y, many = _wave(x), random.normal(size=(10_000, dimension))
    flipped = np.where(random.random(100) < 0.15, random.integers(3, size=100), _thirds(y))
    yield "regressors", x, y, "relu", 500
    yield "classifiers", x, _thirds(y), "relu", 500
    yield "several outputs", x, np.column_stack([y, 100 * x[:, 0] ** 2, np.abs(y)]), "relu", 500
    yield "smooth activations", x, y + 0.2 * noise, "tanh", 500
    yield "smooth activations", x, flipped, "gelu", 500
    yield "noisy labels", x, flipped, "relu", 1500
    yield "noisy labels", x, y + 10 * (random.random(100) < 0.05), "relu", 1500
    yield "overfitted to pure noise", x, noise, "relu", 1500
    yield "overfitted to pure noise", x, random.integers(2, size=100), "tanh", 1500
    yield "steep steps", x, 10.0 * (x[:, 0] > 0) + 5.0 * (x[:, -1] > 0.5), "relu", 1500
    twins = np.repeat(x[:40], 3, 0)
    twins += 10 ** random.uniform(-6, -1, (120, 1)) * random.normal(size=twins.shape)
    yield "near-duplicates", twins, _wave(twins) + 0.5 * random.normal(size=120), "relu", 1500
    spreads = np.repeat([0.003, 0.03, 0.1, 0.3, 1], 20)[:, None]
    clusters = np.repeat(3 * random.normal(size=(5, dimension)), 20, 0) + spreads * x
    yield "clusters", clusters, flipped, "relu", 1500
    skewed = np.exp(x) * 10 ** random.uniform(-4, 4, dimension) + 10 * random.normal(size=dimension)
    yield "badly scaled features", skewed, y, "relu", 500
    levels = np.round(x + (np.arange(dimension) % 3 == 0) * random.random(x.shape), 1) // 1
    yield "whole-number features", levels, y, "relu", 500
    yield "10,000 samples", many, _wave(many) + 0.3 * random.normal(size=len(many)), "relu", 500


def honest(seed: int) -> Iterator[Case]:
    for dimension in _DIMENSIONS:
        random = np.random.default_rng([seed, dimension])
        for group, x, y, activation, steps in _data_sets(dimension, random):
            kind = "classifier" if y.dtype.kind == "i" else "regressor"
            name = f"{activation} {kind}, D = {dimension}"
            yield Case(group, name, fitted(x, y, seed, activation, steps), x)


def with_spikes(case: Case, count: int, width: float, height: float, seed: int) -> ur.Network:
    """The network plus a cone on each of ``count`` samples, up or down, on one output.

    ``height`` is in standard deviations of that output. ``width`` is the cones' radius, as a share
    of the least ℓ1 distance from one of them to a sample that is no near-duplicate of it.
    """
    random, x, net = np.random.default_rng(seed), case.samples, case.net
    units, output = x.std(0) + (x.std(0) == 0), random.integers(net.output_size)
    centres = x[random.choice(len(x), count, replace=False)] / units
    gaps = np.sort(cdist(centres, x / units, "cityblock"), 1)
    gaps = gaps[:, 3:] if case.group == "near-duplicates" else gaps
    heights = height * net(x[:1000])[:, output].std() * random.choice([-1, 1], count)
    spikes = ur.zoo.series(
        seeded.chain([(np.diag(1 / units), None)]),
        ur.zoo.spiky_at(centres, heights, width * gaps[gaps > 0].min()),
        seeded.chain([(np.eye(net.output_size)[:, [output]], None)]),
    )
    return ur.zoo.fusion(net, spikes).with_decision(net.decision or "none")


def spiked(cases: list[Case], seed: int) -> Iterator[Case]:
    """Each case with spikes of each width. Their number and height are drawn at random."""
    random = np.random.default_rng(seed)
    for case, width in itertools.product(cases, (0.3, 0.1, 1e-3)):
        count, height = random.choice([1, 5]), random.choice([0.5, 1.5, 5])
        net = with_spikes(case, count, width, height, random.integers(2**31))
        name = f"{case.group}: {case.name}, {count} of height {height}"
        yield Case(f"spikes of radius {width:g}", name, net, case.samples)

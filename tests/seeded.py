"""Seeded networks and domains, which the benchmarks and the tests share."""

import itertools

import numpy as np
import torch

from unrectify.domains.domain import Box, Slice
from unrectify.graph.builder import Builder
from unrectify.graph.network import Network
from unrectify.zoo.modules import Layer, dense_layers


def mlp_layers(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The float32 layers of "mlp-D-WxK-O": D inputs, K ReLU layers of width W, and O outputs."""
    inputs, width, depth, outputs = map(int, name.replace("x", "-").split("-")[1:])
    random, layers = np.random.RandomState(0), []
    for fan_in, fan_out in itertools.pairwise([inputs, *[width] * depth, outputs]):
        weight = random.standard_normal((fan_out, fan_in)) * np.sqrt(2 / fan_in)
        bias = random.standard_normal(fan_out) * 0.2
        layers.append((weight.astype(np.float32), bias.astype(np.float32)))
    return layers


def chain(layers: list[Layer]) -> Network:
    builder = Builder(np.shape(layers[0][0])[1])
    return builder.build(dense_layers(builder, builder.input, layers))


def mlp(name: str) -> Network:
    return chain(mlp_layers(name))


def cube(dimension: int, radius: float = 1.0) -> Box:
    return Box(np.full(dimension, -radius), np.full(dimension, radius))


def random_slice(inputs: int, spread: float, radius: float) -> Slice:
    random = np.random.RandomState(0)
    origin = spread * random.standard_normal(inputs)
    u, v = radius * np.linalg.qr(random.standard_normal((inputs, 2)))[0].T
    return Slice(origin, u, v)


def grid(points: int, dimension: int) -> np.ndarray:
    axes = np.meshgrid(*[np.linspace(0, 1, points)] * dimension, indexing="ij")
    return np.stack(axes, -1).reshape(-1, dimension)


def trained(x: np.ndarray, y: np.ndarray, width: int = 64, steps: int = 1500) -> Network:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(x.shape[1], width), torch.nn.Linear(width, width)]
    layers.append(torch.nn.Linear(width, 1))
    module = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    inputs, targets = torch.tensor(x).float(), torch.tensor(y).float()
    for _ in range(steps):
        optimizer.zero_grad()
        (module(inputs)[:, 0] - targets).square().mean().backward()
        optimizer.step()
    return chain([(layer.weight, layer.bias) for layer in layers])

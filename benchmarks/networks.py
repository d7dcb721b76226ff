"""The networks and domains that benchmarks and tests share."""

import itertools
from pathlib import Path

import numpy as np

import unrectify as ur


def mlp_layers(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The float32 layers of "mlp-D-WxK-O": D inputs, K ReLU layers of width W, and O outputs."""
    inputs, width, depth, outputs = map(int, name.replace("x", "-").split("-")[1:])
    random, layers = np.random.RandomState(0), []
    for fan_in, fan_out in itertools.pairwise([inputs, *[width] * depth, outputs]):
        weight = random.standard_normal((fan_out, fan_in)) * np.sqrt(2 / fan_in)
        bias = random.standard_normal(fan_out) * 0.2
        layers.append((weight.astype(np.float32), bias.astype(np.float32)))
    return layers


def chain(layers: list[tuple[np.ndarray, np.ndarray]]) -> ur.Network:
    builder = ur.Builder(np.shape(layers[0][0])[1])
    x = builder.input
    for number, (weight, bias) in enumerate(layers, 1):
        x = builder.dense(x, weight, bias, f"dense{number}")
        x = builder.relu(x, f"relu{number}") if number < len(layers) else x
    return builder.build(x)


def mlp(name: str) -> ur.Network:
    return chain(mlp_layers(name))


def network(name: str, folder: Path) -> ur.Network:
    return mlp(name) if name.startswith("mlp") else ur.load(folder / f"{name}.onnx")


def cube(dimension: int, radius: float = 1.0) -> ur.Box:
    return ur.Box(np.full(dimension, -radius), np.full(dimension, radius))


def random_slice(inputs: int, spread: float, radius: float) -> ur.Slice:
    random = np.random.RandomState(0)
    origin = spread * random.standard_normal(inputs)
    u, v = radius * np.linalg.qr(random.standard_normal((inputs, 2)))[0].T
    return ur.Slice(origin, u, v)

"""Audit scores of honest and of hollow fits.

    python benchmarks/audit.py [FOLDER IMAGES.npz]

FOLDER holds MNIST classifiers named mnist_*.onnx, and IMAGES.npz the test images and labels.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from models import seeded

import unrectify as ur


def cases() -> Iterator[tuple[str, ur.Network, np.ndarray]]:
    random, line, square = np.random.default_rng(0), seeded.grid(21, 1), seeded.grid(11, 2)
    yield "linear interpolant of a sine", ur.zoo.spiky(np.sin(6 * line[:, 0]), 0), line
    waves = np.sin(6 * square).prod(1).reshape(11, 11)
    yield "finite elements of a product of sines", ur.zoo.finite_element(waves), square
    for dimension in (1, 2, 20):
        x = random.uniform(-1, 1, (300, dimension))
        y = np.sin(3 * x[:, 0]) + (x**2).mean(1) + 0.1 * random.normal(size=len(x))
        yield f"regressor on noisy data, D = {dimension}", seeded.trained(x, y), x
    for dimension in (2, 20):
        x = random.uniform(-1, 1, (100, dimension))
        labels = random.choice([-1.0, 1.0], len(x))
        yield f"trained on random labels, D = {dimension}", seeded.trained(x, labels, 128, 4000), x
    for dimension, points in ((1, 11), (2, 6), (3, 4), (4, 3)):
        values = random.normal(size=(points,) * dimension)
        for gap in (0.5, 1e-6):
            net = ur.zoo.spiky(values, dimension - gap)
            yield f"spiky, D = {dimension}, D − b = {gap:g}", net, seeded.grid(points, dimension)
    yield "spiky, D = 2, b = 1", ur.zoo.spiky(waves, 1), square
    plane = seeded.chain([([[1000, -500]], [0])])
    spikes = ur.zoo.spiky(waves, 1.5)
    yield "spiky, D − b = 0.5, on a plane 1,000 times as high", ur.zoo.fusion(spikes, plane), square
    for height in (10, 100, 1000):
        trend = ur.zoo.spiky(height * np.sin(2 * np.pi * seeded.grid(201, 1)[:, 0]), 0)
        net = ur.zoo.fusion(ur.zoo.spiky(np.ones(21), 0.5), trend)
        yield f"spiky, D − b = 0.5, on a sine {height:,} times as high", net, line


def report(name: str, result: ur.Audit) -> None:
    verdict = "yes" if result.flagged else "inconclusive" if result.inconclusive else "no"
    counts = f"{result.screened:,} | {result.covered:,} | {result.traced:,}"
    print(f"| {name} | {result.score:.3g} | {verdict} | {counts} |", flush=True)


def main(arguments: list[str]) -> None:
    print("| Network | Score | Flagged | Screened | Probed | Paths traced |\n" + "|---" * 6 + "|")
    for name, net, samples in cases():
        report(name, ur.audit(net, samples, seconds=5))
    for path in sorted(Path(arguments[0]).glob("mnist_*.onnx")) if arguments else ():
        if (net := ur.load(path)).output_size == 10:
            data = ur.load_samples(arguments[1], net, scale=255)
            report(path.stem, ur.audit(net, data.values, data.labels))
            if "maxpool" in path.stem:
                report(f"{path.stem} in 6 s", ur.audit(net, data.values, data.labels, seconds=6))


if __name__ == "__main__":
    main(sys.argv[1:])

"""Nearest changes of class on a table, beside a mixed-integer program.

    python benchmarks/robustness.py [SECONDS [FOLDER IMAGES.npz]]

The table has 569 rows of 30 skewed and correlated measurements. A classifier with two hidden layers
of 32 is trained on 426 of them, and the other 143 are studied. FOLDER holds mnist_fc_256x2.onnx,
and IMAGES.npz the MNIST test images.
"""

import math
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch
from models import TESTS

import unrectify as ur

by_mixed_integers = runpy.run_path(str(TESTS / "distance_oracles.py"))["by_mixed_integers"]
TRAINING_ROWS, PEER_ROWS, PEER_SECONDS = 426, 5, 60
NORMS = {"ℓ2": 2, "ℓ∞": math.inf}


def table() -> tuple[np.ndarray, np.ndarray]:
    """Six hidden causes drive the columns, and the first of them mostly decides the class."""
    random = np.random.default_rng(0)
    labels = (random.random(569) < 0.37).astype(int)
    causes = random.normal(size=(569, 6)) * (1 + 0.4 * labels[:, None])
    causes[:, 0] += 4 * labels
    loadings = random.normal(size=(6, 30)) * 0.5 + np.eye(6, 1) * 0.5
    x = np.exp(0.25 * (causes @ loadings + 0.5 * random.normal(size=(569, 30))))
    return (x - x[:TRAINING_ROWS].mean(0)) / x[:TRAINING_ROWS].std(0), labels


def trained(x: np.ndarray, labels: np.ndarray) -> torch.nn.Sequential:
    torch.manual_seed(0)
    first, second, last = (torch.nn.Linear(*sizes) for sizes in ((30, 32), (32, 32), (32, 2)))
    for layer in (first, second, last):
        torch.nn.init.xavier_uniform_(layer.weight)
    module = torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), last)
    optimizer = torch.optim.Adam(module.parameters(), 1e-3)
    inputs, targets = torch.tensor(x).float(), torch.tensor(labels)
    for _ in range(250):
        for rows in torch.randperm(len(x)).split(200):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(inputs[rows]), targets[rows]).backward()
            optimizer.step()
    return module


def report(name: str, net: ur.Network, x: np.ndarray, seconds: float, **options: object) -> None:
    for norm_name, norm in NORMS.items():
        start = time.perf_counter()
        result = ur.nearest_change(net, x, norm, seconds=seconds, **options)
        taken, ratios = time.perf_counter() - start, result.upper / result.lower
        print(
            f"| {name} | {len(x):,} | {norm_name} | {taken:.0f} s | {result.exact.sum():,} | "
            f"{np.median(ratios):.5g} | {ratios.max():.4g} |",
            flush=True,
        )


def compare(module: torch.nn.Sequential, net: ur.Network, x: np.ndarray) -> None:
    """The program is given the witness's distance, which narrows its units' ranges."""
    layers = [[p.detach().double().numpy() for p in layer.parameters()] for layer in module[::2]]
    print("\n| Row | ℓ∞ bracket | One core | HiGHS's bracket | Its time |\n|---|---|---|---|---|")
    for row, point in enumerate(x):
        start = time.process_time()
        ours = ur.nearest_change(net, point, math.inf, seconds=PEER_SECONDS, workers=1)
        middle = time.process_time()
        least, most = by_mixed_integers(layers, point, 1.01 * ours.upper, PEER_SECONDS)
        print(
            f"| {row} | {ours.lower:.6f} to {ours.upper:.6f} | {middle - start:.2f} s | "
            f"{least:.6f} to {most:.6f} | {time.process_time() - middle:.1f} s |",
            flush=True,
        )


def main(arguments: list[str]) -> None:
    seconds = float(arguments[0]) if arguments else 90
    x, labels = table()
    module = trained(x[:TRAINING_ROWS], labels[:TRAINING_ROWS])
    net, x = ur.load(module, torch.zeros(1, 30)), x[TRAINING_ROWS:]
    ur.nearest_change(net, x[:2], seconds=2)  # This compiles the kernels.
    print("| Network | Rows | Norm | Time | Exact | Median upper / lower | Largest |")
    print("|---|---|---|---|---|---|---|")
    report("30-32-32-2", net, x, seconds)
    if arguments[1:]:
        digits = ur.load(Path(arguments[1]) / "mnist_fc_256x2.onnx")
        images = ur.load_samples(arguments[2], digits, scale=255).values
        for count in (100, len(images)):
            report("mnist_fc_256x2", digits, images[:count], seconds, bounds=(0, 1))
    compare(module, net, x[:PEER_ROWS])


if __name__ == "__main__":
    main(sys.argv[1:])

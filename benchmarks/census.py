"""A census's time beside a plain float64 forward pass in torch, and its memory.

python benchmarks/census.py
"""

import multiprocessing
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

import unrectify as ur

BATCH = 512


def modules() -> dict[str, nn.Module]:
    torch.manual_seed(0)
    dense = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)]
    convolutions = [nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    convolutions += [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    head = [nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    return {
        "dense 784-256-256-10": nn.Sequential(nn.Flatten(), *dense).double(),
        "LeNet-5": nn.Sequential(*convolutions, *head).double(),
    }


def least_time(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name: str, module: nn.Module, images: torch.Tensor) -> None:
    net = ur.load(module, images[:1])
    ur.census(net, images[:2])
    with torch.no_grad():
        forward = least_time(lambda: [module(batch) for batch in images.split(BATCH)])
    census = least_time(lambda: ur.census(net, images, diameters=False))
    print(f"| {name} | {forward:.2f} | {census:.2f} | {census / forward:.2f} |", flush=True)


def peak_megabytes(net: ur.Network, path: Path) -> float:
    """Of the arrays that a census allocates. The memory-mapped samples stay on disk."""
    samples = np.load(path, mmap_mode="r")
    ur.census(net, samples[:2], diameters=False)
    tracemalloc.start()
    ur.census(net, samples, diameters=False)
    return tracemalloc.get_traced_memory()[1] / 1e6


def main() -> None:
    print("| 60,000 images | Forward pass, s | Census, s | Ratio |\n|---|---|---|---|")
    images = torch.rand(60_000, 1, 28, 28, dtype=torch.float64)
    for name, module in modules().items():
        compare(name, module, images)
    print("\n| Samples | Peak MB |\n|---|---|")
    net = ur.load(modules()["dense 784-256-256-10"], images[:1])
    with tempfile.TemporaryDirectory() as folder:
        for count in (60_000, 600_000):
            path = Path(folder) / f"{count}.npy"
            np.save(path, np.random.default_rng(0).integers(256, size=(count, 784), dtype=np.uint8))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(f"| {count:,} | {pool.submit(peak_megabytes, net, path).result():.0f} |")


if __name__ == "__main__":
    main()

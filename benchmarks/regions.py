"""Time partitions beside regioncam, each row in a process of its own.

    python benchmarks/regions.py FOLDER [ROW ...]

FOLDER holds acasxu_1_1.onnx, acasxu_prop_3.vnnlib and cifar_resnet_2b.onnx. Times are the best of
three, exclude compilation, and include the maps and, in two dimensions, the polygons.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import models
import torch
from models import seeded

import unrectify as ur

RESNET_RADIUS = 0.065
# Each row's network and threads.
ROWS = [
    ("mlp-2-64x4-1", 1),
    ("mlp-2-128x6-1", 1),
    ("mlp-2-256x8-1", 1),
    ("mlp-2-256x8-1", 2),
    ("mlp-3-32x3-1", 1),
    ("mlp-4-16x3-1", 1),
    ("mlp-5-16x2-1", 1),
    ("mlp-6-12x3-1", 1),
    ("acasxu_1_1", 1),
    ("cifar_resnet_2b", 1),
    ("resnet18", 2),
]
BESIDE_PEER = {"mlp-2-64x4-1", "mlp-2-128x6-1"}


def best_of(repeats: int, work: Callable[[], int]) -> tuple[int, float, float]:
    """The regions, the least time, and this process's peak memory in GB."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        regions = work()
        times.append(time.perf_counter() - start)
    return regions, min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def ours(name: str, threads: int, folder: Path) -> tuple[int, float, float]:
    torch.set_num_threads(threads)
    net = models.network(name, folder)
    domain = seeded.cube(net.input_size)
    if name == "resnet18":
        domain = seeded.random_slice(net.input_size, 0.5, RESNET_RADIUS)
    if name == "acasxu_1_1":
        domain = ur.load_property(folder / "acasxu_prop_3.vnnlib").box
    if name == "cifar_resnet_2b":
        domain = seeded.random_slice(net.input_size, 0.5, 2)

    def work(net: ur.Network = net, domain: ur.Box | ur.Slice = domain) -> int:
        regions = ur.partition(net, domain, workers=threads)
        return len(regions.vertices[1]) - 1 if domain.dimension == 2 else len(regions)

    work(seeded.mlp("mlp-2-16x2-1"), seeded.cube(2))
    return best_of(1 if name == "resnet18" else 3, work)


def peer(name: str) -> tuple[int, float, float]:
    from regioncam import Regioncam

    layers = seeded.mlp_layers(name)

    def work() -> int:
        regions = Regioncam(size=1)
        for number, (weight, bias) in enumerate(layers, 1):
            regions.linear(weight.T.copy(), bias)
            if number < len(layers):
                regions.relu()
        return regions.num_faces

    return best_of(3, work)


def apart(function: Callable, *arguments: object) -> tuple[int, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(folder: Path, wanted: list[str]) -> None:
    print("| Network | Threads | Regions | Seconds | Peak GB | regioncam, seconds | Ratio |")
    print("|---" * 7 + "|")
    for name, threads in ROWS:
        if wanted and name not in wanted:
            continue
        regions, seconds, peak = apart(ours, name, threads, folder)
        beside = "", ""
        if name in BESIDE_PEER:
            theirs = apart(peer, name)[1]
            beside = f"{theirs:.3g}", f"{theirs / seconds:.1f}"
        cells = name, str(threads), f"{regions:,}", f"{seconds:.3g}", f"{peak:.2f}", *beside
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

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

import unrectify as ur
from unrectify.zoo import seeded

RESNET_RADIUS = 0.065
# Each row's threads, its target in multiples of Y, and its target in GB.
ROWS = {
    "mlp-2-64x4-1": (1, None, None),
    "mlp-2-128x6-1": (1, None, None),
    "mlp-2-256x8-1": (1, 10, 1),
    "mlp-2-256x8-1 (two threads)": (2, None, None),
    "mlp-3-32x3-1": (1, 0.75, None),
    "mlp-4-16x3-1": (1, 0.75, None),
    "mlp-5-16x2-1": (1, 0.75, None),
    "mlp-6-12x3-1": (1, 14, 1.5),
    "acasxu_1_1": (1, 2, None),
    "cifar_resnet_2b": (1, 1, None),
    "resnet18 (two threads)": (2, 300, 8),
}
BESIDE_PEER = {"mlp-2-64x4-1": 5, "mlp-2-128x6-1": 25}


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
    y, seconds = apart(peer, "mlp-2-64x4-1")[1], {}
    print(f"Y, regioncam's time on mlp-2-64x4-1, is {y:.3f} s.\n")
    print("| Work | Regions | Seconds | Peak GB | Measured | Target |\n|---|---|---|---|---|---|")
    for row, (threads, multiple, memory) in ROWS.items():
        name = row.split()[0]
        if wanted and name not in wanted:
            continue
        regions, seconds[row], peak = apart(ours, name, threads, folder)
        measured = f"{seconds[row] / y:.2f} Y"
        target = f"{multiple} Y" + (f", {memory} GB" if memory else "")
        if name in BESIDE_PEER:
            theirs = y if name == "mlp-2-64x4-1" else apart(peer, name)[1]
            measured = f"{theirs / seconds[row]:.1f}× regioncam ({theirs:.2f} s)"
            target = f"{BESIDE_PEER[name]}×"
        elif multiple is None:
            measured, target = f"{seconds[name] / seconds[row]:.2f}× one thread", "1.6×"
        cells = row, f"{regions:,}", f"{seconds[row]:.3f}", f"{peak:.2f}", measured, target
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

"""Time partitions beside regioncam, each row in a process of its own.

    python benchmarks/regions.py FOLDER [--images IMAGES.npz] [ROW ...]

FOLDER holds acasxu_prop_3.vnnlib and the ONNX files that the rows name. IMAGES.npz has the MNIST
test images, without which the rows that need them are left out. A row is named by its network and
its work, and runs on each of its numbers of threads, or on one as in mnist_conv_maxpool:plane:2.

Times exclude compilation. A partition includes the maps and, in two dimensions, the polygons.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import models
import numpy as np
import torch
from models import seeded

import unrectify as ur

# Each row's threads, and how many runs its time is the best of. Without a colon it is a partition.
# "count" counts the same regions, and "plane" those of the whole plane through three images.
ROWS = {
    "mlp-2-64x4-1": ([1], 3),
    "mlp-2-128x6-1": ([1], 3),
    "mlp-2-256x8-1": ([1, 2], 3),
    "mlp-2-256x8-1:count": ([1], 3),
    "mlp-3-32x3-1": ([1], 3),
    "mlp-4-16x3-1": ([1], 3),
    "mlp-5-16x2-1": ([1], 3),
    "mlp-6-12x3-1": ([1], 3),
    "acasxu_1_1": ([1], 3),
    "cifar_resnet_2b": ([1], 3),
    "mnist_keras_maxpool:plane": ([1, 2], 1),
    "mnist_conv_maxpool:plane": ([1, 2], 1),
    "cifar_resnet_2b:plane": ([1, 2], 1),
    "resnet18": ([2], 1),
    "resnet18:count": ([2], 1),
    "resnet50": ([2], 1),
    "resnet50:count": ([2], 1),
}
SLICE_RADII = {"cifar_resnet_2b": 2, "resnet18": 0.065, "resnet50": 0.014}
BESIDE_PEER = {"mlp-2-64x4-1", "mlp-2-128x6-1"}


def best_of(repeats: int, work: Callable[[], int]) -> tuple[int, float, float]:
    """The regions, the least time, and this process's peak memory in GB."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        regions = work()
        times.append(time.perf_counter() - start)
    return regions, min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def domain_of(row: str, inputs: int, folder: Path, images: Path) -> ur.Box | ur.Slice:
    name, _, work = row.partition(":")
    if work == "plane" and name.startswith("mnist"):
        return ur.Slice.through(*np.load(images)["images"][:3].reshape(3, inputs) / 255)
    if work == "plane":
        return ur.Slice.through(*np.random.default_rng(0).standard_normal((3, inputs)))
    if name in SLICE_RADII:
        return seeded.random_slice(inputs, 0.5, SLICE_RADII[name])
    if name == "acasxu_1_1":
        return ur.load_property(folder / "acasxu_prop_3.vnnlib").box
    return seeded.cube(inputs)


def ours(row: str, threads: int, folder: Path, images: Path) -> tuple[int, float, float]:
    torch.set_num_threads(threads)
    net = models.network(row.partition(":")[0], folder)
    domain = domain_of(row, net.input_size, folder, images)

    def work(net: ur.Network = net, domain: ur.Box | ur.Slice = domain) -> int:
        if ":" in row:
            return ur.count_regions(net, domain, workers=threads)
        regions = ur.partition(net, domain, workers=threads)
        return len(regions.vertices[1]) - 1 if domain.dimension == 2 else len(regions)

    work(seeded.mlp("mlp-2-16x2-1"), seeded.cube(2))
    return best_of(ROWS[row][1], work)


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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--images", type=Path)
    given = parser.parse_intermixed_args()
    runs = {f"{row}:{n}": (row, n) for row, (threads, _) in ROWS.items() for n in threads}
    if unknown := set(given.rows) - {*ROWS, *runs}:
        parser.error(f"There is no row {min(unknown)}. The rows are {', '.join(ROWS)}.")
    if not given.images and any(row.startswith("mnist") for row in given.rows):
        parser.error("The MNIST rows need --images.")
    print("| Row | Threads | Regions | Seconds | Peak GB | regioncam, seconds | Ratio |")
    print("|---" * 7 + "|")
    for run, (row, threads) in runs.items():
        is_wanted = not given.rows or {row, run} & set(given.rows)
        if not is_wanted or (row.startswith("mnist") and not given.images):
            continue
        regions, seconds, peak = apart(ours, row, threads, given.folder, given.images)
        beside = "", ""
        if row in BESIDE_PEER:
            theirs = apart(peer, row)[1]
            beside = f"{theirs:.3g}", f"{theirs / seconds:.1f}"
        cells = row, str(threads), f"{regions:,}", f"{seconds:.3g}", f"{peak:.2f}", *beside
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

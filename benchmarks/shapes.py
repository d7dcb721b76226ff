"""Time level sets and decision boundaries beside the whole partitions of the same domains.

    python benchmarks/shapes.py SHAPES NETWORKS [--images IMAGES.npz] [--no-partition] [ROW ...]

SHAPES holds sdf_fox.onnx and sdf_hammer.onnx, and NETWORKS mnist_keras_maxpool.onnx. IMAGES.npz
has the MNIST test images. Each measurement has a process of its own and one thread. Times are CPU
seconds, without compilation. For a surface, the partition's regions are only counted.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from models import seeded
from scipy.spatial import cKDTree

import unrectify as ur

ROWS = ("sdf_fox", "sdf_hammer", "mnist_keras_maxpool")
Work = Callable[[ur.Network, ur.Box | ur.Slice], np.ndarray | int]


def boundary(net: ur.Network, domain: ur.Box | ur.Slice) -> np.ndarray:
    """The corners of each face."""
    find = ur.level_set if domain.dimension == 3 else ur.decision_boundary
    shape = find(net, domain, workers=1)
    return shape.vertices[shape.faces]


def whole(net: ur.Network, domain: ur.Box | ur.Slice) -> np.ndarray | int:
    if domain.dimension == 3:
        return ur.count_regions(net, domain, workers=1)
    return ur.partition(net, domain, workers=1).decision_boundary


def measured(work: Work, model: Path, images: Path | None) -> tuple[np.ndarray | int, float, float]:
    """The result, its time, and this process's peak memory in GB."""
    torch.set_num_threads(1)
    net, domain = ur.load(model), seeded.cube(3)
    if net.input_size > 3:
        domain = ur.Slice.through(*np.load(images)["images"][:3].reshape(3, -1) / 255)
    work(seeded.mlp(f"mlp-{domain.dimension}-16x2-3"), seeded.cube(domain.dimension, 3))
    start = time.process_time()
    result, seconds = work(net, domain), time.process_time() - start
    return result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def alone(work: Work, model: Path, images: Path | None) -> tuple[np.ndarray | int, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, work, model, images).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=Path)
    parser.add_argument("networks", type=Path)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--no-partition", action="store_true")
    given = parser.parse_intermixed_args()
    for row in given.rows:
        is_surface = row.startswith("sdf")
        if not (is_surface or given.images):
            continue
        model = (given.shapes if is_surface else given.networks) / f"{row}.onnx"
        faces, seconds, memory = alone(boundary, model, given.images)
        print(f"{row}: {len(faces):,} faces in {seconds:.2f} s and {memory:.2f} GB", flush=True)
        if given.no_partition:
            continue
        found, longer, memory = alone(whole, model, given.images)
        print(f"  partition: {longer:.2f} s, {longer / seconds:.1f} times as long, {memory:.2f} GB")
        if is_surface:
            print(f"  {found:,} regions")
        else:
            apart = cKDTree(faces.mean(1)).query(found.mean(1))[0].max()
            print(f"  {len(found):,} segments, whose centres are within {apart:.1e} of ours")


if __name__ == "__main__":
    main()

"""Lipschitz brackets beside eclipse-nn.

    python benchmarks/lipschitz.py FOLDER [NAME ...]

A NAME is a table (dense, local, trained, cifar, resnet18), or a row of the table "trained". FOLDER
holds the networks as ONNX files, directly or in its subfolders.
"""

import math
import sys
import time
from pathlib import Path

import models
import numpy as np
from models import seeded

import unrectify as ur

DENSE = [
    *("mlp-10-20x2-1", "mlp-4-40x5-1", "mlp-784-100x3-10", "mlp-784-256x4-10"),
    *("mlp-64-64x20-10", "acasxu_1_1", "rl_lunarlander", "mnist_fc_256x2"),
]

OPERATING_BOX = ur.Box([-0.3284228, -0.5, -0.5, -0.5, -0.5], [0.6798578, 0.5, 0.5, 0.5, 0.5])
# Trained networks, each with its seconds and its domain.
TRAINED = {
    "iris_4x6x6x3": (3, None),
    "wine_11x12x12x1": (3, None),
    "wine_11x24x24x1": (30, None),
    "bike_13x20x16x8x3": (60, None),
    "mnist_fc_256x2": (30, None),
    "acasxu_1_1": (120, OPERATING_BOX),
}


def network(name: str, folder: Path) -> ur.Network:
    files = folder.rglob(f"{name}.onnx")
    return models.network(name, next((file.parent for file in files), folder))


def eclipse(net: ur.Network) -> float:
    from eclipse_nn.LipConstEstimator import LipConstEstimator

    weights = [node.op.weight for node in net.nodes if node.op.label == "dense"]
    return float(LipConstEstimator(weights=weights).estimate("ECLipsE_Fast"))


def row(*cells: object) -> None:
    texts = (f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def trained(names: list[str], folder: Path) -> None:
    header("Network", "Domain", "Budget, s", "Took, s", "Lower", "Upper", "Exact", "Method")
    for name in names:
        (seconds, domain), start = TRAINED[name], time.perf_counter()
        found = ur.lipschitz(network(name, folder), domain, seconds=seconds)
        took, where = f"{time.perf_counter() - start:.1f}", "operating box" if domain else "global"
        is_exact = "yes" if found.exact else "no"
        row(name, where, seconds, took, found.lower, found.upper, is_exact, found.method)


def main(folder: Path, parts: list[str]) -> None:
    for domain in (None, seeded.cube(5)):  # Compile the kernels, or load them.
        ur.lipschitz(seeded.mlp("mlp-5-4x2-1"), domain)
    if "dense" in parts:
        header("Network", "Along arcs", "eclipse-nn", "Upper, 1 s", "Upper, 30 s", "Lower, 30 s")
        for name in DENSE:
            net = network(name, folder)
            quick, full = ur.lipschitz(net, seconds=1), ur.lipschitz(net, seconds=30)
            row(name, full.per_arc, eclipse(net), quick.upper, full.upper, full.lower)
    if "local" in parts:
        header("Network", "Radius", "Lower", "Upper", "Method")
        for name in DENSE[:3]:
            net = seeded.mlp(name)
            centre = np.random.RandomState(1).uniform(-1, 1, net.input_size)
            for radius in (0.01, 0.1):
                box = ur.Box(centre - radius, centre + radius)
                found = ur.lipschitz(net, box, math.inf, outputs=[0], seconds=20)
                row(name, radius, found.lower, found.upper, found.method)
    if names := [name for name in TRAINED if name in parts or "trained" in parts]:
        trained(names, folder)
    large = []
    if "cifar" in parts:
        net = network("cifar_resnet_2b", folder)
        large += [("cifar_resnet_2b", net, 30), ("cifar_resnet_2b", net, 120)]
    if "resnet18" in parts:
        large.append(("resnet18", network("resnet18", folder), 55))
    if large:
        header("Network", "Budget, s", "Took, s", "Along arcs", "Upper", "Lower")
    for name, net, seconds in large:
        start = time.perf_counter()
        found = ur.lipschitz(net, seconds=seconds)
        row(
            name,
            seconds,
            round(time.perf_counter() - start),
            found.per_arc,
            found.upper,
            found.lower,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["dense", "local", "trained", "cifar", "resnet18"])

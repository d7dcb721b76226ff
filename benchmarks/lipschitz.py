"""Lipschitz brackets beside eclipse-nn.

    python benchmarks/lipschitz.py FOLDER [dense] [local] [cifar] [resnet18]

FOLDER holds acasxu_1_1, rl_lunarlander, mnist_fc_256x2 and cifar_resnet_2b as ONNX files.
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


def main(folder: Path, parts: list[str]) -> None:
    if "dense" in parts:
        header("Network", "Along arcs", "eclipse-nn", "Upper, 1 s", "Upper, 30 s", "Lower, 30 s")
        for name in DENSE:
            net = models.network(name, folder)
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
    large = []
    if "cifar" in parts:
        net = models.network("cifar_resnet_2b", folder)
        large += [("cifar_resnet_2b", net, 30), ("cifar_resnet_2b", net, 120)]
    if "resnet18" in parts:
        large.append(("resnet18", models.network("resnet18", folder), 55))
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
    main(Path(sys.argv[1]), sys.argv[2:] or ["dense", "local", "cifar", "resnet18"])

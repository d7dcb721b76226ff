"""How many points of a whole plane get the wrong class, beside an even grid of as many samples.

    python benchmarks/pictures.py NETWORKS IMAGES.npz [--seconds 6] [--steps N] [ROW ...]

NETWORKS holds the MNIST classifiers, and IMAGES.npz the MNIST test images. The plane goes through
the first three, or for a larger input through three smooth random images. The truth is the forward
pass in float64 at random points. Each point of the grid colours the square around it.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from models import network, seeded

import unrectify as ur
from unrectify.support.budget import Budget

ROWS = ("mnist_keras_maxpool", "mnist_conv_maxpool", "mnist_sigmoid_6x200", "resnet18")
PROBED_WORK, MOST_PROBES = 3e11, 20_000  # Multiply-adds, and points.


def plane(net: ur.Network, images: Path) -> ur.Slice:
    if net.input_size == 784:
        return ur.Slice.through(*np.load(images)["images"][:3].reshape(3, -1) / 255)
    coarse = torch.from_numpy(np.random.default_rng(0).normal(size=(3, 3, 14, 14)))
    return ur.Slice.through(*torch.nn.functional.interpolate(coarse, 224, mode="bicubic"))


def row(name: str, arguments: argparse.Namespace) -> str:
    net = network(name, arguments.networks)
    domain, start = plane(net, arguments.images), time.perf_counter()
    budget = Budget(steps=arguments.steps) if arguments.steps else arguments.seconds
    view = ur.sample_view(net, domain, seconds=budget)
    image, seconds = view.class_image, time.perf_counter() - start
    assert image is not None
    count = int(min(MOST_PROBES, PROBED_WORK / net.cost))
    places = np.random.default_rng(0).integers(0, len(image), (count, 2))
    shares, steps = places / (len(image) - 1), round(len(view) ** 0.5) - 1
    true, on_grid = (
        net(domain.inputs_at(2 * at - 1)).argmax(1)
        for at in (shares, (shares * steps).round() / steps)
    )
    wrong = (int((x != true).sum()) for x in (image[places[:, 1], places[:, 0]], on_grid))
    kind = "sampled" if view.boundary is None else "exact"
    cells = [name, f"{seconds:.1f}", f"{len(view):,}", kind, f"{count:,}", *map(str, wrong)]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("networks", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_intermixed_args()
    ur.sample_view(seeded.mlp("mlp-2-16x2-3"), seeded.cube(2, 3), resolution=8)  # It compiles.
    print("| Network | Seconds | Samples | Boundary | Points tried | Wrong | Wrong on the grid |")
    print("|---" * 7 + "|")
    for name in arguments.rows:
        print(row(name, arguments), flush=True)

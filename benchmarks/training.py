"""Certified accuracy on MNIST after training under a bound, and the cost of a step.

    python benchmarks/training.py [NETWORK ...] [--bounds none product ellipsoid] [--epochs N]

Every figure comes from `certified_radius` on the exported network, and not from the trained bound.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import unrectify as ur

MNIST = Path(__file__).resolve().parents[2] / "shared" / "mnist"
RADII = (0.5, 1.0, 1.58)
MAX_WIDTHS = {"none": None, "product": 0, "ellipsoid": 512}


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class MaxMin(nn.Module):
    def forward(self, x):
        a, b = x.chunk(2, 1)
        return torch.cat([torch.maximum(a, b), torch.minimum(a, b)], 1)


def mlp(activation=nn.ReLU):
    hidden = [nn.Linear(n, 128) for n in (784, 128, 128)]
    layers = [part for layer in hidden for part in (layer, activation())]
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(128, 10))


def cnn():
    first, second = nn.Conv2d(1, 16, 4, 2, 1), nn.Conv2d(16, 32, 4, 2, 1)
    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 128), MaxMin(), nn.Linear(128, 10)
    return nn.Sequential(first, MaxMin(), second, MaxMin(), *head)


def resnet():
    def block():
        return Residual(nn.Conv2d(24, 24, 3, 1, 1), nn.ReLU(), nn.Conv2d(24, 24, 3, 1, 1))

    head = nn.Flatten(), nn.Linear(24 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(nn.Conv2d(1, 24, 4, 4), nn.ReLU(), block(), nn.ReLU(), block(), *head)


@dataclass(frozen=True)
class Recipe:
    """The radius rises from a fifth of its last value over the first 40% of the steps.

    ``seconds`` is what the proof gets for all 10,000 test images.
    """

    make: Callable
    epochs: int = 8
    rate: float = 0.003
    radius: float = 1.58
    seconds: float = 10


RECIPES = {
    "mlp": Recipe(mlp),
    "maxmin": Recipe(lambda: mlp(MaxMin), 16, 0.005),
    "cnn": Recipe(cnn, 10, 0.007, seconds=30),
    "resnet": Recipe(resnet, 5, 0.007, seconds=30),
}


def digits(name):
    data = np.load(MNIST / f"{name}.npz")
    return torch.tensor(data["images"])[:, None] / 255, torch.tensor(data["labels"]).long()


def trained(recipe, max_width, images, labels):
    """The module, its bound if it has one, and the seconds of CPU for each step."""
    torch.manual_seed(0)
    module = recipe.make()
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.orthogonal_(layer.weight)
    groups, bound = [{"params": module.parameters()}], None
    if max_width is not None:
        bound = ur.training.Bound(module, images[:1], max_width=max_width)
        groups.append({"params": bound.parameters()})
    optimizer = torch.optim.Adam(groups)
    batches = [b for _ in range(recipe.epochs) for b in torch.randperm(len(images)).split(256)]
    rates = [recipe.rate, 0.03][: len(groups)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, len(batches))
    start = time.process_time()
    for step, batch in enumerate(batches):
        logits = module(images[batch])
        if bound is None:
            loss = nn.functional.cross_entropy(logits, labels[batch])
        else:
            radius = recipe.radius * min(1, 0.2 + 2 * step / len(batches))
            loss = ur.training.margin_loss(logits, labels[batch], bound.margins(), radius)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return module, bound, (time.process_time() - start) / len(batches)


def shares(radii, is_right):
    return [float(np.mean(is_right & (radii >= radius))) for radius in RADII]


@torch.no_grad()
def radii_by(bound, logits):
    """What the trained multipliers promise. It is no proof, since it ignores rounding."""
    best, classes = logits.max(1)
    return ((best[:, None] - logits) / bound.margins()[classes]).nan_to_num(np.inf).amin(1).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(RECIPES))
    parser.add_argument("--bounds", nargs="+", default=list(MAX_WIDTHS), choices=MAX_WIDTHS)
    parser.add_argument("--epochs", type=int)
    options = parser.parse_args()
    training, (images, labels) = digits("train"), digits("test")
    print("| Network | Bound | Accuracy | Certified at 0.5 | 1 | 1.58 | Promised | ms a step |")
    print("|---" * 8 + "|")
    for name in options.networks:
        recipe = replace(RECIPES[name], epochs=options.epochs or RECIPES[name].epochs)
        for kind in options.bounds:
            module, bound, seconds = trained(recipe, MAX_WIDTHS[kind], *training)
            with torch.no_grad():
                logits = module(images)
            is_right = (logits.argmax(1) == labels).numpy()
            net = ur.load(module, images[:1])
            certified = shares(ur.certified_radius(net, images, recipe.seconds), is_right)
            promised = f"{shares(radii_by(bound, logits), is_right)[-1]:.1%}" if bound else ""
            cells = [name, kind, *(f"{share:.1%}" for share in (is_right.mean(), *certified))]
            print("|", " | ".join([*cells, promised, f"{1000 * seconds:.1f}"]), "|", flush=True)


if __name__ == "__main__":
    main()

"""Certified accuracy against radius, after plain training and after training under a bound.

    python certified_training.py TRAIN [TEST]

Each is an .npz with MNIST's images and labels.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import unrectify as ur


def digits(path):
    data = np.load(path)
    return torch.tensor(data["images"]).flatten(1) / 255, torch.tensor(data["labels"]).long()


def trained(images, labels, radius):
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()),
        *(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    for layer in module[::2]:
        nn.init.orthogonal_(layer.weight)
    bound = ur.training.Bound(module, images)
    optimizer = torch.optim.Adam([{"params": part.parameters()} for part in (module, bound)])
    batches = [batch for _ in range(8) for batch in torch.randperm(len(images)).split(256)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.003, 0.03], len(batches))
    for step, batch in enumerate(batches):
        logits, now = module(images[batch]), radius * min(1, 0.2 + 2 * step / len(batches))
        if radius:
            loss = ur.training.margin_loss(logits, labels[batch], bound.margins(), now)
        else:
            loss = nn.functional.cross_entropy(logits, labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return ur.load(module, images[:1])


training, (images, labels) = digits(sys.argv[1]), digits(sys.argv[-1])
figure = Figure((6.4, 4), layout="constrained")
axes, steps = figure.add_subplot(), np.linspace(0, 3, 301)
for name, radius in (("plain training", 0), ("trained under the bound, at 1.58", 1.58)):
    net = trained(*training, radius)
    radii = ur.certified_radius(net, images, seconds=len(images) / 1000)
    is_right = net(images).argmax(1) == labels.numpy()
    axes.plot(steps, [100 * np.mean(is_right & (radii >= step)) for step in steps], label=name)
axes.set(xlabel="ℓ2 radius", ylabel="certified accuracy (%)", xlim=(0, 3), ylim=(0, 100))
axes.grid(alpha=0.3)
axes.legend()
figure.savefig("certified_training.png", dpi=100)

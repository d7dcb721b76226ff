"""Watch a network's boundaries move as it trains: near its own samples, unseen ones, and noise.

    python complexity_over_training.py IMAGES [LABELS]

IMAGES is an .npz with MNIST's images and labels, or the idx file with LABELS as the second one.
"""

import sys

import numpy as np
import torch
from torch import nn

import unrectify as ur

torch.manual_seed(0)
hidden = [layer for width in (784, 128, 128) for layer in (nn.Linear(width, 128), nn.ReLU())]
module = nn.Sequential(*hidden, nn.Linear(128, 10))
data = ur.load_samples(
    sys.argv[1], ur.zoo.lenet5(), labels=next(iter(sys.argv[2:]), None), scale=255
)
images, labels = torch.tensor(data.values[:]).float(), torch.tensor(data.labels).long()
train, test = torch.randperm(len(images)).split(len(images) // 60)[:2]

samples = {"train": images[train[:256]], "test": images[test[:256]], "random": torch.rand(256, 784)}
tracker = ur.training.Tracker(module, samples, radius=0.05)
optimizer = torch.optim.AdamW(module.parameters(), 0.001)
steps = 12 * len(train)
recorded = {0, *np.geomspace(1, steps, round(2.5 * np.log(steps))).round()}
for step in range(steps + 1):
    if step in recorded:
        is_right = module(images[test]).argmax(1) == labels[test]
        tracker.record(step, test_accuracy=is_right.float().mean())
    batch = train[torch.randint(len(train), (100,))]
    optimizer.zero_grad()
    targets = nn.functional.one_hot(labels[batch], 10).float()
    nn.functional.mse_loss(module(images[batch]), targets).backward()
    optimizer.step()

print(tracker)
tracker.plot(log_steps=True).savefig("complexity_over_training.png", dpi=75)

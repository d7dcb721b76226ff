"""Figure 13: train LeNet-5 on MNIST, and count how its levels divide the training images.

    python figure13_lenet.py IMAGES [LABELS]

IMAGES is an .npz with images and labels, or the idx file with LABELS as the second one.
"""

import sys

import torch
from matplotlib.figure import Figure
from torch import nn

import unrectify as ur

data = ur.load_samples(
    sys.argv[1], ur.zoo.lenet5(), labels=next(iter(sys.argv[2:]), None), scale=255
)
images = torch.tensor(data.values[:], dtype=torch.float32).reshape(-1, 1, 28, 28)
labels = torch.tensor(data.labels).long()

torch.manual_seed(0)
module = nn.Sequential(
    *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
    *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
)
optimizer = torch.optim.Adam(module.parameters(), 0.002)
for _ in range(2):
    for batch in torch.randperm(len(images)).split(128):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(images[batch]), labels[batch]).backward()
        optimizer.step()

net = ur.zoo.lenet5([(layer.weight, layer.bias) for layer in module if hasattr(layer, "weight")])
census = ur.census(net, data.values, data.labels, channels=True)
print(census)

# Levels 3 and 7 are the channels of a MaxLU, and levels 4 and 8 their concatenation.
first, second = census["maxlu1"], census["maxlu2"]
levels = {"3": first.channels, "4": [first], "7": second.channels, "8": [second]}
measures = {
    "largest": "Images in a region",
    "diameter": "Distance in a region",
    "regions": "Regions",
}
figure = Figure((13, 3.6), layout="constrained")
for axes, (key, title) in zip(figure.subplots(1, 3), measures.items()):
    for pick, words in ((max, "most in a channel"), (min, "least")):
        values = [pick(getattr(part, key) for part in parts) for parts in levels.values()]
        axes.plot(list(levels), values, "o-", label=words)
    axes.set(title=title, xlabel="level")
    axes.legend()
    axes.ticklabel_format(axis="y", useOffset=False)
figure.savefig("figure13.png", dpi=70)

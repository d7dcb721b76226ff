"""The time of a tracker's record and of local complexity, beside plain work in torch.

python benchmarks/tracker.py
"""

import torch
from census import least_time
from torch import nn

import unrectify as ur

SAMPLES, RADIUS = 256, 0.01


def modules() -> dict[str, nn.Module]:
    torch.manual_seed(0)
    hidden = [layer for width in (784, 128, 128) for layer in (nn.Linear(width, 128), nn.ReLU())]
    convolutions = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)]
    return {
        "dense 784-128-128-128-10": nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, 10)),
        "CNN, 2 convolutions and 4,804 units": nn.Sequential(*convolutions, *head),
    }


def compare(name: str, module: nn.Module, images: torch.Tensor) -> None:
    whole = ur.training.Tracker(module, images, RADIUS)
    quick = ur.training.Tracker(module, images, RADIUS, bound=False)
    net, few = ur.load(module, images[:1]), images[:4]
    seconds = [
        least_time(lambda: module(images).sum().backward()),
        least_time(whole.record),
        least_time(quick.record),
        least_time(lambda: ur.local_complexity(net, few, RADIUS, False)) / len(few),
        least_time(lambda: ur.local_complexity(net, images, RADIUS, False, bound=False)) / SAMPLES,
    ]
    print(f"| {name} |", *(f"{1000 * value:,.1f} |" for value in seconds), flush=True)


def main() -> None:
    torch.set_num_threads(1)
    print(
        f"| Milliseconds, for {SAMPLES} samples | Forward and backward | Record | Without bound "
        "| `local_complexity`, each sample | Without bound |\n|---|---|---|---|---|---|"
    )
    for name, module in modules().items():
        compare(name, module, torch.rand(SAMPLES, 1, 28, 28))


if __name__ == "__main__":
    main()

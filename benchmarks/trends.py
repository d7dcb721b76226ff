"""Decide whether outputs rise with inputs, beside a mixed-integer program in scipy's HiGHS.

    python benchmarks/trends.py FOLDER [--workers N] [--seconds S]

FOLDER holds acasxu_1_1.onnx and acasxu_prop_4.vnnlib. The other network has 30 inputs and two ReLU
layers of 32, and is trained here with a penalty on slopes below 0.3 along its first three inputs.
Times exclude compilation.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import scipy
import torch

import unrectify as ur
from unrectify.zoo.modules import dense_layers

INPUTS, WIDTH = 30, 32
Layers = list[tuple[np.ndarray, np.ndarray]]


def nearly_monotone() -> Layers:
    torch.manual_seed(0)
    x, weights = 2 * torch.rand(512, INPUTS) - 1, 0.3 * torch.randn(INPUTS)
    weights[:3] = torch.tensor([1, 0.7, 0.5])
    y = x @ weights + (2 * x[:, 5] + x[:, 6]).sin() + (2 * x[:, 0]).tanh() / 2
    y += 0.3 * x[:, 1] * x[:, 7] + 0.1 * torch.randn(len(x))
    layers = [torch.nn.Linear(*sizes) for sizes in ((INPUTS, WIDTH), (WIDTH, WIDTH), (WIDTH, 1))]
    module = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimizer = torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-4)
    for _ in range(500):
        optimizer.zero_grad()
        probes = (4 * torch.rand(256, INPUTS) - 2).clamp(-1, 1).requires_grad_()
        (slopes,) = torch.autograd.grad(module(probes).sum(), probes, create_graph=True)
        penalty = (0.3 - slopes[:, :3]).relu().square().mean()
        ((module(x)[:, 0] - y).square().mean() + 10 * penalty).backward()
        optimizer.step()
    return [tuple(p.detach().double().numpy() for p in layer.parameters()) for layer in layers]


def by_highs(layers: Layers, box: ur.Box, axis: int, seconds: float) -> bool | None:
    """Whether no pattern has a slope below -1e-6, on the solver's word."""
    (first, first_bias), (second, second_bias), (last, _) = layers
    x, h, first_on, second_on, passed = np.split(
        np.eye(INPUTS + 4 * WIDTH), INPUTS + WIDTH * np.arange(4)
    )

    def ends(weight: np.ndarray, bias: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple:
        """Columns of bounds on a layer, which reach at least to zero."""
        middle, reach = weight @ (low + high) / 2 + bias, np.abs(weight) @ (high - low) / 2
        return (middle - reach).clip(max=0)[:, None], (middle + reach).clip(min=0)[:, None]

    low, high = ends(first, first_bias, box.lower, box.upper)
    below, above = ends(second, second_bias, np.zeros(WIDTH), high[:, 0])
    paths = second * first[:, axis]
    least, most = ends(paths, np.zeros(WIDTH), np.zeros(WIDTH), np.ones(WIDTH))
    tangents = paths @ first_on
    rows = [
        (h - first @ x, first_bias),
        (high * first_on - h, 0),
        (first @ x - h + low * first_on, low[:, 0] - first_bias),
        (above * second_on - second @ h, second_bias),
        (second @ h + below * second_on, below[:, 0] - second_bias),
        (passed - least * second_on, 0),
        (most * second_on - passed, 0),
        (passed - tangents - most * second_on, -most[:, 0]),
        (tangents - passed + least * second_on, least[:, 0]),
        (-last @ passed, 1e-6),
    ]
    result = scipy.optimize.milp(
        np.zeros(x.shape[1]),
        constraints=[scipy.optimize.LinearConstraint(*row) for row in rows],
        integrality=(first_on + second_on).sum(0),
        bounds=(
            [*box.lower, *np.zeros(3 * WIDTH), *least[:, 0]],
            [*box.upper, *high[:, 0], *np.ones(2 * WIDTH), *most[:, 0]],
        ),
        options={"time_limit": seconds},
    )
    return {0: False, 2: True}.get(result.status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()

    def timed(decide, *given, **options) -> str:
        start, answer = time.perf_counter(), decide(*given, **options)
        word = {True: "holds", False: "violated", None: "undecided"}[
            getattr(answer, "holds", answer)
        ]
        return f"{word} in {time.perf_counter() - start:.2f} s"

    options = {"seconds": arguments.seconds, "workers": arguments.workers}
    acas = ur.load(arguments.folder / "acasxu_1_1.onnx")
    box = ur.load_property(arguments.folder / "acasxu_prop_4.vnnlib").box
    ur.verify(acas, ur.Property.falls(box.scaled(0.1), 0, 0), **options)  # It compiles the kernels.
    for axis in (0, 1):
        answer = timed(ur.verify, acas, ur.Property.falls(box, 0, axis), **options)
        print(f"ACAS Xu 1_1, property 4's box, y0 falls with x{axis}: {answer}", flush=True)
    layers, builder = nearly_monotone(), ur.Builder(INPUTS)
    net = builder.build(dense_layers(builder, builder.input, layers))
    sample = np.random.default_rng(0).uniform(-1, 1, INPUTS)
    boxes = {f"a sample ± {r}": ur.Box(sample - r, sample + r) for r in (0.1, 0.2, 0.3)}
    boxes["the whole box"] = ur.Box(-np.ones(INPUTS), np.ones(INPUTS))
    for name, box in boxes.items():
        own = timed(ur.verify, net, ur.Property.rises(box, 0, 0), **options)
        peer = timed(by_highs, layers, box, 0, arguments.seconds)
        print(f"30-32-32-1, {name}: {own}; HiGHS: {peer}", flush=True)


if __name__ == "__main__":
    main()

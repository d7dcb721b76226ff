"""Two networks with the same perfect fit of two spirals: one trained, and one made of spikes."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from unrectify.domains.domain import Box
from unrectify.graph.builder import Builder
from unrectify.graph.network import Network
from unrectify.regions.partitioning import partition
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import check_distinct, expanded, writable_file
from unrectify.support.suffixes import FOLDER
from unrectify.support.summary import Field, Status, Summary, Table
from unrectify.workflows.report.writing import write_report
from unrectify.zoo import spiky_at

_POINTS_AN_ARM = 50
_WIDTH, _BLOCKS, _STEPS = 16, 2, 600
_ADAMW: Any = {"lr": 0.02, "weight_decay": 0.05, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
_SECONDS = {"spirals": 2.5, "spiky": 5}  # For each network's report.
_COLUMNS = (
    Field("network", "Network"),
    Field("accuracy", "Accuracy", Status.EXACT),
    Field("regions", "Regions", Status.EXACT),
    Field("score", "Audit score", Status.SAMPLED),
    Field("flagged", "Flagged", Status.SAMPLED),
    Field("report", "Report"),
)


def spirals() -> tuple[np.ndarray, np.ndarray]:
    radius = np.sqrt(np.linspace(0.02, 1, _POINTS_AN_ARM))
    arm = radius[:, None] * np.column_stack([np.cos(8 * radius), np.sin(8 * radius)])
    return np.vstack([arm, -arm]), np.repeat([0, 1], _POINTS_AN_ARM)


def train_residual_network(points: np.ndarray, labels: np.ndarray) -> Network:
    random = torch.Generator().manual_seed(0)
    shapes = [(_WIDTH, 2), *[(_WIDTH, _WIDTH)] * (2 * _BLOCKS), (1, _WIDTH)]
    draw = functools.partial(torch.randn, generator=random)
    layers = [(draw(rows, columns) / columns**0.5, 0.3 * draw(rows)) for rows, columns in shapes]
    parameters = [tensor.requires_grad_() for layer in layers for tensor in layer]
    x, y = torch.tensor(points, dtype=torch.float32), torch.tensor(labels, dtype=torch.float32)

    def apply(number: int, inputs: Tensor) -> Tensor:
        return torch.nn.functional.linear(inputs, *layers[number])

    # torch.optim.AdamW would spend over a second on importing torch's compiler.
    moments = [[torch.zeros_like(tensor) for tensor in parameters] for _ in range(2)]
    state: Any = *moments, [], [torch.zeros(()) for _ in parameters]
    for _ in range(_STEPS):
        hidden = apply(0, x).relu()
        for block in range(_BLOCKS):
            hidden = hidden + apply(2 * block + 2, apply(2 * block + 1, hidden).relu())
        loss = torch.nn.functional.binary_cross_entropy_with_logits(apply(-1, hidden)[:, 0], y)
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            adamw(parameters, list(gradients), *state, amsgrad=False, maximize=False, **_ADAMW)

    builder = Builder(2)
    value = builder.relu(builder.dense(builder.input, *layers[0], "stem"), "stem.relu")
    for block in range(_BLOCKS):
        name = f"block{block + 1}"
        inner = builder.dense(value, *layers[2 * block + 1], f"{name}.inner")
        inner = builder.relu(inner, f"{name}.relu")
        outer = builder.dense(inner, *layers[2 * block + 2], f"{name}.outer")
        value = builder.add(value, outer, name=f"{name}.sum")
    return builder.build(builder.dense(value, *layers[-1], "head"), decision=0.0)


def _check_outputs(folder: Path, outputs: dict[str, Path]) -> None:
    if folder.is_dir():
        check_distinct([], outputs)
        for path in outputs.values():
            writable_file(path)
        return
    absent = [place for place in (folder, *folder.parents) if not os.path.exists(place)]
    if not absent:
        raise UnrectifyError(f"{folder} is a file. Name a folder.")
    FOLDER.check(folder)
    writable_file(absent[-1])


def run_demo(folder: Path, progress: Callable[[str], None]) -> Summary:
    folder = expanded(folder)
    picture = folder / "spirals.png"
    reports = {name: folder / f"{name}.html" for name in ("spirals", "spiky")}
    _check_outputs(folder, {path.name: path for path in (picture, *reports.values())})
    progress("Training")
    points, labels = spirals()
    trained = train_residual_network(points, labels)
    spiky = spiky_at(points, trained(points), 0.04).with_decision(trained.decision)
    networks = {"spirals": trained, "spiky": spiky}
    progress("Finding regions")
    regions = partition(trained, Box([-1.2, -1.2], [1.2, 1.2]))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"Cannot make the folder {folder}: {error.strerror}."
        raise UnrectifyError(cause, remedy="Name another.") from error
    regions.plot(picture, samples=points, labels=labels)
    write = functools.partial(write_report, samples=points, labels=labels, command="unrectify demo")
    rows = []
    for name, net in networks.items():
        progress(f"Reporting on the {name} network")
        path, title = reports[name], f"What the {name} network computes"
        facts = write(net, path, seconds=_SECONDS[name], title=title).to_json()
        counts = facts["census"]["accuracy"], facts["slice"].get("regions")
        rows.append((name, *counts, facts["audit"]["score"], facts["audit"]["flagged"], str(path)))
    summary = Summary("Two networks that fit the same spirals")
    summary.tables.append(Table("networks", _COLUMNS, rows))
    summary.add("picture", "Picture of the regions", str(picture))
    return summary

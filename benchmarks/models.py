"""The networks that benchmarks name: seeded ones, ResNet-18, and files in a folder."""

import runpy
from pathlib import Path

import torch

import unrectify as ur
from unrectify.zoo.seeded import mlp


def network(name: str, folder: Path) -> ur.Network:
    if name == "resnet18":
        definition = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "resnet18.py"))
        return ur.load(definition["pretrained"](), torch.zeros(1, 3, 224, 224))
    return mlp(name) if name.startswith("mlp") else ur.load(folder / f"{name}.onnx")

"""The networks that benchmarks name: seeded ones, ResNets, and files in a folder."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import torch

import unrectify as ur

TESTS = Path(__file__).parents[1] / "tests"
seeded = SimpleNamespace(**runpy.run_path(str(TESTS / "seeded.py")))


def network(name: str, folder: Path) -> ur.Network:
    if name.startswith("resnet"):
        definition = runpy.run_path(str(TESTS / "resnets.py"))
        return ur.load(definition["pretrained"](name), torch.zeros(1, 3, 224, 224))
    return seeded.mlp(name) if name.startswith("mlp") else ur.load(folder / f"{name}.onnx")

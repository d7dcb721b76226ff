"""What it takes to make a report again."""

import hashlib
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from unrectify.support.summary import Summary

_PACKAGES = ("unrectify", "torch", "numpy", "numba", "onnx", "onnxruntime")


def provenance(files: Sequence[Path], seed: int, seconds: float, command: str | None) -> Summary:
    summary = Summary(
        "To reproduce",
        notes=["Searches stop on the clock, so their figures vary with the machine."],
    )
    summary.add("command", "Command", command or "unrectify.write_report")
    summary.add("seed", "Seed", seed)
    summary.add("seconds", "Time budget in seconds", seconds)
    for file in files:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        summary.add(f"sha256 {file.name}", f"SHA-256 of {file.name}", digest)
    summary.add("python", "Python", platform.python_version())
    for package in _PACKAGES:
        summary.add(package, package, version(package))
    return summary

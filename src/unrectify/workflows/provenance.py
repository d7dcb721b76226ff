"""What it takes to make a report again."""

import hashlib
import math
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from unrectify.support.summary import Summary
from unrectify.workflows.portions import Portions

_PACKAGES = ("unrectify", "torch", "numpy", "numba", "onnx", "onnxruntime")


def provenance(files: Sequence[Path], seed: int, limit: Portions, command: str | None) -> Summary:
    summary = Summary("To reproduce")
    summary.add("command", "Command", command or "unrectify.write_report")
    summary.add("seed", "Seed", seed)
    if limit.seconds < math.inf:
        summary.add("seconds", "Time budget in seconds", round(limit.seconds, 3))
        summary.notes.append("Searches stop on the clock, so their figures vary with the machine.")
    if limit.steps < math.inf:
        summary.add("steps", "Budget in steps", limit.steps)
    for file in files:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        summary.add(f"sha256 {file.name}", f"SHA-256 of {file.name}", digest)
    summary.add("python", "Python", platform.python_version())
    for package in _PACKAGES:
        summary.add(package, package, version(package))
    return summary

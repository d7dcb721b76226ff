"""What each command costs beyond importing torch and its own work, and what a first run costs.

    python benchmarks/commands.py FOLDER [ROW ...]

FOLDER holds acasxu_1_1.onnx and acasxu_prop_3.vnnlib. A command's work is the time of its second
run in one process. Other times are those of whole processes, and the best of three. The first run
starts with no compiled kernel.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from models import seeded

import unrectify as ur

ACAS = "{folder}/acasxu_1_1.onnx"
PROPERTY = "{folder}/acasxu_prop_3.vnnlib"
ROWS = {
    "demo": "demo",
    "inspect": f"inspect {ACAS}",
    "regions": f"regions {ACAS} --vnnlib {PROPERTY}",
    "picture": "regions small.onnx",
    "verify": f"verify {ACAS} {PROPERTY}",
    "range": "range small.onnx --lower=-1 --upper=1",
    "robustness": "robustness small.onnx --data samples.npy",
    "explain": "explain small.onnx --data samples.npy",
    "lipschitz": "lipschitz small.onnx --seconds 1",
    "stability": "stability small.onnx",
    "census": "census small.onnx --data samples.npy",
    "audit": "audit small.onnx --data samples.npy --seconds 1",
    "report": "report small.onnx --data samples.npy --seconds 2",
}
TWICE = """
import sys, time
from unrectify.cli.app import run
run(sys.argv[1:])
start = time.perf_counter()
run(sys.argv[1:])
print(time.perf_counter() - start)
"""


def timed(place: Path, *arguments: str) -> tuple[float, str]:
    """The seconds that Python takes on these arguments, and what it prints."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(place / "kernels")}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=place, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, done.stdout


def measure(arguments: list[str], place: Path) -> list[str]:
    ur.save(seeded.mlp("mlp-2-16x2-3"), place / "small.onnx")
    np.save(place / "samples.npy", seeded.grid(7, 2))
    command = "-m", "unrectify", *arguments
    first, _ = timed(place, *command)
    kernels = len(list(place.rglob("*.nbc")))
    pairs = [(timed(place, "-c", "import torch")[0], timed(place, *command)[0]) for _ in range(3)]
    torch_alone, warm = np.min(pairs, axis=0)
    work = float(timed(place, "-c", TWICE, *arguments)[1].split()[-1])
    seconds = first, warm, torch_alone, work, warm - torch_alone - work
    return [str(kernels), *(f"{value:.2f}" for value in seconds)]


def main(folder: Path, wanted: list[str]) -> None:
    print("| Command | Kernels | First run | Later runs | `import torch` | Work | The rest |")
    print("|---" * 7 + "|")
    for name in wanted or ROWS:
        arguments = [word.format(folder=folder.absolute()) for word in shlex.split(ROWS[name])]
        with tempfile.TemporaryDirectory() as place:
            print("|", " | ".join([name, *measure(arguments, Path(place))]), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

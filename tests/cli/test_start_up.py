"""A command imports no slow library that it has no use for."""

import subprocess
import sys

from seeded import mlp

import unrectify as ur

SCRIPT = """
import sys
from unrectify.cli.app import run
box = ["--lower=-1", "--upper=1"]
for command, *options in (["inspect"], ["regions", *box], ["range", *box], ["stability"]):
    assert run([command, "net.onnx", *options]) == 0
slow = ["matplotlib", "scipy.linalg", "scipy.optimize", "scipy.sparse", "scipy.special"]
slow += ["duckdb", "onnxscript", "sympy", "torch._dynamo"]
print([name for name in slow if name in sys.modules])
"""


def test_slow_libraries_are_not_imported(tmp_path):
    ur.save(mlp("mlp-3-6x2-3"), tmp_path / "net.onnx")
    for _ in range(2):  # Compiling a kernel imports more than loading it does.
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=True
        )
        if "Compiling" not in done.stderr:
            break
    assert done.stdout.splitlines()[-1] == "[]"

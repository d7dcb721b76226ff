"""Polytopes and the whole space on the command line."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from seeded import chain

import unrectify as ur
from unrectify.cli.app import run

ROWS = np.array([[-1.0, 0, 0], [0, -1, 0], [1, 1, 1]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The network is relu(x0 - 1/4) + 2·relu(x1 - 1/4)."""
    monkeypatch.chdir(tmp_path)
    ur.save(chain([(np.eye(2), [-0.25, -0.25]), (np.array([[1.0, 2]]), [0])]), "net.onnx")
    np.savez("rows.npz", A=ROWS[:, :2], b=ROWS[:, 2])
    np.savez("other.npz", x=ROWS)
    np.save("rows.npy", ROWS)
    np.save("narrow.npy", ROWS[:, :2])
    Path("rows.csv").write_bytes(b"\xef\xbb\xbfa0,a1,b\r\n-1,0,0\r\n0,-1,0\r\n1,1,1\r\n")


@pytest.fixture
def command(capsys):
    def call(line, status=0):
        name, *words = shlex.split(line)
        assert run([name, "net.onnx", *words, "--json"]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if status < 2 else " ".join(printed.err.split())

    return call


@pytest.mark.parametrize(
    "given",
    [
        "rows.npz",
        "rows.npy",
        "rows.csv",
        "'-x0 <= 0 and x1 >= 0 and 0.1*x0 + 0.1*x1 < 0.1'",
        "'x0 + x1 <= 1' --lower 0",
    ],
)
def test_the_ways_to_give_a_triangle(command, given):
    result = command(f"regions --polytope {given} --save p.npz")
    assert result["regions"] == 4 and result["output_range"]["upper"] == pytest.approx([1.5])
    assert ur.load_partition("p.npz").domain.volume == 0.5


def test_the_whole_space(command):
    result = command("regions --everywhere")
    assert result["regions"] == 4 and result["output_range"]["upper"] == ["inf"]
    assert Path("regions.png").exists()
    assert command("regions --polytope 'x0 <= 0' --count")["regions"] == 2
    assert command("verify --everywhere --require 'y0 >= x0 - 0.25'")["holds"] is True
    assert command("verify --everywhere --require 'y0 <= 1e6'", 1)["holds"] is False
    assert command("verify --polytope 'x0 <= 1 and x1 <= 0' --require 'y0 <= 0.75'")["holds"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("regions --polytope 'x0 <= 0 or x1 <= 0'", "is no polytope"),
        ("regions --polytope 'y0 <= x0'", "is no polytope"),
        ("regions --polytope 'x0 + x1 = 1'", "is flat"),
        ("regions --polytope 'x0 + x1 <= -1' --lower 0", "is empty"),
        ("regions --polytope other.npz", "Save the arrays A and b"),
        ("regions --polytope narrow.npy", "b as the last"),
        ("regions --polytope absent.csv", "absent.csv"),
        ("regions --polytope rows.npz --save rows.npz", "rows.npz"),
        ("regions --polytope rows.npz --sampled", "does not fit into a polytope"),
        ("regions --everywhere --lower 0", "make no domain"),
        ("regions --everywhere --fit 2", "needs a bounded domain"),
        ("range --everywhere", "needs a bounded domain"),
    ],
)
def test_refusals(command, line, message):
    assert message in command(line, 2)

"""``unrectify mesh``, on the ℓ1 norm less a half."""

import json
from pathlib import Path

import numpy as np
import pytest

import unrectify as ur
from unrectify.cli.app import run

CUBE = "mesh net.onnx --lower -1 --upper 1"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    builder = ur.Builder(3)
    units = builder.relu(builder.dense(builder.input, np.vstack([np.eye(3), -np.eye(3)])))
    ur.save(builder.build(builder.dense(units, np.ones((1, 6)), [-0.5])), "net.onnx")

    def call(line):
        status = run([*line.split(), "--json"])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return call


def test_a_surface_is_saved_and_drawn(command):
    status, found = command(f"{CUBE} --level 0.25 -o a.ply --picture a.png --view -30,10")
    assert (status, found["faces"], found["betti"], found["level"]) == (0, 8, [1, 0, 1], 0.25)
    assert found["volume"] == pytest.approx(4 / 3 * 0.75**3) == found["input_volume"]
    assert Path("a.ply").read_bytes().startswith(b"ply") and Path("a.png").is_file()


def test_a_network_with_classes_gives_its_boundary(command):
    _, found = command("mesh net.onnx --origin 0 --u 2,0,0 --v 0,2,0 --decision 0.5 -o a.csv")
    assert "above 0.5" in found["decision"] and found["status"]["measure"] == "exact"
    assert (found["volume"], found["input_volume"]) == pytest.approx((0.5, 2))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mesh net.onnx", "needs a domain"),
        ("mesh net.onnx --origin 0 --u 1", "--through with three or four"),
        (f"{CUBE} -o a.svg", ".ply, .obj or .stl"),
        (f"{CUBE} -o net.onnx", "one of the inputs"),
        (f"{CUBE} --boundary --level 1", "excludes"),
        (f"{CUBE} --boundary --decision none", "--decision"),
        (f"{CUBE} --output 2", "--output is 2"),
        (f"{CUBE} --view 1,2", "needs --picture"),
        ("mesh net.onnx --lower -1,-1,0 --upper 1,1,0 -o a.svg --picture a.svg", "its own file"),
    ],
)
def test_refusals_write_nothing(command, line, message):
    status, error = command(line)
    assert status == 2 and message in error
    assert [file.name for file in Path().iterdir()] == ["net.onnx"]

"""``unrectify robustness``, as a user runs it."""

import csv
import json

import numpy as np
import pytest
from matplotlib.image import imread
from seeded import chain

import unrectify as ur
from unrectify.cli.app import run

X = np.array([[3.0, 4], [-6, -8], [0.6, 0.8], [0, 1]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ur.save(chain([([[0.0, 0], [3, 4]], [0, 0])]), "net.onnx")
    np.savez("data.npz", x=X, labels=["yes", "no", "no", "yes"])


@pytest.fixture
def command(capsys):
    def call(line):
        assert run(["robustness", "net.onnx", *line.split(), "--seconds", "inf", "--json"]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return call


def distances(result):
    assert all(row["exact"] for row in result["rows"])
    return pytest.approx([row["lower"] for row in result["rows"]], 1e-4)


def test_the_table_the_witnesses_and_the_picture(command):
    result = command("data.npz --class-names no,yes --table t.csv --witnesses w.npy -o p.png")
    assert distances(result) == [5, 10, 1, 0.8] and result["accuracy"] == 0.75
    assert [row["sample"] for row in result["nearest"]] == [3, 2, 0, 1]
    assert result["status"]["median_lower"] == "proven bound"
    with open("t.csv", encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert [line["witness_class"] for line in lines] == ["no", "yes", "no", "no"]
    reached = np.linalg.norm(np.load("w.npy") - X, axis=1)
    assert [float(line["upper"]) for line in lines] == pytest.approx(reached, 1e-12)
    assert imread("p.png").std() > 0


def test_norms_units_ranges_and_rows(command):
    assert distances(command("--data data.npz --norm inf --rows 0")) == [25 / 7]
    assert distances(command("data.npz --unit 2,0 --rows 0")) == [25 / 6]
    assert distances(command("data.npz --unit range --norm inf --rows 0")) == [25 / (27 + 48)]
    assert distances(command("data.npz --unit std --norm inf --rows 0")) == [
        25 / (X.std(0) @ [3, 4])
    ]
    result = command("data.npz --lower -9,3 --rows 0")
    assert distances(result) == [50**0.5] and result["accuracy"] == 1
    assert [row["sample"] for row in command("data.npz --rows 3,1")["rows"]] == [3, 1]


@pytest.mark.parametrize(
    "line, words",
    [
        ("", "needs samples"),
        ("data.npz --data data.npz", "named twice"),
        ("data.npz --decision none", "--decision"),
        ("data.npz --unit 1,-1", "--unit must be"),
        ("data.npz --unit 1,1,1", "--unit has 3 values"),
        ("data.npz --lower 0", "Sample 1 holds -6.0"),
        ("data.npz --rows 4", "--rows must pick"),
        ("data.npz --witnesses data.npz", "data.npz"),
        ("data.npz --table t.png", "End it in .csv"),
    ],
)
def test_refusals(line, words, capsys):
    assert run(["robustness", "net.onnx", *line.split()]) == 2
    assert words in capsys.readouterr().err

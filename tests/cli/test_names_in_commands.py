"""Commands speak in the names of a table's header, and their files keep them as text."""

import csv
import json
import shlex

import duckdb
import meshio
import numpy as np
import onnx
import pytest
from scipy.io import loadmat
from seeded import mlp

import unrectify as ur
from unrectify.cli.app import run

NET = mlp("mlp-3-8x2-1")
X = np.random.default_rng(0).normal(size=(12, 3))
HOSTILE = "=1+[bold]\x1b[31m,end_header"
NAMES = ["petal width", "sample", HOSTILE]
DATA = "net.onnx --data data.csv --labels price"
BOX = "--lower -1 --upper '1,petal_width=2'"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ur.save(NET, "net.onnx")
    with open("data.csv", "w", newline="") as file:
        rows = np.column_stack([NET(X) + 0.25, X]).tolist()
        csv.writer(file).writerows([["price", *NAMES], *rows])


@pytest.fixture
def command(capsys):
    def call(line, status=0):
        assert run(shlex.split(line)) == status
        out, err = capsys.readouterr()
        assert "\x1b" not in out + err
        return json.loads(out) if "--json" in line else out + err

    return call


def header(path):
    with open(path, newline="") as file:
        return next(csv.reader(file))


@pytest.mark.parametrize(
    "name", ["inspect", "census", "explain", "explain --rows all", "robustness"]
)
def test_a_regressor_hears_nothing_of_classes(command, name):
    printed = command(f"{name} {DATA}", 2 if name == "robustness" else 0)
    assert "class" not in printed.lower()
    assert name == "robustness" or "price" in printed


@pytest.mark.parametrize("name", ["inspect", "census"])
def test_a_regressor_gets_its_error(command, name):
    (errors,) = command(f"{name} {DATA} --json")["errors"]
    assert (errors["output_name"], errors["rmse"]) == ("price", pytest.approx(0.25))


def test_a_counterexample_is_named_and_can_be_typed_in_again(command):
    printed = command(f"verify {DATA} {BOX} --require 'price > 100 or petal_width <= 1.5'", 1)
    line = next(line for line in printed.splitlines() if line.startswith("Counterexample"))
    assert line.split(None, 1)[1].startswith("petal width=") and "[bold]" in line
    at = line.split(None, 1)[1].removesuffix("exact").replace(r"\x1b", "\x1b")
    rows = command(f"explain {DATA} --at '{at}' --json")["largest_contributions"]
    assert {row["input_name"]: row["value"] for row in rows}["petal width"] > 1.5


def test_flags_name_and_choose_the_outputs(command):
    ur.save(ur.zoo.example1(), "two.onnx")
    line = "two.onnx --input-names a,b --output-names low,high --lower 0 --upper b=2,a=1"
    (row,) = command(f"range {line} --outputs high --json")["ranges"]
    (same,) = command("range two.onnx --lower 0 --upper 1,2 --outputs 1 --json")["ranges"]
    assert row == same | {"output_name": "high"}
    assert "Did you mean 'high'" in command(f"verify {line} --rises hihg,a", 2)
    assert "no value for 'b'" in command(f"range {line.replace('b=2,', '')}", 2)


def test_the_table_of_models_keeps_names_as_text(command):
    command(f"explain {DATA} --rows 3,5 --table models.csv")
    escaped = "'" + HOSTILE.replace("\x1b", r"\x1b")
    assert header("models.csv")[4:] == ["petal width", "sample (2)", escaped]
    numbers = np.loadtxt("models.csv", delimiter=",", skiprows=1, usecols=[0, 3, 4, 5, 6])
    assert numbers[:, 0].tolist() == [3, 5]
    values = numbers[:, 1] + (numbers[:, 2:] * X[[3, 5]]).sum(1)
    np.testing.assert_allclose(values, NET(X[[3, 5]])[:, 0])


def test_stored_and_exported_regions_keep_the_names(command):
    command(f"regions {DATA} {BOX} --save p.npz --export table.mat")
    command(f"regions {DATA} {BOX} --stream parts")
    regions = ur.load_partition("p.npz")
    for net in regions.network, next(ur.read_regions("parts")).network:
        assert (net.input_names, net.output_names) == (tuple(NAMES), ("price",))
    assert [str(cell[0][0]) for cell in loadmat("table.mat")["input_names"]] == NAMES
    assert "centre_petal width" in regions.to_frame()
    regions.export("table.parquet")
    assert f"centre_{HOSTILE}" in duckdb.read_parquet("table.parquet").columns


@pytest.mark.parametrize("suffix", ["ply", "obj"])
def test_a_mesh_names_its_axes_in_a_comment(command, suffix):
    level = float(NET(np.zeros(3))[0])
    found = command(f"mesh {DATA} {BOX} --output price --level {level} -o m.{suffix} --json")
    assert len(meshio.read(f"m.{suffix}").points) == found["vertices"] > 0
    with open(f"m.{suffix}", "rb") as file:
        line = next(line for line in file if b'{"axes"' in line)
    assert json.loads(line[line.index(b"{") :]) == {"axes": NAMES, "output": "price"}


def test_a_saved_network_keeps_its_names_unless_the_file_was_edited():
    ur.save(NET.with_names(NAMES, "price"), "named.onnx")
    net = ur.load("named.onnx", outputs="price")
    assert (net.input_names, net.output_names) == (tuple(NAMES), ("price",))
    model = onnx.load("named.onnx")
    model.graph.output[0].name = model.graph.node[-1].output[0] = "other"
    net = ur.load(model)
    assert (net.input_names, net.output_names) == (tuple(NAMES), None)
    assert "is for other outputs" in net.notes[-1]
    model.metadata_props[-1].value = "[]"
    assert "is damaged" in ur.load(model).notes[-1]

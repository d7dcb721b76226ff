"""A message names flags in a command, and arguments in Python."""

import json
import pickle

import numpy as np
import pytest

import unrectify as ur
from unrectify.cli.app import run
from unrectify.support.budget import Budget


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ur.save(ur.zoo.example1(), "net.onnx")
    np.save("x.npy", np.eye(2))


def test_an_error(capsys):
    assert run(["census", "net.onnx", "--data", "x.npy", "--batch-size", "0"]) == 2
    printed = capsys.readouterr().err
    assert "--batch-size" in printed and "batch_size" not in printed
    with pytest.raises(ur.UnrectifyError, match="batch_size=") as caught:
        ur.census(ur.load("net.onnx"), np.eye(2), batch_size=0)
    assert "--" not in str(caught.value)


def test_a_note(capsys):
    assert run(["report", "net.onnx", "-o", "r.json", "--seconds", "0.2", "--json"]) == 0
    note = json.loads(capsys.readouterr().out)["census"]["skipped"]
    assert "--data" in note and "samples=" not in note
    note = ur.write_report(ur.load("net.onnx"), "r.json", seconds=Budget(steps=20)).to_json()[
        "census"
    ]["skipped"]
    assert "samples=" in note and "--" not in note


def test_a_cause_and_a_remedy_can_be_read_apart_even_from_a_worker():
    error = ur.LimitError("Node 'a. b' is too large.", 0.5, remedy="Shrink it.")
    error = pickle.loads(pickle.dumps(error))
    assert (error.cause, error.remedy, error.scale) == (
        "Node 'a. b' is too large.",
        "Shrink it.",
        0.5,
    )
    assert str(error) == "Node 'a. b' is too large. Shrink it."
    assert str(ur.DataError("Only this.")) == "Only this."

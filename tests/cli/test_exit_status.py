"""A command given a property exits 0 only if it holds, and a failure is never a verdict."""

import errno
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unrectify as ur
from unrectify.cli import regions
from unrectify.cli.app import run
from unrectify.support.budget import Budget

HOLDS, VIOLATED, REFUSED, UNDECIDED = range(4)
MODES = ["", "--count", "--stream out", "--sampled", "--save p.npz"]


def write_property(condition, inputs=2, outputs=1):
    lines = [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for i in range(inputs):
        lines.append(f"(declare-const X_{i} Real)(assert (>= X_{i} -1))(assert (<= X_{i} 1))")
    Path("p.vnnlib").write_text("".join(lines) + (f"(assert {condition})" if condition else ""))


def ramps(inputs=2, activation=None):
    """The sum of the inputs' positive parts."""
    builder = ur.Builder(inputs)
    total = builder.dense(builder.relu(builder.input), np.ones((1, inputs)))
    return builder.build(builder.transform(total, activation) if activation else total)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(regions, "_SAMPLED_SECONDS", 600)
    monkeypatch.setattr(regions, "_VERDICT_SECONDS", 600)
    monkeypatch.setattr("unrectify.views.region_plot.draw_partition", lambda *_, **__: None)
    monkeypatch.setattr("unrectify.views.sampled_plot.draw_sampled", lambda *_, **__: None)
    ur.save(ramps(), "net.onnx")


@pytest.fixture
def command(capsys):
    def call(line):
        status = run([*line.split(), "--vnnlib", "p.vnnlib", "--json"])
        return status, json.loads(capsys.readouterr().out or "null")

    return call


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("level", "status"), [(1.9999, VIOLATED), (2.0001, HOLDS)])
@pytest.mark.parametrize("zoom", [1, 3])
def test_every_mode_decides_the_property_on_its_own_box(command, mode, level, status, zoom):
    write_property(f"(>= Y_0 {level})")
    found, result = command(f"regions net.onnx {mode} --zoom {zoom}")
    assert (found, result["property"]["holds"]) == (status, status == HOLDS)
    if status == VIOLATED:
        point = np.array(result["property"]["counterexample"])
        assert np.abs(point).max() <= 1 and point.sum() >= level


@pytest.mark.parametrize("mode", ["", "--count"])
@pytest.mark.parametrize(
    ("condition", "status"),
    [
        ("(>= Y_0 0.5)", VIOLATED),
        ("(>= Y_0 1.5)", VIOLATED),
        ("(and (>= Y_0 1.5) (<= Y_0 1.500000001))", VIOLATED),
        ("(>= Y_0 9)", HOLDS),
    ],
)
def test_a_zoom_leaves_the_property_its_whole_box(command, mode, condition, status):
    write_property(condition)
    found, result = command(f"regions net.onnx --zoom 0.5 {mode}")
    assert (found, result["property"]["holds"]) == (status, status == HOLDS)


def test_a_fit_that_leaves_the_box_whole_decides(command):
    write_property("(>= Y_0 9)")
    assert command("regions net.onnx --fit 1000")[0] == HOLDS


def test_which_asks_for_one_box(command):
    write_property("(or (and (<= X_0 0) (>= Y_0 1.5)) (and (>= X_0 0) (>= Y_0 1.5)) (>= X_1 0.5))")
    statuses = [command(f"regions net.onnx --which {which}")[0] for which in range(3)]
    assert statuses == [HOLDS, VIOLATED, VIOLATED]
    assert command("regions net.onnx")[0] == REFUSED


@pytest.mark.parametrize(
    "line", ["regions smooth.onnx --count", "report smooth.onnx --seconds 600"]
)
def test_a_property_behind_a_sigmoid_is_decided(command, line):
    ur.save(ramps(activation="sigmoid"), "smooth.onnx")
    for level, status in ((0.8, VIOLATED), (0.95, HOLDS)):
        write_property(f"(>= Y_0 {level})")
        assert command(line)[0] == status


def test_a_violation_by_rounding_alone_is_no_counterexample(command):
    builder = ur.Builder(12)
    far = builder.dense(builder.input, np.eye(1, 12), [1e16])
    back = builder.dense(builder.relu(far), [[1.0], [0.0]], [-1e16, 0])
    error = builder.add(back, builder.dense(builder.input, -np.eye(2, 12)))
    ur.save(builder.build(builder.dense(error, [[1.0, 0.0]])), "zero.onnx")
    write_property("(>= Y_0 0.25)", inputs=12)
    assert ur.load("zero.onnx")(np.full(12, -0.5)) == 0.5
    assert command("report zero.onnx --seconds 0.2")[0] != VIOLATED


@pytest.mark.parametrize("line", ["regions net.onnx --stream out", "report net.onnx"])
def test_another_networks_property_is_refused_before_the_work(command, line):
    write_property("(>= Y_2 0)", outputs=3)
    assert command(line)[0] == REFUSED
    assert sorted(os.listdir()) == ["net.onnx", "p.vnnlib"]


@pytest.mark.parametrize(
    ("level", "status", "words"), [(1, VIOLATED, "is violated"), (3, HOLDS, "holds")]
)
def test_the_report_leads_with_the_verdict(command, level, status, words):
    write_property(f"(>= Y_0 {level})")
    found, content = command("report net.onnx --seconds 600 --zoom 0.1")
    assert found == status and words in content["findings"][0]["text"]
    assert words in Path("report.html").read_text(encoding="utf-8")


def test_the_report_names_the_condition_that_is_met(command):
    write_property("(or (<= Y_0 -1) (>= Y_0 1.5) (>= Y_0 7))")
    status, content = command("report net.onnx --seconds 600")
    assert status == VIOLATED
    assert "which meets the unsafe condition y0 >= 1.5." in content["findings"][1]["text"]


def test_the_report_decides_a_union_and_looks_at_the_violated_box(command):
    names = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0"))
    box = "(and (>= X_0 {}) (<= X_0 {}) (>= X_1 0) (<= X_1 1))"
    boxes = f"(assert (or {box.format(-2, -1)} {box.format(4, 5)}))"
    Path("p.vnnlib").write_text(f"{names}{boxes}(assert (>= Y_0 3))")
    status, content = command("report net.onnx --seconds 600")
    assert status == VIOLATED
    assert "box 1 (of 2," in content["ranges"]["statements"][0]["text"]
    assert content["ranges"]["box"][0] == {"input": "x0", "lower": 4, "upper": 5}


def test_the_report_tells_the_global_constant_from_the_domains():
    builder = ur.Builder(2)
    hidden = builder.relu(builder.dense(builder.input, [[1.0, 0], [1, 0]], [0, -5]))
    net = builder.build(builder.dense(hidden, [[1.0, 6]]))
    write_property("(>= Y_0 3)")
    report = ur.write_report(
        net, "r.json", prop=ur.load_property("p.vnnlib"), seconds=Budget(steps=10**4)
    )
    said = {s.key: s.statements[0].text for s in report.sections if s.statements}
    assert report.holds is True
    assert said["local_lipschitz"].startswith("On the property's box, the output moves at most 1")
    assert said["lipschitz"].startswith("Over all inputs, the output moves at most 7")


def test_borrowing_only_the_box_says_so(command):
    write_property("(>= Y_0 -1)")
    status, result = command("lipschitz net.onnx")
    assert status == 0 and "property was not decided" in result["notes"][-1]
    write_property(None)
    status, result = command("regions net.onnx")
    assert status == 0 and "only a box" in result["notes"][-1]


@pytest.mark.parametrize("error", [ZeroDivisionError("oops"), SystemExit(1), BrokenPipeError()])
def test_a_crash_is_a_failure(error, monkeypatch, capsys):
    def crash(*_, **__):
        raise error

    monkeypatch.setattr("unrectify.partition", crash)
    assert run(["regions", "net.onnx"]) == REFUSED
    message = capsys.readouterr().err
    assert type(error).__name__ in message and message.count("\n") == 1
    monkeypatch.setenv("UNRECTIFY_TRACEBACK", "1")
    assert run(["regions", "net.onnx"]) == REFUSED and "in crash" in capsys.readouterr().err


def test_infinite_limits_are_none():
    assert run(["regions", "net.onnx", "--max-memory", "inf", "--max-regions", "inf"]) == 0


class Failing(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def write(self, text):
        raise OSError(self.number, os.strerror(self.number))


@pytest.mark.parametrize("stream", [None, Failing(errno.EPIPE), Failing(errno.EINVAL)])
@pytest.mark.parametrize(("level", "status"), [(1, VIOLATED), (3, HOLDS), ("x", REFUSED)])
def test_closed_streams_leave_the_status(stream, level, status, monkeypatch):
    write_property(f"(>= Y_0 {level})")
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    assert run(["regions", "net.onnx", "--vnnlib", "p.vnnlib"]) == status


def test_a_result_that_is_lost_on_a_full_disk_is_a_failure(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", Failing(errno.ENOSPC))
    assert run(["regions", "net.onnx"]) == REFUSED and "No space" in capsys.readouterr().err


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("nonsense", REFUSED)])
def test_the_process_keeps_its_status_on_a_closed_pipe(argument, status):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "unrectify", argument]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    with open(writer, "wb") as pipe:
        assert subprocess.run(line, stdout=pipe, stderr=pipe, env=environment).returncode == status

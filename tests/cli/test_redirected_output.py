"""Output in an encoding that lacks some characters, as when it is redirected on Windows."""

import io
import sys

import pytest

import unrectify as ur
from unrectify.cli.app import run


@pytest.fixture(params=["cp1252", "cp932", "cp437", "ascii"])
def printed(request, monkeypatch):
    def capture(action):
        stream = io.TextIOWrapper(io.BytesIO(), request.param)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            result = action()
        stream.seek(0)
        return result, stream.read()

    return capture


@pytest.fixture
def net():
    builder = ur.Builder(2)
    return builder.build(builder.relu(builder.input, "층"))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("inspect net.onnx", 0, "\\uce35"),
        ("lipschitz net.onnx", 0, "Lipschitz constant, l2"),
        ("census --help", 0, "--radius"),
        ("inspect 층.onnx", 2, "\\uce35.onnx does not exist"),
    ],
)
def test_commands(printed, net, line, status, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ur.save(net, "net.onnx")
    found, text = printed(lambda: run(line.split()))
    assert found == status and words in text


def test_a_printed_result_keeps_its_columns(printed, net):
    lines = printed(lambda: print(ur.inspect(net)))[1].splitlines()
    (header,), (row,) = ([line for line in lines if word in line] for word in ("Kind", "\\uce35"))
    assert header.index("Operation") == row.index("relu")

"""Writing never loses a file, and an interruption leaves nothing behind."""

import os
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import unrectify as ur
from unrectify.cli.app import run
from unrectify.support.files import filling, replacing

posix = pytest.mark.skipif(os.name != "posix", reason="it needs links, pipes, modes and signals")
NET, BOX = ur.zoo.example1(), ur.Box([-10, -10], [10, 10])
CENSUS = "census net.onnx --data x.csv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ur.save(NET, "net.onnx")
    np.savetxt("x.csv", np.random.default_rng(0).random((6, 2)), delimiter=",")
    np.save("y.npy", np.arange(6) % 2)
    np.save("v.npy", [-1.0, -1.0])
    bounds = "(declare-const X_{0} Real)(assert (>= X_{0} 0))(assert (<= X_{0} 1))"
    Path("p.vnnlib").write_text(bounds.format(0) + bounds.format(1))


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refusal(capsys):
    def call(line):
        before = contents()
        assert run(line.split()) == 2 and contents() == before
        return capsys.readouterr().err

    return call


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "victim", "output"),
    [
        ("stability net.onnx --stabilize {}", "net.onnx", "a.onnx"),
        ("stability net.onnx --data x.csv --labels y.npy --stabilize {}", "y.npy", "a.onnx"),
        ("regions net.onnx --vnnlib p.vnnlib --save {}", "p.vnnlib", "a.npz"),
        ("regions net.onnx --lower v.npy --upper 1 --save {}", "v.npy", "a.npz"),
        ("regions net.onnx --origin 0 --u 1,0 --v v.npy -o {}", "v.npy", "a.svg"),
        ("regions net.onnx", "net.onnx", "regions.png"),
        ("report net.onnx --node relu1", "net.onnx", "report.html"),
        ("report net.onnx --lower v.npy --upper 1 -o {}", "v.npy", "a.json"),
        (CENSUS + " --ids {}", "x.csv", "a.csv"),
        (CENSUS + " -o {}", "x.csv", "a.png"),
        ("audit net.onnx --data x.csv -o {}", "x.csv", "a.png"),
    ],
)
def test_no_input_is_overwritten_under_any_name(refusal, link, line, victim, output):
    link(victim, output)
    assert "would be lost" in refusal(line.format(output))
    if "{}" in line:
        assert "would be lost" in refusal(line.format(victim))


@pytest.mark.parametrize("place", ["initializer", "attribute", "function"])
def test_external_weights_are_inputs_wherever_they_are(refusal, place):
    weight = numpy_helper.from_array(np.eye(2, dtype=np.float32), "w")
    constant, opsets = helper.make_node("Constant", [], ["w"], value=weight), [("", 18), ("f", 1)]
    opsets = [helper.make_opsetid(*opset) for opset in opsets]
    sources = {"attribute": [constant], "function": [helper.make_node("W", [], ["w"], domain="f")]}
    x, y = (helper.make_tensor_value_info(name, 1, [1, 2]) for name in "xy")
    nodes = [*sources.get(place, []), helper.make_node("MatMul", ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, "g", [x], [y], [weight] * (place == "initializer"))
    functions = [helper.make_function("f", "W", [], ["w"], [constant], opsets[:1])]
    model = helper.make_model(
        graph, opset_imports=opsets, functions=functions * (place == "function")
    )
    settings = {"location": "weights", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, "big.onnx", save_as_external_data=True, **settings)
    assert "would be lost" in refusal("stability big.onnx --stabilize weights")
    with pytest.raises(ur.UnrectifyError, match="would be lost"):
        ur.write_report(ur.load("big.onnx"), "weights")


@posix
def test_two_outputs_with_one_name_are_refused(refusal):
    assert "Both" in refusal("regions net.onnx --save regions.png")
    assert "Both" in refusal(f"{CENSUS} --ids a.png -o ./a.png")
    os.symlink("a.png", "a.csv")
    assert "Both" in refusal(f"{CENSUS} --ids a.csv -o a.png")
    os.symlink("spirals.html", "spiky.html")
    assert "Both" in refusal("demo .")


@pytest.mark.parametrize(
    "line",
    [
        "regions net.onnx --save a.ONNX",
        "regions net.onnx --stream a.npz",
        "regions net.onnx -o a.jpg",
        "stability net.onnx --stabilize a.nnet",
        "report net.onnx -o a.pdf",
        f"{CENSUS} --ids a.npy",
    ],
)
def test_a_suffix_of_another_format_is_refused(refusal, line):
    assert "another format" in refusal(line)


def test_python_calls_refuse_such_a_suffix_too():
    regions, before = ur.partition(NET, BOX), contents()
    for write in (regions.save, regions.plot, lambda path: ur.write_report(NET, path)):
        with pytest.raises(ur.UnrectifyError, match="another format"):
            write("net.onnx")
    assert contents() == before
    regions.save("run.7")
    assert len(ur.load_partition("run.7")) == len(regions)


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o750])
def test_a_file_keeps_its_mode_and_its_link(mode):
    Path("old").write_text("old")
    os.chmod("old", mode)
    os.symlink("old", "link")
    with replacing("link") as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & 0o077
    assert Path("old").read_text() == "new" and Path("link").is_symlink()
    assert stat.S_IMODE(os.stat("old").st_mode) == mode
    ur.save(NET, "new.onnx")
    assert os.stat("new.onnx").st_mode == os.stat("x.csv").st_mode


@posix
def test_a_pipe_is_written_to():
    os.mkfifo("pipe")
    regions, received = ur.partition(NET, BOX), []
    for write in (regions.save, regions.plot):
        reader = threading.Thread(
            target=lambda: received.append(Path("pipe").read_bytes()), daemon=True
        )
        reader.start()
        write("pipe")
        assert Path("pipe").is_fifo()
        reader.join()
    Path("copy.npz").write_bytes(received[0])
    assert len(ur.load_partition("copy.npz")) == 10 and received[1].startswith(b"\x89PNG")


@posix
def test_a_descriptor_is_written_where_it_stands():
    with open("log", "w", buffering=1) as log:
        log.write("before\n")
        assert run(f"{CENSUS} --ids /dev/fd/{log.fileno()}".split()) == 0
        log.write("after\n")
    lines = Path("log").read_text().splitlines()
    assert (lines[:2], len(lines), lines[-1]) == (["before", "sample,region"], 9, "after")


@posix
@pytest.mark.parametrize("name", [".", "../link"])
def test_an_empty_folder_takes_a_stream_and_stays_itself(name, monkeypatch):
    os.mkdir("empty")
    os.symlink("empty", "link")
    monkeypatch.chdir("empty")
    with pytest.raises(ur.LimitError):
        ur.stream_regions(NET, BOX, name, max_regions=8)
    assert os.listdir() == []
    assert ur.stream_regions(NET, BOX, name) == sum(map(len, ur.read_regions("."))) == 10
    assert sorted(os.listdir()) == ["part-00000000.npz", "shared.npz"]


def test_a_file_that_arrives_meanwhile_is_kept():
    os.mkdir("out")
    with pytest.raises(ur.UnrectifyError, match="another program"), filling("out", "b") as work:
        for path in (work / "a", work / "b", Path("out", "b")):
            path.write_text(path.parent.name)
    assert os.listdir("out") == ["b"] and Path("out", "b").read_text() == "out"


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_nothing_behind(name):
    code = f"""if True:
        import signal
        from unrectify.support.files import filling, replacing
        signal.signal(signal.{name}, signal.SIG_DFL)
        with filling("new", "") as new, filling("empty", "") as empty, replacing("x.csv") as file:
            for path in (new / "part", empty / "part", file):
                path.write_text("half")
            signal.raise_signal(signal.{name})
    """
    os.mkdir("empty")
    before = contents()
    assert subprocess.run([sys.executable, "-c", code]).returncode == -getattr(signal, name)
    assert contents() == before


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, lambda *_: None])
def test_the_callers_signal_handler_stays(handler):
    outer = signal.signal(signal.SIGTERM, handler)
    try:
        with replacing("a"):
            assert (signal.getsignal(signal.SIGTERM) is handler) == (handler != signal.SIG_DFL)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, outer)


def test_another_thread_can_write():
    thread = threading.Thread(target=ur.save, args=(NET, "a.onnx"))
    thread.start()
    thread.join()
    assert ur.load("a.onnx").input_size == 2

"""The commands, as a user runs them."""

import json
import signal
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from seeded import grid, mlp

import unrectify as ur
from unrectify.cli.app import run

HOSTILE = "[bold]<script>$\\bad$\x1b[31m"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, x = mlp("mlp-4-8x2-3"), np.random.default_rng(0).normal(size=(40, 4))
    ur.save(net, "net.onnx")
    ur.save(ur.zoo.example1(), "example.onnx")
    np.savez("data.npz", x=x, labels=net(x).argmax(1))
    return tmp_path


@pytest.fixture
def command(capsys):
    def call(line, status=0):
        assert run([*line.split(), "--json"]) == status
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return call


def test_inspect(command):
    result = command("inspect net.onnx")
    assert (result["agrees"], result["general_dnn"], result["levels"]) == (True, True, 3)
    assert [row["operation"] for row in result["layers"]][:3] == ["input", "dense", "relu"]


def test_inspect_checks_on_the_samples(command):
    result = command("inspect net.onnx --data data.npz")
    assert (result["agrees"], result["checked_samples"]) == (True, 40)


def test_the_decision_and_the_class_names_are_options(command):
    line = "census net.onnx --data data.npz"
    assert command(f"{line} --decision smallest")["accuracy"] == 0
    assert "accuracy" not in command(f"{line} --decision none")
    samples = np.load("data.npz")
    np.savez("named.npz", x=samples["x"], labels=np.array(["z", "y,1", "x"])[samples["labels"]])
    assert command('census net.onnx --data named.npz --class-names z,"y,1",x')["accuracy"] == 1


def test_the_decision_is_that_of_the_chosen_node(command):
    line = "regions example.onnx --node relu1 --save p.npz"
    command(line)
    assert ur.load_partition("p.npz").network.decision is None
    command(f"{line} --decision smallest")
    assert ur.load_partition("p.npz").network.decision.direction == "smallest"


def test_regions_of_a_box(command):
    result = command("regions example.onnx --lower -10 --upper 10,10 --save p.npz")
    assert (result["regions"], result["distinct_maps"], result["status"]["regions"]) == (
        10,
        7,
        "exact",
    )
    assert len(ur.load_partition("p.npz")) == 10
    assert imread("regions.png").std() > 0.1
    assert (
        command("regions example.onnx --lower -10 --upper 10 --node relu1 --count")["regions"] == 4
    )
    assert (
        command("regions example.onnx --lower -10 --upper 10 --zoom 0.5 --stream out")["regions"]
        == 9
    )


@pytest.mark.parametrize(
    "where",
    [
        "--data data.npz",
        "--data data.npz --through 0,1",
        "--data data.npz --through 3,1,2 --colour slope",
        "--data data.npz --around 0 --towards 1,2 --radius 2 --colour output --output 2",
        "--origin 0 --u 1,0,0,0 --v 0,-1,0,1 --fit 20",
        "--lower -1,-1,0,0 --upper 1,1,0,0 --sampled",
    ],
)
def test_pictures(command, where):
    result = command(f"regions net.onnx {where} -o out.svg")
    assert result.get("regions", result.get("inset_regions")) > 3
    assert ElementTree.parse("out.svg").getroot().tag.endswith("svg")


def test_a_violated_property_sets_the_status(command):
    lines = [f"(declare-const {kind}_{i} Real)" for kind in "XY" for i in range(2)]
    lines += [f"(assert (<= X_{i} 10)) (assert (>= X_{i} -10))" for i in range(2)]
    Path("p.vnnlib").write_text("\n".join([*lines, "(assert (>= Y_0 5))"]))
    verdict = command("regions example.onnx --vnnlib p.vnnlib", status=1)["property"]
    assert (
        ur.zoo.example1()(verdict["counterexample"])[0] >= 5 and 0 < verdict["violating_share"] < 1
    )
    Path("p.vnnlib").write_text("\n".join([*lines, "(assert (>= Y_0 50))"]))
    assert command("regions example.onnx --vnnlib p.vnnlib")["property"]["holds"]


def test_a_verdict_says_what_it_covers(command, real, capsys):
    acas = f"regions {real}/acasxu_1_1.nnet --vnnlib {real}/acasxu_prop_4.vnnlib"
    verdict = command(f"{acas} --fit 300")["property"]
    assert (verdict["scope"], verdict["holds"]) == ("its box", True)
    assert run(f"{acas} --normalize".split()) == 2
    assert "normalised units" in capsys.readouterr().err


def test_whole_number_targets_are_no_classes(command):
    np.savez("sales.npz", x=np.random.default_rng(0).normal(size=(9, 4)), y=np.arange(9) * 10)
    result = command("census net.onnx --data sales.npz")
    assert "accuracy" not in result
    assert "left out: they are not all the network's classes" in result["notes"][0]


def test_explain_and_lipschitz(command):
    result = command("explain example.onnx --at 1,9 --halfspaces --seconds 2")
    np.testing.assert_allclose(result["matrix"], [[0.7, 1.3], [-1.3, 0.7]])
    assert result["radius"] == pytest.approx(2 / 2.18**0.5) and len(result["halfspaces"]) == 3
    assert command("lipschitz example.onnx --seconds 60")["upper"] == pytest.approx(2.18**0.5)
    local = command(
        "lipschitz net.onnx --data data.npz --around 2 --radius 0.1 --norm inf --seconds 60"
    )
    assert local["exact"] and np.shape(local["witness"]) == (2, 4)


def test_stability_writes_a_stable_network(command):
    result = command("stability net.onnx --data data.npz --stabilize stable.onnx")
    assert result["stable_from"] is None and result["stabilized"]["accuracy_before"] == 1
    assert command("stability stable.onnx")["stable_from"] == 1


def test_census(command):
    result = command("census net.onnx --data data.npz --ids ids.csv --radius 0.2 -o curves.png")
    ids = np.loadtxt("ids.csv", delimiter=",", skiprows=1)
    assert result["accuracy"] == 1 and len(set(ids[:, 1])) == result["rows"][-1]["regions"]
    assert result["local_complexity"]["samples"][0]["regions"] >= 1


def test_audit_gates_a_pipeline(command):
    np.save("grid.npy", grid(9, 1))
    for b, status in ((0, 0), (0.9, 1)):
        ur.save(ur.zoo.spiky(np.arange(9) ** 2, b), "fit.onnx")
        assert command("audit fit.onnx --data grid.npy -o worst.png", status)["flagged"] == bool(
            status
        )
    np.save("few.npy", grid(3, 1))
    ur.save(ur.zoo.spiky(np.arange(9) ** 2, 0), "fit.onnx")
    assert command("audit fit.onnx --data few.npy", 3)["inconclusive"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect", "needs a MODEL"),
        ("inspect net.onnx --node", "--node"),
        ("inspect absent.onnx", "does not exist"),
        ("inspect data.npz", "ONNX"),
        ("inspect net.onnx --node rel1", "Did you mean"),
        ("regions net.onnx", "name a domain"),
        ("regions net.onnx --lower 0,0 --upper 1", "takes 4"),
        ("regions net.onnx --lower 0", "--lower with --upper"),
        ("regions net.onnx --origin 0 --u 1 --v 2", "dependent"),
        ("regions net.onnx --lower x --upper 1", "numbers"),
        ("regions net.onnx --lower -1 --upper 1 --max-regions 20", "--zoom"),
        ("regions net.onnx --lower -1 --upper 1 -o a.png", "two dimensions"),
        ("regions net.onnx --data data.npz --through 0,1,99", "0 to 39"),
        ("regions net.onnx --data data.npz --save data.npz", "would be lost"),
        ("regions example.onnx -o absent/a.png", "does not exist"),
        ("regions example.onnx --workers 0", "1 or more"),
        ("regions example.onnx --max-memory nan", "--max-memory is nan"),
        ("regions example.onnx --max-regions nan", "--max-regions is nan"),
        ("regions example.onnx --lower 0 --upper inf", "finite numbers"),
        ("regions example.onnx --lower 0 --upper 1 --zoom inf", "--zoom is inf"),
        ("regions net.onnx --data data.npz --around 0 --radius nan", "--radius is nan"),
        ("report example.onnx --seconds inf", "finite seconds"),
        ("inspect net.onnx --decision most", "Unknown decision"),
        ("inspect net.onnx --class-names a,,b", "--class-names"),
        ("lipschitz net.onnx --outputs 7", "0 to 2"),
        ("census net.onnx", "--data"),
        ("regions example.onnx --nonsense", "--nonsense"),
    ],
)
def test_a_refusal_is_one_message(line, message, capsys, folder):
    before = set(folder.iterdir())
    assert run(line.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out and printed.err.count("unrectify: ") == 1
    assert set(folder.iterdir()) == before


def test_names_stay_text(capsys):
    builder = ur.Builder(4)
    net = builder.build(builder.relu(builder.input, HOSTILE))
    ur.save(net, "odd.onnx")
    assert run(["inspect", "odd.onnx"]) == 0
    printed = capsys.readouterr().out
    assert "[bold]<script>$\\bad$\\x1b[31m" in printed and "\x1b" not in printed
    result = ur.census(net, np.eye(4))
    assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()
    result.plot("odd.svg")
    assert ElementTree.parse("odd.svg")


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from unrectify.cli.app import run; run(['regions', '--help']); "
        "print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "numba", "numpy", "onnx", "matplotlib"} & set(loaded.stdout.split())


def test_a_long_run_shows_progress_and_stops_on_ctrl_c():
    ur.save(mlp("mlp-5-32x3-1"), "big.onnx")
    line = [
        "regions",
        "big.onnx",
        "--lower",
        "-1",
        "--upper",
        "1",
        "--stream",
        "out",
        "--workers",
        "1",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "unrectify", *line],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        said = (line for line in process.stderr if not line.startswith("Compiling"))
        assert next(said).startswith("Finding regions: ")
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "unrectify: interrupted\n")
    assert not [path for path in Path().iterdir() if path.is_dir()]

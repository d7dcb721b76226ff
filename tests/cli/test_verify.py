"""``unrectify verify`` and ``unrectify range``, on relu(x0) + relu(x1) beside -x0."""

import csv
import gzip
import json
import re
from pathlib import Path

import onnx
import pytest

import unrectify as ur
from unrectify.cli.app import run
from unrectify.support.budget import Budget
from unrectify.workflows import instances

HOLDS, VIOLATED, REFUSED, UNDECIDED = range(4)
SQUARE = "--lower -1 --upper 1"


def write_property(name, condition, outputs=2):
    names = ["X_0", "X_1", *(f"Y_{number}" for number in range(outputs))]
    text = "".join(f"(declare-const {name} Real)" for name in names)
    Path(name).write_text(f"{text}(assert (<= -1 X_0 1))(assert (<= -1 X_1 1))(assert {condition})")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = ur.Builder(2)
    total = builder.dense(builder.relu(builder.input), [[1, 1]])
    ur.save(builder.build(total, builder.dense(builder.input, [[-1, 0]])), "net.onnx")
    write_property("safe.vnnlib", "(>= Y_0 2.5)")
    write_property("unsafe.vnnlib", "(>= Y_0 1.5)")


@pytest.fixture
def command(capsys):
    def call(line, *more):
        status = run([*line.split(), *more, "--json"])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return call


def values_in(text):
    return {name: float(value) for name, value in re.findall(r"\(([XY]_\d+) ([-.\d]+)\)", text)}


def test_the_result_is_in_the_competitions_form(command):
    status, found = command("verify net.onnx unsafe.vnnlib --result out.txt")
    word, rest = Path("out.txt").read_text().split("\n", 1)
    values = values_in(rest)
    assert (status, word, rest[:2], rest[-3:]) == (VIOLATED, "sat", "((", "))\n")
    assert list(values) == ["X_0", "X_1", "Y_0", "Y_1"]
    assert [values["X_0"], values["X_1"]] == found["counterexample"]
    assert 1.5 <= values["X_0"] + values["X_1"] == pytest.approx(values["Y_0"])
    assert command("verify net.onnx --vnnlib safe.vnnlib --result out.txt")[0] == HOLDS
    assert Path("out.txt").read_text() == "unsat\n"


def test_a_spent_budget_is_a_timeout(command, monkeypatch):
    write_property("safe.vnnlib", "(and (>= Y_0 1.2) (>= Y_1 0))")  # It takes a split.
    monkeypatch.setattr(Budget, "of", lambda seconds: Budget(steps=0))
    assert command("verify net.onnx safe.vnnlib --result out.txt")[0] == UNDECIDED
    assert Path("out.txt").read_text() == "timeout\n"


@pytest.mark.parametrize(
    "line", ["net.onnx no.vnnlib", "no.onnx safe.vnnlib", "net.onnx", "--instances no.csv"]
)
def test_a_refused_run_leaves_no_older_result(command, line):
    Path("out.txt").write_text("unsat\n")
    assert command(f"verify {line} --result out.txt")[0] == REFUSED
    assert "unsat" not in Path("out.txt").read_text()


def test_the_result_never_replaces_an_input(command):
    Path("p.txt").write_text(text := Path("safe.vnnlib").read_text())
    Path("list.csv").write_text("net.onnx,p.txt,5\n")
    for line in "net.onnx p.txt", "--instances list.csv":
        status, message = command(f"verify {line} --result p.txt")
        assert status == REFUSED and "one of the inputs" in message
    assert Path("p.txt").read_text() == text


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ([*SQUARE.split(), "--require", "-0.5 < y0 < 2.5", "--require", "y1 < 0.1 - x0"], HOLDS),
        ([*SQUARE.split(), "--require", "y0 < 2.5", "--require", "y0 > y1"], VIOLATED),
        (f"{SQUARE} --rises 0,1 --falls 1,0".split(), HOLDS),
        (f"{SQUARE} --falls 0,1".split(), VIOLATED),
        (f"{SQUARE} --keep-class".split(), VIOLATED),
        (["--lower", "0.5", "--upper", "1", "--keep-class"], HOLDS),
        (["--lower", "0.5", "--upper", "1", "--class", "b", "--class-names", "a,b"], VIOLATED),
        (["--lower", "0.5", "--upper", "1", "--class", "1", "--decision", "smallest"], HOLDS),
        (["--vnnlib", "unsafe.vnnlib", "--outputs", "1", "--require", "y0 < 1.5"], HOLDS),
    ],
)
def test_a_property_without_a_file(command, options, status):
    assert command("verify net.onnx", *options)[0] == status


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("verify", "needs a MODEL"),
        ("verify net.onnx", "needs a property"),
        ("verify safe.vnnlib net.onnx", "is a network"),
        ("verify net.onnx --keep-class", "needs a domain"),
        ("verify net.onnx safe.vnnlib --keep-class", "both in a file and in options"),
        (f"verify net.onnx safe.vnnlib {SQUARE}", "its own domain"),
        (f"verify net.onnx {SQUARE} --rises 0", "an output and an input"),
        ("verify net.onnx safe.vnnlib --max-memory 0", "--max-memory is 0"),
        ("verify net.onnx safe.vnnlib --seconds 0", "positive"),
        ("verify net.onnx --instances list.csv", "names its own files"),
        ("verify --instances net.onnx", "instances"),
        ("range net.onnx", "needs a domain"),
        (f"range net.onnx {SQUARE} --outputs 2", "--outputs is"),
    ],
)
def test_refusals(command, line, message):
    status, printed = command(line)
    assert status == REFUSED and message in printed


def test_a_range_keeps_the_numbers_of_its_outputs(command):
    status, found = command(f"range net.onnx {SQUARE} --outputs 1,0")
    ends = [
        value for row in found["ranges"] for value in (row["output"], row["lower"], row["upper"])
    ]
    assert status == HOLDS and ends == pytest.approx([1, -1, 1, 0, 0, 2], abs=1e-6)
    assert found["upper_inputs"][1] == pytest.approx([1, 1])


def test_an_unsupported_head_is_no_obstacle(command):
    model = onnx.load("net.onnx")
    (whole,) = model.graph.output
    model.graph.node.append(onnx.helper.make_node("Round", [whole.name], ["rounded"]))
    model.graph.node.append(onnx.helper.make_node("Concat", ["rounded", whole.name], ["y"], axis=1))
    whole.CopyFrom(onnx.ValueInfoProto(name="y"))
    onnx.save(model, "heads.onnx")
    write_property("head.vnnlib", "(>= Y_2 1.5)", outputs=4)
    assert command("verify heads.onnx head.vnnlib --result out.txt")[0] == VIOLATED
    assert values_in(Path("out.txt").read_text())["Y_2"] >= 1.5
    write_property("head.vnnlib", "(>= Y_2 Y_1)", outputs=4)
    assert "Round" in command("verify heads.onnx head.vnnlib")[1]
    chosen = f"heads.onnx {SQUARE} --outputs 2"
    assert command(f"range {chosen}")[1]["ranges"][0]["upper"] == pytest.approx(2)
    assert command(f"regions {chosen} --count")[1]["regions"] == 4
    assert command(f"lipschitz {chosen}")[1]["upper"] == pytest.approx(2**0.5)


def write_list(*rows):
    Path("set").mkdir()
    Path("set/net.onnx.gz").write_bytes(gzip.compress(Path("net.onnx").read_bytes()))
    for name in "safe.vnnlib", "unsafe.vnnlib":
        Path(name).rename(f"set/{name}")
    Path("set/list.csv").write_text("\r\n".join(["\ufeffonnx,vnnlib,timeout", *rows]))


def results():
    with open("out.csv") as file:
        return list(csv.DictReader(file))


def test_a_list_goes_on_past_broken_rows(command, monkeypatch):
    rows = ["net.onnx,safe.vnnlib.gz,30", "", "no.onnx,safe.vnnlib,30", "net.onnx,safe.vnnlib,soon"]
    write_list(*rows, "# a remark", "net.onnx", "net.onnx.gz, unsafe.vnnlib")
    loaded, limits, load, verify = [], [], ur.load, instances.verify
    monkeypatch.setattr(ur, "load", lambda path, **k: loaded.append(path.name) or load(path, **k))
    monkeypatch.setattr(
        instances, "verify", lambda *a, **k: limits.append(k["seconds"]) or verify(*a, **k)
    )
    status, found = command("verify --instances set/list.csv --result out.csv")
    assert (status, found["hold"], found["violated"], found["failed"]) == (REFUSED, 1, 1, 3)
    assert [row["line"] for row in found["instances"]] == [2, 4, 5, 7, 8]
    assert "no.onnx does not exist" in found["instances"][1]["notes"][0]
    assert [row["result"] for row in results()] == ["unsat", "error", "error", "error", "sat"]
    assert values_in(results()[-1]["counterexample"])["Y_0"] >= 1.5
    assert loaded == ["net.onnx.gz", "no.onnx"] and limits == [30, 60]
    command("verify --instances set/list.csv --seconds 45")
    assert limits[2:] == [45, 45]


@pytest.mark.parametrize(("last", "status"), [("safe", HOLDS), ("unsafe", VIOLATED)])
def test_the_status_of_a_list(capsys, last, status):
    write_list("net.onnx,safe.vnnlib,60", f"net.onnx,{last}.vnnlib,60")
    assert run(["verify", "--instances", "set/list.csv"]) == status
    assert re.search(rf"Hold +{2 - status}", capsys.readouterr().out)


def test_ctrl_c_keeps_what_was_found(capsys, monkeypatch):
    write_list("net.onnx,unsafe.vnnlib,60", "net.onnx,safe.vnnlib,61")
    verify = instances.verify

    def interrupted(*arguments, **options):
        if options["seconds"] == 61:
            raise KeyboardInterrupt
        return verify(*arguments, **options)

    monkeypatch.setattr(instances, "verify", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(["verify", "--instances", "set/list.csv", "--result", "out.csv", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["violated"], found["not_run"], len(results())) == (1, 1, 1)

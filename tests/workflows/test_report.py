"""The report's content, and its page in a real browser."""

import itertools
import json
import time

import numpy as np
import pytest
from seeded import mlp

import unrectify as ur
from unrectify.support.budget import Budget, Portions

HOSTILE = "</script><img src=x onerror=document.title='owned'>"
SECTIONS = [
    "findings",
    "check",
    "network",
    "slice",
    "census",
    "lipschitz",
    "stability",
    "audit",
    "reproduce",
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, builder = tmp_path_factory.mktemp("report"), ur.Builder(2)
    hidden = builder.relu(builder.input, HOSTILE)
    ur.save(builder.build(builder.series(hidden, mlp("mlp-2-8x2-3"))), folder / "net.onnx")
    net, x = ur.load(folder / "net.onnx"), np.random.default_rng(0).normal(size=(30, 2))
    return ur.write_report(
        net, folder / "report.html", x, net(x).argmax(1), seconds=Budget(steps=2000)
    ), folder / "report.html"


def test_content(written):
    report, _ = written
    content = json.loads(json.dumps(report.to_json(), allow_nan=False))
    assert not any("skipped" in content[key] for key in SECTIONS[1:])
    assert {finding["status"] for finding in content["findings"]} == {
        "exact",
        "proven bound",
        "sampled",
    }
    assert content["check"]["agrees"] and content["census"]["accuracy"] == 1
    assert len(content["reproduce"]["sha256 net.onnx"]) == 64


def test_what_does_not_apply_says_why(tmp_path, visit):
    net = ur.zoo.self_attention(*np.random.default_rng(0).normal(size=(3, 2, 2)), tokens=2)
    ur.write_report(net, tmp_path / "report.json", seconds=Budget(steps=200))
    content = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert "samples" in content["census"]["skipped"] and "ONNX" in content["check"]["skipped"]
    assert (content["lipschitz"]["upper"], content["lipschitz"]["obstacle"]) == ("inf", "matmul")
    ur.write_report(net, tmp_path / "report.html", seconds=Budget(steps=200))
    page = visit(tmp_path / "report.html")
    assert "samples" in page.inner_text("#census")


def test_with_steps_the_clock_does_not_matter(tmp_path, monkeypatch):
    net, x = mlp("mlp-2-8x2-3"), np.random.default_rng(0).normal(size=(30, 2))
    budget = Budget(steps=1000)
    first = ur.write_report(net, tmp_path / "r.json", x, seconds=budget).to_json()
    assert 0 < budget.counter.steps <= 1000 == first["reproduce"]["steps"]
    assert first["slice"]["regions"] > 1 and 0 < first["audit"]["traced"] < first["audit"]["chords"]
    monkeypatch.setattr(time, "time", itertools.count(2e9, 1e4).__next__)
    again = ur.write_report(net, tmp_path / "r.json", x, seconds=Budget(steps=1000))
    assert again.to_json() == first


def test_a_portion_does_not_depend_on_what_earlier_ones_used(monkeypatch):
    monkeypatch.setattr("unrectify.support.clock.now", lambda: 1000.0)
    portions = Portions(Budget(1030.0, steps=100))
    first = portions.take(0.5)
    assert sum(iter(first.step, False)) == 50
    monkeypatch.setattr("unrectify.support.clock.now", lambda: 1028.0)
    second = portions.take(0.25)
    assert (second.seconds_left, second.steps_left) == (7.5, 25)


def test_a_sampled_slice_gives_the_cause_without_the_remedy(tmp_path):
    builder = ur.Builder(2)
    net = builder.build(builder.relu(builder.transform(builder.input, "tanh", name="a. b")))
    report = ur.write_report(net, tmp_path / "r.json", seconds=Budget(steps=50))
    (text,) = (finding.text for finding in report.findings if finding.section == "slice")
    with pytest.raises(ur.NotPiecewiseLinearError) as caught:
        ur.partition(net, ur.Box([-1, -1], [1, 1]))
    assert "'a. b'" in text and text.endswith(caught.value.cause)


def test_the_runtime_check_uses_the_samples(written):
    assert written[0].to_json()["check"]["checked_samples"] == 30


def test_without_a_decision_no_sample_is_classified(tmp_path):
    net, x = mlp("mlp-2-8x2-3").with_decision("none"), np.random.default_rng(0).random((9, 2))
    content = ur.write_report(
        net, tmp_path / "r.json", x, np.arange(9) % 3, seconds=Budget(steps=50)
    ).to_json()
    assert "accuracy" not in content["census"] and "skipped" not in content["census"]
    assert not any("class" in finding["text"] for finding in content["findings"])


def test_accuracy_follows_the_decision_and_its_names(tmp_path):
    net = mlp("mlp-2-8x2-3").with_decision("smallest", [2, 0, 1])
    x = np.random.default_rng(0).normal(size=(30, 2))
    chosen = net(x).argmin(1)
    for labels in (np.array([2, 0, 1])[chosen], np.eye(3)[chosen]):
        content = ur.write_report(
            net, tmp_path / "r.json", x, labels, seconds=Budget(steps=50)
        ).to_json()
        assert content["census"]["accuracy"] == 1
    assert any("the smallest of" in finding["text"] for finding in content["findings"])


def test_a_failed_write_keeps_the_old_file(written, monkeypatch):
    report, path = written
    before = path.read_bytes()

    def disk_full(self, text, encoding):
        self.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(path), "write_text", disk_full)
    with pytest.raises(ur.UnrectifyError, match="No space"):
        ur.write_report(report.network, path, seconds=Budget(steps=50))
    assert path.read_bytes() == before and len(list(path.parent.iterdir())) == 2


def test_the_graph_is_linked_to_the_table_and_names_stay_text(written, visit):
    page = visit(written[1])
    assert page.eval_on_selector_all("section", "all => all.map(s => s.id)") == SECTIONS
    page.locator(".box").nth(1).click()
    assert page.inner_text("tr.chosen td") == HOSTILE
    page.locator("[data-table=layers] tbody tr").last.click()
    assert page.locator(".box.chosen").inner_html() == page.locator(".box").last.inner_html()
    before = page.inner_html("#dag")
    page.select_option("#measure", label="Spectral sum")
    assert page.inner_html("#dag") != before
    assert page.title() != "owned" and not page.locator("img").count()


def test_dark_and_narrow(written, visit):
    page = visit(written[1], color_scheme="dark", viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 27)"

"""The report's content."""

import itertools
import json
import re
import time

import numpy as np
import pytest
from seeded import mlp

import unrectify as ur
from unrectify.support.budget import Budget, Portions
from unrectify.workflows.report import plan
from unrectify.workflows.report.draft import ReportDraft

SECTIONS = [
    "fit",
    "robustness",
    "audit",
    "lipschitz",
    "slice",
    "census",
    "network",
    "check",
    "stability",
    "reproduce",
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    ur.save(mlp("mlp-2-8x2-3"), folder / "net.onnx")
    net, x = ur.load(folder / "net.onnx"), np.random.default_rng(0).normal(size=(30, 2))
    return ur.write_report(
        net, folder / "report.html", x, net(x).argmax(1), seconds=Budget(steps=2000)
    ), folder / "report.html"


def test_content(written):
    report, _ = written
    content = json.loads(json.dumps(report.to_json(), allow_nan=False))
    assert not any("skipped" in content[key] for key in SECTIONS)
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
    assert "samples" in page.inner_text("#open")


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
    text = report.to_json()["slice"]["statements"][1]["text"]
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
    assert "the smallest of" in content["fit"]["statements"][1]["text"]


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


def said(report, key):
    (section,) = (section for section in report.sections if section.key == key)
    return " ".join(statement.text for statement in section.statements)


def test_the_verdict_is_short_and_has_no_harmless_alarm(written):
    report, _ = written
    lines = list(dict.fromkeys(finding.section for finding in report.findings))
    assert lines == ["fit", "robustness", "audit", "lipschitz", "slice"]
    assert report.findings[0].text.startswith("The network is right on 100.00% of the 30 samples")
    assert report.highlight.key == "slice"


def test_a_warning_comes_first_with_its_picture(tmp_path):
    x = np.random.default_rng(0).random((40, 2))
    net = ur.zoo.spiky_at(x, np.full(40, 27.0), 1e-3)
    report = ur.write_report(net, tmp_path / "r.json", x, seconds=Budget(steps=300))
    assert report.findings[0].is_warning and "27" in report.findings[0].text
    assert report.findings[0].section == report.highlight.key == "audit"


def test_robustness_of_a_linear_classifier_is_in_each_columns_own_unit(tmp_path):
    spreads = np.array([1.0, 1e3, 1e-2, 1.0])
    x = np.random.default_rng(0).normal(size=(21, 4)) * spreads
    builder, weight = ur.Builder(4), 1 / spreads
    net = builder.build(builder.dense(builder.input, [weight]), decision=0.0)
    labels = (x @ weight > 0).astype(int)
    labels[:3] ^= 1
    report = ur.write_report(net, tmp_path / "r.json", x, labels, seconds=Budget(steps=2000))
    content, distances = report.to_json(), np.abs(x @ weight) / np.linalg.norm(weight * x.std(0))
    assert content["fit"]["accuracy"] == 18 / 21 and report.highlight.key == "robustness"
    assert content["robustness"]["median_lower"] == pytest.approx(np.median(distances), rel=1e-4)
    assert "standard deviations" in said(report, "robustness")


def test_the_two_sentences_on_robustness_agree_for_an_even_count(tmp_path):
    builder, x = ur.Builder(1), np.array([[1.0], [2.0], [5.0], [9.0]])
    net = builder.build(builder.dense(builder.input, [[1.0]]), decision=0.0)
    report = ur.write_report(net, tmp_path / "r.json", x, [1] * 4, seconds=Budget(steps=500))
    safe, lost = map(float, re.findall(r"\d\.\d+|5", said(report, "robustness")))
    assert 4.99 < safe <= 5 <= lost < 5.01


def test_the_page_notes_an_assumed_decision_once(tmp_path):
    net, x = mlp("mlp-2-8x2-3"), np.random.default_rng(0).normal(size=(9, 2))
    report = ur.write_report(
        net, tmp_path / "r.html", x, net(x).argmax(1), seconds=Budget(steps=30)
    )
    (note,), page = net.decision.notes, (tmp_path / "r.html").read_text()
    assert page.count(note) == 1 and note in report.to_json()["network"]["notes"]
    assert report.findings[0].text.endswith("if its decision is the largest of outputs 0 to 2.")


def test_a_regressor_gets_its_error_in_the_tables_terms_and_no_classes(tmp_path):
    pandas = pytest.importorskip("pandas")
    net, x = mlp("mlp-4-8x2-1"), np.random.default_rng(0).normal(size=(25, 4))
    table = pandas.DataFrame(x, columns=["age", "mass", "dose", "pulse"])
    table["price"] = net(x)[:, 0] + 0.05 * (np.arange(25) == 7)
    path = tmp_path / "r.html"
    report = ur.write_report(net, path, table, "price", seconds=Budget(steps=100))
    assert "price has a root-mean-square error of 0.01 " in said(report, "fit")
    assert "is 0.05, at sample 7." in said(report, "fit") and report.highlight.key == "fit"
    words = re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", path.read_text(), flags=re.DOTALL)
    assert "True price" in words and not re.findall(r".{0,40}[cC]lass.{0,40}", words)


def test_the_graph_is_coloured_where_the_bounds_count_fewer_levels(real, tmp_path):
    net = ur.load(real / "mnist_generator_2in.onnx")
    report = ur.write_report(net, tmp_path / "r.json", seconds=Budget(steps=10))
    (bounds,) = (one.values for one in report.measures if one.label.startswith("Quick bound"))
    assert bounds[net.nodes[-2].name] == report.to_json()["stability"]["levels"][-1]["per_arc"]
    assert report.network.decision is None


def octahedron():
    """The ℓ1 norm of three inputs, less a half."""
    builder = ur.Builder(3)
    hidden = builder.relu(builder.dense(builder.input, np.vstack([np.eye(3), -np.eye(3)])))
    return builder.build(builder.dense(hidden, np.ones((1, 6)), [-0.5]))


def test_three_inputs_get_their_surface(tmp_path):
    report = ur.write_report(octahedron(), tmp_path / "r.json", seconds=Budget(steps=2000))
    assert report.to_json()["surface"]["volume"] == pytest.approx(4 / 3 * 0.5**3)
    assert report.highlight.key == "surface" and "1 closed piece" in said(report, "surface")


def test_the_census_is_drawn_only_for_several_layers(written, tmp_path):
    x = np.random.default_rng(0).normal(size=(9, 3))
    shallow = ur.write_report(octahedron(), tmp_path / "r.json", x, seconds=Budget(steps=30))
    drawn = [
        section.has_picture
        for report in (written[0], shallow)
        for section in report.sections
        if section.key == "census" and section.summary
    ]
    assert drawn == [True, False]


def test_ranges_slopes_and_the_surface_are_for_the_given_domain(tmp_path):
    net, box = octahedron().with_names(outputs=["height"]), ur.Box([1, 1, 1], [2, 2, 3])
    report = ur.write_report(net, tmp_path / "r.json", domain=box, seconds=Budget(steps=5000))
    (found,) = report.to_json()["ranges"]["ranges"]
    assert (found["lower"], found["upper"]) == pytest.approx((2.5, 6.5))
    assert said(report, "ranges").startswith("On the given box, height stays between 2.")
    assert said(report, "local_lipschitz").startswith("On the given box, the output moves at most")
    assert "height crosses 4." in said(report, "surface")
    assert "lipschitz" not in {finding.section for finding in report.findings}


def test_searches_share_what_is_left_and_one_that_was_cut_short_gets_the_rest(monkeypatch):
    given = []

    def search(needs):
        def fill(draft, section, budget):
            given.append((section.key, budget.steps_left))
            taken = sum(iter(budget.limited(needs).step, False))
            section.more = "More." if taken < needs else None

        return fill

    steps = [
        plan.Step("ranges", "", search(500), weight=1),
        plan.Step("lipschitz", "", search(10), weight=4),
    ]
    monkeypatch.setattr(plan, "STEPS", steps)
    draft = ReportDraft(None, None, None, None, Portions(Budget(steps=1000)), 0)
    sections = plan.filled_sections(draft, None)
    assert given == [("ranges", 200), ("lipschitz", 800), ("ranges", 790)]
    assert not any(section.more for section in sections.values())


def test_it_says_what_more_time_would_bring(tmp_path):
    report = ur.write_report(mlp("mlp-4-40x5-1"), tmp_path / "r.json", seconds=Budget(steps=30))
    assert "More time" in report.to_json()["lipschitz"]["with_more_time"]
    assert "More time" in str(report)

"""A decision as data, through a network's tail, and in the analyses that use it."""

import itertools
import math

import numpy as np
import pytest
from small_classifiers import network, sigmoid

import unrectify as ur
from unrectify.graph import ops
from unrectify.graph.ops.smooth import CURVES
from unrectify.graph.scores import linear_part, scores_of

X = np.random.default_rng(0).normal(size=(300, 2))
RULES = [
    ur.Decision(outputs, direction, threshold, ties=ties)
    for (outputs, threshold), direction, ties in itertools.product(
        [([3, 0, 2], None), ([1], 1.0)], ["largest", "smallest"], ["first", "last"]
    )
]


def classes(net, x=X):
    return net.decision.classes_of(net(x))


@pytest.mark.parametrize(
    ("rule", "values", "expected"),
    [
        (ur.Decision([2, 0]), [[1, 9, 2], [2, 9, 1], [1, 9, 1]], [0, 1, 0]),
        (ur.Decision([0, 1, 2], "smallest", ties="last"), [[1, 1, 2], [0, 1, 1]], [1, 0]),
        (ur.Decision([1], threshold=2), [[9, 1], [9, 2], [0, 3]], [0, 0, 1]),
        (ur.Decision([0], "smallest", 2, ties="last"), [[1], [2], [3]], [1, 1, 0]),
    ],
)
def test_classes_of_outputs(rule, values, expected):
    assert rule.classes_of(values).tolist() == expected


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_score_forms_agree_with_the_classes_also_at_ties(rule):
    random = np.random.default_rng(0)
    maps, point = random.integers(-1, 2, (200, 4, 3)).astype(float), np.array([1.0, -1.0, 1.0])
    before = maps.copy()
    scores = (rule.score_forms(maps) @ point)[:, rule.precedence]
    assert (rule.precedence[scores.argmax(1)] == rule.classes_of(maps @ point)).all()
    assert (maps == before).all()


@pytest.mark.parametrize(
    ("names", "labels", "expected", "is_noted"),
    [
        (None, [2, 0, 2], [2, 0, 2], False),
        (None, [3, 1, 2], [2, 0, 1], True),
        (None, ["b", "c", "a"], [1, 2, 0], True),
        ([1, 2, 3], [2, 1], [1, 0], False),
        ([1, 2, 3], [3.0, 2.0], [2, 1], False),
        ([1, 2, 3], [0, 2, 1], [0, 2, 1], True),
        ([2, 0, 1], [0, 1, 2], [1, 2, 0], False),
        (["7", "8", "9"], [9, 7], [2, 0], False),
        (["1", "01", "x"], ["01", "1"], [1, 0], False),
        (["z", "e\u0301", "a"], ["a", "é"], [2, 1], False),
        (["z", "y", "a"], [2, 0], [2, 0], False),
    ],
)
def test_labels_are_matched_to_classes(names, labels, expected, is_noted):
    numbers, notes = ur.Decision([0, 1, 2], names=names).match(np.array(labels))
    assert (numbers.tolist(), bool(notes)) == (expected, is_noted)


@pytest.mark.parametrize(
    ("names", "labels"),
    [(None, [1, 3]), ([1, 2, 3], [0, 1]), ([1, 2, 3], [2, 3, 4]), (["a", "b", "c"], ["a", "d"])],
)
def test_labels_that_are_not_the_classes_are_refused(names, labels):
    with pytest.raises(ur.DataError, match="class_names="):
        ur.Decision([0, 1, 2], names=names).match(np.array(labels))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decision": "biggest"}, "Unknown decision"),
        ({"decision": True}, "Unknown decision"),
        ({"decision": 0.5}, "one output"),
        ({"decision": ur.Decision([0, 3])}, "reads output 3"),
        ({"class_names": "abc"}, "must be a list"),
        ({"class_names": ["a", "b"]}, "3 classes but 2 names"),
        ({"class_names": ["a", "b", "a"]}, "same name"),
        ({"decision": "none", "class_names": ["a", "b", "c"]}, "no classes"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ur.ModelError, match=message):
        network(outputs=3, **options)


@pytest.mark.parametrize("threshold", ["nan", math.inf, "1e999"])
def test_a_threshold_must_be_finite(threshold):
    with pytest.raises(ur.ModelError, match="finite"):
        network(decision=threshold)


def test_a_direction_and_a_threshold_add_up():
    net = network().with_decision(" 0.25").with_decision("Smallest")
    assert net.decision == ur.Decision([0], "smallest", 0.25)
    assert network().decision.notes and not net.decision.notes


@pytest.mark.parametrize(
    ("tail", "level"),
    [
        (lambda b, z: z, 0),
        (sigmoid, 0.5),
        (lambda b, z: b.transform(z, "tanh"), 0),
        (lambda b, z: b.scale(b.scale(b.scale(b.scale(sigmoid(b, z), 2.0), 5.0), 10.0), 1, 3), 53),
        (lambda b, z: b.scale(sigmoid(b, z), -1.0, 1.0), 0.5),
        (lambda b, z: b.transform(sigmoid(b, z), "log"), math.log(0.5)),
        (lambda b, z: b.dense(sigmoid(b, z), [[4]], [-1]), 0),
        (lambda b, z: b.relu(sigmoid(b, z)), 0),
        (lambda b, z: sigmoid(b, b.dense(sigmoid(b, z), [[4]], [-1])), 0.5),
    ],
)
def test_the_assumed_level_of_a_single_output(tail, level):
    assert network(tail).decision == ur.Decision([0], threshold=level, assumed=True)


@pytest.mark.parametrize("factor", [3.0, -0.5])
@pytest.mark.parametrize("curve", [name for name in CURVES if CURVES[name].increasing])
def test_a_threshold_moves_through_every_increasing_curve(curve, factor):
    net = network(lambda b, z: b.scale(b.transform(z, curve), factor, 2.0))
    net = net.with_decision(float(net([0.7, 0])[0]))
    rule = linear_part(net)[0].decision
    assert rule.threshold == pytest.approx(0.7, rel=1e-13)
    assert rule.direction == ("largest" if factor > 0 else "smallest")


def test_one_of_two_softmax_outputs_is_a_comparison_of_their_inputs():
    net = network(lambda b, z: b.gather(b.transform(z, "softmax"), np.array([0])), 2)
    assert scores_of(net).decision == ur.Decision([1, 0], assumed=True)
    assert (classes(net) == (X[:, 0] > X[:, 1])).all()


@pytest.mark.parametrize(
    "net",
    [
        network(sigmoid, decision=1.5),
        network(lambda b, z: b.scale(sigmoid(b, z), 0.0), 3),
        network(lambda b, z: b.scale(sigmoid(b, z), 1.0, [0, 0.1, 0]), 3),
        network(lambda b, z: b.concat([sigmoid(b, z), z]), 1),
        network(lambda b, z: b.concat([sigmoid(b, z), np.array([0.6])]), 2),
        network(
            lambda b, z: b.transform(z, "softmax"), 3, decision=ur.Decision([1], threshold=0.5)
        ),
        network(
            lambda b, z: b.concat([b.transform(z, "softmax"), b.transform(b.input, "softmax")]),
            3,
            decision="largest",
        ),
    ],
)
def test_a_rule_that_cannot_be_stated_on_the_scores_is_not_guessed(net):
    linear, note = linear_part(net)
    assert (linear.decision, scores_of(net).decision) == (None, None)
    assert "no classes" in note
    assert ur.census(net, X, classes(net), diameters=False).accuracy == 1


def test_inner_nodes_have_no_classes_and_rewrites_keep_them():
    net = network(lambda b, z: b.piecewise(z, [(0, 0), (1, 1)]), 3, decision="smallest")
    assert ur.subgraph(net, "z").decision is None
    assert ur.level_function(net, 1).decision is None
    for same in (ur.subgraph(net, -1), ur.to_relu(net), ur.stabilize(net)):
        assert same.decision == ur.Decision([0, 1, 2], "smallest")


@pytest.mark.parametrize(
    ("net", "distance"),
    [
        (network(decision=0.25), 0.75),
        (network(sigmoid, decision=0.9), math.log(9) - 1),
        (network(lambda b, z: b.dense(sigmoid(b, z), [[4]], [-1])), 1 + math.log(3)),
        (network(lambda b, z: b.scale(b.transform(z, "tanh"), 2.0, -1.0)), 1 - math.atanh(0.5)),
        (network(outputs=3, decision="smallest"), 1.4 / 5**0.5),
        (network(lambda b, z: b.scale(sigmoid(b, z), -1.0), 3), 1.4 / 5**0.5),
        (network(outputs=3, decision=ur.Decision([2, 0])), 2.2 / 5**0.5),
    ],
)
def test_the_radius_is_the_distance_to_the_decisions_own_boundary(net, distance):
    assert 0.5 * distance < ur.certified_radius(net, [1.0, 0.2], seconds=5) <= distance


def test_saturated_outputs_do_not_tie():
    net, x = network(sigmoid, 2), np.array([[50.0, 60.0]])
    assert ur.census(net, x, [1]).accuracy == 1
    assert ur.stabilize(net, x, [1]).effect.accuracy_before == 1
    assert ur.explain(net, x, seconds=0.1).top_class == 1


def test_explain_shows_the_winning_output_by_its_name():
    b = ur.Builder(20)
    names = [f"n{k}" for k in range(20)]
    net = b.build(b.relu(b.input), decision="smallest", class_names=names)
    explanation = ur.explain(net, 1 + np.abs(np.arange(20.0) - 7), seconds=0.1)
    assert (explanation.top_class, list(explanation.piece.outputs)) == (7, [7])
    assert explanation.summary().to_json()["class_name"] == "n7"


def test_a_network_without_classes_shows_none():
    net, labels = network(lambda b, z: b.relu(z), 2, decision="none"), X[:, 0] > 0
    explanation, census = ur.explain(net, X[0]), ur.census(net, X, labels)
    assert (explanation.top_class, explanation.certified_radius) == (None, None)
    assert not {"top_class", "certified_radius"} & set(explanation.summary().to_json())
    assert (census.accuracy, census[-1].mixed, census[-1].regions) == (None, None, 4)
    assert "no classes" in census.notes[0]
    assert ur.stabilize(net, X, labels).effect.accuracy_before is None
    assert ur.audit(net, X[:20], labels[:20], seconds=1).collapses is None


def test_results_say_when_the_decision_is_assumed():
    def notes(net):
        labels = classes(net, X[:20])
        results = (
            ur.census(net, X[:20], labels),
            ur.explain(net, X[0], seconds=0.1),
            ur.stabilize(net, X[:20], labels),
            ur.audit(net, X[:20], labels, seconds=1),
        )
        return ["decision=" in " ".join(result.summary().notes) for result in results]

    assert notes(network(outputs=2)) == [True] * 4
    assert notes(network(outputs=2, decision="largest")) == [False] * 4


def test_one_hot_labels_are_classes_and_not_names(tmp_path):
    net = network(outputs=3, class_names=[1, 2, 0])
    one_hot = np.eye(3)[classes(net)]
    assert ur.census(net, X, one_hot).accuracy == 1
    np.savez(tmp_path / "data.npz", x=X, labels=one_hot)
    samples = ur.load_samples(tmp_path / "data.npz", net)
    assert ur.census(net, samples.values, samples.labels).accuracy == 1


def test_a_spare_column_holds_labels_or_a_regressors_targets(tmp_path):
    (tmp_path / "data.csv").write_text("a,b,target\n0.5,1.5,0\n2.5,0.5,1\n")
    for net, are_targets in (network(), False), (network(decision="none"), True):
        samples = ur.load_samples(tmp_path / "data.csv", net)
        assert (samples.labels.tolist(), samples.are_targets) == ([0, 1], are_targets)


@pytest.mark.parametrize(
    ("decision", "collapses"),
    [
        ("largest", 0),
        (ur.Decision([0, 1], "smallest"), 1),
        (ur.Decision([0], threshold=0.5), 1),
        (ur.Decision([0], threshold=2), 0),
    ],
)
def test_the_audit_looks_for_collapses_of_the_decisions_classes(decision, collapses):
    b = ur.Builder(1)
    bump = b.node(ops.Piecewise.through([0.4, 0.5, 0.6], [0, 1, 0]), b.input)
    net = b.build(b.dense(bump, [[1], [0], [0]], [0, 0.5, 9]), decision=decision)
    assert ur.audit(net, [[0.0], [1.0], [2.0]], seconds=30).collapses == collapses

"""The decision that a file's tail states, against onnxruntime's own labels."""

import json

import numpy as np
import onnx
import pytest
import torch
from label_tails import Graph, labels_of, random_classifier
from onnx import TensorProto

import unrectify as ur
from unrectify.graph.scores import linear_part, scores_of

X = np.random.default_rng(0).normal(size=(400, 2))


def decided(net, x=X):
    numbers = net.decision.classes_of(net(x))
    return np.array(net.decision.names or range(net.decision.count))[numbers]


@pytest.mark.parametrize("seed", range(300))
def test_random_tails_give_the_labels_of_onnxruntime(seed):
    model, can_be_stated = random_classifier(seed)
    net, labels = ur.load(model), labels_of(model, X)
    assert not net.decision.assumed
    assert decided(net).tolist() == labels.tolist()
    for part in (linear_part(net)[0], scores_of(net)):
        assert part.decision or not can_be_stated
        if part.decision:
            assert decided(part).tolist() == labels.tolist()
    assert ur.census(net, X, labels, diameters=False).accuracy == 1


@pytest.mark.parametrize("seed", range(40))
def test_no_label_changes_within_the_radius(seed):
    model = random_classifier(seed)[0]
    point, angles = X[seed], np.linspace(0, 2 * np.pi, 200)
    explanation = ur.explain(ur.load(model), point, seconds=0.1)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    reach = min(explanation.certified_radius, 3) * np.array([0.3, 0.7, 0.999])[:, None, None]
    around = (point + reach * circle).reshape(-1, 2)
    assert set(labels_of(model, around).tolist()) == {explanation.class_name}


@pytest.mark.parametrize("seed", range(30))
def test_saving_keeps_the_decision(seed, tmp_path):
    model = random_classifier(seed)[0]
    net = ur.load(model)
    ur.save(net, tmp_path / "net.onnx")
    again = ur.load(tmp_path / "net.onnx")
    assert again.decision == net.decision
    assert decided(again).tolist() == labels_of(model, X).tolist()


def binary_classifier(names):
    """As skl2onnx writes one."""
    g = Graph(kind=TensorProto.FLOAT)
    p = g.Sigmoid(g.layers(6, 1, seed=3))
    both = g.Concat(g.Sub(np.float32(1), p), p, axis=1)
    label = g.Reshape(g.ArrayFeatureExtractor(names, g.ArgMax(both, axis=1)), [-1])
    key = "classlabels_strings" if isinstance(names[0], str) else "classlabels_int64s"
    return g.model(label, g.ZipMap(both, **{key: names}), producer_name="skl2onnx")


@pytest.mark.parametrize("names", [["no", "yes"], [-1, 1], [1, 0]])
def test_two_complementary_probabilities_are_a_threshold_on_the_logit(names):
    model = binary_classifier(names)
    logit = linear_part(ur.load(model))[0]
    assert logit.decision == ur.Decision([0], threshold=0, names=names)
    assert decided(logit).tolist() == labels_of(model, X).tolist()
    assert len(set(decided(logit))) == 2


def test_a_threshold_on_complementary_probabilities_applies_to_the_second():
    net = ur.load(binary_classifier(["no", "yes"]), decision=0.8)
    assert net.decision == ur.Decision([1], threshold=0.8, names=["no", "yes"])
    assert scores_of(net).decision.threshold == pytest.approx(np.log(4), rel=1e-15)


def test_the_users_direction_keeps_the_competing_outputs_and_the_names():
    g = Graph()
    model = g.model(g.layers(1), g.Gather(["a", "b", "c"], g.ArgMax(g.layers(3), axis=1)))
    expected = ur.Decision([1, 2, 3], "smallest", names=["a", "b", "c"])
    assert ur.load(model, decision="smallest").decision == expected


def test_a_value_head_does_not_shrink_the_radius():
    g = Graph()
    model = g.model(g.ArgMax("x", axis=1), g.Mul(*[g.layers(1)] * 2))
    radius = ur.certified_radius(ur.load(model), [1.0, 0.0], seconds=1)
    assert 0.7 < radius <= 0.5**0.5


def one_hot(g, z):
    return [g.OneHot(g.ArgMax(z, axis=1), 4, [0.0, 1.0])]


def label_and_its_score(g, z):
    label = g.ArgMax(z, axis=1)
    return [label, g.GatherElements(z, label, axis=1)]


def same_head_twice(g, z):
    return [g.ArgMax(z, axis=1), g.ArgMax(g.Identity(z), axis=-1, keepdims=0)]


def table_of_actions(g, z):
    return [g.Gather(np.arange(8.0).reshape(4, 2), g.ArgMax(z, axis=1))]


@pytest.mark.parametrize("tail", [one_hot, label_and_its_score, same_head_twice, table_of_actions])
def test_other_uses_of_one_label_keep_the_decision(tail):
    g = Graph()
    assert ur.load(g.model(*tail(g, g.layers(4)))).decision == ur.Decision(range(4))


def test_a_class_list_may_be_computed_from_constants():
    g = Graph()
    names = g.Cast(g.Concat(g.Constant(value_ints=[7, 5]), [3], axis=0), to=TensorProto.FLOAT)
    model = g.model(g.Gather(names, g.ArgMax(g.layers(5, 3), axis=1)))
    assert ur.load(model).decision.names == (7, 5, 3)
    assert decided(ur.load(model)).tolist() == labels_of(model, X).tolist()


@pytest.mark.parametrize("test", ["Greater", "LessOrEqual"])
def test_two_scores_may_be_compared_with_each_other(test):
    g = Graph()
    model = g.model(getattr(g, test)(g.Relu(g.layers(1)), g.Relu(g.layers(1, seed=5))))
    assert decided(ur.load(model)).tolist() == labels_of(model, X).tolist()


def test_a_binarizer_is_a_threshold():
    g = Graph(kind=TensorProto.FLOAT)
    model = g.model(g.Binarizer(g.Sigmoid(g.layers(1)), threshold=0.625))
    assert decided(scores_of(ur.load(model))).tolist() == labels_of(model, X).tolist()


def test_a_zip_map_alone_names_the_classes_but_states_no_rule():
    g = Graph(kind=TensorProto.FLOAT)
    net = ur.load(g.model(g.ZipMap(g.layers(2), classlabels_strings=["é", "b"])))
    assert net.decision == ur.Decision([0, 1], names=["é", "b"], assumed=True)


UNREADABLE = {
    "2 separate decisions": lambda g, z: [g.ArgMax(z, axis=1), g.ArgMin(z, axis=1)],
    "2 labels for each": lambda g, z: [g.ArgMax(g.Reshape(z, [-1, 2, 2]), axis=1)],
    "4 labels for each": lambda g, z: [g.Greater(z, 0.5)],
    "axis of length 1": lambda g, z: [g.ArgMax(z)],
    "the same label": lambda g, z: [g.Gather([0, 1, 1, 2], g.ArgMax(z, axis=1))],
    "through Mod": lambda g, z: [g.Mod(g.ArgMax(z, axis=1), 2)],
    "through GatherElements": lambda g, z: [g.GatherElements(z, g.ArgMax(z, axis=1), axis=1)],
    "mixes labels": lambda g, z: [g.Gather(z, g.ArgMax(z, axis=1), axis=1)],
    "one entry for each": lambda g, z: [
        g.LabelEncoder(g.ArgMax(z, axis=1), keys_int64s=[0, 1], values_int64s=[5, 6])
    ],
    "out of bounds": lambda g, z: [g.Gather([5, 6], g.ArgMax(z, axis=1))],
    "cannot be read": lambda g, z: [g.ArgMax(z, axis=7)],
    "2 separate softmax": lambda g, z: [g.Softmax(g.Reshape(z, [-1, 2, 2]))],
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_a_rule_that_cannot_be_read_gives_no_classes_and_says_why(reason):
    g = Graph()
    model = g.model(*UNREADABLE[reason](g, g.layers(4)))
    net = ur.load(model)
    assert net.decision is None
    with pytest.raises(ur.ModelError, match="makes no decision"):
        ur.certified_radius(net, X[0])
    assert reason in net.notes[-1]
    assert "decision=" in net.notes[-1]
    assert ur.load(model, decision="largest").notes == net.notes[:-1]


def test_a_step_inside_the_network_is_no_label_tail():
    g = Graph()
    step = g.Cast(g.Greater(g.layers(1), 0.0), to=TensorProto.DOUBLE)
    with pytest.raises(ur.ModelError, match="comparison"):
        ur.load(g.model(g.MatMul(step, np.ones((1, 2)))))


def test_only_the_outputs_under_a_softmax_compete():
    g = Graph()
    net = ur.load(g.model(g.layers(1), g.Softmax(g.layers(3))))
    assert net.decision == ur.Decision([1, 2, 3], assumed=True)


def test_regressors_have_no_classes():
    g = Graph(kind=TensorProto.FLOAT)
    value = g.layers(4, 2)
    assert ur.load(g.model(value)).decision.assumed
    assert "regressor" in ur.load(g.model(value, producer_name="skl2onnx")).notes[0]
    assert ur.load(g.model(g.Softmax(value), producer_name="skl2onnx")).decision.assumed
    g.nodes.append(
        onnx.helper.make_node(
            "LinearRegressor", [value], ["y"], domain="ai.onnx.ml", coefficients=[1.0, 2.0]
        )
    )
    assert ur.load(g.model("y")).decision is None


class Labelling(torch.nn.Module):
    def __init__(self, outputs, tail):
        super().__init__()
        self.layer, self.tail = torch.nn.Linear(2, outputs).double(), tail
        with torch.no_grad():
            self.layer.weight.copy_(torch.from_numpy(X[:outputs]) * 9)
            self.layer.bias.zero_()

    def forward(self, x):
        return self.tail(self.layer(x))


@pytest.mark.parametrize(
    ("outputs", "tail"),
    [
        (4, lambda z: (z[:, :3].softmax(1).argmin(1), z[:, 3])),
        (1, lambda z: ((z.sigmoid() > 0.7).long(),)),
    ],
)
def test_the_tail_of_a_torch_module_is_read(outputs, tail):
    module, x = Labelling(outputs, tail), torch.from_numpy(X)
    assert decided(scores_of(ur.load(module, x[:1]))).tolist() == module(x)[0].ravel().tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "look_up"),
    [
        (3, lambda classes, z: classes[z.argmax(1)]),
        (3, lambda classes, z: classes[z.argmin(1, keepdim=True)]),
        (1, lambda classes, z: classes[(z[:, 0] > 0).long()]),
    ],
)
def test_a_torch_module_that_looks_its_label_up_has_class_names(outputs, look_up):
    class Naming(Labelling):
        def forward(self, x):
            return look_up(self.classes, self.layer(x))

    module, x = Naming(outputs, None), torch.from_numpy(X)
    module.register_buffer("classes", torch.tensor([7, 3, 5]))
    net = ur.load(module, x[:1])
    assert net.decision.names == (7, 3, 5)[: max(2, outputs)]
    assert decided(net).tolist() == module(x).ravel().tolist()


def test_a_label_that_indexes_two_axes_is_not_followed():
    g = Graph()
    twice = g.Expand(g.ArgMax(g.layers(3), axis=1), [1, 2])
    assert ur.load(g.model(g.GatherND(np.arange(9).reshape(3, 3), twice))).decision is None


@pytest.fixture
def saved(tmp_path):
    g = Graph()
    ur.save(ur.load(g.model(g.layers(3)), decision="smallest"), tmp_path / "net.onnx")
    return onnx.load(tmp_path / "net.onnx")


def test_saving_keeps_that_there_are_no_classes(saved, tmp_path):
    ur.save(ur.load(saved, decision="none"), tmp_path / "none.onnx")
    assert ur.load(tmp_path / "none.onnx").decision is None


def test_a_tail_that_was_added_later_overrides_the_record(saved):
    saved.graph.node.append(
        onnx.helper.make_node("ArgMax", [saved.graph.output[0].name], ["label"], axis=1)
    )
    saved.graph.output.add(name="label")
    assert ur.load(saved).decision == ur.Decision([0, 1, 2])


@pytest.mark.parametrize(
    "change",
    [
        "{",
        "[" * 100_000,
        "null",
        {"version": 2},
        {"outputs": [["other", 3]]},
        {"decision": "smallest"},
        {"decision": {}},
        ("outputs", [0, 3]),
        ("outputs", [-1, 0]),
        ("outputs", [0.5, 1]),
        ("outputs", [[0], [1, 2]]),
        ("outputs", [10**30, 1]),
        ("direction", ["largest"]),
        ("threshold", 1),
        ("names", ["a", "b"]),
        ("names", ["a", "b", {}]),
        ("names", ["a", "b", "\ud800"]),
        ("names", [1, 2, float("nan")]),
        ("assumed", "no"),
    ],
    ids=lambda change: ascii(change)[:30],
)
def test_a_damaged_record_gives_no_classes(saved, change):
    (entry,) = saved.metadata_props
    record = json.loads(entry.value)
    if isinstance(change, tuple):
        record["decision"].update([change])
    elif isinstance(change, dict):
        record |= change
    entry.value = change if isinstance(change, str) else json.dumps(record)
    net = ur.load(saved)
    assert net.decision is None
    assert "recorded decision cannot be read" in net.notes[0]

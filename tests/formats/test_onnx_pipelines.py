"""The steps that skl2onnx writes around a network."""

import numpy as np
import onnx.parser
import onnxruntime
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn import linear_model as linear
from sklearn import preprocessing as prepare
from sklearn import svm
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import unrectify as ur
from unrectify.formats.replay import Replay
from unrectify.formats.runtime_check import check_against_runtime
from unrectify.graph.scores import linear_part

pytestmark = pytest.mark.filterwarnings("ignore:Attribute `prob:FutureWarning")  # From skl2onnx.

X = np.random.default_rng(0).normal(0, 30, (40, 3)).round()
TABLE = pd.DataFrame(X, columns=["age", "size", "rooms"])
TWO, THREE = np.where(X[:, 0] + X[:, 2] > 0, "yes", "no"), 2 * X.argmax(1) + 1

PIPELINE = """
<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
pipeline (float[N, 3] x) => (float[N, 2] y) <int64[2] columns = {2, 0}> {
    picked = ai.onnx.ml.ArrayFeatureExtractor(x, columns)
    scaled = ai.onnx.ml.Scaler <offset = [1.5, -2.0], scale = [0.5, 3.0]> (picked)
    hidden = Relu(scaled)
    y = ai.onnx.ml.LinearRegressor <
        coefficients = [1.0, 2.0, 3.0, -4.0], intercepts = [0.5, 1.0], targets = 2
    > (hidden)
}
"""


def test_a_pipeline_agrees_with_onnxruntime():
    model, x = onnx.parser.parse_model(PIPELINE), np.random.default_rng(0).normal(0, 3, (20, 3))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (expected,) = session.run(None, {"x": x.astype(np.float32)})
    np.testing.assert_allclose(ur.load(model)(x), expected, atol=1e-4)


def exported(folder, estimator, data, targets, **options):
    """The network of the estimator's file, which must agree with onnxruntime."""
    model = to_onnx(estimator.fit(data, targets), data[:1], **options)
    onnx.save(model, folder / "model.onnx")
    net = ur.load(folder / "model.onnx")
    assert check_against_runtime(net, samples=X[:8]).agrees
    np.testing.assert_allclose(Replay(net)(X[0]), net(X[0]), 1e-4, 1e-4)
    return net


def labels_of(net):
    return [net.decision.names[number] for number in net.decision.classes_of(net(X))]


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    ("types", "zipmap"),
    [("fff", True), ("fff", False), ("ddd", True), ("ffq", False), ("qqq", True)],
)
def test_a_file_with_an_input_for_each_column(tmp_path, types, zipmap, labels):
    table = TABLE.astype(dict(zip(TABLE, map(np.dtype, types))))
    pipeline = make_pipeline(prepare.StandardScaler(), linear.LogisticRegression())
    net = exported(tmp_path, pipeline, table, labels, options={"zipmap": zipmap})
    expected = pipeline.predict_proba(table)
    np.testing.assert_allclose(net(X)[:, -expected.shape[1] :], expected, atol=1e-5)
    assert net.input_names == ("age", "size", "rooms")
    assert labels_of(net) == pipeline.predict(table).tolist()
    assert linear_part(net)[0].decision.names == net.decision.names
    assert any("takes integers for" in note for note in net.notes) == ("q" in types)


def test_a_fraction_is_not_replayed_as_an_integer(tmp_path):
    pipeline = make_pipeline(prepare.StandardScaler(), linear.Ridge())
    replay = Replay(exported(tmp_path, pipeline, TABLE.astype("int64"), THREE))
    assert replay(np.array([1, 2.5, 3])) is None and "only integers for 'size'" in replay.refusal


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (svm.LinearSVC(), TWO),
        (svm.SVC(kernel="linear"), TWO),
        (linear.RidgeClassifier(), THREE),
        (OneVsRestClassifier(linear.LogisticRegression()), THREE),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_decision_is_the_files_label(tmp_path, estimator, labels):
    rows = X.astype(np.float32)
    listed = {"output_class_labels": True, "zipmap": False}
    options = listed if hasattr(estimator, "predict_proba") else None
    net = exported(tmp_path, estimator, rows, labels, options=options)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert labels_of(net) == session.run(None, {"X": rows})[0].tolist()


@pytest.mark.parametrize(
    "steps",
    [
        (prepare.StandardScaler(), svm.SVR(kernel="linear")),
        (prepare.Normalizer("l1"), prepare.Normalizer(), linear.Ridge()),
        (prepare.MaxAbsScaler(), prepare.PolynomialFeatures(3), linear.Ridge()),
    ],
)
def test_regressors(tmp_path, steps):
    pipeline = make_pipeline(*steps)
    net = exported(tmp_path, pipeline, X.astype(np.float32), THREE)
    np.testing.assert_allclose(net(X)[:, 0], pipeline.predict(X), atol=1e-4)
    assert net.decision is None and net.input_names is None


def test_an_imputer_says_what_to_fill_in_and_dropped_text_is_no_input(tmp_path):
    imputer = SimpleImputer(strategy="constant", fill_value=2.5)
    columns = ColumnTransformer(
        [("some", imputer, ["rooms", "age"]), ("as is", "passthrough", ["size"])]
    )
    table = TABLE.astype("f").assign(town="Ely")
    net = exported(tmp_path, make_pipeline(columns, linear.Ridge()), table, THREE)
    assert "with 2.5 for 'rooms', 2.5 for 'age'" in net.notes[0]
    assert net.input_names == ("age", "size", "rooms")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ((SimpleImputer(missing_values=-1.0), linear.Ridge()), "Imputer of the number -1"),
        ((prepare.Normalizer("max"), linear.Ridge()), "Normalizer by the largest"),
        ((svm.SVC(kernel="linear"),), "takes a vote"),
    ],
)
def test_refusals(tmp_path, steps, message):
    with pytest.raises(ur.ModelError, match=message):
        exported(tmp_path, make_pipeline(*steps), (X / 30).astype(np.float32), THREE)


@pytest.mark.parametrize(
    ("names", "expected"), [(("x", "t"), ("x", "t")), (("input_1", "input_2"), None)]
)
def test_only_ports_that_a_user_named_give_names(names, expected):
    a, b = names
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 1] {a}, float[N, 1] {b}) => (float[N, 1] sum, float[N, 1] gap) {{
        sum = Add({a}, {b})  gap = Sub({a}, {b}) }}"""
    net = ur.load(onnx.parser.parse_model(text))
    assert (net.input_names, net.output_names) == (expected, ("sum", "gap"))

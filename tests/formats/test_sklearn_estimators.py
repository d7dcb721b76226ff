"""Fitted estimators load to what their own methods compute."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import linear_model as linear
from sklearn import preprocessing as prepare
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC

import unrectify as ur
from unrectify.formats.sklearn_import import predictors
from unrectify.graph.scores import linear_part

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, FRESH = np.random.default_rng(0).normal(0, 3, (2, 60, 4))
COLUMNS = ("age", "size (cm)", "rooms", "floor")
TABLE = pd.DataFrame(X, columns=COLUMNS)
TWO, THREE = np.where(X[:, 0] + X[:, 2] > 0, "yes", "no"), 2 * X[:, :3].argmax(1) + 1
SEVERAL, AMOUNTS = (X[:, :2] > 0).astype(int), abs(X @ [1, 2, 3, 0]) + 1


def classifier(**options):
    return MLPClassifier((5, 3), max_iter=3, random_state=0, **options)


def regressor(**options):
    return MLPRegressor(hidden_layer_sizes=5, max_iter=3, random_state=0, **options)


def checked(estimator, method, rows=FRESH):
    """The network, which must give the method's values and the estimator's classes."""
    net = ur.load(estimator)
    given = pd.DataFrame(rows, columns=net.input_names) if net.input_names else rows
    expected = np.reshape(getattr(estimator, method)(given), (len(rows), -1))
    np.testing.assert_allclose(net(rows), expected, 1e-10, 1e-12)
    if net.decision:
        labels = np.array(net.decision.names)[net.decision.classes_of(net(rows))]
        assert labels.tolist() == estimator.predict(given).tolist() and not net.decision.assumed
    assert net.precision == "float64"
    return net


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("labels", [TWO, THREE, SEVERAL], ids=["two", "three", "several"])
def test_mlp_classifiers(activation, labels):
    net = checked(classifier(activation=activation).fit(X, labels), "predict_proba")
    assert (net.decision is None) == (labels is SEVERAL) == bool(net.decision_notes)


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    ("estimator", "methods"),
    [
        (linear.LogisticRegression(), "pp"),
        (LinearDiscriminantAnalysis(), "pp"),
        (linear.SGDClassifier("log_loss"), "pd"),
        (OneVsRestClassifier(linear.LogisticRegression()), "pd"),
        (linear.SGDClassifier("modified_huber"), "dd"),
        (linear.RidgeClassifier(fit_intercept=False), "dd"),
        (linear.Perceptron(), "dd"),
        (LinearSVC(), "dd"),
    ],
    ids=str,
)
def test_linear_classifiers_have_exact_regions_with_classes(estimator, methods, labels):
    method = {"p": "predict_proba", "d": "decision_function"}[methods[labels is THREE]]
    net = checked(estimator.fit(X, labels), method)
    assert linear_part(net)[0].decision.names == tuple(estimator.classes_)
    assert bool(net.notes) == (method != "predict_proba" and hasattr(estimator, "predict_proba"))


@pytest.mark.parametrize(
    ("estimator", "labels", "method"),
    [
        (SVC(kernel="linear"), TWO, "decision_function"),
        (GaussianNB(), THREE, "predict_proba"),
        (OneVsRestClassifier(classifier()), SEVERAL, "predict_proba"),
        (linear.RidgeClassifier(), SEVERAL, "decision_function"),
        (TunedThresholdClassifierCV(LinearSVC(), cv=2, thresholds=5), TWO, "decision_function"),
        *(
            (FixedThresholdClassifier(inner, threshold=0.9, pos_label=label), TWO, method)
            for inner, method in [
                (linear.LogisticRegression(C=0.1), "predict_proba"),
                (LinearSVC(C=0.1), "decision_function"),
            ]
            for label in ("yes", "no")
        ),
    ],
)
def test_other_classifiers(estimator, labels, method):
    checked(estimator.fit(X, labels), method)


@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (regressor(), X[:, :2]),
        (regressor(loss="poisson"), AMOUNTS),
        (linear.LinearRegression(fit_intercept=False), X[:, :2]),
        (linear.Lasso(), AMOUNTS),
        (linear.SGDRegressor(), AMOUNTS),
        (linear.TweedieRegressor(power=1.5), AMOUNTS),
        (linear.RANSACRegressor(max_trials=3, residual_threshold=99), AMOUNTS),
        (SVR(kernel="linear"), AMOUNTS),
        (RFE(linear.Ridge()), AMOUNTS),
        (MultiOutputRegressor(linear.Ridge()), X[:, :2]),
        (TransformedTargetRegressor(regressor(), transformer=prepare.StandardScaler()), X[:, :2]),
        (TransformedTargetRegressor(transformer=prepare.MinMaxScaler()), AMOUNTS),
        (TransformedTargetRegressor(func=np.log1p, inverse_func=np.expm1), AMOUNTS),
        (GridSearchCV(linear.Ridge(), {"alpha": [1, 9]}, cv=2), AMOUNTS),
    ],
)
def test_regressors_have_no_classes(estimator, targets):
    net = checked(estimator.fit(TABLE, targets), "predict")
    assert (net.decision, net.notes, net.input_names) == (None, (), COLUMNS)


@pytest.mark.parametrize(
    "step",
    [
        *(prepare.StandardScaler(), prepare.RobustScaler(), prepare.MinMaxScaler(clip=True)),
        *(prepare.MaxAbsScaler(), prepare.MaxAbsScaler(clip=True), PCA(2, whiten=True)),
        *(prepare.Normalizer(norm) for norm in ("l1", "l2", "max")),
        *(prepare.PolynomialFeatures(3), prepare.FunctionTransformer(np.tanh), "passthrough"),
        *(SelectKBest(k=2), LinearDiscriminantAnalysis(), FrozenEstimator(PCA(3).fit(TABLE))),
        FeatureUnion([("a", PCA(1)), ("b", "passthrough")], transformer_weights={"a": 3}),
        ColumnTransformer(
            [("s", prepare.StandardScaler(), ["floor", "age"]), ("d", "drop", ["rooms"])],
            remainder="passthrough",
        ),
        ColumnTransformer(
            [
                ("named", prepare.MinMaxScaler(), make_column_selector("size")),
                ("sliced", "passthrough", slice(2, 4)),
                ("numbered", PCA(1), [3, 0]),
                ("empty", PCA(1), []),
            ]
        ).set_output(transform="pandas"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_pipelines(step):
    net = checked(make_pipeline(step, classifier()).fit(TABLE, THREE), "predict_proba", 3 * FRESH)
    assert (net.input_names, net.output_names) == (COLUMNS, ("P(1)", "P(3)", "P(5)"))


@pytest.mark.parametrize("imputer", [SimpleImputer(add_indicator=True), KNNImputer()], ids=str)
def test_an_imputer_drops_empty_columns_and_says_what_to_fill_in(imputer):
    table = TABLE.assign(rooms=np.nan, age=[np.nan, *[2.5] * 59])
    net = checked(make_pipeline(imputer, linear.Ridge()).fit(table, AMOUNTS), "predict")
    note, *others = net.notes
    assert len(others) == imputer.add_indicator
    assert "missing cells" in note and ("2.5 for 'age'" in note) == hasattr(imputer, "statistics_")


@pytest.mark.parametrize(
    ("estimator", "count", "method"),
    [
        (SVC(kernel="linear"), 2, "decision_function"),
        (LinearSVC(fit_intercept=False), 2, "decision_function"),
        (linear.LogisticRegression(fit_intercept=False), 2, "predict_proba"),
        (linear.LogisticRegression(fit_intercept=False), 3, "predict_proba"),
        (OneVsRestClassifier(LinearSVC(fit_intercept=False)), 3, "decision_function"),
    ],
)
def test_ties_go_to_the_estimators_class(estimator, count, method):
    estimator.fit([[-1.0], [1.0], [2.0]][:count], range(count))
    assert np.ptp(checked(estimator, method, np.zeros((1, 1)))([[0.0]])) == 0


def test_a_column_far_from_zero_keeps_its_digits():
    shift = [1e9 + 0.37, 0, 0, 0]
    pipeline = make_pipeline(prepare.StandardScaler(), classifier()).fit(X + shift, TWO)
    assert not checked(pipeline, "predict_proba", FRESH + shift).notes


def test_transformers_alone_scores_and_polars():
    pipeline = make_pipeline(prepare.StandardScaler(), linear.LogisticRegression())
    pipeline.fit(pl.DataFrame(dict(zip(COLUMNS, X.T))), THREE)
    assert checked(pipeline[:1], "transform").input_names == COLUMNS
    scores = ur.load(pipeline, outputs="decision_function")
    np.testing.assert_allclose(scores(FRESH), pipeline.decision_function(FRESH))


def test_outputs_follow_the_names_that_the_user_gives_the_classes():
    net = ur.load(LinearSVC().fit(X, TWO), class_names=["ill", "well"])
    assert net.output_names == ("score(well)",)


def test_dropped_columns_of_text_are_left_out_given_the_table():
    table = TABLE.assign(age="old")
    columns = ColumnTransformer([("kept", prepare.StandardScaler(), ["floor", "rooms"])])
    pipeline = make_pipeline(columns, linear.LogisticRegression()).fit(table, TWO)
    assert "ignores 'age' and 'size (cm)'" in ur.load(pipeline).notes[0]
    net = ur.load(pipeline, table)
    assert (net.input_names, net.decision.names) == (COLUMNS[1:], ("no", "yes"))
    np.testing.assert_allclose(net(X[:, 1:]), pipeline.predict_proba(table))


class Floored(linear.Ridge):
    def predict(self, X):
        return np.maximum(super().predict(X), -1e30)


def after_a_scaler(step):
    return make_pipeline(prepare.StandardScaler(), step, linear.Ridge())


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (RandomForestClassifier(2), "made of trees.*Fit an MLP"),
        (SVC(kernel="linear"), "vote.*LinearSVC"),
        (SVR(), "RBF"),
        (Floored(), "known neither"),
        (GridSearchCV(linear.Ridge(), {"alpha": [1]}, cv=2, refit=False), "refit is False"),
        (after_a_scaler(SimpleImputer(missing_values=0)), r"number 0.*pipeline\[2:\]"),
        (after_a_scaler(prepare.FunctionTransformer(lambda x: x)), "calls <lambda>"),
        (TransformedTargetRegressor(transformer=prepare.MinMaxScaler(clip=True)), "inverted"),
    ],
)
def test_refusals(estimator, message):
    with pytest.raises(ur.ModelError, match=message):
        ur.load(estimator.fit(X, THREE))


def test_text_is_refused_with_the_steps_that_do_load():
    table = TABLE.assign(age=["old", "new"] * 30)
    encoding = make_pipeline(SimpleImputer(strategy="most_frequent"), prepare.OneHotEncoder())
    columns = ColumnTransformer([("text", encoding, ["age"])], remainder="passthrough")
    for first, data in ((columns, table), (CountVectorizer(), table["age"])):
        pipeline = make_pipeline(first, linear.Ridge()).fit(data, AMOUNTS)
        with pytest.raises(ur.ModelError, match=r"encodes categories.*pipeline\[1:\]"):
            ur.load(pipeline)
        assert ur.load(pipeline[1:]).output_size == 1


@pytest.mark.parametrize("estimator", [classifier(), after_a_scaler(PCA())], ids=str)
def test_an_unfitted_estimator(estimator):
    with pytest.raises(ur.ModelError, match=r"not fitted.*fit method"):
        ur.load(estimator)


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with pytest.raises(ur.ModelError, match=r"pip install 'unrectify\[sklearn\]'"):
        ur.load(after_a_scaler(PCA()).fit(X, AMOUNTS))


@pytest.mark.parametrize("name", ["model.pkl", "model.joblib", "model.joblib.gz"])
def test_pickles_stay_closed(tmp_path, name):
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(ur.ModelError, match=r"(?s)can run code.*joblib\.load"):
        ur.load(tmp_path / name)


def test_a_misread_step_or_class_is_refused(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ur.ModelError, match="another function"):
        patch.setitem(predictors._CURVES, "tanh", "softsign")
        ur.load(classifier(activation="tanh").fit(X, TWO))
    monkeypatch.setattr(predictors, "Decision", lambda o, names: ur.Decision(o[::-1], names=names))
    with pytest.raises(ur.ModelError, match="another function"):
        ur.load(LinearSVC().fit(X, THREE))

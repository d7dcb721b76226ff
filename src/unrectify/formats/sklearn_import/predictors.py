"""What a step's ``predict``, ``predict_proba`` and ``decision_function`` compute.

MLPs and linear models are read from their weights. skl2onnx refuses several of them in float64,
and gives others probabilities that are not their own, or that have no exact regions.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC

from unrectify.formats.sklearn_import.checking import result_of
from unrectify.formats.sklearn_import.converting import converted
from unrectify.formats.sklearn_import.steps import Step, network_of, package_of, refused
from unrectify.formats.sklearn_import.transformers import in_series, inverted
from unrectify.graph.decisions.choosing import no_classes
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.draft import Value
from unrectify.support.errors import ModelError

_CURVES = {"logistic": "sigmoid", "tanh": "tanh", "exp": "exp"}
_WITH_SOFTMAX = linear_model.LogisticRegression, LinearDiscriminantAnalysis
_LINEAR_PACKAGES = ("linear_model", "svm", "discriminant_analysis")


def predicted(step: Step, estimator: Any) -> Value:
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise refused(estimator, "is neither a classifier nor a regressor")
    output = _own(step, estimator) if package_of(estimator) else None
    if output is None:
        output = converted(step, estimator)
        if is_classifier(estimator):
            return _with_probabilities(step, estimator, output)
    if is_regressor(estimator):
        step.results = {"predict": output}
    return output


def _own(step: Step, estimator: Any) -> Value | None:
    x, name = step.input, step.scope
    match estimator:
        case Pipeline(steps=[*earlier, (last_name, last)]):
            return step.leave_to(predicted, last, in_series(step, earlier), last_name)
        case FrozenEstimator():
            return step.leave_to(predicted, estimator.estimator, x, name)
        case linear_model.RANSACRegressor():
            return step.leave_to(predicted, estimator.estimator_, x, name)
        case RFE():
            chosen = step.gather(x, estimator.get_support(indices=True))
            return step.leave_to(predicted, estimator.estimator_, chosen, name)
        case TransformedTargetRegressor():
            y = step.through(predicted, estimator.regressor_, x, name)
            with step.named(f"{name}.inverse"):
                return inverted(step, estimator.transformer_, y)
        case MultiOutputRegressor():
            parts = enumerate(estimator.estimators_)
            return step.concat([step.through(predicted, e, x, f"{name}.{i}") for i, e in parts])
        case OneVsRestClassifier():
            return _one_against_rest(step, estimator)
        case FixedThresholdClassifier() | TunedThresholdClassifierCV():
            return _at_threshold(step, estimator)
        case MLPClassifier() | MLPRegressor():
            return _perceptron(step, estimator)
    if package_of(estimator) == "model_selection" and hasattr(estimator, "best_estimator_"):
        return step.leave_to(predicted, estimator.best_estimator_, x, name)
    if package_of(estimator) in _LINEAR_PACKAGES and hasattr(estimator, "coef_"):
        return _linear(step, estimator)
    return None


def _activated(step: Step, x: Value, activation: str, name: str) -> Value:
    if activation == "identity":
        return x
    if activation == "relu":
        return step.relu(x, name)
    return step.transform(x, _CURVES[activation], name)


def _perceptron(step: Step, mlp: Any) -> Value:
    x, name = step.input, step.scope
    *hidden, last = zip(mlp.coefs_, mlp.intercepts_)
    for number, (weight, bias) in enumerate(hidden, 1):
        x = step.dense(x, weight.T, bias, f"{name}.layer{number}")
        x = _activated(step, x, mlp.activation, f"{name}.{mlp.activation}{number}")
    scores = step.dense(x, last[0].T, last[1], f"{name}.scores")
    if is_regressor(mlp):
        return _activated(step, scores, mlp.out_activation_, f"{name}.{mlp.out_activation_}")
    return _as_probabilities(step, mlp, scores)


def _linear(step: Step, model: Any) -> Value:
    weight = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    scores = step.dense(step.input, np.atleast_2d(weight), np.ravel(model.intercept_))
    if _has_log_link(model):
        return step.transform(scores, "exp", f"{step.scope}.exp")
    if is_regressor(model):
        return scores
    is_voting = isinstance(model, SVC | NuSVC)
    if is_voting and len(model.classes_) > 2:
        cause = f"The {type(model).__name__} lets pairs of classes vote, so its scores jump."
        raise ModelError(cause, remedy="Fit a LinearSVC instead.")
    step.results["decision_function"] = scores
    is_logistic = getattr(model, "loss", None) == "log_loss" and scores.size == 1
    if is_logistic or isinstance(model, _WITH_SOFTMAX):
        return _as_probabilities(step, model, scores)
    return _as_scores(step, model, scores, "last" if is_voting else "first")


def _has_log_link(model: Any) -> bool:
    if isinstance(model, linear_model.TweedieRegressor):
        return model.link == "log" or (model.link == "auto" and model.power > 0)
    return isinstance(model, linear_model.PoissonRegressor | linear_model.GammaRegressor)


def _decide(step: Step, classifier: Any, output: Value, word: str) -> bool:
    """Give the step its classes and its outputs their names. A multilabel model has no classes."""
    labels = result_of(classifier, "predict", np.ones((1, step.input.size)))
    if is_multilabel := labels.size > 1:
        step.notes.append(no_classes("it gives each input several labels"))
    else:
        step.decision = Decision(tuple(range(output.size)), names=classifier.classes_)
    step.output_names = [f"{word}({label})" for label in classifier.classes_[-output.size :]]
    return not is_multilabel


def _as_probabilities(step: Step, classifier: Any, scores: Value) -> Value:
    with step.named(f"{step.scope}.probabilities"):
        if scores.size == 1:
            output = step.scale(step.transform(scores, "sigmoid"), [-1.0, 1.0], [1.0, 0.0])
            _decide(step, classifier, output, "P")
        else:
            is_one_label = _decide(step, classifier, scores, "P")
            output = step.transform(scores, "softmax" if is_one_label else "sigmoid")
    step.results["predict_proba"] = output
    return output


def _as_scores(step: Step, classifier: Any, scores: Value, ties: str = "first") -> Value:
    _decide(step, classifier, scores, "score")
    step.decision = step.decision and step.decision.replace(ties=ties)
    if hasattr(classifier, "predict_proba"):
        step.notes.append(
            f"The outputs are the scores by which the {type(classifier).__name__} decides. Its "
            "probabilities are no softmax or sigmoid of them, and would have no exact regions."
        )
    return scores


def _with_probabilities(step: Step, classifier: Any, output: Value) -> Value:
    """skl2onnx's probabilities are its last outputs. They may follow the scores that decide."""
    if step.decision is None or not hasattr(classifier, "predict_proba"):
        raise refused(classifier, "has no scores of which the largest gives its class")
    count = len(classifier.classes_)
    step.results["predict_proba"] = output = step.gather(output, output.positions()[-count:])
    _decide(step, classifier, output, "P")
    return output


def _one_against_rest(step: Step, classifier: Any) -> Value:
    x, name, parts = step.input, step.scope, classifier.estimators_
    if len(parts) == 1:
        output = step.leave_to(predicted, parts[0], x, name)
        _decide(step, classifier, output, "P" if "predict_proba" in step.results else "score")
        return output
    nets = [network_of(predicted, part, x.size, f"{name}.{i}") for i, part in enumerate(parts)]
    known = set.intersection(*(set(net.tensors) for net in nets))
    # With one label for each input, predict_proba divides the parts' probabilities by their sum.
    is_plain = classifier.multilabel_ and "predict_proba" in known
    has_scores = hasattr(classifier, "decision_function") and not is_plain
    method = "decision_function" if has_scores else "predict_proba"
    if method not in known:
        raise refused(classifier, f"reads its estimators' {method}, which is not supported")
    columns = (step.attach(net, x)[net.tensors[method]] for net in nets)
    output = step.concat([step.gather(y, y.positions()[-1:]) for y in columns])
    step.results = {method: output} if has_scores or is_plain else {}
    if not is_plain:
        return _as_scores(step, classifier, output)
    _decide(step, classifier, output, "P")
    return output


def _at_threshold(step: Step, classifier: Any) -> Value:
    """The positive class is chosen where its probability or score is at the threshold or above."""
    inner = getattr(classifier, "estimator_", classifier.estimator)
    output = step.leave_to(predicted, inner, step.input, step.scope)
    has_probabilities = hasattr(inner, "predict_proba")
    default = "predict_proba" if has_probabilities else "decision_function"
    method = default if classifier.response_method == "auto" else classifier.response_method
    if step.results.get(method) is None:
        raise refused(classifier, f"compares {method}, which cannot be read from its estimator")
    if step.results[method] != output:
        output = step.results[method]
        step.output_names = [f"score({classifier.classes_[1]})"]
    if isinstance(classifier, TunedThresholdClassifierCV):
        level, positive = classifier.best_threshold_, classifier._curve_scorer._get_pos_label()
    else:
        level, positive = classifier.threshold, classifier.pos_label
    level = (0.5 if method == "predict_proba" else 0.0) if level == "auto" else float(level)
    if positive is None or positive == classifier.classes_[1]:
        rule = Decision((output.size - 1,), threshold=level, ties="last")
    elif method == "predict_proba":
        rule = Decision((0,), "smallest", level)
    else:  # The first class's score is minus the second's.
        rule = Decision((0,), threshold=-level)
    step.decision = rule.replace(names=classifier.classes_)
    return output

"""The steps that come by way of skl2onnx, which is asked for float64."""

from typing import Any

from sklearn.base import is_classifier

from unrectify.formats.onnx_import.lowering import lower
from unrectify.formats.onnx_import.obstacles import UnsupportedModelError
from unrectify.formats.sklearn_import.steps import Step, package_of, refused
from unrectify.graph import ops
from unrectify.graph.draft import Value
from unrectify.graph.network import Network, Node
from unrectify.support.errors import first_line

_OF_TREES = "is made of trees, whose output jumps, and a network here is continuous"
_OF_CATEGORIES = "encodes categories or text, and a network's inputs are real numbers"
# By the name of a class or of its package. Converting a forest only to refuse it would take long.
_REASONS = {
    "tree": _OF_TREES,
    "neighbors": "looks up the nearest samples, so its output jumps",
    "feature_extraction": _OF_CATEGORIES,
    **dict.fromkeys(("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"), _OF_CATEGORIES),
    **dict.fromkeys(("Binarizer", "KBinsDiscretizer"), "sorts values into bins, so it jumps"),
}
_WORDS_FOR_TREES = ("Forest", "Trees", "Boost", "XGB", "LGBM")


def known_obstacle(estimator: Any) -> str | None:
    """Why an estimator of a common kind is no network, as the rest of a sentence about it."""
    kind = type(estimator).__name__
    if any(word in kind for word in _WORDS_FOR_TREES):
        return _OF_TREES
    return _REASONS.get(kind) or _REASONS.get(package_of(estimator))


def converted(step: Step, estimator: Any) -> Value:
    """The estimator's flat output. A classifier's is its scores, and the step gets its classes."""
    net = _exported(estimator, step.input.size)
    if is_classifier(estimator) and net.decision:
        step.decision = net.decision.replace(names=estimator.classes_)
    if all(map(_ignores_batch_axis, net.nodes[1:])):
        return net.walk(step.input, lambda node, inputs: step.node(node.op, *inputs))
    name = step.scope
    values = step.insert(net, step.input, lambda node, x: step.node(node.op, *x, name=name))
    return step.flatten(values[-1])


def _ignores_batch_axis(node: Node) -> bool:
    """Scalers and projections do, and then need no reshapes around them."""
    constants = node.op.constants()
    is_dense = isinstance(node.op, ops.Dense) and "bias" not in constants
    return is_dense or (
        isinstance(node.op, ops.Scale) and all(c.ndim < 2 for c in constants.values())
    )


def _exported(estimator: Any, size: int) -> Network:
    if reason := known_obstacle(estimator):
        raise refused(estimator, reason)
    from skl2onnx import convert_sklearn  # It is slow to import, and not every step needs it.
    from skl2onnx.common.data_types import DoubleTensorType
    from skl2onnx.common.exceptions import MissingConverter, MissingShapeCalculator

    try:
        model = convert_sklearn(estimator, initial_types=[("x", DoubleTensorType([None, size]))])
    except (MissingConverter, MissingShapeCalculator) as error:
        raise refused(estimator, "is known neither to unrectify nor to skl2onnx") from error
    except Exception as error:  # Each converter fails in its own way.
        raise refused(estimator, f"cannot be converted by skl2onnx: {first_line(error)}") from error
    try:
        return lower(model)
    except UnsupportedModelError as error:
        problems = ", ".join(dict.fromkeys(problem for problem, _ in error.problems))
        raise refused(estimator, f"needs what unrectify does not support: {problems}") from error

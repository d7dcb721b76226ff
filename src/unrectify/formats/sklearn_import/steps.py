"""One step of an estimator as a network of its own, which is checked before it joins the rest.

A step is compared on inputs of its own. Behind a scaler or a saturated sigmoid, a fault would hide.
"""

from collections.abc import Callable
from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from unrectify.formats.sklearn_import.checking import check_agreement
from unrectify.graph.builder import Builder
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.draft import Value
from unrectify.graph.network import Network, Port
from unrectify.support.errors import ModelError

_METHODS = {"predict", "predict_proba", "decision_function", "transform", "inverse_transform"}


class UnsupportedStepError(ModelError):
    """A step is no network. The steps after it may be one."""


class Step(Builder):
    """The network of one estimator, under construction.

    ``results`` has the value that each of the estimator's methods returns, by the method's name.
    """

    def __init__(self, size: int, name: str) -> None:
        super().__init__(size)
        self.scope = name
        self.results: dict[str, Value] = {}
        self.notes: list[str] = []
        self.decision: Decision | None = None
        self.output_names: list[str] = []

    def attach(self, net: Network, x: Value) -> list[Value]:
        """Feed ``x`` to the network of an inner step, and return the value of each of its nodes."""
        self.notes += net.notes
        return self.insert(net, x, lambda node, inputs: self.node(node.op, *inputs, name=node.name))

    def through(self, lowering: "Lowering", estimator: Any, x: Value, name: str) -> Value:
        """The output of an inner estimator."""
        return self.attach(network_of(lowering, estimator, x.size, name), x)[-1]

    def leave_to(self, lowering: "Lowering", estimator: Any, x: Value, name: str) -> Value:
        """The output of an inner estimator whose results and classes are this step's too."""
        net = network_of(lowering, estimator, x.size, name)
        values = self.attach(net, x)
        self.results = {method: values[index] for method, index in net.tensors.items()}
        self.decision, self.output_names = net.decision, list(net.output_names or ())
        return values[-1]


Lowering = Callable[[Step, Any], Value]


def network_of(lowering: Lowering, estimator: Any, size: int, name: str) -> Network:
    """The network of an estimator that takes ``size`` columns. ``name`` names its nodes."""
    check_fitted(estimator)
    step = Step(size, name)
    output = lowering(step, estimator)
    net = step.finish(
        [output],
        [Port("input", (1, size))],
        tensors={method: value.index for method, value in step.results.items()},
        decision=step.decision,
        notes=tuple(dict.fromkeys(step.notes)),
    )
    return check_agreement(net.with_names(outputs=step.output_names), estimator)


def check_fitted(estimator: Any) -> None:
    """Other code than scikit-learn's need not show whether it is fitted."""
    try:
        if package_of(estimator):
            check_is_fitted(estimator)
    except NotFittedError as error:
        cause = f"The {type(estimator).__name__} is not fitted."
        raise ModelError(cause, remedy="Call its fit method before loading it.") from error


def package_of(estimator: Any) -> str:
    """The part of scikit-learn, such as "tree", whose code computes the estimator's results.

    It is empty for other code, also in a subclass, which may compute anything.
    """
    for kind in type(estimator).__mro__:
        library, package, *_ = f"{kind.__module__}.".split(".")
        if library == "sklearn":
            return "" if package == "base" else package
        if not _METHODS.isdisjoint(vars(kind)):
            break
    return ""


def refused(estimator: Any, reason: str) -> UnsupportedStepError:
    """``reason`` goes on from the estimator's name."""
    instead = "an MLP or a linear model" if hasattr(estimator, "predict") else "another step"
    remedy = f"Fit {instead} in its place. docs/operations.md lists what works."
    return UnsupportedStepError(f"The {type(estimator).__name__} {reason}.", remedy=remedy)

"""torch's distributions, which a policy builds from its network's outputs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, distributions
from torch.distributions import Bernoulli, Distribution

from unrectify.support.errors import ModelError

_OF_CLASSES = distributions.Categorical, distributions.OneHotCategorical, Bernoulli


@contextmanager
def exportable_distributions() -> Iterator[None]:
    """Leave out, for this thread, the steps that branch on values, which no export can follow.

    They validate a distribution's arguments, and make a Bernoulli's mode NaN at a tie.
    """
    with (
        _replaced(Distribution, "_validate_args", lambda _: False),
        _replaced(Bernoulli, "mode", lambda self: (self.probs >= 0.5).to(self.probs)),
    ):
        yield


@contextmanager
def _replaced(kind: type, name: str, ours: Callable[[Any], Any]) -> Iterator[None]:
    """On this thread an attribute of every instance is ``ours``. Others get what they would."""
    original, thread = vars(kind)[name], threading.get_ident()

    def read(instance: Any) -> Any:
        if threading.get_ident() == thread:
            return ours(instance)
        is_computed = isinstance(original, property)
        return original.fget(instance) if is_computed else vars(instance).get(name, original)

    replacement = property(read, lambda instance, value: vars(instance).update({name: value}))
    setattr(kind, name, replacement)
    try:
        yield
    finally:
        if vars(kind)[name] is replacement:  # Else another thread has set a new default.
            setattr(kind, name, original)


def standing_for(distribution: Distribution) -> tuple[Tensor, str]:
    """The output that a returned distribution gives, and a note that says which."""
    while isinstance(distribution, distributions.Independent):
        distribution = distribution.base_dist
    returned = f"The module returns a {type(distribution).__name__}"
    wanted = "probs" if isinstance(distribution, _OF_CLASSES) else "mean"
    try:
        return getattr(distribution, wanted), f"{returned}. The output is its {wanted}."
    except NotImplementedError as error:
        remedy = "Wrap the module in one that returns a tensor, such as torch.tanh(loc)."
        raise ModelError(f"{returned}, whose mean torch does not know.", remedy=remedy) from error

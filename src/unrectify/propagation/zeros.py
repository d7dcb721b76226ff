"""The rule for zeros: which values are too small to have a sign.

Rounding is imitated, at 256 times its size. Each operation adds a pseudo-random error in proportion
to the terms that it sums, and earlier errors pass through the network as real ones do: they cancel,
shrink, and end at a unit that is off. A value's *tolerance* is its largest error in a few such
trials, and a value within its tolerance counts as zero.

This is a model. It decides which slivers count as regions, and no proof rests on it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.propagation.walkers import Rules, forward

TOLERANCE = 2.0**-45  # 256 times the unit roundoff.
TRIALS = 4
# Two forms nearly coincide if their tolerance is more than the first share of the coefficients of
# their difference, or more than the second share of its largest magnitude on a cell.
NEARLY_EQUAL, NEARLY_TIED = 1e-9, 1e-3
_PERIOD, _NODE_STRIDE = 65_537, 7919  # Primes, so that each node starts at another random number.


@functools.cache
def _random_numbers() -> np.ndarray:
    random = np.random.default_rng(0)
    return random.uniform(0.5, 1.5, _PERIOD) * random.choice([-1.0, 1.0], _PERIOD)


def random_factors(node: Node, like: Tensor) -> Tensor:
    """A factor near 1 or -1 for each trial and value of a node. They are the same on every call."""
    shape = (TRIALS, *node.shape)
    count, first = math.prod(shape), node.index * _NODE_STRIDE % _PERIOD
    numbers = _random_numbers()
    if first + count > _PERIOD:
        numbers = np.resize(numbers, first + count)
    return torch.from_numpy(numbers[first : first + count]).to(like.device).reshape(shape)


def summed_magnitudes(op: ops.Linear, magnitudes: Sequence[Tensor]) -> Tensor | None:
    """The sum of the magnitudes of the terms in each output, or None if nothing is rounded."""
    if not op.terms and op.bias is None:
        return None
    total = op.map_weights(torch.abs).linear(*magnitudes)
    return total if op.bias is None else total + op.bias.abs()


class Rounded(NamedTuple):
    """A tensor's values for a batch of inputs, and its errors as (trials, inputs, *shape)."""

    values: Tensor
    errors: Tensor

    @property
    def tolerances(self) -> Tensor:
        """One flat row for each input."""
        return flat(self.errors.abs().amax(0))


def _rounded(node: Node, values: Tensor, errors: Tensor, sizes: Tensor) -> Rounded:
    factors = random_factors(node, values)[:, None]
    return Rounded(values, torch.addcmul(errors, factors, sizes, value=TOLERANCE))


def _linear(op: ops.Linear, node: Node, *inputs: Rounded) -> Rounded:
    values = op(*(x.values for x in inputs))
    errors = op.linear(*(x.errors.flatten(0, 1) for x in inputs)).reshape(TRIALS, *values.shape)
    sizes = summed_magnitudes(op, [x.values.abs() for x in inputs])
    return Rounded(values, errors) if sizes is None else _rounded(node, values, errors, sizes)


def _nonlinear(op: ops.Operation, node: Node, *inputs: Rounded) -> Rounded:
    values = op(*(x.values for x in inputs))
    moved = op(*((x.values + x.errors).flatten(0, 1) for x in inputs))
    # An error may carry an input out of a function's domain, as below zero for a root.
    errors = (moved.reshape(TRIALS, *values.shape) - values).nan_to_num(0)
    return _rounded(node, values, errors, values.abs())


_RULES = Rules[Rounded](
    "the rule for zeros",
    {ops.Linear: _linear, ops.Switching | ops.Smooth | ops.Product: _nonlinear},
)


def evaluate_with_errors(
    net: Network,
    rows: Tensor,
    magnitudes: Tensor | None = None,
    visit: Callable[[Node, list[Rounded], Rounded], None] | None = None,
) -> Rounded:
    """The outputs at some ``rows`` of inputs. What one input gets does not depend on the others.

    ``magnitudes`` are the sizes of the terms that the inputs were summed from, if they were.
    ``visit`` sees each node with its inputs and its result.
    """
    start = net.shaped(rows)
    sizes = start.abs() if magnitudes is None else net.shaped(magnitudes)
    return forward(net, _RULES, _rounded(net.nodes[0], start, start.new_zeros(()), sizes), visit)

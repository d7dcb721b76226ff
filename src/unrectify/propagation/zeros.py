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
from unrectify.graph.ops import Shape, flat

TOLERANCE = 2.0**-45
TRIALS = 4
# Two forms nearly coincide if their tolerance is more than the first share of the coefficients of
# their difference, or more than the second share of its largest magnitude on a cell.
NEARLY_EQUAL, NEARLY_TIED = 1e-9, 1e-3
_PERIOD = 65_537


@functools.cache
def _random_numbers() -> np.ndarray:
    random = np.random.default_rng(0)
    return random.uniform(0.5, 1.5, _PERIOD) * random.choice([-1.0, 1.0], _PERIOD)


def random_factors(node: Node, like: Tensor) -> Tensor:
    """A factor near 1 or -1 for each trial and value of a node. They are the same on every call."""
    shape: Shape = (TRIALS, *node.shape)
    count, first = math.prod(shape), node.index * 7919 % _PERIOD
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


def evaluate_with_errors(
    net: Network,
    rows: Tensor,
    magnitudes: Tensor | None = None,
    visit: Callable[[Node, list[Rounded]], None] | None = None,
) -> Rounded:
    """The outputs at some inputs. What one input gets does not depend on the others.

    ``magnitudes`` are the sizes of the terms that the inputs were summed from, if they were.
    ``visit`` sees each node with its inputs.
    """

    def with_new_errors(node: Node, values: Tensor, errors: Tensor, sizes: Tensor) -> Rounded:
        factors = random_factors(node, values)[:, None]
        return Rounded(values, torch.addcmul(errors, factors, sizes, value=TOLERANCE))

    def rule(node: Node, inputs: list[Rounded]) -> Rounded:
        if visit:
            visit(node, inputs)
        op, values = node.op, node.op(*(x.values for x in inputs))
        shape = (TRIALS, *values.shape)
        if isinstance(op, ops.Linear):
            errors = op.linear(*(x.errors.flatten(0, 1) for x in inputs)).reshape(shape)
            sizes = summed_magnitudes(op, [x.values.abs() for x in inputs])
            if sizes is None:
                return Rounded(values, errors)
            return with_new_errors(node, values, errors, sizes)
        moved = op(*((x.values + x.errors).flatten(0, 1) for x in inputs)).reshape(shape)
        # An error may carry an input out of a function's domain, as below zero for a root.
        return with_new_errors(node, values, (moved - values).nan_to_num(0), values.abs())

    start = net.shaped(rows)
    sizes = start.abs() if magnitudes is None else net.shaped(magnitudes)
    return net.walk(with_new_errors(net.nodes[0], start, start.new_zeros(()), sizes), rule)

"""Affine forms of a domain's unit coordinates, with worst-case bounds on their errors.

``gamma(n)`` covers n roundings. Summing a form's coefficients, for its size, takes one for each.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.numerics.rounding import TINY, gamma, lifted, lifted_weights
from unrectify.propagation.walkers import rule_for

# Covers a short formula: a domain's centre and half-widths, or a caller's bound on a step.
_FEW_ROUNDINGS = gamma(8)


@dataclass(frozen=True)
class ProvenForms:
    """A tensor on each of a batch of cells, as (cells, coefficients, units), constant last.

    The last row of ``errors`` bounds how far a unit's true value is from its form, anywhere on the
    cell. Any rows before it do the same for the true slope along each axis.
    """

    forms: Tensor
    errors: Tensor

    @classmethod
    def of_input(cls, domain: Domain, with_slopes: bool) -> "ProvenForms":
        forms = as_tensor(domain.unit_forms())[None]
        ends = np.maximum(np.abs(domain.low), np.abs(domain.high))
        terms = as_tensor(np.abs(domain.origin) + ends @ np.abs(domain.directions))
        sizes = torch.cat([forms[:, :-1].abs(), terms[None, None]], 1)
        return cls(forms, _FEW_ROUNDINGS * lifted(sizes if with_slopes else sizes[:, -1:]))

    @property
    def sizes(self) -> Tensor:
        """The most that each form reaches, laid out as the errors are."""
        sizes = self.forms.abs()
        sizes[:, -1] = sizes.sum(1)
        return sizes[:, -self.errors.shape[1] :]

    def of_cells(self, chosen: np.ndarray) -> "ProvenForms":
        return ProvenForms(self.forms[chosen], self.errors[chosen])

    def of_units(self, chosen: Tensor) -> "ProvenForms":
        return ProvenForms(self.forms[..., chosen], self.errors[..., chosen])


def through_linear(
    op: ops.Linear, inputs: list[ProvenForms], shapes: list[ops.Shape], shape: ops.Shape
) -> ProvenForms:
    """``shapes`` are those of the inputs, and ``shape`` is that of the output."""

    def applied(op: ops.Linear, tensors: list[Tensor]) -> Tensor:
        rows = (x.reshape(-1, *own) for x, own in zip(tensors, shapes))
        return op.linear(*rows).reshape(*tensors[0].shape[:2], -1)

    forms = applied(op, [x.forms for x in inputs])
    if not op.terms and op.bias is None:
        return ProvenForms(forms, applied(op, [x.errors for x in inputs]))
    rounding = gamma(op.terms + len(forms[0]))
    spreads = [lifted(torch.add(x.errors, x.sizes, alpha=rounding)) for x in inputs]
    errors = applied(op.map_weights(lifted_weights), spreads) * (1 + rounding)
    if op.bias is not None:
        bias, forms = op.bias.expand(shape).flatten(), forms.clone()
        forms[:, -1] += bias
        errors[:, -1] += rounding * bias.abs()
    return ProvenForms(forms, errors)


_linear = rule_for(ops.Linear, "proven forms")(lambda op, _, *rest: through_linear(op, *rest))


def through_node(net: Network, node: Node, inputs: list[ProvenForms]) -> ProvenForms:
    return _linear(node, inputs, [net.nodes[i].shape for i in node.inputs], node.shape)


@rule_for(ops.Piecewise, "proven forms")
def on_pieces(op: ops.Piecewise, node: Node, x: ProvenForms, pieces: Tensor) -> ProvenForms:
    """A piecewise node's output, where each unit of each cell is known to be on one piece."""
    _, slopes, offsets = op.tables(node.shape)
    slope = slopes.gather(0, pieces)[:, None]
    if op.is_relu:  # Nothing is rounded, and a unit that is off forgets even an overflow.
        return ProvenForms(x.forms.where(slope > 0, 0), x.errors.where(slope > 0, 0))
    offset, rounding = offsets.gather(0, pieces), gamma(x.forms.shape[1])
    forms = x.forms * slope
    errors = lifted_weights(slope) * lifted(x.errors + rounding * x.sizes) * (1 + rounding)
    forms[:, -1] += offset
    errors[:, -1] += rounding * offset.abs()
    return ProvenForms(forms, errors)


@rule_for(ops.Piecewise, "proven forms")
def less_breakpoints(op: ops.Piecewise, node: Node, x: ProvenForms) -> ProvenForms:
    """Each unit of a piecewise node less each of its breakpoints, breakpoint after breakpoint."""
    if op.is_relu:
        return ProvenForms(x.forms, x.errors[:, -1:])
    breaks = op.tables(node.shape)[0]
    forms = x.forms.repeat(1, 1, len(breaks))
    forms[:, -1] -= breaks.flatten()
    errors = x.errors[:, -1:].repeat(1, 1, len(breaks)) + gamma(1) * forms[:, -1:].abs()
    return ProvenForms(forms, errors * (1 + gamma(1)))  # One subtraction, and one sum of errors.


def difference(a: ProvenForms, b: ProvenForms) -> ProvenForms:
    rounded = ProvenForms(a.forms - b.forms, a.errors + b.errors)
    errors = rounded.errors + gamma(a.forms.shape[1]) * rounded.sizes
    return ProvenForms(rounded.forms, errors * (1 + gamma(2)))  # Two sums of errors.


def widened(x: ProvenForms, where: Tensor, by: Tensor) -> ProvenForms:
    """With larger errors at some units. ``by`` may have been rounded a few times."""
    larger = (x.errors + by + TINY) * (1 + _FEW_ROUNDINGS)
    return ProvenForms(x.forms, larger.where(where, x.errors))

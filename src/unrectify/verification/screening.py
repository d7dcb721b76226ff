"""One cheap bound on many boxes at once. A union of thousands has few that need a search."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Box
from unrectify.domains.properties import Case, Clause
from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import flat
from unrectify.graph.ops.product import Range, magnitude
from unrectify.numerics.rounding import TINY, gamma, lifted, lifted_weights
from unrectify.propagation import proven_forms
from unrectify.propagation.proven_forms import ProvenForms
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.budget import Budget
from unrectify.support.sizes import CACHE_VALUES

_FEWEST_CASES = 8  # With fewer in a batch, each is better off with its own fold.


def screened(net: Network, cases: Sequence[Case], budget: Budget) -> Iterator[tuple[Case, float]]:
    """Each case with a proven upper bound on its margin, which may be infinite."""
    by_dimension: dict[int, list[Case]] = {}
    is_total = not any(node.op.is_partial for node in net.nodes)
    for case in cases:
        if isinstance(case.domain, Box) and case.unsafe and is_total:
            by_dimension.setdefault(case.domain.dimension, []).append(case)
        else:
            yield case, math.inf
    for dimension, alike in by_dimension.items():
        length = max(1, CACHE_VALUES // (max(node.size for node in net.nodes) * (dimension + 1)))
        for start in range(0, len(alike), length):
            batch = alike[start : start + length]
            if len(batch) < _FEWEST_CASES or not budget.step():
                yield from ((case, math.inf) for case in batch)
                continue
            starts = [ProvenForms.of_input(case.domain, with_slopes=False) for case in batch]
            x = ProvenForms(*map(torch.cat, zip(*((own.forms, own.errors) for own in starts))))
            y = forward(net, _rules(net), x)
            forms, errors = (
                torch.cat(pair, 2).numpy() for pair in ((y.forms, x.forms), (y.errors, x.errors))
            )
            for case, *own in zip(batch, forms, errors[:, 0]):
                yield case, max(_margin_bound(clause, *own) for clause in case.unsafe)


def _margin_bound(clause: Clause, forms: np.ndarray, errors: np.ndarray) -> float:
    """The forms and errors are those of the outputs, followed by those of the inputs."""
    matrix = clause.matrix if clause.inputs is None else np.hstack([clause.matrix, clause.inputs])
    forms, errors = forms[:, : matrix.shape[1]], errors[: matrix.shape[1]]
    with np.errstate(all="ignore"):
        rows, spread = forms @ matrix.T, np.abs(matrix) @ errors
        sizes = np.abs(matrix) @ np.abs(forms).sum(0) + spread + np.abs(clause.offset)
        upper = rows[-1] + np.abs(rows[:-1]).sum(0) + clause.offset + spread
        upper += gamma(sum(forms.shape) + 4) * sizes + TINY
    return float(np.where(np.isfinite(upper), upper, math.inf).min(initial=math.inf))


def _rules(net: Network) -> Rules[ProvenForms]:
    def ranges(node: Node, *inputs: ProvenForms) -> list[Range]:
        shapes = (net.nodes[source].shape for source in node.inputs)
        pairs = ((_ends(x), shape) for x, shape in zip(inputs, shapes))
        return [(a.reshape(-1, *shape), b.reshape(-1, *shape)) for (a, b), shape in pairs]

    table: dict = {
        ops.Linear: lambda _, node, *xs: proven_forms.through_node(net, node, list(xs)),
        ops.Piecewise: _piecewise,
        ops.Max: _max,
        ops.Smooth: lambda op, node, x: _between(x, *op.value_range(*ranges(node, x)[0])),
        ops.Product: lambda op, node, *xs: _between(xs[0], *op.value_range(*ranges(node, *xs))),
    }
    return Rules("bounds on many boxes", table)


def _ends(x: ProvenForms) -> Range:
    centre, reach = x.forms[:, -1], x.forms[:, :-1].abs().sum(1) + x.errors[:, 0]
    reach = reach + gamma(x.forms.shape[1] + 2) * (reach + centre.abs())
    is_known = (reach + centre).isfinite()
    return (centre - reach).where(is_known, -math.inf), (centre + reach).where(is_known, math.inf)


def _between(like: ProvenForms, lower: Tensor, upper: Tensor) -> ProvenForms:
    lower, upper = flat(lower), flat(upper)
    forms = lower.new_zeros(*like.forms.shape[:2], lower.shape[1])
    forms[:, -1] = lower / 2 + upper / 2
    errors = upper / 2 - lower / 2 + gamma(4) * magnitude((lower, upper)) + TINY
    return ProvenForms(forms, errors[:, None])


def _piecewise(op: ops.Piecewise, node: Node, x: ProvenForms) -> ProvenForms:
    """A unit is taken to stay on the piece of its centre. Each other piece adds to its error."""
    (lower, upper), (breaks, slopes, offsets) = _ends(x), op.tables(node.shape)
    is_above = x.forms[:, -1:] > breaks
    beyond = (breaks - lower[:, None]).where(is_above, upper[:, None] - breaks)
    rises, shifts = slopes.diff(dim=0) * breaks, offsets.diff(dim=0)
    steps = (rises + shifts).abs() + gamma(2) * (rises.abs() + shifts.abs())  # Of rounded tables.
    more = lifted_weights(slopes.diff(dim=0)) * lifted(beyond) + steps
    more = more.masked_fill(beyond < 0, 0).sum(1, keepdim=True) * (1 + gamma(len(breaks)))
    return proven_forms.widened(proven_forms.on_pieces(node, x, is_above.sum(1)), more != 0, more)


def _max(op: ops.Max, _: Node, x: ProvenForms) -> ProvenForms:
    """The winner at the centre is taken to stay. The most that a rival leads by is its error."""
    places = (op.sign * op.pick(x.forms[:, -1])).argmax(1)
    winners = op.candidates.gather(0, places)[:, None]
    best = ProvenForms(*(a.take_along_dim(winners, 2) for a in (x.forms, x.errors)))
    more = torch.zeros_like(best.errors)
    for candidates in op.candidates:
        lead = proven_forms.difference(*(x.of_units(candidates), best)[:: op.sign])
        more = more.maximum(_ends(lead)[1][:, None])
    return proven_forms.widened(best, more != 0, more)

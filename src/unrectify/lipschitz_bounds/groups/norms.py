"""The constant of a vector norm or an Lp pooling, whose root alone has none.

For y_i = (Σ_j w_ij |x_j|^p + b_i)^(1/p) with w, b ≥ 0, Minkowski's inequality gives
|Δy_i| ≤ (Σ_j w_ij |Δx_j|^p)^(1/p). The square of that is at most Σ_j w_ij^(2/p) Δx_j² for p ≥ 2,
and at most r_i^(2/p - 1) Σ_j w_ij Δx_j² for p < 2, where r_i is the sum of row i.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.draft import Draft
from unrectify.graph.network import Network, Node, Port
from unrectify.graph.vector_norms import exponent_of, sum_under
from unrectify.lipschitz_bounds.groups.composites import VectorNorm
from unrectify.lipschitz_bounds.groups.moves import moved_from
from unrectify.numerics.rounding import gamma, lifted, lifted_weights
from unrectify.propagation.walkers import Rules, backward, forward

# It covers the rounding of every power, and of the exponents 1/p and 2/p: over the whole range of
# float64, a rounded exponent changes a value or a slope by less than 1e-13 of its size.
_POWERS = 1e-11


def norm_ending_at(net: Network, root: Node) -> tuple[VectorNorm, list[int]] | None:
    """The norm that a root completes, and the nodes whose flat values it reads end to end."""
    found = sum_under(net.nodes, root)
    if found is None or exponent_of(root) != 1 / found.order:
        return None
    origins = [moved_from(net.nodes, power.inputs[0]) for power in found.powers]
    sources = sorted({source for source, _ in origins})
    starts = np.cumsum([0, *(net.nodes[source].size for source in sources)])
    draft, values = Draft((int(starts[-1]),)), {}
    for power, (source, positions) in zip(found.powers, origins):
        operand = draft.gather(draft.input, starts[sources.index(source)] + positions)
        values[power.index] = draft.node(power.op, operand, name=power.name)
    for node in found.body:
        values[node.index] = draft.node(node.op, *map(values.__getitem__, node.inputs))
    body = draft.finish([values[root.inputs[0]]], [Port("input", (1, *draft.input.shape))])
    norm = _measured(body, found.order)
    return (norm, sources) if norm else None


def _measured(body: Network, order: float) -> VectorNorm | None:
    ones = torch.ones(1, *body.nodes[-1].shape, dtype=torch.float64)
    # No sum has more terms than there are paths into its output, or out of its input.
    paths = _row_sums(body, torch.sign).max() + _column_sums(body, torch.sign, ones).max()
    error = _POWERS + gamma(len(body.nodes) * int(min(float(paths), 2**53)))
    rows = _row_sums(body, lifted_weights)
    if order >= 2:
        columns = _column_sums(body, lambda weight: lifted_weights(weight) ** (2 / order), ones)
    else:
        columns = _column_sums(body, lifted_weights, rows ** (2 / order - 1))
    constant, reach = (x * (1 + 2 * error) for x in (columns.max().sqrt(), rows ** (1 / order)))
    is_finite = constant.isfinite() and reach.isfinite().all()
    return VectorNorm(body, float(constant), order, reach, error) if is_finite else None


def _row_sums(body: Network, weigh: Callable[[Tensor], Tensor]) -> Tensor:
    """Of the weights from the inputs to the sums. Powers and floors count as the identity."""

    def linear(op: ops.Linear, _: Node, *sums: Tensor) -> Tensor:
        return op.map_weights(weigh).linear(*map(lifted, sums))

    table: dict[object, Callable[..., Tensor]] = {
        ops.Linear: linear,
        ops.Operation: lambda op, _, sums: sums,
    }
    return forward(body, Rules("norms", table), torch.ones(1, body.input_size, dtype=torch.float64))


def _column_sums(body: Network, weigh: Callable[[Tensor], Tensor], factors: Tensor) -> Tensor:
    """Of the same weights, with a factor for each row."""

    def linear(op: ops.Linear, node: Node, sums: Tensor) -> Sequence[Tensor]:
        shapes = [body.nodes[source].shape for source in node.inputs]
        return op.map_weights(weigh).adjoint(lifted(sums), *shapes)

    table: dict[object, Callable[..., Sequence[Tensor]]] = {
        ops.Linear: linear,
        ops.Operation: lambda op, _, sums: [sums],
    }
    return backward(body, Rules("norms", table), factors, torch.add)

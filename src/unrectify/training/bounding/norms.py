"""Differentiable norms of the nodes of one traced network, and of chains of them."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import Shape
from unrectify.lipschitz_bounds.frequencies import frequencies, symbols, torus_for
from unrectify.lipschitz_bounds.node_constants import constant_of
from unrectify.lipschitz_bounds.operator_norms import chain_norms, factors_of
from unrectify.support.errors import ModelError
from unrectify.support.sizes import STORED_VALUES
from unrectify.training.bounding.exchanges import Rotation
from unrectify.training.bounding.spectra import SHARP, log_norm_bound, normalised


class Norms:
    """What does not depend on weights is computed once, on the ``template``.

    Results have the type and the device of ``like``.
    """

    def __init__(self, template: Network, like: Tensor) -> None:
        self.template, self.like = template, like
        self._fixed: dict[int, float] = {}
        self._taps: dict[tuple[int, Shape], Tensor] = {}
        for node in template.nodes[1:]:
            if not isinstance(node.op, ops.Linear):
                self._fixed[node.index] = _global_constant(node, self.source_shape(node))

    def source_shape(self, node: Node) -> Shape:
        return self.template.nodes[node.inputs[0]].shape

    def fixed(self, node: Node) -> float:
        """The Lipschitz constant of a node without weights."""
        if isinstance(node.op, Rotation):
            return 1.0
        if node.index not in self._fixed:
            alone = [self.template.nodes[node.index]]
            self._fixed[node.index] = chain_norms(alone, self.source_shape(node)).spectral
        return self._fixed[node.index]

    def constant(self, node: Node) -> Tensor:
        """The Lipschitz constant of any node but a dense layer, a convolution or a join."""
        if isinstance(node.op, ops.Piecewise):
            return node.op.slopes.abs().amax()
        if isinstance(node.op, ops.Scale):
            return node.op.weight.abs().amax()
        return self.like.new_full((), self.fixed(node))

    def symbols(self, node: Node, torus: Shape) -> Tensor:
        """A convolution at each frequency, as (frequencies, groups, outputs, inputs × phases)."""
        conv = cast(ops.Conv, node.op)
        if (node.index, torus) not in self._taps:
            kernel = conv.weight.shape[2:]
            each = torch.eye(math.prod(kernel), dtype=torch.float64).reshape(-1, 1, *kernel)
            table = symbols(dataclasses.replace(conv, weight=each, groups=1), frequencies(torus))
            self._taps[node.index, torus] = torch.view_as_real(table[:, 0]).to(self.like)
        parts = torch.einsum(
            "oit,ftpc->foipc", conv.weight.flatten(2), self._taps[node.index, torus]
        )
        return torch.view_as_complex(parts.contiguous()).flatten(2).unflatten(1, (conv.groups, -1))

    def matrices(self, node: Node) -> Tensor:
        """Matrices whose largest norm is at least the layer's, and for a dense one the same."""
        if not isinstance(conv := node.op, ops.Conv):
            return cast(ops.Dense, node.op).weight
        # A transposed convolution has the norm of the plain one with the same weights.
        ends = (self.source_shape(node), node.shape)[:: -1 if conv.transposed else 1]
        torus = torus_for(conv, *ends) if conv.weight[0, 0].numel() > 1 else (1,) * conv.rank
        if math.prod((*torus, *conv.weight.shape[:2], *conv.strides)) <= STORED_VALUES:
            return self.symbols(node, torus)
        # The kernel as a matrix acts on patches, which hold each input only so often.
        repeats = math.prod(conv.weight.shape[2:])
        return math.sqrt(repeats) * conv.weight.flatten(1).unflatten(0, (conv.groups, -1))

    def log_bound(self, chain: Sequence[Node]) -> Tensor:
        """At least the log of the Lipschitz constant of some nodes in a row."""
        logs, tiny = [self.like.new_zeros(())], torch.finfo(self.like.dtype).tiny
        for node, _ in factors_of(chain, self.source_shape(chain[0])):
            if isinstance(node.op, ops.Dense | ops.Conv):
                unit, log = normalised(node.op)
                logs += log, log_norm_bound(self.matrices(dataclasses.replace(node, op=unit)))
            elif isinstance(node.op, ops.Scale):  # Equal weights would put a kink in their max.
                each = node.op.weight.abs().clamp(min=tiny).log().flatten()
                logs.append((each * 2**SHARP).logsumexp(0) / 2**SHARP)
            else:
                logs.append(self.constant(node).clamp(min=tiny).log())
        return functools.reduce(torch.add, logs)


def _global_constant(node: Node, source: Shape) -> float:
    """A range that held at the moment of tracing need not hold later, so none is assumed."""
    far = torch.full((1, *source), math.inf, dtype=torch.float64)
    is_product = isinstance(node.op, ops.Product)
    constant = math.inf if is_product else constant_of(node, {node.inputs[0]: (-far, far)})
    if not constant < math.inf:
        raise ModelError(
            f"{node.name!r} ({node.op.label}) has no global Lipschitz constant, so there is no "
            "bound to train.",
            remedy="Replace it with an activation of bounded slope, or bound the part before it.",
        )
    return constant

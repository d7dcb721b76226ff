"""The level sums of ``stability`` on live weights, and the shrinking that keeps them at most 1."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, cast

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import Shape, flat
from unrectify.graph.structure import Arc, arcs, levels
from unrectify.lipschitz_bounds.operator_norms import factors_of, is_measured_whole
from unrectify.support.errors import UnrectifyError
from unrectify.training.bounding.norms import Norms
from unrectify.training.bounding.spectra import largest_norm, size_of

NormName = Literal["spectral", "frobenius"]


class Levels:
    """Each norm is found in the same way as in ``lipschitz_bounds/operator_norms.py``."""

    def __init__(self, norms: Norms) -> None:
        self.norms, level = norms, levels(norms.template)
        grouped = defaultdict(list)
        for arc in arcs(norms.template):
            grouped[level[arc.target]].append(arc)
        self.arcs: dict[int, list[Arc]] = dict(sorted(grouped.items()))

    def _terms(self, live: Network, norm: NormName) -> dict[int, list[Tensor]]:
        """Each arc's norm, times the largest activation constant."""
        if norm not in ("spectral", "frobenius"):
            raise UnrectifyError(f"The norm is {norm!r}. Use 'spectral' or 'frobenius'.")
        bends = [self.norms.constant(n) for n in live.nodes[1:] if not isinstance(n.op, ops.Linear)]
        uniform = torch.stack([self.norms.like.new_ones(()), *bends]).amax()

        def term(arc: Arc) -> Tensor:
            chain = [live.nodes[node.index] for node in arc.chain]
            return uniform * self._chain_norm(chain, live.nodes[arc.source].shape, norm)

        return {level: [*map(term, entering)] for level, entering in self.arcs.items()}

    def sums(self, live: Network, norm: NormName) -> Tensor:
        totals = [torch.stack(terms).sum() for terms in self._terms(live, norm).values()]
        return torch.stack(totals) if totals else self.norms.like

    def _chain_norm(self, chain: Sequence[Node], shape: Shape, norm: NormName) -> Tensor:
        like, size, factors = self.norms.like, math.prod(shape), factors_of(chain, shape)
        if not factors:
            return like.new_full((), 1.0 if norm == "spectral" else math.sqrt(size))
        if is_measured_whole(chain, factors, size):
            matrix = torch.eye(size, dtype=like.dtype, device=like.device).reshape(-1, *shape)
            for node in chain:
                matrix = cast(ops.Linear, node.op).linear(matrix)
            return largest_norm(flat(matrix)) if norm == "spectral" else _length(matrix)
        if norm == "frobenius" and len(factors) == 1:
            return self._frobenius(*factors[0])
        spectral = torch.stack([self._spectral(*factor) for factor in factors])
        if norm == "spectral":
            return spectral.prod()
        # One factor gives its Frobenius norm, and the others their spectral norms.
        own = torch.stack([self._frobenius(*factor) for factor in factors])
        is_own = torch.eye(len(factors), dtype=torch.bool, device=like.device)
        return own.where(is_own, spectral).prod(1).amin()

    def _spectral(self, node: Node, source: Shape) -> Tensor:
        if not isinstance(node.op, ops.Dense | ops.Conv):
            return self.norms.constant(node)
        return largest_norm(self.norms.matrices(node))

    def _frobenius(self, node: Node, source: Shape) -> Tensor:
        op, ones = cast(ops.Linear, node.op), self.norms.like.new_ones(1, *source)
        if isinstance(op, ops.Gather | ops.Resample):  # Taps may repeat, so each row is summed.
            return _length(op.map_weights(torch.abs).linear(ones))
        size = size_of(op.constants()["weight"])
        total = op.map_weights(lambda w: (w / size).square()).linear(ones).sum()
        return size * total.clamp(min=torch.finfo(total.dtype).tiny).sqrt()

    def shrink(
        self,
        live: Network,
        norm: NormName,
        parameters: Mapping[int, Tensor | None],
        clips: bool,
    ) -> tuple[int, ...]:
        """Bring each level's sum to just under 1, and return the levels where that is impossible.

        ``parameters`` has, by node, what its weight is proportional to.
        With ``clips``, only arcs of one dense layer change, and lose only what their largest
        singular values have too much. Otherwise one parameter of each arc is scaled.
        """
        unmet, factors = [], dict[Tensor, float]()
        for level, terms in self._terms(live, norm).items():
            handles = [_handle(arc, parameters) for arc in self.arcs[level]]
            values = torch.stack(terms).tolist()
            if not math.isfinite(sum(values)):
                remedy = "Check whether training diverged."
                raise UnrectifyError(f"Level {level} has NaN or infinite weights.", remedy=remedy)
            fixed = sum(value for value, handle in zip(values, handles) if handle is None)
            margin = _margin([self.norms.like, *(h for h in handles if h is not None)])
            if fixed >= 1 - 2 * margin:
                unmet += [level] if sum(values) > 1 + margin else []
            elif sum(values) > 1 - margin / 2:
                factor = (1 - margin - fixed) / (sum(values) - fixed)
                for arc, handle in zip(self.arcs[level], handles):
                    if handle is not None and (not clips or _is_one_matrix(arc, handle)):
                        factors[handle] = min(factor, factors.get(handle, 1.0))
        for parameter, factor in factors.items():
            parameter.copy_(_clipped(parameter, factor) if clips else parameter * factor)
        return tuple(unmet)


def _length(values: Tensor) -> Tensor:
    size = size_of(values)
    return size * torch.linalg.vector_norm(values / size)


def _margin(tensors: list[Tensor]) -> float:
    """What keeps a sum under 1, although it is rounded and so are the new weights."""
    working, *stored = (torch.finfo(tensor.dtype).eps for tensor in tensors)
    return max(1e-10, 128 * working, 2 * max(stored, default=0))


def _handle(arc: Arc, parameters: Mapping[int, Tensor | None]) -> Tensor | None:
    """The parameter that scales an arc: its last layer's weight, or else a batch norm's."""
    ordered = sorted(arc.chain, key=lambda node: isinstance(node.op, ops.Dense | ops.Conv))
    found = (parameters.get(node.index) for node in reversed(ordered))
    return next((p for p in found if p is not None and p.requires_grad), None)


def _is_one_matrix(arc: Arc, parameter: Tensor) -> bool:
    layers = [node.op for node in arc.chain if not isinstance(node.op, ops.Reshape)]
    return parameter.ndim == 2 and len(layers) == 1 and isinstance(layers[0], ops.Dense)


def _clipped(matrix: Tensor, factor: float) -> Tensor:
    """The nearest matrix whose spectral norm is ``factor`` times as large."""
    wide = matrix.to(torch.promote_types(matrix.dtype, torch.float32))
    left, values, right = torch.linalg.svd(wide, full_matrices=False)
    return (left * values.clamp(max=factor * values[0])) @ right

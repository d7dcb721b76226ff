"""The affine piece at one input."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.arrays import as_point, as_tensor
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.ops import flat
from unrectify.graph.selection import output_indices
from unrectify.propagation.patterns import margins, selected_piece, states_at, switching_nodes
from unrectify.support.errors import LimitError, NotPiecewiseLinearError
from unrectify.support.summary import Status
from unrectify.support.torch_modes import in_plain_torch

_CHUNK_VALUES = 1 << 23
_MAX_DENSE_VALUES = 1 << 28
_MAX_PRUNED = 3000
_EXACT_WORK = 4e11  # Multiply-adds that pushing every input direction may take.
# A gradient is longer than 4 times its estimate from 48 probes with a chance under 1e-19.
_PROBES, _PROBE_MARGIN = 48, 4.0


@dataclass(frozen=True)
class Boundary:
    """The nearest boundary of a region: its ℓ2 distance, and the unit that sets it."""

    distance: float
    node: str | None
    unit: int | None
    status: Status


class Piece:
    """Near ``x``, ``output = matrix @ input + offset``. Everything is computed on demand.

    If the network has smooth parts, ``kind`` is "tangent" and the map holds only to first order.
    """

    def __init__(self, net: Network, x: np.ndarray, outputs: np.ndarray) -> None:
        self.network, self.x, self.outputs = net, x, outputs
        self._row = as_tensor(x[None], net.device)
        self._states = states_at(net, self._row)
        self._curved = [n for n in net.nodes if isinstance(n.op, ops.Smooth | ops.Product)]
        self.kind = "tangent" if self._curved else "affine"
        self.value = net(x[None])[0, outputs]

    def __repr__(self) -> str:
        return f"Piece({self.kind} map, {len(self.x)} -> {len(self.outputs)})"

    @cached_property
    @in_plain_torch
    def _selected(self) -> dict[int, tuple[Tensor, Tensor]]:
        nodes = (n for n in self.network.nodes if isinstance(n.op, ops.Piecewise))
        return {node.index: selected_piece(node, self._states[node.index]) for node in nodes}

    def _by_name(self, values: dict[int, Tensor]) -> dict[str, np.ndarray]:
        return {self.network.nodes[i].name: row[0].cpu().numpy() for i, row in values.items()}

    @property
    def pattern(self) -> dict[str, np.ndarray]:
        """For each switching node, each unit's piece or winning candidate."""
        return self._by_name(self._states)

    @property
    def diagonals(self) -> dict[str, np.ndarray]:
        """For each piecewise node, the diagonal D of ``activation(z) = D z + c``."""
        return self._by_name({index: pair[0] for index, pair in self._selected.items()})

    @property
    def offsets(self) -> dict[str, np.ndarray]:
        """For each piecewise node, the c of ``activation(z) = D z + c``."""
        return self._by_name({index: pair[1] for index, pair in self._selected.items()})

    def _frozen(
        self,
        rows: Tensor,
        visit: Callable[[Node, Tensor], None] | None = None,
        linear: bool = False,
    ) -> Tensor:
        """Evaluate with every switch held in its state at x; without constants if ``linear``."""

        def rule(node: Node, inputs: list[Tensor]) -> Tensor:
            op, z = node.op, flat(inputs[0])
            if not isinstance(op, ops.Switching):
                return op.linear(*inputs) if linear and isinstance(op, ops.Linear) else op(*inputs)
            if visit:
                visit(node, z)
            if isinstance(op, ops.Max):
                result = z[:, op.candidates.gather(0, self._states[node.index])[0]]
            else:
                slope, offset = self._selected[node.index]
                result = z * slope if linear else z * slope + offset
            return result.reshape(len(z), *node.shape)

        return flat(self.network.walk(self.network.shaped(rows), rule))

    @property
    def _chunk(self) -> int:
        return max(1, _CHUNK_VALUES // max(node.size for node in self.network.nodes))

    def _gradients(self, function: Callable[[Tensor], Tensor], picks: np.ndarray) -> np.ndarray:
        """Rows of a function's Jacobian at x, by one backward pass for each."""
        result = np.empty((len(picks), len(self.x)))
        step = max(1, 4 * _CHUNK_VALUES // sum(node.size for node in self.network.nodes))
        for start in range(0, len(picks), step):
            part = torch.as_tensor(picks[start : start + step], device=self._row.device)
            with torch.enable_grad():
                rows = self._row.repeat(len(part), 1).requires_grad_()
                total = function(rows).gather(1, part[:, None]).sum()
                result[start : start + step] = torch.autograd.grad(total, rows)[0].cpu().numpy()
        return result

    @cached_property
    @in_plain_torch
    def matrix(self) -> np.ndarray:
        _check_dense(len(self.outputs), len(self.x), "Ask for fewer with outputs=.")
        return self._gradients(self._frozen, self.outputs)

    @property
    def offset(self) -> np.ndarray:
        return self.value - self.matrix @ self.x

    @property
    def contributions(self) -> np.ndarray:
        """What each input adds to each output. A row's sum plus the offset is that output."""
        return self.matrix * self.x

    def _margins(self, rows: Tensor, linear: bool = False) -> Tensor:
        """For each row, what is non-negative on the region; zero where no rival counts."""
        parts = [rows[:, :0]]
        constant = rows.new_full((len(rows),), float(not linear))

        def collect(node: Node, z: Tensor) -> None:
            values, counts = margins(node, z[None], self._states[node.index], constant)
            parts.append(flat(values[0] * counts))

        self._require_flat_region()
        self._frozen(rows, collect, linear)
        return torch.cat(parts, 1)

    def _require_flat_region(self) -> None:
        curved = {node.index for node in self._curved}
        for node in self.network.nodes:
            if curved.intersection(node.inputs):
                if isinstance(node.op, ops.Switching):
                    raise NotPiecewiseLinearError(
                        f"The region is curved, because {self._curved[0].name!r} "
                        f"({self._curved[0].op.label}) lies before the switch {node.name!r}. It "
                        "has "
                        "no half-spaces or exact radius. Study the subgraph before that node."
                    )
                curved.add(node.index)

    def _directional(
        self, directions: Callable[[int, int], Tensor], count: int
    ) -> Iterator[Tensor]:
        """How the margins change along some directions, in chunks."""
        for start in range(0, count, self._chunk):
            yield self._margins(directions(start, min(start + self._chunk, count)), linear=True)

    def _axes(self, start: int, stop: int) -> Tensor:
        return torch.nn.functional.one_hot(torch.arange(start, stop), len(self.x)).to(self._row)

    @cached_property
    @in_plain_torch
    def boundary(self) -> Boundary:
        """Exact, unless the network is so large that random projections screen the units."""
        values = self._margins(self._row)[0].clamp(min=0)
        size, is_exact = len(self.x), len(self.x) * self.network.cost <= _EXACT_WORK
        noise = torch.Generator().manual_seed(0)

        def probes(start: int, stop: int) -> Tensor:
            return torch.randn(stop - start, size, generator=noise).to(self._row) / _PROBES**0.5

        chunks = (
            self._directional(self._axes, size) if is_exact else self._directional(probes, _PROBES)
        )
        lengths = sum(chunk.square().sum(0) for chunk in chunks) ** 0.5
        distances = torch.where(lengths > 0, values / lengths, math.inf).cpu().numpy()
        if not np.isfinite(distances).any():
            return Boundary(math.inf, None, None, Status.EXACT)
        if not is_exact:
            nearest = distances.min()
            near = np.flatnonzero(distances <= nearest * _PROBE_MARGIN**2)[: None if nearest else 1]
            exact = np.linalg.norm(self._gradients(self._margins, near), axis=1)
            distances[:] = math.inf
            distances[near] = values.cpu().numpy()[near] / exact
        name, unit = self._unit_of(int(distances.argmin()))
        return Boundary(
            float(distances.min()), name, unit, Status.EXACT if is_exact else Status.SAMPLED
        )

    def _unit_of(self, margin: int) -> tuple[str, int]:
        for node in switching_nodes(self.network):
            rivals = node.op.index if isinstance(node.op, ops.Max) else node.op.breaks  # type: ignore[attr-defined]
            if margin < len(rivals) * node.size:
                break
            margin -= len(rivals) * node.size
        return node.name, margin % node.size

    @property
    def radius(self) -> float:
        """The ℓ2 distance from x to the boundary of its region."""
        return self.boundary.distance

    @in_plain_torch
    def halfspaces(self, minimal: bool | None = None) -> tuple[np.ndarray, np.ndarray]:
        """``A`` and ``b``, with unit rows, such that the region is ``A @ input <= b``.

        ``minimal`` removes the redundant rows, by one linear program each. By default that is
        done for small networks.
        """
        values = self._margins(self._row)[0].cpu().numpy()
        _check_dense(len(values), len(self.x), "Use radius, or a slice's partition.")
        matrix = -torch.cat(list(self._directional(self._axes, len(self.x)))).T.cpu().numpy()
        lengths = np.linalg.norm(matrix, axis=1)
        matrix, slack = (
            matrix[lengths > 0] / lengths[lengths > 0, None],
            values[lengths > 0] / lengths[lengths > 0],
        )
        if minimal or (minimal is None and len(matrix) * (len(self.x) + 1) <= _MAX_PRUNED):
            needed = _irredundant(matrix, slack.clip(min=0))
            matrix, slack = matrix[needed], slack[needed]
        return matrix, slack + matrix @ self.x


def _check_dense(rows: int, columns: int, remedy: str) -> None:
    if rows * columns > _MAX_DENSE_VALUES:
        raise LimitError(f"A matrix of {rows:,} × {columns:,} is too large to form. {remedy}")


def _irredundant(matrix: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Which rows of ``matrix @ x <= slack`` the others do not imply."""
    needed = np.ones(len(matrix), dtype=bool)
    slack = slack / (np.median(slack[slack > 0]) if slack.any() else 1)
    for row in np.argsort(-slack):
        relaxed = slack + (np.arange(len(slack)) == row)
        result = linprog(-matrix[row], matrix[needed], relaxed[needed], bounds=(None, None))
        needed[row] = not result.success or -result.fun > slack[row] * (1 + 1e-9) + 1e-9
    return needed


@in_plain_torch
def piece_at(net: Network, x: Any, outputs: Sequence[int] | int | None = None) -> Piece:
    """The affine map, and the region, at one input. ``outputs`` picks flat output indices."""
    check_network(net)
    return Piece(net, as_point(x, net.input_shape), output_indices(net, outputs))

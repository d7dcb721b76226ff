"""The affine piece at one input."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.arrays import as_point, as_tensor
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.ops import flat
from unrectify.graph.selection import Outputs, output_indices
from unrectify.propagation.patterns import EVALUATED, frozen_rules, states_at
from unrectify.propagation.walkers import Rules, forward
from unrectify.support.errors import LimitError, NotPiecewiseLinearError
from unrectify.support.sizes import STORED_VALUES, batch_length
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

_MAX_DENSE_VALUES = 1 << 28  # Two gibibytes.
_MAX_PRUNED = 3000  # The most coefficients from which redundant rows are removed by default.
_NEEDED_GAIN = 1e-9  # A row is redundant if dropping it gains less than the solver can resolve.
_OUTPUTS_SHOWN = 10  # Each takes a backward pass.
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


def _to_breakpoints(op: ops.Piecewise, node: Node, z: Tensor, states: Tensor, weight: int) -> Any:
    breaks, slopes, _ = op.tables(node.shape)
    sides = torch.where(torch.arange(len(breaks), device=z.device)[:, None] < states, 1, -1)
    return (z[:, None] - weight * breaks) * (sides * (slopes.diff(dim=0) != 0))


def _to_rivals(op: ops.Max, _: Node, z: Tensor, states: Tensor, weight: int) -> Tensor:
    return op.sign * (z[:, op.candidates.gather(0, states)] - op.pick(z))


# What must stay non-negative for a node to keep its states, as (rows, rivals, units). A rival is a
# breakpoint or a candidate. One that is no boundary gives zeros. ``weight`` is as in ``_frozen``.
_MARGINS = Rules[Tensor]("margins", {ops.Piecewise: _to_breakpoints, ops.Max: _to_rivals})


class Piece(Presentable):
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

    @in_plain_torch
    def summary(self) -> Summary:
        """The value, offset and gradient length of the first few outputs."""
        summary = Summary(f"The {self.kind} map at one input")
        summary.add("input_count", "Inputs", len(self.x))
        summary.add("output_count", "Outputs", len(self.outputs))
        shown, values = self.outputs[:_OUTPUTS_SHOWN], self.value[:_OUTPUTS_SHOWN]
        matrix = self._gradients(self._frozen, shown)
        rows = zip(shown, values, values - matrix @ self.x, np.linalg.norm(matrix, axis=1))
        labels = {"value": "Value", "offset": "Offset", "slope": "Length of the gradient"}
        columns = [Field("output", "Output"), *(Field(*f, Status.EXACT) for f in labels.items())]
        table = Table("outputs", columns, list(rows))
        summary.tables.append(table.with_names("output", self.network.output_titles))
        if len(shown) < len(self.outputs):
            summary.notes.append(f"Only the first {len(shown)} outputs are shown.")
        return summary

    @property
    def pattern(self) -> dict[str, np.ndarray]:
        """For each switching node, each unit's piece or winning candidate."""
        return {self.network.nodes[i].name: row[0].cpu().numpy() for i, row in self._states.items()}

    @in_plain_torch
    def _selected(self, table: int) -> dict[str, np.ndarray]:
        """Each unit's entry in one of ``Piecewise.tables``: 1 for slopes, and 2 for offsets."""
        return {
            node.name: node.op.tables(node.shape)[table].gather(0, states)[0].cpu().numpy()
            for index, states in self._states.items()
            if isinstance((node := self.network.nodes[index]).op, ops.Piecewise)
        }

    @property
    def diagonals(self) -> dict[str, np.ndarray]:
        """For each piecewise node, the diagonal D of ``activation(z) = D z + c``."""
        return self._selected(1)

    @property
    def offsets(self) -> dict[str, np.ndarray]:
        """For each piecewise node, the c of ``activation(z) = D z + c``."""
        return self._selected(2)

    def _frozen(self, rows: Tensor, weight: int = 1, visit: Any = None) -> Tensor:
        """Evaluate with the pattern at x. Constants have the ``weight`` 1, or 0 for directions."""
        table = EVALUATED | frozen_rules(self._states, rows.new_full((1, len(rows)), weight))
        return flat(
            forward(self.network, Rules("a piece", table), self.network.shaped(rows), visit)
        )

    def _gradients(self, function: Callable[[Tensor], Tensor], picks: np.ndarray) -> np.ndarray:
        """Rows of a function's Jacobian at x, by one backward pass for each."""
        result = np.empty((len(picks), len(self.x)))
        # A backward pass keeps a value and a gradient for each unit.
        step = batch_length(2 * sum(node.size for node in self.network.nodes), STORED_VALUES)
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

    def _margins_by_node(self, rows: Tensor, weight: int = 1) -> dict[Node, Tensor]:
        """For each row, what is non-negative on the region."""
        self._require_flat_region()
        parts = {self.network.nodes[0]: rows[:, :0]}

        def collect(node: Node, inputs: list[Tensor], _: Tensor) -> None:
            if (states := self._states.get(node.index)) is not None:
                parts[node] = flat(_MARGINS(node, flat(inputs[0]), states, weight))

        self._frozen(rows, weight, collect)
        return parts

    def _margins(self, rows: Tensor, weight: int = 1) -> Tensor:
        return torch.cat(list(self._margins_by_node(rows, weight).values()), 1)

    def _require_flat_region(self) -> None:
        curved = {node.index for node in self._curved}
        for node in self.network.nodes:
            if curved.intersection(node.inputs):
                if node.index in self._states:
                    raise NotPiecewiseLinearError(
                        f"The region is curved, because {self._curved[0].name!r} "
                        f"({self._curved[0].op.label}) lies before the switch {node.name!r}. It "
                        "has no half-spaces or exact radius. Study the subgraph before that node."
                    )
                curved.add(node.index)

    def _changes(self, directions: Callable[[int, int], Tensor], count: int) -> Iterator[Tensor]:
        """How the margins change along some directions, in batches."""
        step = batch_length(max(node.size for node in self.network.nodes))
        for start in range(0, count, step):
            yield self._margins(directions(start, min(start + step, count)), weight=0)

    def _axes(self, start: int, stop: int) -> Tensor:
        return torch.nn.functional.one_hot(torch.arange(start, stop), len(self.x)).to(self._row)

    @cached_property
    @in_plain_torch
    def boundary(self) -> Boundary:
        """Exact, unless the network is so large that random projections screen the units."""
        parts = self._margins_by_node(self._row)
        values = torch.cat(list(parts.values()), 1)[0].clamp(min=0)
        size, is_exact = len(self.x), len(self.x) * self.network.cost <= _EXACT_WORK
        noise = torch.Generator().manual_seed(0)

        def probes(start: int, stop: int) -> Tensor:
            return torch.randn(stop - start, size, generator=noise).to(self._row) / _PROBES**0.5

        chunks = self._changes(self._axes, size) if is_exact else self._changes(probes, _PROBES)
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
        position = int(distances.argmin())
        for node in parts:
            if position < parts[node].numel():
                break
            position -= parts[node].numel()
        status = Status.EXACT if is_exact else Status.SAMPLED
        return Boundary(float(distances.min()), node.name, position % node.size, status)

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
        matrix = -torch.cat(list(self._changes(self._axes, len(self.x)))).T.cpu().numpy()
        lengths = np.linalg.norm(matrix, axis=1)
        cuts = lengths > 0
        matrix, slack = matrix[cuts] / lengths[cuts, None], values[cuts] / lengths[cuts]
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
        result = scipy.optimize.linprog(
            -matrix[row], matrix[needed], relaxed[needed], bounds=(None, None)
        )
        limit = slack[row] * (1 + _NEEDED_GAIN) + _NEEDED_GAIN
        needed[row] = not result.success or -result.fun > limit
    return needed


@in_plain_torch
def piece_at(net: Network, x: Any, outputs: Outputs = None) -> Piece:
    """The affine map, and the region, of ``net`` at the input ``x``.

    ``outputs`` picks flat outputs, by number or name. By default the map has them all.
    """
    check_network(net)
    return Piece(net, as_point(x, net.input_shape, net.input_names), output_indices(net, outputs))

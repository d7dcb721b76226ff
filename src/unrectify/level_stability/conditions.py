"""Hwang and Tung's stability analysis, level by level."""

import functools
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from unrectify.graph import ops
from unrectify.graph.network import Network, Node, check_network
from unrectify.graph.structure import level_nodes
from unrectify.graph.subgraphs import between
from unrectify.level_stability.gains import level_gains
from unrectify.lipschitz_bounds.arcs import ArcBounds, MeasuredArc, times
from unrectify.lipschitz_bounds.ellipsoid.blocks import ellipsoid_bound
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.numerics.rounding import gamma
from unrectify.propagation.intervals import input_ranges
from unrectify.support.budget import Budget
from unrectify.support.summary import Field, Presentable, Status, Summary, Table
from unrectify.support.torch_modes import in_plain_torch

# The proven norm of an orthogonal matrix is a few roundings above 1.
SLACK = 1e-9
LARGE_ENTRY = 0.1
_ENERGY = 0.99
_KEY = (
    "A level cannot amplify a change if the spectral or Frobenius norms of its weights, times the "
    "largest activation constant, sum to at most 1. That is sufficient, not necessary, and trained "
    "networks rarely meet it. The bounds by levels and along arcs limit how far a level moves for "
    "a unit change of the input."
)


@dataclass(frozen=True)
class ArcRow:
    name: str
    level: int
    spectral: float
    frobenius: float


@dataclass(frozen=True)
class Level:
    """The sums of the norms that enter one level, and bounds on the function of that level.

    ``paper`` is the bound by levels, and ``gain`` the largest over any pairs of samples.
    """

    level: int
    arcs: tuple[ArcRow, ...]
    spectral_sum: float
    frobenius_sum: float
    paper: float
    per_arc: float
    gain: float | None

    @property
    def holds(self) -> bool:
        return self.spectral_sum <= 1 + SLACK

    @property
    def breaking(self) -> tuple[str, ...]:
        """The arcs of a level whose spectral sum is above 1, heaviest first."""
        ordered = sorted(self.arcs, key=lambda arc: -arc.spectral)
        return () if self.holds else tuple(arc.name for arc in ordered if arc.spectral)


@dataclass(frozen=True)
class WeightRow:
    """``large`` counts the entries above 0.1, which the Frobenius condition limits to 100."""

    name: str
    entries: int
    large: int
    share_for_energy: float


@dataclass(frozen=True)
class BlockRow:
    """A residual block, from the node where it branches to the sum that closes it."""

    start: str
    end: str
    per_arc: float
    bound: float


@dataclass(frozen=True, eq=False)
class Stability(Presentable):
    """``uniform`` is the largest activation constant, and at least 1."""

    uniform: float
    levels: tuple[Level, ...]
    weights: tuple[WeightRow, ...]
    blocks: tuple[BlockRow, ...]
    notes: tuple[str, ...]

    @property
    def stable_from(self) -> int | None:
        """The first level from which every spectral sum is at most 1, if the last one is."""
        return self._first([level.holds for level in self.levels])

    @property
    def frobenius_stable_from(self) -> int | None:
        """The same for the Frobenius sums."""
        return self._first([level.frobenius_sum <= 1 + SLACK for level in self.levels])

    def _first(self, holds: list[bool]) -> int | None:
        trailing = len(list(itertools.takewhile(bool, reversed(holds))))
        return len(holds) - trailing + 1 if trailing else None

    def summary(self) -> Summary:
        summary = Summary("Stability, level by level", notes=[*self.notes, _KEY])
        summary.add("uniform", "Largest activation constant", self.uniform, Status.PROVEN, +1)
        for key, norm in ("stable_from", "Spectral"), ("frobenius_stable_from", "Frobenius"):
            label = f"{norm} sums are at most 1 from level"
            summary.add(key, label, getattr(self, key), Status.PROVEN)
        bound = functools.partial(Field, status=Status.PROVEN, side=+1)
        columns = [
            Field("level", "Level"),
            bound("spectral_sum", "Spectral sum"),
            bound("frobenius_sum", "Frobenius sum"),
            bound("paper", "By levels"),
            bound("per_arc", "Along arcs"),
        ]
        if self.levels and self.levels[0].gain is not None:
            columns.append(Field("gain", "Largest gain", Status.SAMPLED, -1))
        columns.append(Field("breaking", "Arcs of a sum above 1"))
        summary.tables.append(Table.of("levels", columns, self.levels))
        energy = f"Share that holds {_ENERGY:.0%} of the squares"
        columns = [
            Field("name", "Weight"),
            Field("entries", "Entries"),
            Field("large", f"Above {LARGE_ENTRY}", Status.EXACT),
            Field("share_for_energy", energy, Status.EXACT),
        ]
        summary.tables.append(Table.of("weights", columns, self.weights))
        columns = [Field("start", "Residual block from"), Field("end", "To")]
        columns += [bound("per_arc", "Along arcs"), bound("bound", "Lipschitz constant")]
        summary.tables.append(Table.of("blocks", columns, self.blocks))
        return summary


def _arc_row(arcs: ArcBounds, measured: MeasuredArc) -> ArcRow:
    arc, norms = measured.arc, measured.norms
    named = [*filter(is_layer, arc.chain), *arc.nodes]
    name = named[0].name if named else f"skip from {arcs.net.nodes[arc.source].name}"
    return ArcRow(name, arcs.levels[arc.target], norms.spectral, norms.frobenius)


def is_layer(node: Node) -> bool:
    return isinstance(node.op, ops.Dense | ops.Conv)


def arcs_by_level(arcs: ArcBounds) -> dict[int, list[MeasuredArc]]:
    entering = defaultdict(list)
    for measured in arcs.arcs:
        entering[arcs.levels[measured.arc.target]].append(measured)
    return dict(sorted(entering.items()))


def level_sum(arcs: ArcBounds, members: list[MeasuredArc], norm: str) -> float:
    """The sum of some arcs' norms, times the largest activation constant and any product's gain."""
    return times(arcs.uniform, math.fsum(times(getattr(m.norms, norm), m.entry) for m in members))


@in_plain_torch
def stability(net: Network, samples: Any = None, seconds: float | Budget = 30) -> Stability:
    """Check whether each level of ``net`` can amplify a change.

    With ``samples``, also find each level's largest gain. ``seconds`` limits the tightening of
    norms and of the residual blocks' bounds.
    """
    check_network(net)
    budget, net = Budget.of(seconds), grouped(net.to("cpu"))
    gains = None if samples is None else level_gains(net, samples)
    arcs = ArcBounds(net, input_ranges(net, None), budget)
    paper, along, members = arcs.by_the_paper(), arcs.along_arcs(), level_nodes(net)
    levels = tuple(
        Level(
            level,
            tuple(_arc_row(arcs, measured) for measured in entering),
            level_sum(arcs, entering, "spectral"),
            level_sum(arcs, entering, "frobenius"),
            paper[level],
            math.hypot(*(along[index] for index in members[level])) * (1 + gamma(1)),
            None if gains is None else float(gains[level]),
        )
        for level, entering in arcs_by_level(arcs).items()
    )
    weights, node = tuple(map(_compressibility, filter(is_layer, net.nodes))), arcs.obstacle
    notes = (f"{node.name!r} ({node.op.label}) has no global Lipschitz bound.",) if node else ()
    return Stability(arcs.uniform, levels, weights, _residual_blocks(arcs, budget), notes)


def _compressibility(node: Node) -> WeightRow:
    sizes = np.sort(np.abs(node.op.constants()["weight"].numpy()), axis=None)[::-1]
    energy = np.cumsum((sizes / (sizes[0] or 1)) ** 2)
    needed = int(np.searchsorted(energy, _ENERGY * energy[-1])) + bool(sizes[0])
    return WeightRow(node.name, len(sizes), int((sizes > LARGE_ENTRY).sum()), needed / len(sizes))


def _residual_blocks(arcs: ArcBounds, budget: Budget) -> tuple[BlockRow, ...]:
    """The blocks have equal shares of the budget."""
    net, rows = arcs.net, []
    cuts = itertools.pairwise(arcs.bottlenecks())
    spans = [(start, end) for start, end in cuts if isinstance(net.nodes[end].op, ops.Add)]
    for place, (start, end) in enumerate(spans):
        bound = per_arc = arcs.along_arcs(start, end)[end]
        if not budget.is_spent and per_arc < math.inf:
            block, aim = between(net, start, end), budget.share(1 / (len(spans) - place))
            aim = aim.capped(0.3 + block.cost / 1e5)  # Seconds. A small block gains no more later.
            bound = min(bound, ellipsoid_bound(block, None, Ends(), aim).value)
        rows.append(BlockRow(net.nodes[start].name, net.nodes[end].name, per_arc, bound))
    return tuple(rows)

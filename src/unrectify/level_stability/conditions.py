"""The paper's stability analysis, level by level."""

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
from unrectify.lipschitz_bounds.ellipsoid.blocks import (
    bottlenecks,
    bound_by_stretches,
    plan_stretches,
)
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.lipschitz_bounds.methods.arc_norms import ArcBounds, MeasuredArc, times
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
    "A level whose weights' spectral (32) or Frobenius (33) norms sum to at most 1 cannot amplify "
    "a "
    "change. That is sufficient, not necessary, and trained networks rarely meet it. C(n) and the "
    "bound along arcs limit how far a level moves for a unit change of the input."
)


@dataclass(frozen=True)
class ArcRow:
    name: str
    level: int
    spectral: float
    frobenius: float


@dataclass(frozen=True)
class Level:
    """The sums of conditions (32) and (33), and bounds on the function of one level.

    ``paper`` is C(n), and ``gain`` the largest over pairs of samples, if there were any.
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
        """The arcs of a level that fails (32), heaviest first."""
        ordered = sorted(self.arcs, key=lambda arc: -arc.spectral)
        return () if self.holds else tuple(arc.name for arc in ordered if arc.spectral)


@dataclass(frozen=True)
class WeightRow:
    """``large`` counts the entries above 0.1, of which (33) allows at most 100 / d²."""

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
    """``uniform`` is the paper's d: the largest activation constant, and at least 1."""

    uniform: float
    levels: tuple[Level, ...]
    weights: tuple[WeightRow, ...]
    blocks: tuple[BlockRow, ...]
    notes: tuple[str, ...]

    @property
    def stable_from(self) -> int | None:
        """The first level from which (32) holds at every level, if it holds at the last."""
        return self._first([level.holds for level in self.levels])

    @property
    def frobenius_stable_from(self) -> int | None:
        return self._first([level.frobenius_sum <= 1 + SLACK for level in self.levels])

    def _first(self, holds: list[bool]) -> int | None:
        trailing = len(list(itertools.takewhile(bool, reversed(holds))))
        return len(holds) - trailing + 1 if trailing else None

    def summary(self) -> Summary:
        summary = Summary("Stability, level by level", notes=[*self.notes, _KEY])
        summary.add("uniform", "Activation bound d", self.uniform, Status.PROVEN, +1)
        summary.add(
            "stable_from",
            "Spectral condition (32) holds from level",
            self.stable_from,
            Status.PROVEN,
        )
        summary.add(
            "frobenius_stable_from",
            "Frobenius condition (33) holds from level",
            self.frobenius_stable_from,
            Status.PROVEN,
        )

        def bound(key: str, label: str) -> Field:
            return Field(key, label, Status.PROVEN, +1)

        columns = [
            Field("level", "Level"),
            bound("spectral_sum", "Sum (32)"),
            bound("frobenius_sum", "Sum (33)"),
        ]
        columns += [bound("paper", "C(n)"), bound("per_arc", "Along arcs")]
        if self.levels and self.levels[0].gain is not None:
            columns.append(Field("gain", "Largest gain", Status.SAMPLED, -1))
        summary.tables.append(
            Table.of("levels", [*columns, Field("breaking", "Arcs that break (32)")], self.levels)
        )
        columns = [
            Field("name", "Weight"),
            Field("entries", "Entries"),
            Field("large", f"Above {LARGE_ENTRY}", Status.EXACT),
            Field(
                "share_for_energy", f"Share that holds {_ENERGY:.0%} of the squares", Status.EXACT
            ),
        ]
        summary.tables.append(Table.of("weights", columns, self.weights))
        columns = [Field("start", "Residual block from"), Field("end", "To")]
        columns += [bound("per_arc", "Along arcs"), bound("bound", "Lipschitz constant")]
        summary.tables.append(Table.of("blocks", columns, self.blocks))
        return summary


def arc_name(net: Network, measured: MeasuredArc) -> str:
    arc = measured.arc
    weighted = [node for node in arc.chain if isinstance(node.op, ops.Dense | ops.Conv)]
    return (
        (*weighted, *arc.nodes)[0].name if arc.nodes else f"skip from {net.nodes[arc.source].name}"
    )


def arcs_by_level(arcs: ArcBounds) -> dict[int, list[MeasuredArc]]:
    grouped = defaultdict(list)
    for measured in arcs.arcs:
        grouped[arcs.levels[measured.arc.target]].append(measured)
    return dict(sorted(grouped.items()))


def level_sum(arcs: ArcBounds, members: list[MeasuredArc], norm: str) -> float:
    """d times the sum of some arcs' norms. An arc into a product has no finite share."""
    return times(arcs.uniform, math.fsum(times(getattr(m.norms, norm), m.entry) for m in members))


@in_plain_torch
def stability(net: Network, samples: Any = None, seconds: float = 30) -> Stability:
    """Check the paper's stability conditions. With samples, also find each level's largest gain.

    ``seconds`` limits the tightening of norms and of the residual blocks' bounds.
    """
    check_network(net)
    budget, net = Budget.of(seconds), net.to("cpu")
    gains = None if samples is None else level_gains(net, samples)
    arcs = ArcBounds(net, input_ranges(net, None), budget.share(0.7))
    paper, along, members = arcs.by_the_paper(), arcs.along_arcs(), level_nodes(net)
    levels = tuple(
        Level(
            level,
            tuple(
                ArcRow(arc_name(net, m), level, m.norms.spectral, m.norms.frobenius)
                for m in entering
            ),
            level_sum(arcs, entering, "spectral"),
            level_sum(arcs, entering, "frobenius"),
            paper[level],
            math.hypot(*(along[index] for index in members[level])) * (1 + gamma(1)),
            None if gains is None else float(gains[level]),
        )
        for level, entering in arcs_by_level(arcs).items()
    )
    weights = tuple(
        _compressibility(n) for n in net.nodes if isinstance(n.op, ops.Dense | ops.Conv)
    )
    notes = (
        [f"{node.name!r} ({node.op.label}) has no global Lipschitz bound."]
        if (node := arcs.obstacle)
        else []
    )
    return Stability(arcs.uniform, levels, weights, _residual_blocks(arcs, budget), tuple(notes))


def _compressibility(node: Node) -> WeightRow:
    sizes = np.sort(np.abs(node.op.constants()["weight"].numpy()), axis=None)[::-1]
    energy = np.cumsum((sizes / (sizes[0] or 1)) ** 2)
    needed = int(np.searchsorted(energy, _ENERGY * energy[-1])) + bool(sizes[0])
    return WeightRow(node.name, len(sizes), int((sizes > LARGE_ENTRY).sum()), needed / len(sizes))


def _residual_blocks(arcs: ArcBounds, budget: Budget) -> tuple[BlockRow, ...]:
    net, rows = arcs.net, []
    spans = [
        span
        for span in itertools.pairwise(bottlenecks(arcs))
        if isinstance(net.nodes[span[1]].op, ops.Add)
    ]
    for place, (start, end) in enumerate(spans):
        bound = per_arc = arcs.along_arcs(start, end)[end]
        if not budget.is_spent and per_arc < math.inf:
            block, aim = between(net, start, end), budget.share(1 / (len(spans) - place))
            aim = aim.capped(0.3 + block.cost / 1e5)
            ranges = input_ranges(block, None)
            own = ArcBounds(block, ranges, aim.share(0.3))
            stretches = plan_stretches(own, ranges, True, aim.seconds_left)
            bound = min(bound, bound_by_stretches(own, stretches, Ends(), aim)[0])
        rows.append(BlockRow(net.nodes[start].name, net.nodes[end].name, per_arc, bound))
    return tuple(rows)

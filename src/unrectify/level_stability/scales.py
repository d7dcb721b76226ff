"""Choosing a factor for each node's values, so that every level meets the condition.

An affine operation, a join or a switch can compute c times its old values from c times its old
inputs, for any c > 0, once its bias or breakpoints are multiplied by c. An arc whose end has a
smaller scale than its start has its weights shrunk by the ratio, and nothing else changes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.node import ancestors
from unrectify.graph.structure import Arc
from unrectify.level_stability.conditions import SLACK, arcs_by_level, is_layer, level_sum
from unrectify.lipschitz_bounds.arcs import ArcBounds, MeasuredArc
from unrectify.support.errors import PrecisionError

# Below this scale, values of ordinary size lose digits to underflow in that number type.
LEAST_SCALE = {"float32": 1e-30, "float64": 1e-290}
_SCALABLE = ops.Linear | ops.Piecewise | ops.Max


@dataclass(frozen=True)
class Scales:
    """``values[i]`` multiplies the values of node i, or the input of an output activation.

    ``carriers`` are the nodes whose weights take up a change of scale. Any other node whose input
    has another scale than itself needs a factor in front. ``obstacle`` is the last node that kept
    the scales before it at 1.
    """

    values: list[float]
    carriers: frozenset[int]
    obstacle: Node | None


def weight_of(arc: Arc) -> Node | None:
    """The node whose weight scales an arc: its last layer or, failing that, a batch norm."""
    norms = [n for n in arc.chain if isinstance(n.op, ops.Scale) and n.op.weight.numel() > 1]
    return [None, *norms, *filter(is_layer, arc.chain)][-1]


def shrinking(movable: float, fixed: float, precision: str) -> float:
    """The factor on one part of a level's sum that brings the whole to 1, or 1 if none does."""
    if not 1 + SLACK < movable + fixed < math.inf or fixed >= 1 - SLACK:
        return 1.0
    margin = 1e-11 if precision == "float64" else 1e-5  # For the rounding of the new weights.
    return (1 - fixed) / movable * (1 - margin)


def choose_scales(
    arcs: ArcBounds,
    norm: str,
    scores: int,
    carrier_of: Callable[[Arc], Node | None] = weight_of,
    may_insert: bool = True,
    rigid: Iterable[Node] = (),
) -> Scales:
    """Shrink each level as little as possible, up to the node ``scores``. No weight grows.

    An arc without a carrier can shrink only if the caller ``may_insert`` a factor. The ``rigid``
    nodes must keep their values, as a smooth operation must.
    """
    net = arcs.net
    carriers = {m.arc: carrier_of(m.arc) for m in arcs.arcs}
    obstacles = [n for n in net.nodes[1 : scores + 1] if not isinstance(n.op, _SCALABLE)]
    obstacles += rigid
    for arc, carrier in carriers.items():
        end = net.nodes[arc.target]
        if not (carrier or may_insert) and isinstance(end.op, ops.Join) and end.index <= scores:
            obstacles.append(end)
    homes = _homes(net, carriers)
    held = set(ancestors(net.nodes, [0, *(homes[node.index] for node in obstacles)]))
    # An output activation that alone reads the scores ends their arc.
    last = scores + (len(net.consumers[scores]) == 1)

    def is_movable(measured: MeasuredArc) -> bool:
        arc = measured.arc
        return arc.target <= last and arc.target not in held and bool(may_insert or carriers[arc])

    scales = {0: 1.0}
    for entering in arcs_by_level(arcs).values():
        # The branches of a join are balanced by shrinking each to the smallest scale among them.
        balanced: dict[int, float] = defaultdict(lambda: 1.0)
        for m in entering:
            balanced[m.arc.target] = min(balanced[m.arc.target], scales[m.arc.source])
        movable = math.fsum(
            level_sum(arcs, [m], norm) * (balanced[m.arc.target] / scales[m.arc.source])
            for m in filter(is_movable, entering)
        )
        fixed = level_sum(arcs, [m for m in entering if not is_movable(m)], norm)
        factor = shrinking(movable, fixed, net.precision)
        for m in entering:
            scales[m.arc.target] = balanced[m.arc.target] * (factor if is_movable(m) else 1)
            _check_scale(net.nodes[m.arc.target], scales[m.arc.target])
    return Scales(
        [scales[home] for home in homes],
        frozenset(node.index for node in carriers.values() if node),
        max(obstacles, key=lambda node: node.index, default=None),
    )


def _check_scale(node: Node, scale: float) -> None:
    if not scale >= LEAST_SCALE["float64"]:
        raise PrecisionError(
            f"The values of {node.name!r} would have to shrink by a factor below "
            f"{LEAST_SCALE['float64']:g}, and float64 would lose them.",
            remedy="Rescale the subgraph before that node, or train under ur.training.Bound.",
        )


def _homes(net: Network, carriers: dict[Arc, Node | None]) -> list[int]:
    """For each node, the end of an arc whose scale it shares.

    Inside an arc, the scale changes at its carrier or else at its start.
    """
    homes = {0: 0}
    for arc, carrier in carriers.items():
        homes[arc.target] = arc.target
        for node in arc.nodes:
            is_before = carrier is not None and node.index < carrier.index
            homes[node.index] = arc.source if is_before else arc.target
    for node in reversed(net.nodes):  # What is left are joins that feed another join.
        if node.index not in homes:
            homes[node.index] = homes[net.consumers[node.index][0]]
    return [homes[node.index] for node in net.nodes]

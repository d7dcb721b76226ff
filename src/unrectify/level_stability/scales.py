"""Choosing a factor for each node's values, so that every level meets the condition.

An affine operation, a join or a switch can compute c times its old values from c times its old
inputs, for any c > 0, once its bias or breakpoints are multiplied by c. An arc whose end has a
smaller scale than its start has its weights shrunk by the ratio, and nothing else changes.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from unrectify.graph import ops
from unrectify.graph.network import Network, Node
from unrectify.graph.node import ancestors
from unrectify.graph.ops.affine import Weighted
from unrectify.graph.structure import Arc
from unrectify.graph.vector_norms import sum_under
from unrectify.level_stability.conditions import SLACK, arcs_by_level, is_layer, level_sum
from unrectify.level_stability.measuring import Measured
from unrectify.lipschitz_bounds.arcs import ArcBounds
from unrectify.lipschitz_bounds.groups.composites import GroupActivation, VectorNorm
from unrectify.support.errors import PrecisionError

# Below this scale, values of ordinary size lose digits to underflow in that number type.
LEAST_SCALE = {"float32": 1e-30, "float64": 1e-290}


@dataclass(frozen=True)
class Scales:
    """``values[i]`` multiplies the values of node i, or the input of an output activation.

    No value shrinks by more than ``least``. ``carriers`` are the nodes whose weights take up a
    change of scale. Any other node whose input has another scale than itself needs a factor in
    front. ``obstacle`` is the last grouped node that kept the scales before it at 1.
    """

    values: list[float]
    least: float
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
    measured: Measured,
    norm: str,
    scores: int,
    weights: Container[int] | None = None,
    rigid: Iterable[Node] = (),
) -> Scales:
    """Shrink each level as little as possible, up to the node ``scores``. No weight grows.

    With ``weights``, only those nodes can carry a change of scale, and no factor can be added. The
    ``rigid`` nodes must keep their values, as a smooth operation must.
    """
    net, end = measured.arcs.net, measured.places[scores]
    carriers = {m.arc: _carrier(measured, m.arc, weights) for m in measured.arcs.arcs}
    fixed = [arc for arc in carriers if weights is not None and not carriers[arc]]
    blocking = [n.index for n in net.nodes[1 : end + 1] if not _passes_scales(measured, n)]
    blocking += [measured.places[node.index] for node in rigid]
    joins = (arc.target for arc in fixed if isinstance(net.nodes[arc.target].op, ops.Join))
    blocking += [index for index in joins if index <= end]
    homes = _homes(net, carriers)
    held = set(ancestors(net.nodes, [0, *(homes[index] for index in blocking)]))
    last = end + (len(net.consumers[end]) == 1)  # An output activation may end the scores' arc.
    movable = {arc for arc in carriers if arc.target <= last and arc.target not in held}
    of_ends = _scales_of_ends(measured.arcs, norm, movable.difference(fixed))
    values = [of_ends[home] for home in homes]
    # Inside a norm, the scale is raised to its order.
    inner = [_checked(n, values[n.index] ** getattr(n.op, "order", 1)) for n in net.nodes]
    return Scales(
        [values[place] for place in measured.places],
        min(inner),
        frozenset(measured.original(node).index for node in carriers.values() if node),
        net.nodes[max(blocking)] if blocking else None,
    )


def _carrier(measured: Measured, arc: Arc, weights: Container[int] | None) -> Node | None:
    """Of the ``weights`` it is the last, since in training a batch norm undoes any earlier one."""
    if weights is None:
        return weight_of(arc)
    weighted = (node for node in reversed(arc.chain) if isinstance(node.op, Weighted))
    return next((node for node in weighted if measured.original(node).index in weights), None)


def _passes_scales(measured: Measured, node: Node) -> bool:
    if isinstance(node.op, VectorNorm):
        return _is_homogeneous(measured.net, measured.original(node))
    return isinstance(node.op, ops.Linear | ops.Piecewise | ops.Max | GroupActivation)


def _is_homogeneous(net: Network, root: Node) -> bool:
    """Whether a norm's sum has no bias, no floor and no other reader.

    The sum shrinks by a power of the norm's scale, and none of those would follow it.
    """
    found = sum_under(net.nodes, root)
    assert found
    inside = {node.index for node in (*found.powers, *found.body)}
    readers = {reader for index in inside for reader in net.consumers[index]}
    shifts = (node.op.constants().get(name) for node in found.body for name in ("bias", "breaks"))
    return readers - inside == {root.index} and not any(s is not None and s.any() for s in shifts)


def _scales_of_ends(arcs: ArcBounds, norm: str, movable: set[Arc]) -> dict[int, float]:
    scales = {0: 1.0}
    for entering in arcs_by_level(arcs).values():
        # The branches of a join are balanced by shrinking each to the smallest scale among them.
        balanced: dict[int, float] = defaultdict(lambda: 1.0)
        for m in entering:
            balanced[m.arc.target] = min(balanced[m.arc.target], scales[m.arc.source])
        shrinkable = math.fsum(
            level_sum(arcs, [m], norm) * (balanced[m.arc.target] / scales[m.arc.source])
            for m in entering
            if m.arc in movable
        )
        rest = level_sum(arcs, [m for m in entering if m.arc not in movable], norm)
        factor = shrinking(shrinkable, rest, arcs.net.precision)
        for m in entering:
            scale = balanced[m.arc.target] * (factor if m.arc in movable else 1)
            scales[m.arc.target] = _checked(arcs.net.nodes[m.arc.target], scale)
    return scales


def _checked(node: Node, scale: float) -> float:
    if not scale >= LEAST_SCALE["float64"]:
        raise PrecisionError(
            f"The values of {node.name!r} would have to shrink by a factor below "
            f"{LEAST_SCALE['float64']:g}, and float64 would lose them.",
            remedy="Rescale the subgraph before that node, or train under ur.training.Bound.",
        )
    return scale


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

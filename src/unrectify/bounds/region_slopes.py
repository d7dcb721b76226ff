"""Lipschitz constants from a partition: each region's own, and the proven largest."""

import contextlib
import dataclasses
import math

import numpy as np
import torch
from torch import Tensor

from unrectify.bounds.bracket import EXACT_GAP
from unrectify.bounds.metric import Metric
from unrectify.bounds.rational import MAX_UNITS, exact_pieces
from unrectify.bounds.witness import WitnessSearch
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.domains import Domain
from unrectify.graph.draft import Draft, Value, derive
from unrectify.graph.intervals import input_ranges, pieces_reached
from unrectify.graph.network import Network, Node
from unrectify.graph.patterns import margins, push_forms
from unrectify.graph.rounding import Tolerances
from unrectify.graph.structure import level_function
from unrectify.regions.cells import Cells
from unrectify.regions.fold import unit_forms
from unrectify.regions.partition import Partition
from unrectify.support.deadline import Deadline, OutOfTimeError
from unrectify.support.errors import UnrectifyError

_CHUNK_VALUES = 1 << 20
_MAX_WINDOWS = 24
_OFFERS = 3


def checked_norm(norm: float) -> float:
    if norm not in (2, math.inf):
        raise UnrectifyError(f"The norm is {norm!r}. Use 2 or math.inf.")
    return norm


def region_constants(regions: Partition, level: int | None = None, norm: float = 2) -> np.ndarray:
    """Each region's own Lipschitz constant, of the output or of the function of a level."""
    metric, domain = Metric(regions.domain, checked_norm(norm)), regions.domain
    if level is None:
        batches = regions.tree.batches()
        return np.concatenate(
            [metric.norms(regions.tree.maps[b, :, :-1] / domain.half) for b in batches]
        )
    upto = dataclasses.replace(regions, network=level_function(regions.network, level))
    centres, forms, result = domain.to_unit(regions.centres), as_tensor(unit_forms(domain)), []
    for start in range(0, len(centres), step := _chunk(upto)):
        part = centres[start : start + step]
        maps = push_forms(upto.network, forms.expand(len(part), -1, -1), upto.states_at(part))
        result.append(metric.norms(maps[:, :-1].mT.numpy() / domain.half))
    return np.concatenate(result)


def _chunk(regions: Partition) -> int:
    widest = max(node.size for node in regions.network.nodes)
    return max(1, _CHUNK_VALUES // (widest * (regions.domain.dimension + 1)))


def offer_steepest(regions: Partition, search: WitnessSearch) -> float:
    """Give the search the steepest regions, and return the largest slope."""
    slopes = region_constants(regions, norm=search.metric.norm)
    tied = np.flatnonzero(slopes >= slopes.max() * (1 - 1e-9))[:200]
    roomy = sorted(tied.tolist(), key=lambda index: -regions[index].volume)[:_OFFERS]
    for index in {*roomy, *np.argsort(slopes)[-_OFFERS:].tolist()}:
        region = regions[index]
        search.offer(region.vertices.mean(0), search.metric.steepest(region.matrix))
    return float(slopes.max())


def pool_first(net: Network) -> Network:
    """The same function with each ReLU moved behind the max that follows it.

    That has fewer regions, and lacks the ties among units that are all off.
    """
    draft = Draft(net.nodes[0].shape, net.nodes[0].name)

    def rewrite(node: Node, inputs: list[Value]) -> Value | None:
        before = draft.nodes[inputs[0].index]
        if (
            isinstance(node.op, ops.Max)
            and isinstance(before.op, ops.Piecewise)
            and before.op.is_relu
        ):
            return draft.node(before.op, draft.node(node.op, draft.value(before.inputs[0])))
        return None

    return derive(net, rewrite=rewrite, draft=draft)


def proven_largest_slope(regions: Partition, search: WitnessSearch, deadline: Deadline) -> float:
    """A proven Lipschitz constant on the partition's domain, or infinity.

    The partition ignores cuts that are within rounding of a cell's edge, and a steep sliver could
    hide there. Such regions are found, and partitioned again in exact arithmetic. So is the whole
    domain where the rounding of the maps would show in the constant.
    """
    net, domain, condition = regions.network, regions.domain, search.metric.condition
    largest = offer_steepest(regions, search)
    rounding = condition * math.sqrt(net.input_size) * float(Tolerances(net).output[0].norm())
    if not largest + rounding < math.inf or _nearly_underflows(net):
        windows = None
    else:
        windows = _merged(_doubtful_windows(regions, deadline))
    if windows is None:
        bound = _exact_slope(net, domain, search, deadline)
    else:
        slopes = [_exact_slope(net, domain.window(*w), search, deadline) for w in windows]
        bound = max([largest + rounding, *slopes])
        if rounding > EXACT_GAP / 10 * bound:
            with contextlib.suppress(OutOfTimeError):
                bound = min(bound, _exact_slope(net, domain, search, deadline.share(0.5)))
    return bound * (1 + 1e-12 * condition)


def _merged(windows: np.ndarray) -> np.ndarray | None:
    """Few windows that hold all of these, or None if that takes the whole domain."""
    if len(windows) > _MAX_WINDOWS:
        windows = np.stack([windows[:, 0].min(0), windows[:, 1].max(0)])[None]
    return None if (windows == np.array([[-1.0], [1.0]])).all((1, 2)).any() else windows


def _nearly_underflows(net: Network) -> bool:
    """Whether some tensor moves so little that the tolerances, which are squared, lose it."""
    largest = []

    def rule(node: Node, moves: list[Tensor]) -> Tensor:
        if isinstance(node.op, ops.Linear):
            result = node.op.map_weights(torch.abs).linear(*moves)
        else:
            result = moves[0].max().expand(1, *node.shape)
        largest.append(float(result.max()))
        return result

    net.walk(torch.ones(1, *net.nodes[0].shape, dtype=torch.float64), rule)
    return any(0 < move < 1e-130 for move in largest)


def _exact_slope(net: Network, domain: Domain, search: WitnessSearch, deadline: Deadline) -> float:
    if max(node.size for node in net.nodes) > MAX_UNITS:
        return math.inf
    matrices, centres = map(np.array, zip(*exact_pieces(net, domain, deadline)))
    slopes = search.metric.norms(matrices)
    for index in np.argsort(slopes)[-_OFFERS:]:
        search.offer(centres[index], search.metric.steepest(matrices[index]))
    return float(slopes.max())


def _doubtful_windows(regions: Partition, deadline: Deadline) -> np.ndarray:
    """Boxes, in unit coordinates, around the regions that touch more boundaries than facets."""
    net, domain = regions.network, regions.domain
    forms, ranges = as_tensor(unit_forms(domain)), input_ranges(net, domain)
    tolerances = Tolerances(net, as_tensor(domain.extent), 4.0)
    constant = as_tensor(np.arange(len(forms)) == domain.dimension)

    # A small domain far from the origin has few floats, so its vertices are that much coarser.
    pad = 1e-9 + 1e-12 * float(forms[-1].abs().max()) / forms[:-1].abs().amax(1).numpy()

    def rivals_of(node: Node) -> tuple[Tensor, Tensor]:
        """The rivals that the proven ranges leave open, and their tolerances."""
        tolerance, bounds = tolerances.coefficients[node.index][1], ranges[node.inputs[0]]
        if isinstance(node.op, ops.Max):
            tolerance = tolerance[node.op.candidates].amax(0).expand(len(node.op.index), -1)
            return torch.ones_like(tolerance, dtype=torch.bool), tolerance
        reached = pieces_reached(node, bounds)
        return reached[1:] & reached[:-1], tolerance.expand(len(reached) - 1, -1)

    rivals = {n.index: rivals_of(n) for n in net.nodes if isinstance(n.op, ops.Switching)}

    def touches(cells: Cells) -> np.ndarray:
        states, count = regions.states_at(cells.centres), np.zeros(len(cells), dtype=int)

        def visit(node: Node, inputs: list[Tensor], _: Tensor) -> None:
            if node.index in rivals and rivals[node.index][0].any():
                is_open, tolerance = rivals[node.index]
                values, counts = margins(node, inputs[0], states[node.index], constant)
                values = values[:, :, is_open]
                # A margin without any slope is the same on both sides of any cut.
                counts = counts[:, is_open] & values[:, :-1].any(1)
                least = cells.extremes(values.mT.numpy())[0]
                count[:] += ((least <= tolerance[is_open].numpy()) & counts.numpy()).sum(1)

        push_forms(net, forms.expand(len(cells), -1, -1), states, visit)
        return count

    def windows_of(_: slice, batch: Cells) -> list[np.ndarray]:
        found, step = [], _chunk(regions)
        for start in range(0, len(batch), step):
            deadline.check()
            cells = batch.picked(np.arange(start, min(start + step, len(batch))))
            facets = np.bincount(cells.facets()[0], minlength=len(cells))
            for cell in np.flatnonzero(touches(cells) > facets):
                points = cells.points[cells.starts[cell] : cells.starts[cell + 1]]
                found.append(np.stack([points.min(0) - pad, points.max(0) + pad]).clip(-1, 1))
        return found

    windows = [window for part in regions.map_batches(windows_of) for window in part]
    return np.array(windows).reshape(-1, 2, domain.dimension)

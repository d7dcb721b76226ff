"""Finding the regions along a boundary between classes, without listing the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_tensor
from unrectify.graph.builder import Builder
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.network import Network
from unrectify.propagation.zeros import evaluate_with_errors
from unrectify.regions.enumeration.checking import PartitionCheck, unresolved
from unrectify.regions.enumeration.scheduling import Resources, outcomes
from unrectify.regions.geometry.tree import CutTree
from unrectify.support.budget import BudgetSpentError
from unrectify.support.errors import LimitError
from unrectify.support.spelling import option

# A cell is dropped only if its class leads by this many tolerances. It has no face of the boundary
# then, under any slack that the faces are later joined with.
CLEARANCE = 2.0**14
_BYTES_A_REGION = 2000  # Its cuts, vertices and faces at the peak, beside its map.
_CHECKED_POINTS, _CHECKED_WORK = (8, 1024), 1e8  # The fewest and the most, and multiply-adds.


@dataclass(frozen=True, eq=False)
class Crossing:
    """The regions on which a class ties with one that wins their ties.

    The outputs of ``network`` are the scores, in the order that wins ties, and each region has one
    class. ``tolerances`` has a row for each region, with a column for each score.
    """

    network: Network
    domain: Domain
    tree: CutTree
    tolerances: np.ndarray


def find_crossing(net: Network, domain: Domain, resources: Resources) -> Crossing:
    """Search a piecewise-linear network that has a decision."""
    assert net.decision
    contest = _contest(net, net.decision)
    map_bytes = 16 * contest.output_size * (domain.dimension + 2)
    limit = resources.max_memory / (_BYTES_A_REGION + map_bytes)
    check, parts, count = PartitionCheck(contest, domain), [], 0
    try:
        for job, outcome in outcomes(contest, domain, True, resources, CLEARANCE):
            count += outcome.regions
            if count > limit:
                raise LimitError(
                    f"The boundary crosses more than {int(limit):,} regions, which would not fit "
                    f"in {resources.max_memory / 1e9:g} GB.",
                    remedy=f"Use a smaller domain, or raise {option('max_memory')}.",
                )
            if resources.progress:
                resources.progress(count)
            if outcome.resolution:
                check.add(outcome.resolution, None)
            if outcome.regions and outcome.tree and outcome.resolution:
                steps = [plane.tobytes() for plane in job.path]
                parts.append((steps, outcome.tree.trimmed(), outcome.resolution.tolerances))
    except BudgetSpentError:
        raise BudgetSpentError(
            f"The time ran out after {count:,} of the regions that the boundary crosses.",
            remedy=f"Use a smaller domain, or raise {option('seconds')}.",
        ) from None
    check.finish()
    assert check.resolution
    _check_ties(contest, domain, check.resolution.tolerances)
    if not parts:
        none, shape = np.empty(0, np.int64), (0, contest.output_size, domain.dimension + 1)
        tree = CutTree(np.empty((0, domain.dimension + 2)), none, none, np.empty(shape))
        return Crossing(contest, domain, tree, np.empty(shape[:2]))
    paths, trees, tolerances = zip(*sorted(parts, key=lambda part: part[0]))
    own = np.repeat(tolerances, [len(tree.leaves) for tree in trees], axis=0)
    return Crossing(contest, domain, _grafted(paths, trees), own)


def _check_ties(contest: Network, domain: Domain, tolerances: np.ndarray) -> None:
    """Refuse where a score that is huge somewhere would make false ties of small ones elsewhere."""
    count = int(np.clip(_CHECKED_WORK / contest.cost, *_CHECKED_POINTS))
    points = domain.inputs_at(domain.first_cell.sample(count, seed=0))
    found = evaluate_with_errors(contest.to("cpu"), as_tensor(points))
    scores, own = found.values.numpy(), found.tolerances.numpy()
    leaders = np.arange(count), scores.argmax(1)
    gaps = scores[leaders][:, None] - scores
    is_clear = gaps > CLEARANCE * (own + own[leaders][:, None])
    if (is_false := is_clear & (gaps <= tolerances + tolerances[leaders[1], None])).any():
        evidence = f"Scores that differ by {gaps[is_false].max():.2g} would count as tied"
        raise unresolved(contest.nodes[-1].name, f"{evidence}, since one is far larger elsewhere")


def _contest(net: Network, decision: Decision) -> Network:
    """The scores, in the order that wins ties.

    Their max is added with the weight zero. It changes no value, but the search cuts along its
    ties, so every vertex of the boundary is a vertex of a region.
    """
    builder, outputs = Builder(net.input_shape), decision.score_outputs[decision.precedence]
    values = builder.gather(builder.series(builder.input, net), outputs)
    shift = np.where(outputs < 0, 0.0, -decision.sign * (decision.threshold or 0.0))
    scores = builder.scale(values, decision.sign, shift)
    largest = builder.maximum(scores, np.arange(decision.count)[:, None])
    with builder.named(net.nodes[-1].name):
        return builder.build(builder.add(scores, builder.scale(largest, 0.0)))


def _grafted(paths: Sequence[list[bytes]], trees: Sequence[CutTree]) -> CutTree:
    """One tree, in which the sorted ``paths`` that start the ``trees`` share their first cuts.

    Laid end to end instead, every tree would have to be tried for every point.
    """
    spans = np.empty(sum(len(tree.spans) for tree in trees), np.int32)
    planes, leaves, end = [], [], 0
    steps: list[bytes] = []  # The path of the tree before,
    nodes: list[int] = []  # and where its nodes went.
    for path, tree in zip(paths, trees):
        differing = (i for i, (ours, theirs) in enumerate(zip(path, steps)) if ours != theirs)
        shared = next(differing, min(len(path), len(steps)))
        start, end = end, end + len(tree.spans) - shared
        planes.append(tree.planes[shared:])
        leaves.append(tree.leaves + start - shared)
        spans[start:end] = tree.spans[shared:]
        steps, nodes = path, [*nodes[:shared], *range(start, start + len(path) - shared)]
        spans[nodes] = end - np.array(nodes)
    maps = np.concatenate([tree.maps for tree in trees])
    return CutTree(np.concatenate(planes), spans[:end], np.concatenate(leaves), maps)

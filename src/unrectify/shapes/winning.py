"""The part of a domain where some scores win, as a partition of that part."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from unrectify.domains.domain import MAX_DIMENSION, Domain
from unrectify.graph.builder import Builder
from unrectify.graph.decisions.decision import Decision
from unrectify.graph.draft import Value, derive
from unrectify.graph.network import Network, Node
from unrectify.regions.arrays import RegionArrays
from unrectify.regions.comparisons import scores_on
from unrectify.regions.enumeration.scheduling import Resources
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.classes import cuts_to_class
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.partition import Partition
from unrectify.regions.partitioning import partition
from unrectify.regions.unbounded.partition import UnboundedPartition
from unrectify.shapes.settling import settled_cells
from unrectify.shapes.targets import Contest
from unrectify.support.budget import Budget


def winning_part(
    contests: Sequence[Contest],
    net: Network,
    domain: Domain,
    maps: bool,
    resources: Resources,
    max_regions: int,
) -> Partition:
    """With ``maps`` the polytopes have those of ``net``, and otherwise they are left large."""
    if not maps and domain.is_bounded and len(contests) > 1:  # Each may settle other cells.
        each = [winning_part([own], net, domain, maps, resources, max_regions) for own in contests]
        return dataclasses.replace(each[0], tree=CutTree.joined([own.tree for own in each]))
    parts, budget = [contest.scores for contest in contests], resources.budget
    cutting = 0 if domain.is_bounded else len(parts)
    together = _side_by_side([*parts, net] if maps else parts, cutting)
    found = None
    if not maps and domain.is_bounded and domain.dimension <= MAX_DIMENSION:
        found = settled_cells(together, domain, resources, max_regions)
    if found is None:
        options = {key: value for key, value in vars(resources).items() if key != "budget"}
        found = partition(together, domain, max_regions=max_regions, seconds=budget, **options)
    searched = found.cones if isinstance(found, UnboundedPartition) else found
    ends, trees = np.cumsum([0, *(part.output_size for part in parts)]).tolist(), []
    for contest, span in zip(contests, itertools.pairwise(ends)):
        judged = dataclasses.replace(searched.network, decision=Decision(tuple(range(*span))))
        survey = _survey(dataclasses.replace(searched, network=judged), contest.winner, budget)
        tree = dataclasses.replace(found.tree, maps=found.tree.maps[:, ends[-1] :])
        trees.append(_regions(tree, *survey) if maps else _whole_cells(tree, *survey))
    tolerances = found.tolerances[ends[-1] :]
    found = dataclasses.replace(
        found, network=net, tree=CutTree.joined(trees), tolerances=tolerances
    )
    if maps and isinstance(found, UnboundedPartition):
        kept = np.arange(ends[-1], together.output_size)
        outputs = derive(together, lambda draft, values: [draft.gather(values[-1], kept)])
        return dataclasses.replace(found, chart=dataclasses.replace(found.chart, net=outputs))
    return found


def _side_by_side(nets: Sequence[Network], cutting: int) -> Network:
    """The outputs of all networks. Nodes with the same operation and inputs are shared.

    The max of each of the first ``cutting`` networks is added with the weight zero. That changes no
    value, but an unbounded domain's chart then takes their ties for boundaries.
    """
    builder, known = Builder(nets[0].input_shape), dict[tuple, Value]()

    def shared(node: Node, inputs: list[Value]) -> Value:
        if (key := (node.op, *(value.index for value in inputs))) not in known:
            known[key] = builder.node(node.op, *inputs)
        return known[key]

    ends = [builder.flatten(builder.insert(net, builder.input, shared)[-1]) for net in nets]
    maxima = [builder.maximum(end, end.positions()[:, None]) for end in ends[:cutting]]
    with builder.named(nets[-1].nodes[-1].name):
        outputs = builder.add(builder.concat(ends), *(builder.scale(own, 0.0) for own in maxima))
    return builder.build(outputs, decision="none")


def _survey(regions: RegionArrays, winner: int, budget: Budget) -> tuple[np.ndarray, ...]:
    """Which regions the score wins whole, those of which it wins a part, and the cuts to those."""

    def survey(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        owners, cuts = cuts_to_class(cells, scores_on(regions, batch, cells), winner)
        is_whole, is_cut = np.zeros(len(cells), bool), cuts.any((1, 2))
        is_whole[owners[~is_cut]] = True
        return is_whole, owners[is_cut] + batch.start, cuts[is_cut]

    is_whole, owners, cuts = zip(*regions.map_batches(survey, budget))
    most = max(part.shape[1] for part in cuts)
    padded = [np.pad(part, ((0, 0), (0, most - part.shape[1]), (0, 0))) for part in cuts]
    return np.concatenate(is_whole), np.concatenate(owners), np.concatenate(padded)


def _regions(tree: CutTree, is_whole: np.ndarray, owners: np.ndarray, cuts: np.ndarray) -> CutTree:
    chosen = np.union1d(np.flatnonzero(is_whole), owners)
    all_cuts = np.zeros((len(chosen), *cuts.shape[1:]))
    all_cuts[np.searchsorted(chosen, owners)] = cuts
    return CutTree(tree.planes, tree.spans, tree.leaves[chosen], tree.maps[chosen]).cut_further(
        all_cuts
    )


def _whole_cells(
    tree: CutTree, is_whole: np.ndarray, owners: np.ndarray, cuts: np.ndarray
) -> CutTree:
    """A subtree whose regions are all won becomes one cell."""
    roots = tree.merged(np.where(is_whole, 0, -1))[0].leaves
    leaves = np.concatenate([roots, tree.leaves[owners]])
    cuts = np.concatenate([np.zeros((len(roots), *cuts.shape[1:])), cuts])
    order, maps = np.argsort(leaves), np.empty((len(leaves), 0, tree.dimension + 1))
    return CutTree(tree.planes, tree.spans, leaves[order], maps).cut_further(cuts[order])

"""The part of a domain where one score wins, as a tree of cuts."""

import dataclasses
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.builder import Builder
from unrectify.graph.network import Network
from unrectify.regions.arrays import RegionArrays
from unrectify.regions.comparisons import scores_on
from unrectify.regions.geometry.cells import Cells
from unrectify.regions.geometry.classes import cuts_to_class
from unrectify.regions.geometry.tree import CutTree
from unrectify.regions.partitioning import partition
from unrectify.shapes.targets import Contest
from unrectify.support.budget import Budget


def winning_cells(contest: Contest, domain: Domain, budget: Budget, **options: Any) -> CutTree:
    """Large cells without maps. The ``options`` are those of ``partition``."""
    regions = partition(contest.scores, domain, seconds=budget, **options)
    labels, owners, cuts = _survey(regions, contest.winner, budget)
    whole, _ = regions.tree.merged(labels)
    leaves = np.concatenate([whole.leaves, regions.tree.leaves[owners]])
    cuts = np.concatenate([np.zeros((len(whole.leaves), *cuts.shape[1:])), cuts])
    order, maps = np.argsort(leaves), np.empty((len(leaves), 0, domain.dimension + 1))
    return dataclasses.replace(whole, leaves=leaves[order], maps=maps).cut_further(cuts[order])


def winning_regions(
    contest: Contest, net: Network, domain: Domain, budget: Budget, **options: Any
) -> CutTree:
    """Parts of the regions of a piecewise-linear ``net``, with its maps."""
    regions = partition(_beside(contest.scores, net), domain, seconds=budget, **options)
    labels, owners, cuts = _survey(regions, contest.winner, budget)
    chosen = np.union1d(np.flatnonzero(labels == 0), owners)
    all_cuts = np.zeros((len(chosen), *cuts.shape[1:]))
    all_cuts[np.searchsorted(chosen, owners)] = cuts
    maps = regions.tree.maps[chosen, contest.scores.output_size :]
    tree = dataclasses.replace(regions.tree, leaves=regions.tree.leaves[chosen], maps=maps)
    return tree.cut_further(all_cuts)


def _beside(scores: Network, net: Network) -> Network:
    """The scores, followed by the outputs. Nodes with the same operation and inputs are shared."""
    builder, known = Builder(net.input_shape), dict[Any, Any]()

    def shared(node: Any, inputs: list[Any]) -> Any:
        if (key := (node.op, *(value.index for value in inputs))) not in known:
            known[key] = builder.node(node.op, *inputs)
        return known[key]

    ends = [builder.insert(own, builder.input, shared)[-1] for own in (scores, net)]
    return dataclasses.replace(builder.build(*ends), decision=scores.decision)


def _survey(regions: RegionArrays, winner: int, budget: Budget) -> tuple[np.ndarray, ...]:
    """Labels that are 0 where the score wins all of a region, and otherwise -1.

    Also the regions of which it wins a part, and the cuts that leave those parts.
    """

    def survey(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        owners, cuts = cuts_to_class(cells, scores_on(regions, batch, cells), winner)
        labels, is_cut = np.full(len(cells), -1), cuts.any((1, 2))
        labels[owners[~is_cut]] = 0
        return labels, owners[is_cut] + batch.start, cuts[is_cut]

    labels, owners, cuts = zip(*regions.map_batches(survey, budget))
    most = max(part.shape[1] for part in cuts)
    padded = [np.pad(part, ((0, 0), (0, most - part.shape[1]), (0, 0))) for part in cuts]
    return np.concatenate(labels), np.concatenate(owners), np.concatenate(padded)

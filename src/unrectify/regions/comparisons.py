"""Comparing outputs on the regions: the tolerances for that, and the classes that it gives."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unrectify.graph.decisions.decision import required
from unrectify.propagation.zeros import NEARLY_EQUAL, evaluate_with_errors
from unrectify.regions.arrays import RegionArrays
from unrectify.regions.geometry import classes
from unrectify.regions.geometry.cells import Cells
from unrectify.support.errors import DomainError
from unrectify.support.torch_modes import in_plain_torch

# A false tie between outputs can move a whole region, and a missed one only a sliver.
_COMPARISON_SHARE = 1 / 16


@in_plain_torch
def tolerances_on(
    regions: RegionArrays, batch: slice, cells: Cells, contested: Callable[..., np.ndarray]
) -> np.ndarray:
    """Each output's tolerance for comparisons, on each region of a batch.

    An output can be far smaller on one region than its tolerance on the whole domain. It then
    gets the region's own, if ``contested(cells, maps, tolerances)`` says that it matters there.
    """
    maps = regions.tree.maps[batch]
    sizes = np.abs(maps).sum(2)
    tolerances = np.where(sizes > 0, regions.tolerances, 0.0)
    is_coarse = tolerances > NEARLY_EQUAL * sizes
    if not is_coarse.any():
        return _COMPARISON_SHARE * tolerances
    (chosen,) = np.nonzero((is_coarse & contested(cells, maps, tolerances)).any(1))
    corners = cells.points[np.stack([cells.starts[chosen], cells.starts[chosen + 1] - 1])]
    places = (corners + cells.centres[chosen]) / 2
    for start in range(0, len(chosen), step := regions.network.batch_size // 2):
        unit = np.concatenate(places[:, start : start + step])
        found = evaluate_with_errors(regions.network, *regions.inputs_at(unit)).tolerances
        own, part = found.unflatten(0, (2, -1)).amax(0).numpy(), chosen[start : start + step]
        tolerances[part] = np.where(is_coarse[part], own, tolerances[part])
    return _COMPARISON_SHARE * tolerances


def scores_on(regions: RegionArrays, batch: slice, cells: Cells) -> classes.Scores:
    decision = required(regions.network.decision, "class shares or decision boundary")
    contested = functools.partial(classes.contested_outputs, decision=decision)
    tolerances = tolerances_on(regions, batch, cells, contested)
    return classes.Scores.of(decision, regions.tree.maps[batch], tolerances)


def class_pieces(regions: RegionArrays, batch: slice, cells: Cells) -> classes.Pieces:
    """The ``cells`` of a ``batch`` of the ``regions``, split by class."""
    return classes.class_pieces(cells, scores_on(regions, batch, cells))


def class_shares(regions: RegionArrays) -> np.ndarray:
    """For each class of the network's decision, the share of the domain where it is chosen."""
    count = required(regions.network.decision, "class shares").count

    def survey(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Each region's class, or -1 if it has several. Also the classes' volumes in those."""
        scores = scores_on(regions, batch, cells)
        contends = scores.contenders(cells)
        is_mixed = contends.sum(1) > 1
        sole = np.where(is_mixed, -1, scores.classes[contends.argmax(1)])
        if not is_mixed.any():
            return sole, np.zeros(count)
        pieces = classes.class_pieces(cells, scores, contends & is_mixed[:, None])
        return sole, np.bincount(pieces.labels, pieces.cells.volumes, count)

    soles, in_mixed = zip(*regions.map_batches(survey))
    # Volumes are slow to find, so whole subtrees of one class are measured as one cell.
    tree, labels = regions.tree.merged(np.concatenate(soles))
    in_merged = replace(regions, tree=tree).map_batches(
        lambda batch, cells: np.bincount(labels[batch], cells.volumes, count)
    )
    return np.sum([*in_mixed, *in_merged], axis=0) / regions.domain.first_cell.volume


def decision_boundary(regions: RegionArrays) -> np.ndarray:
    """Where the class changes: segments (n, 2, 2) in a plane, points (n, 1) on a line."""
    domain = regions.domain
    if domain.dimension > 2:
        raise DomainError(
            "The decision boundary is drawn in one or two dimensions. Fix more axes, or use "
            "class_shares."
        )

    def ties(batch: slice, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        scores = scores_on(regions, batch, cells)
        return classes.tied_facets(classes.class_pieces(cells, scores), scores, domain.first_cell)

    labels, ends = map(np.concatenate, zip(*regions.map_batches(ties)))
    ends = domain.from_unit(ends[classes.facets_between_classes(labels, ends.mean(1))])
    return ends if domain.dimension == 2 else np.sort(ends[:, 0], axis=0)

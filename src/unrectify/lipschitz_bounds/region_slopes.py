"""The Lipschitz constant of each region of a partition."""

import dataclasses

import numpy as np

from unrectify.graph.arrays import as_tensor
from unrectify.graph.subgraphs import level_function
from unrectify.lipschitz_bounds.metric import Metric, checked_norm
from unrectify.propagation.patterns import push_forms
from unrectify.regions.partition import Partition
from unrectify.support.sizes import CACHE_VALUES, batch_length
from unrectify.support.torch_modes import in_plain_torch


@in_plain_torch
def region_constants(regions: Partition, level: int | None = None, norm: float = 2) -> np.ndarray:
    """The Lipschitz constant on each of the ``regions``, in the ``norm`` 2 or ``math.inf``.

    It is that of the output or, given a ``level``, of that level's function.
    """
    metric, domain = Metric(regions.domain, checked_norm(norm)), regions.domain
    if level is None:
        slopes = (regions.tree.maps[b, :, :-1] / domain.half for b in regions.tree.batches())
        return np.concatenate([metric.norms(batch) for batch in slopes])
    upto = dataclasses.replace(regions, network=level_function(regions.network, level))
    centres, forms, result = domain.to_unit(regions.centres), as_tensor(domain.unit_forms()), []
    widest = max(node.size for node in upto.network.nodes)
    step = batch_length(widest * (domain.dimension + 1), CACHE_VALUES)
    for start in range(0, len(centres), step):
        part = centres[start : start + step]
        maps = push_forms(upto.network, forms.expand(len(part), -1, -1), upto.states_at(part))
        result.append(metric.norms(maps[:, :-1].mT.numpy() / domain.half))
    return np.concatenate(result)

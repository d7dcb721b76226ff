"""The largest norm in an interval that holds every Jacobian."""

import numpy as np
import torch

from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.groups.composites import VectorNorm
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.propagation.intervals import input_ranges
from unrectify.propagation.jacobians import UnitSlopes, has_interval_jacobian, interval_jacobian
from unrectify.support.budget import OPERATIONS_A_SECOND, Budget
from unrectify.support.sizes import CACHE_VALUES, batch_length

_MAX_WORK = 2e9  # Multiply-adds, for one row of every output or one column of every input.
# An ℓ2 norm takes three decompositions. Each is as slow as 16·m·n·min(m, n) operations.
_NORM_WORK = 3 * 16


def _network(task: Task) -> Network:
    """Where a norm stays away from 0, the slopes of its parts say more than its constant."""
    has_norms = any(isinstance(node.op, VectorNorm) for node in task.net.nodes)
    return task.given if has_norms and task.domain else task.net


def has_jacobian(task: Task) -> bool:
    net = _network(task)
    return net.output_size * net.cost <= _MAX_WORK and has_interval_jacobian(net)


def jacobian(task: Task, budget: Budget) -> Bound:
    net, parts = _network(task), []
    units = task.units if net is task.net else UnitSlopes(net, input_ranges(net, task.domain))
    if task.norm == 2:
        sides = net.output_size, task.witnesses.size
        budget = budget.shifted(-_NORM_WORK * max(sides) * min(sides) ** 2 / OPERATIONS_A_SECOND)
    length = batch_length(max(node.size for node in net.nodes), CACHE_VALUES)
    chunks = torch.arange(net.output_size).split(length)
    for done, outputs in enumerate(chunks):
        # A part of the rows proves nothing, so give up once a chunk takes twice its share.
        share = budget.share(2 / (len(chunks) - done))
        parts.append(interval_jacobian(net, units.slopes, outputs, share))
    middle, radius = (torch.cat(side).numpy() for side in zip(*parts))
    if not (np.isfinite(middle).all() and np.isfinite(radius).all()):
        return Bound()
    middle, radius = task.metric.on_coordinates(middle, radius)
    bound = task.metric.proven_norms(middle[None], radius[None])[0]
    return Bound(float(bound), "interval Jacobian")

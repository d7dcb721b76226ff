"""The largest norm in an interval that holds every Jacobian."""

import numpy as np
import torch

from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.propagation.jacobians import has_interval_jacobian, interval_jacobian
from unrectify.support.budget import OPERATIONS_A_SECOND, Budget
from unrectify.support.sizes import CACHE_VALUES, batch_length

_MAX_WORK = 2e9  # Multiply-adds, for one row of every output or one column of every input.
# An ℓ2 norm takes three decompositions. Each is as slow as 16·m·n·min(m, n) operations.
_NORM_WORK = 3 * 16


def has_jacobian(task: Task) -> bool:
    return task.net.output_size * task.net.cost <= _MAX_WORK and has_interval_jacobian(task.net)


def jacobian(task: Task, budget: Budget) -> Bound:
    net, parts = task.net, []
    if task.norm == 2:
        sides = net.output_size, task.witnesses.size
        budget = budget.shifted(-_NORM_WORK * max(sides) * min(sides) ** 2 / OPERATIONS_A_SECOND)
    length = batch_length(max(node.size for node in net.nodes), CACHE_VALUES)
    chunks = torch.arange(net.output_size).split(length)
    for done, outputs in enumerate(chunks):
        # A part of the rows proves nothing, so give up once a chunk takes twice its share.
        share = budget.share(2 / (len(chunks) - done))
        parts.append(interval_jacobian(net, task.units.slopes, outputs, share))
    middle, radius = (torch.cat(side).numpy() for side in zip(*parts))
    if not (np.isfinite(middle).all() and np.isfinite(radius).all()):
        return Bound()
    middle, radius = task.metric.on_coordinates(middle, radius)
    bound = task.metric.proven_norms(middle[None], radius[None])[0]
    return Bound(float(bound), "interval Jacobian")

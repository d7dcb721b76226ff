"""The ellipsoid bound, as a method."""

from unrectify.lipschitz_bounds.ellipsoid.blocks import ellipsoid_bound
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.support.budget import Budget


def ellipsoid(task: Task, budget: Budget) -> Bound:
    found = ellipsoid_bound(task.net, task.domain, Ends(task.norm, task.norm), budget, task.arcs)
    task.tuned = found.tuned
    return Bound(found.value, found.method)

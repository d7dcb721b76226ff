"""The ellipsoid bound, as a method."""

from unrectify.lipschitz_bounds.ellipsoid.blocks import bound_on_restated
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.support.budget import Budget


def ellipsoid(task: Task, budget: Budget) -> Bound:
    found = bound_on_restated(task.restated, task.domain, Ends(task.norm, task.norm), budget)
    task.tuned = found.tuned
    if not found.is_finished:
        task.cut_short["ellipsoid"] = found.seconds_needed
    return Bound(found.value, found.method)

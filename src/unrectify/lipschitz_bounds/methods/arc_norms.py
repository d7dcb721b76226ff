"""The cheapest bound: norms multiply along arcs, and add where arcs meet."""

from unrectify.lipschitz_bounds.arcs import times
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.support.budget import Budget


def arc_norms(task: Task, _: Budget) -> Bound:
    in_l2 = task.arcs.along_arcs()[len(task.arcs.net.nodes) - 1]
    return Bound(times(task.length, in_l2), "norms along arcs")

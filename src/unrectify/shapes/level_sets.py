"""The public ways to find a level set and a decision boundary."""

import dataclasses
import math
import numbers
from concurrent.futures import Executor

from unrectify.domains.domain import Domain, check_domain
from unrectify.graph.columns import index_of
from unrectify.graph.decisions.decision import Decision, required
from unrectify.graph.network import Network
from unrectify.graph.scores import linear_part
from unrectify.graph.selection import with_outputs
from unrectify.regions.enumeration.scheduling import MAX_MEMORY, Resources
from unrectify.regions.partitioning import Progress
from unrectify.shapes.boundary import Boundary
from unrectify.shapes.crossing import find_crossing
from unrectify.shapes.stitching import stitched
from unrectify.support.budget import Budget
from unrectify.support.errors import DomainError, ModelError, UnrectifyError
from unrectify.support.spelling import either, option
from unrectify.support.torch_modes import in_plain_torch


@in_plain_torch
def level_set(
    net: Network,
    domain: Domain,
    output: int | str = 0,
    level: float = 0.0,
    workers: int | None = None,
    executor: Executor | None = None,
    *,
    device: str = "cpu",
    max_memory: float = MAX_MEMORY,
    seconds: float | Budget = math.inf,
    progress: Progress = None,
) -> Boundary:
    """The exact curve or surface in ``domain`` where an ``output`` of ``net`` crosses a ``level``.

    It parts the inputs where the output is above the level from the rest. So a region where the
    output equals the level counts as below it, and a place where it only touches the level is left
    out. ``workers``, ``executor``, ``device``, ``max_memory``, ``seconds`` and ``progress`` are as
    in ``partition``.
    """
    check_shape_domain(net, domain)
    size, output = net.output_size, index_of(output, net.output_titles, "output")
    if not (isinstance(output, numbers.Integral) and -size <= output < size):
        name = either("output", "--output")
        raise UnrectifyError(f"{name} is {output!r}. Give a whole number from 0 to {size - 1}.")
    if not (isinstance(level, numbers.Real) and abs(level) < 1e308):
        raise UnrectifyError(f"{either('level', '--level')} is {level!r}. Give a finite number.")
    decision = Decision((int(output) % size,), threshold=float(level))
    alone = with_outputs(net, decision.outputs)
    linear, _ = linear_part(dataclasses.replace(alone, decision=decision.replace(outputs=(0,))))
    if linear.decision is None:
        raise ModelError(
            f"The output activation does not pass through {level:g} at one value of its input: it "
            "never takes that value, or it is a softmax, whose level sets are curved.",
            remedy=f"Set {option('level')} inside its range, such as 0.5 after a sigmoid. After a "
            f"softmax, use {either('decision_boundary', '--boundary')}.",
        )
    resources = Resources(workers, executor, device, max_memory, Budget.of(seconds), progress)
    return _boundary(net, linear, domain, decision, True, resources)


@in_plain_torch
def decision_boundary(
    net: Network,
    domain: Domain,
    workers: int | None = None,
    executor: Executor | None = None,
    *,
    device: str = "cpu",
    max_memory: float = MAX_MEMORY,
    seconds: float | Budget = math.inf,
    progress: Progress = None,
) -> Boundary:
    """The exact curve or surface in ``domain`` where the class of ``net`` changes.

    ``workers``, ``executor``, ``device``, ``max_memory``, ``seconds`` and ``progress`` are as in
    ``partition``.
    """
    check_shape_domain(net, domain)
    decision, (linear, _) = required(net.decision, "decision boundary"), linear_part(net)
    if linear.decision is None:
        raise ModelError(
            f"The decision, {decision.rule_with(net.output_names)}, cannot be stated on the values "
            "that enter the output activation, so its boundary is curved or lies nowhere.",
            remedy=f"Set another rule with {option('decision')}.",
        )
    resources = Resources(workers, executor, device, max_memory, Budget.of(seconds), progress)
    return _boundary(net, linear, domain, decision, False, resources)


def check_shape_domain(net: Network, domain: Domain) -> None:
    check_domain(net, domain)
    if domain.dimension not in (2, 3):
        a_slice = either("a Slice", "--through with three or four samples")
        raise DomainError(
            f"The domain is {domain.dimension}-dimensional. A curve needs two dimensions, and a "
            "surface three.",
            remedy=f"Use {a_slice}, or a box where lower equals upper on all other axes.",
        )


def _boundary(
    net: Network,
    linear: Network,
    domain: Domain,
    decision: Decision,
    is_level: bool,
    resources: Resources,
) -> Boundary:
    """``decision`` is the user's rule, and ``linear`` has it restated on its own outputs."""
    mesh, slack = stitched(find_crossing(linear, domain, resources), resources.budget)
    notes = decision.notes
    if slack > 1:
        notes += (
            f"Some details are as small as rounding. Those within {slack:,.0f} times the usual "
            "tolerance were merged, which closes the mesh.",
        )
    if not len(mesh.faces):
        what = "The output does not cross the level" if is_level else "The class does not change"
        notes += (f"{what} inside the domain.",)
    sides = decision.precedence[mesh.sides]
    found = Boundary(net, domain, mesh.points, mesh.faces, sides, decision, is_level, notes)
    return found.facing_outwards()

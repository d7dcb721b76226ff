"""A property's verdict beside other work, with its violating share where that is cheap."""

from contextlib import suppress
from typing import Any

from unrectify.domains.properties import Property
from unrectify.graph.network import Network
from unrectify.graph.structure import is_piecewise_linear
from unrectify.regions.partition import Partition
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.summary import Status, Summary
from unrectify.verification.shares import share_on, violating_share
from unrectify.verification.verdicts import Verdict
from unrectify.workflows.verifying import verify

_SHARE_OF_TIME = 0.25  # For the regions that a violating share needs.


def answer(
    net: Network, prop: Property, budget: Budget, regions: Partition | None = None, **options: Any
) -> tuple[Verdict, Summary]:
    """The verdict and its summary.

    ``regions`` may be those of any domain. The ``options`` are ``workers`` and ``executor``.
    """
    verdict = verify(net, prop, seconds=budget, **options)
    share, summary = 0.0 if verdict.holds else None, verdict.summary()
    if verdict.holds is False:
        with suppress(BudgetSpentError):
            if regions and _suffice(regions, net, prop):
                share = share_on(regions, prop.unsafe)
            else:
                share = violating_share(net, prop.cases, budget.share(_SHARE_OF_TIME), **options)
    if share is not None:
        summary.add("violating_share", "Share that violates it", share, Status.EXACT)
    return verdict, summary


def _suffice(regions: Partition, net: Network, prop: Property) -> bool:
    """Whether they are the regions of the property's box, and map it to all that it speaks of."""
    case, *others = prop.cases
    is_plain = not case.trends and all(clause.inputs is None for clause in case.unsafe)
    return not others and regions.domain is case.domain and is_plain and is_piecewise_linear(net)

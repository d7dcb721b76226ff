"""``verify``: the search for a verdict, and the replay of its counterexample."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Executor

from unrectify.domains.properties import Property
from unrectify.formats.replay import Replay
from unrectify.graph.network import Network
from unrectify.search.driver import MAX_MEMORY, Progress, Resources
from unrectify.support.budget import Budget
from unrectify.support.torch_modes import in_plain_torch
from unrectify.verification.verdicts import Verdict, check_decidable, decide


@in_plain_torch
def verify(
    net: Network,
    prop: Property,
    *,
    seconds: float | Budget = 60,
    workers: int | None = None,
    executor: Executor | None = None,
    max_memory: float = MAX_MEMORY,
    progress: Callable[[Progress], None] | None = None,
) -> Verdict:
    """Prove that ``net`` meets ``prop``, or find a counterexample, or give up after ``seconds``.

    The search runs on ``workers`` threads or on an ``executor``, and keeps its open cells within
    ``max_memory`` bytes. ``progress`` is called with the numbers of bounded and of open cells.
    """
    check_decidable(net, prop)
    resources, replay = Resources(workers, executor, max_memory, progress), Replay(net)
    verdict = decide(net.to("cpu"), prop, Budget.of(seconds), resources, replay)
    if replay.refusal:
        note = f"The counterexample was not replayed. {replay.refusal}"
        return dataclasses.replace(verdict, notes=(*verdict.notes, note))
    return verdict

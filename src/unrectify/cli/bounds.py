"""``unrectify lipschitz`` and ``stability``."""

import math
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import NO_DOMAIN, DomainOptions
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import NO_SEARCH, Outputs, SearchOptions, Seconds
from unrectify.cli.output import working


def lipschitz(
    given: Inputs,
    *,
    norm: Literal["2", "inf"] = "2",
    outputs: Outputs = None,
    seconds: Seconds = 10,
    where: DomainOptions = NO_DOMAIN,
    search: SearchOptions = NO_SEARCH,
) -> None:
    """Bound the Lipschitz constant from below and above, globally or on a domain.

    From --vnnlib it takes only the box. It does not decide the property.

    Args:
        norm: The norm of inputs and outputs.
    """
    given = given.choosing(outputs)
    choice = where.choose(given.net, given.samples)
    with search.opened() as settings, working("Bounding") as progress:
        order, domain = 2 if norm == "2" else math.inf, choice.domain if choice else None
        bracket = ur.lipschitz(
            given.net, domain, order, None, seconds, progress=progress, **settings
        )
    summary = bracket.summary()
    summary.notes += where.box_only_notes(choice)
    given.present(summary)


def stability(
    given: Inputs,
    *,
    stabilize: Path | None = None,
    norm: Literal["spectral", "frobenius"] = "spectral",
    keep_decisions: Annotated[bool, Parameter(negative="--no-keep-decisions")] = True,
    seconds: Seconds = 30,
) -> None:
    """Check the stability conditions level by level, and rescale weights to meet them.

    Args:
        stabilize: Write a rescaled network to this ONNX file.
        norm: The norm of the weights whose sum at each level is scaled down to 1.
        keep_decisions: Shrink biases and thresholds along, so that no class changes.
    """
    net, values = given.net, given.values
    given.check_outputs(stabilize=stabilize)
    rescaled = None
    with working("Measuring norms"):
        summary = ur.stability(net, values, seconds).summary()
        if stabilize:
            result = ur.stabilize(net, values, given.targets, norm, keep_decisions=keep_decisions)
            ur.save(result, stabilize)
            rescaled = result.summary()
            rescaled.add("saved", "Saved", str(stabilize))
    given.present(summary, stabilized=rescaled)

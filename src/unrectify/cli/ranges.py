"""``unrectify range``."""

import dataclasses
import functools

import unrectify as ur
from unrectify.cli.domain_options import HOW_TO_NAME, NO_DOMAIN, DomainOptions
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import NO_SEARCH, Outputs, SearchOptions, Seconds
from unrectify.cli.output import working

_NUMBERS_SHOWN = 100  # In the inputs that come nearest to one end of each output.


def range_(
    given: Inputs,
    *,
    outputs: Outputs = None,
    seconds: Seconds = 60,
    where: DomainOptions = NO_DOMAIN,
    search: SearchOptions = NO_SEARCH,
) -> None:
    """Prove how low and how high each output gets on a domain, and find where.

    From --vnnlib it takes only the box. It does not decide the property.
    """
    import numpy as np

    given = given.choosing(outputs)
    if (choice := where.choose(given.net, given.samples)) is None:
        raise ur.DomainError("This command needs a domain.", remedy=HOW_TO_NAME)
    with search.opened() as settings, working("Bounding the outputs") as progress:
        found = ur.output_range(
            given.net, choice.domain, seconds=seconds, progress=progress, **settings
        )
    if outputs is not None:
        found = dataclasses.replace(found, outputs=np.array(given.loading.chosen))
    summary = found.summary()
    summary.notes += where.box_only_notes(choice)
    if not given.as_json and found.lower_inputs.size > _NUMBERS_SHOWN:
        summary.notes.append("--json also gives the inputs that come nearest to each end.")
    elif not given.as_json:
        titles = found.names or [f"y{output}" for output in found.outputs]
        add = functools.partial(summary.add, every_digit=True, names=found.input_names)
        for title, *points in zip(titles, found.lower_inputs, found.upper_inputs):
            for end, point in zip(("Lowest", "Highest"), points):
                add(f"{end} {title}", f"{end} {title} found at", point)
    given.present(summary)

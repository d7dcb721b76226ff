"""``unrectify census`` and ``audit``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import pick
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import NO_RESOURCES, ResourceOptions, Seconds, numbers
from unrectify.cli.output import DONE, FLAGGED, UNDECIDED, working
from unrectify.support.files import replacing

Picture = Annotated[Path | None, Parameter(alias="-o", help="Draw the curves to a .png or .svg.")]


def census(
    given: Inputs,
    *,
    diameters: Annotated[bool, Parameter(negative="--no-diameters")] = True,
    channels: bool = False,
    ids: Path | None = None,
    radius: float | None = None,
    around: str = "0",
    batch_size: int | None = None,
    out: Picture = None,
    resources: ResourceOptions = NO_RESOURCES,
) -> None:
    """Count the linear regions that the samples occupy, at each node.

    Args:
        diameters: Measure the largest distance inside a region.
        channels: Also count each channel of a convolution alone.
        ids: Write each sample's region at the last node to this CSV file.
        radius: Also count the regions and unstable units within this ℓ∞ radius of some samples.
        around: Those samples, such as 0,5,9.
        batch_size: Samples evaluated at once. It does not change the result.
    """
    given.require_samples()
    centres = pick(given.samples, numbers(around, "--around", int), "--around")
    given.check_outputs(ids=ids, picture=out)
    with resources.opened() as settings, working("Counting", "{:,} samples") as progress:
        settings |= {"diameters": diameters, "channels": channels, "batch_size": batch_size}
        result = ur.census(given.net, given.values, given.targets, progress=progress, **settings)
        nearby = None if radius is None else ur.local_complexity(given.net, centres, radius)
    summary = result.summary()
    if ids:
        lines = (f"{sample},{region}\n" for sample, region in enumerate(result.region_ids()))
        with replacing(ids) as scratch:
            scratch.write_text("sample,region\n" + "".join(lines))
        summary.add("ids", "Region of each sample", str(ids))
    if out:
        result.plot(out)
        summary.add("picture", "Picture", str(out))
    given.present(summary, local_complexity=nearby.summary() if nearby else None)


def audit(given: Inputs, *, seconds: Seconds = 20, seed: int = 0, out: Picture = None) -> int:
    """Look between the samples for spikes and collapses. Exit with 1 if the network is flagged.

    Exit with 3 if there were too few samples, or too little time, to tell.

    Args:
        seed: Sets the order in which samples are examined.
    """
    given.require_samples()
    given.check_outputs(picture=out)
    with working("Auditing"):
        result = ur.audit(given.net, given.values, given.targets, seconds=seconds, seed=abs(seed))
    summary = result.summary()
    if out:
        result.plot(out)
        summary.add("picture", "Picture", str(out))
    given.present(summary)
    return FLAGGED if result.flagged else UNDECIDED if result.inconclusive else DONE

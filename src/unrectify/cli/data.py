"""``unrectify census`` and ``audit``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unrectify.cli.domain_options import pick
from unrectify.cli.files import Files
from unrectify.cli.options import (
    NO_DATA,
    NO_MODEL_OPTIONS,
    NO_RESOURCES,
    DataOptions,
    Json,
    Model,
    ModelOptions,
    ResourceOptions,
    Seconds,
    numbers,
)
from unrectify.cli.output import present, working
from unrectify.cli.status import DONE, FLAGGED

Picture = Annotated[
    Path | None, Parameter(alias="-o", help="Draw the curves to this .png or .svg.")
]


def census(
    model: Model,
    /,
    *,
    diameters: Annotated[bool, Parameter(negative="--no-diameters")] = True,
    channels: bool = False,
    ids: Path | None = None,
    radius: float | None = None,
    around: str = "0",
    batch_size: int | None = None,
    out: Picture = None,
    as_json: Json = False,
    loading: ModelOptions = NO_MODEL_OPTIONS,
    data: DataOptions = NO_DATA,
    resources: ResourceOptions = NO_RESOURCES,
) -> None:
    """Count how each node divides the samples.

    Parameters
    ----------
    diameters
        Measure the largest distance inside a region.
    channels
        Also count each channel of a convolution alone.
    ids
        Write each sample's region at the last node to this CSV file.
    radius
        Also count the regions and switches within this ℓ∞ radius of some samples.
    around
        Those samples, such as 0,5,9.
    batch_size
        Samples evaluated at once. It does not change the result.
    """
    from unrectify.empirical.census.counting import census as take_census
    from unrectify.empirical.complexity import local_complexity
    from unrectify.support.files import replacing

    net = loading.load(model)
    samples = data.require(net)
    centres = pick(samples, numbers(around, "--around", int), "--around")
    Files(model, data).check_outputs({"--ids": ids, "the picture": out})
    with resources.opened() as settings, working("Counting", "{:,} samples") as progress:
        settings |= {"diameters": diameters, "channels": channels, "batch_size": batch_size}
        result = take_census(net, samples.values, samples.labels, progress=progress, **settings)
        nearby = None if radius is None else local_complexity(net, centres, radius).summary()
    summary = result.summary()
    if ids:
        lines = (f"{sample},{region}\n" for sample, region in enumerate(result.region_ids()))
        with replacing(ids) as scratch:
            scratch.write_text("sample,region\n" + "".join(lines))
        summary.add("ids", "Region of each sample", str(ids))
    if out:
        result.plot(out)
        summary.add("picture", "Picture", str(out))
    present(summary, as_json, net, samples, local_complexity=nearby)


def audit(
    model: Model,
    /,
    *,
    seconds: Seconds = 20,
    seed: int = 0,
    out: Picture = None,
    as_json: Json = False,
    loading: ModelOptions = NO_MODEL_OPTIONS,
    data: DataOptions = NO_DATA,
) -> int:
    """Look between the samples for spikes and collapses. The exit status is 1 if it flags.

    Parameters
    ----------
    seed
        Sets the order in which samples are covered.
    """
    from unrectify.empirical.audit.auditing import audit as run_audit

    net = loading.load(model)
    samples = data.require(net)
    Files(model, data).check_outputs({"the picture": out})
    with working("Auditing"):
        result = run_audit(net, samples.values, samples.labels, seconds=seconds, seed=abs(seed))
    summary = result.summary()
    if out:
        result.plot(out)
        summary.add("picture", "Picture", str(out))
    present(summary, as_json, net, samples)
    return FLAGGED if result.flagged else DONE

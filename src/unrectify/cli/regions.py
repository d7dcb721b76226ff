"""``unrectify regions``."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import NO_DOMAIN, Choice, DomainOptions
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import NO_RESOURCES, UNLIMITED, Outputs, ResourceOptions, memory_bytes
from unrectify.cli.output import DONE, status_of, working
from unrectify.cli.picture_options import USUAL_PICTURE, PictureOptions, marked_samples
from unrectify.support import clock
from unrectify.support.budget import Budget
from unrectify.support.errors import DomainError, LimitError, UnrectifyError

if TYPE_CHECKING:
    from unrectify.domains.domain import Domain
    from unrectify.support.summary import Summary

_LONG_SECONDS = 4  # After a search has taken so long, the progress line gives a forecast.
_SAMPLED_SECONDS, _VERDICT_SECONDS = 20, 60
_INSET_REGIONS = 20_000
_STORED_GB = 8
_OF_REGIONS = ("colour", "output")  # These mean nothing in the picture of a preimage.


def regions(
    given: Inputs,
    *,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    outputs: Outputs = None,
    save: Path | None = None,
    export: Path | None = None,
    class_: Annotated[str | None, Parameter(name="--class")] = None,
    count: bool = False,
    stream: Path | None = None,
    sampled: bool = False,
    resolution: int | None = None,
    seconds: float | None = None,
    fit: int | None = None,
    max_regions: float | None = None,
    max_memory: float | None = None,
    drawing: PictureOptions = USUAL_PICTURE,
    where: DomainOptions = NO_DOMAIN,
    resources: ResourceOptions = NO_RESOURCES,
) -> int:
    """Find the linear regions on a domain, draw them, and decide a .vnnlib property.

    A property is decided on its whole box, at any zoom. The exit status is 0 if it holds, 1 if it
    is violated, and 3 if a minute does not decide it.

    Args:
        out: The picture, .png or .svg. In one or two dimensions the default is regions.png.
        save: Store the partition in this .npz file.
        export: Write a row for each region to a .csv or .parquet file, or the piecewise-affine
            table to a .mat or .json file.
        class_: Find only the inputs that give this class, by its name or number.
        count: Only count the regions, in bounded memory.
        stream: Write the regions to this new or empty folder as they are found, in bounded memory.
        sampled: Draw the whole domain from samples, however many regions it has. The decision
            boundary and the regions of the centre are exact if time allows.
        resolution: Sample until points along the boundary are the domain's width over this number
            apart. It implies --sampled. The default is 1024.
        seconds: The most time for --sampled. The default is 20.
        fit: Shrink the domain until it holds at most about this many regions.
        max_regions: Refuse more regions than this. The default is 1e7, or 1e9 with --count or
            --stream.
        max_memory: Refuse a partition larger than this many GB. The default is 8.
    """
    from unrectify.verification.verdicts import check_decidable
    from unrectify.workflows.property_answer import answer

    sampled = sampled or resolution is not None
    if seconds is not None and not sampled:
        raise UnrectifyError("--seconds is the time for --sampled. Give both, or neither.")
    if count + bool(stream) + max(sampled + bool(save), bool(out)) > 1:
        raise UnrectifyError(
            "--count, --stream, --sampled and --save exclude one another, and the first two draw "
            "no picture. Give one."
        )
    if (export or class_ is not None) and (count or stream or sampled):
        raise UnrectifyError(
            "--export and --class need the regions at hand. Leave out --count, --stream and "
            "--sampled."
        )
    if save and class_ is not None:
        raise UnrectifyError("--save stores a whole partition. With --class, use --export.")
    limits = _limits(max_regions, max_memory)
    given = given.choosing(outputs)
    net = given.net
    whole, marked, prop = where.choose(net, given.samples) or _default(given)
    if prop:
        check_decidable(net, prop)
    if not (count or stream) and (sampled or whole.dimension <= 2):
        out = out or Path("regions.png")
    picture = drawing.checked(given, whole) | {"path": out} if out else None
    given.check_outputs(where, picture=out, save=save, stream=stream, export=export)
    domain = whole if fit is None else ur.fit_domain(net, whole, fit, device=resources.device)
    zoom = where.zoom * (1.0 if domain is whole else _width(domain) / _width(whole))
    if picture:
        picture |= marked_samples(given, domain, marked)
    found = decided = verdict = None
    with resources.opened() as settings:
        settings |= limits
        with (
            working("Sampling" if sampled else "Finding regions") as progress,
            _refusals_after(zoom),
        ):
            tell = _forecast(net, domain, resources.device, progress)
            watched: dict[str, Any] = settings | {"progress": tell}
            if count or stream:
                summary = _unstored(net, domain, stream, watched)
            elif sampled and picture:
                summary = _sampled(net, domain, picture, resolution, seconds, resources)
            elif class_ is not None:
                inputs = ur.preimage(net, domain, class_, maps=bool(export), **watched)
                summary = inputs.summary()
                if picture:
                    inputs.plot(**{k: v for k, v in picture.items() if k not in _OF_REGIONS})
            else:
                found = ur.partition(net, domain, **watched)
                summary = _stored(found, picture, save, zoom)
        if export:
            with working("Writing the table"):
                (inputs if found is None else found).export(export)
            summary.add("exported", "Table", str(export))
        if prop:
            with working("Deciding the property"):
                where_to_run = {key: settings.get(key) for key in ("workers", "executor")}
                decided, verdict = answer(
                    net, prop, Budget.of(_VERDICT_SECONDS), found, **where_to_run
                )
    if picture:
        summary.add("picture", "Picture", str(picture["path"]))
    if fit is not None or zoom != 1:
        summary.add("zoom", "Zoom", zoom)
    if where.vnnlib and not prop:
        summary.notes.append(f"{where.vnnlib} has no condition on the outputs: it is only a box.")
    given.present(summary, property=verdict)
    return status_of(decided.holds) if decided else DONE


def _width(domain: "Domain") -> float:
    if isinstance(domain, ur.Polytope):  # Its box has a margin that does not scale with it.
        return domain.volume ** (1 / domain.dimension)
    return float(domain.reach.max())


def _limits(regions: float | None, memory: float | None) -> dict[str, Any]:
    """The limits as keyword arguments. An infinite one is none."""
    if not (regions is None or regions >= 1):
        raise UnrectifyError(f"--max-regions is {regions:g}. Allow at least one, or inf for all.")
    limits = {"max_memory": memory_bytes(_STORED_GB if memory is None else memory)}
    return limits if regions is None else limits | {"max_regions": int(min(regions, UNLIMITED))}


@contextmanager
def _refusals_after(zoom: float) -> Iterator[None]:
    """A --zoom that a refusal names replaces the one that was given, so it must include that."""
    from unrectify.regions.estimation.sizing import shrinking

    try:
        yield
    except LimitError as error:
        if error.scale:
            error.remedy = error.remedy.replace(
                shrinking(error.scale), shrinking(error.scale, zoom)
            )
        raise


def _forecast(
    net: "ur.Network", domain: "Domain", device: str, progress: Callable[[str], None]
) -> Callable:
    """Once a run has proved long, say what to expect and what would be quicker."""
    expected = functools.cache(lambda: ur.estimate_regions(net, domain, device=device))
    start = clock.now()

    def tell(count: int) -> None:
        outlook = ""
        if clock.now() - start > _LONG_SECONDS and 2 * count < expected():
            outlook = f" of roughly {expected():.0e}; --fit N or --sampled would be quicker"
        progress(f"{count:,}{outlook}")

    return tell


def _stored(
    found: "ur.Partition", picture: dict[str, Any] | None, save: Path | None, zoom: float
) -> "Summary":
    summary = found.summary()
    if save:
        found.save(save)
        summary.add("saved", "Saved", str(save))
    if picture:
        if zoom != 1 and picture["title"] is None:
            zoomed = f"zoomed to {zoom:.3g} of the domain's width"
            picture = picture | {"title": f"{len(found):,} regions (exact), {zoomed}"}
        found.plot(**picture)
    return summary


def _default(given: Inputs) -> Choice:
    from unrectify.workflows.default_domain import default_domain

    if given.samples is None and given.net.input_size > 2:
        raise DomainError(
            f"The network has {given.net.input_size} inputs, so name a domain: --lower and "
            "--upper, --vnnlib, --origin with --u and --v, or --data with --through or --around."
        )
    domain, marked, _ = default_domain(given.net, given.values, given.labels)
    return Choice(domain, marked.tolist())


def _unstored(
    net: "ur.Network", domain: "Domain", folder: Path | None, settings: dict[str, Any]
) -> "Summary":
    from unrectify.support.summary import Status, Summary

    summary = Summary("Linear regions")
    settings = {key: value for key, value in settings.items() if key != "max_memory"}
    find = functools.partial(ur.stream_regions, folder=folder) if folder else ur.count_regions
    summary.add("domain", "Domain", repr(domain))
    summary.add("regions", "Regions", find(net, domain, **settings), Status.EXACT)
    if folder:
        summary.add("folder", "Written to", str(folder))
    return summary


def _sampled(
    net: "ur.Network",
    domain: "Domain",
    picture: dict[str, Any],
    resolution: int | None,
    seconds: float | None,
    resources: ResourceOptions,
) -> "Summary":
    from unrectify.shapes.sampling.schedule import RESOLUTION

    view = ur.sample_view(
        net,
        domain,
        resolution=RESOLUTION if resolution is None else resolution,
        seconds=_SAMPLED_SECONDS if seconds is None else seconds,
        inset_regions=_INSET_REGIONS,
        workers=resources.workers,
        device=resources.device,
    )
    view.plot(**picture)
    return view.summary()

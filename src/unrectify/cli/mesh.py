"""``unrectify mesh``."""

import math
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import unrectify as ur
from unrectify.cli.domain_options import HOW_TO_NAME, NO_DOMAIN, DomainOptions
from unrectify.cli.inputs import Inputs
from unrectify.cli.options import NO_RESOURCES, Numbers, ResourceOptions, memory_bytes, numbers
from unrectify.cli.output import working


def mesh(
    given: Inputs,
    *,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    picture: Path | None = None,
    output: Numbers = None,
    level: float | None = None,
    boundary: bool = False,
    view: Numbers = None,
    seconds: float = math.inf,
    max_memory: float = 8,
    where: DomainOptions = NO_DOMAIN,
    resources: ResourceOptions = NO_RESOURCES,
) -> None:
    """Find an exact level set or decision boundary: a curve in 2-D, or a surface in 3-D.

    A network with classes gives its decision boundary, unless --output or --level is given. Any
    other gives the level set where output 0 is 0.

    Args:
        out: Save a surface as .ply, .obj or .stl, or a curve as .svg or .csv.
        picture: Draw it to this .png, .svg or .pdf file.
        output: The output whose level set to find, by name or number. The default is 0.
        level: Its level. The default is 0.
        boundary: Insist on the decision boundary.
        view: Where a surface is seen from: an azimuth and an elevation in degrees, such as -55,25.
        seconds: Give up after this many seconds.
        max_memory: Refuse a mesh that needs more than this many GB.
    """
    from unrectify.shapes.level_sets import check_shape_domain
    from unrectify.shapes.mesh_files import mesh_format

    is_level = output is not None or level is not None
    if boundary and is_level:
        raise ur.UnrectifyError("--boundary excludes --output and --level. Give one or the other.")
    angles = numbers(view, "--view") if view else []
    if view and not (picture and len(angles) == 2):
        raise ur.UnrectifyError("--view takes an azimuth and an elevation, and needs --picture.")
    limits = {"seconds": seconds, "max_memory": memory_bytes(max_memory)}
    net = given.net
    if (choice := where.choose(net, given.samples)) is None:
        raise ur.DomainError("This command needs a domain.", remedy=HOW_TO_NAME)
    check_shape_domain(net, choice.domain)
    given.check_outputs(where, mesh=out, picture=picture)
    if out:
        mesh_format(out, choice.domain.dimension)
    with resources.opened() as settings, working("Searching", "{:,} regions crossed") as progress:
        settings |= limits | {"progress": progress}
        if boundary or (net.decision and not is_level):
            found = ur.decision_boundary(net, choice.domain, **settings)
        else:
            found = ur.level_set(net, choice.domain, output or 0, level or 0.0, **settings)
    summary = found.summary()
    summary.notes += where.box_only_notes(choice)
    if out:
        found.save(out)
        summary.add("saved", "Saved to", str(out))
    if picture:
        found.plot(picture, **dict(zip(("azimuth", "elevation"), angles)))
        summary.add("picture", "Picture", str(picture))
    given.present(summary)

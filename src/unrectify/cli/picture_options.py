"""How ``unrectify regions`` draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from unrectify.cli.inputs import Inputs
from unrectify.support.errors import UnrectifyError

if TYPE_CHECKING:
    from unrectify.domains.domain import Domain


@Parameter(name="*", group=Group("Picture", sort_key=1))
@dataclass(frozen=True)
class PictureOptions:
    colour: Annotated[Literal["class", "slope", "output"], Parameter(alias="--color")] = "class"
    "What to colour by. A network without classes is coloured by output instead."
    output: str = "0"
    "The output to colour by: its number or its name."
    cmap: str | None = None
    "One of matplotlib's colour maps, such as magma."
    no_edges: bool = False
    "Leave out the edges between regions."
    no_legend: bool = False
    "Leave out the legends and the colour bar."
    title: str | None = None
    'Another title, or "" for none.'

    def checked(self, given: Inputs, domain: "Domain") -> dict[str, Any]:
        """The arguments of a plot, checked before the work that it shows."""
        from unrectify.views.colours import colour_map
        from unrectify.views.scene import check_drawable

        if len(outputs := given.outputs(self.output, "--output") or []) != 1:
            raise UnrectifyError("--output takes one output. Give its number or its name.")
        check_drawable(domain, self.colour, outputs[0], given.net.output_size)
        colour_map(self.cmap)
        shown = {"edges": not self.no_edges, "legend": not self.no_legend}
        title = False if self.title == "" else self.title
        return shown | {
            "colour": self.colour,
            "output": outputs[0],
            "cmap": self.cmap,
            "title": title,
        }


def marked_samples(given: Inputs, domain: "Domain", spanning: Sequence[int]) -> dict[str, Any]:
    """The argument that marks the samples of --data. A domain without a frame has none."""
    from unrectify.views.marks import marks_of

    if given.samples is None or not domain.is_bounded:
        return {}
    return {"samples": marks_of(given.net, domain, given.values, given.targets, spanning)}


USUAL_PICTURE = PictureOptions()

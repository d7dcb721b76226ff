"""The ways to name a domain on the command line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from cyclopts import Group, Parameter

import unrectify as ur
from unrectify.cli.options import Numbers, numbers
from unrectify.cli.vectors import vector
from unrectify.support.errors import DataError, DomainError

if TYPE_CHECKING:
    import numpy as np

    from unrectify.domains.domain import Domain
    from unrectify.formats.samples import Samples

HOW_TO_NAME = (
    "Give --lower and --upper, --vnnlib, --polytope, --everywhere, --origin with --u, or --data "
    "with --through or --around."
)


class Choice(NamedTuple):
    """A domain, the numbers of the samples that define it, and the property that it came with."""

    domain: "Domain"
    marked: Sequence[int] = ()
    property: "ur.Property | None" = None


def pick(samples: "Samples | None", chosen: list[int], option: str) -> "np.ndarray":
    if samples is None:
        raise DataError(f"{option} picks samples. Name their file with --data.")
    if not all(0 <= index < len(samples.values) for index in chosen):
        raise DataError(f"{option} must pick from the samples 0 to {len(samples.values) - 1}.")
    return samples.values[chosen]


@Parameter(name="*", group=Group("Domain", sort_key=4))
@dataclass(frozen=True)
class DomainOptions:
    lower: Numbers = None
    "A box's lower corner: a list such as -1,0 or age=18,mass=40, one number for all, or a .npy."
    upper: Numbers = None
    "Its upper corner. An axis where the two agree is fixed."
    vnnlib: Path | None = None
    "Take the box from a .vnnlib file. verify, regions and report also decide its property."
    which: int | None = None
    "The box to take, from 0, where that file has several."
    polytope: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """Inequalities on the inputs, such as "x0 >= 0 and x0 + 2*x1 <= 1", or a file of A x ≤ b: .npz
    with A and b, or .npy or .csv with b as the last column. --lower and --upper add bounds."""
    everywhere: bool = False
    "The whole input space."
    through: str | None = None
    "Two samples for a segment, three for a plane, or four for a 3-D slice, such as 0,1,2."
    around: int | None = None
    "The sample at the centre of the domain. It needs --radius."
    towards: str | None = None
    "Aim a segment from it at one sample, or a slice at two or three. Otherwise it is a box."
    radius: float | None = None
    "The half-width of that domain: in ℓ2 for a segment or a slice, and in ℓ∞ for a box."
    origin: Numbers = None
    "The centre of the slice origin + s·u + t·v, written as --lower is."
    u: Numbers = None
    "Its first direction."
    v: Numbers = None
    "Its second direction. Without it the domain is a segment."
    w: Numbers = None
    "A third direction, which makes the slice three-dimensional."
    zoom: float = 1.0
    "Scale the domain about its centre."

    def choose(self, net: "ur.Network", samples: "Samples | None") -> Choice | None:
        from unrectify.domains.domain import check_domain

        for option, value in (("--zoom", self.zoom), ("--radius", self.radius)):
            if not (value is None or 0 < value < math.inf):
                raise DomainError(f"{option} is {value:g}. Give a positive, finite number.")
        ways = [
            (self._corners, ("lower", "upper"), ()),
            (self._property, ("vnnlib",), ("which",)),
            (self._polytope, ("polytope",), ("lower", "upper")),
            (lambda net, _: Choice(ur.Everywhere(net.input_size)), ("everywhere",), ()),
            (self._through, ("through",), ()),
            (self._around, ("around", "radius"), ("towards",)),
            (self._explicit, ("origin", "u"), ("v", "w")),
        ]
        given = {name for name, value in vars(self).items() if value is not None} - {"zoom"}
        given -= set() if self.everywhere else {"everywhere"}
        if not given and self.zoom == 1:
            return None
        for make, needed, optional in ways:
            if set(needed) <= given <= {*needed, *optional}:
                choice = make(net, samples)
                check_domain(net, choice.domain, may_be_unbounded=True)
                zoomed = choice.domain if self.zoom == 1 else choice.domain.scaled(self.zoom)
                return choice._replace(domain=zoomed)
        forms = "; ".join(" with ".join(f"--{name}" for name in needed) for _, needed, _ in ways)
        raise DomainError(f"These options make no domain. Give one of: {forms}.")

    def union_of_boxes(self) -> "ur.Property | None":
        """The property of --vnnlib, if it has several boxes and no other option is given."""
        if self.vnnlib is None or self != DomainOptions(vnnlib=self.vnnlib):
            return None
        prop = ur.load_property(str(self.vnnlib))
        return prop if len(prop.cases) > 1 and prop.cases[0].unsafe else None

    def box_only_notes(self, choice: Choice | None) -> list[str]:
        """What a command that does not decide the property of --vnnlib must say."""
        if choice is None or choice.property is None:
            return []
        return [
            f"Only the box of {self.vnnlib} was used. Its property was not decided, and the exit "
            "status says nothing about it: `unrectify verify MODEL PROPERTY` decides it."
        ]

    def _corners(self, net: "ur.Network", _: "Samples | None") -> Choice:
        lower = vector(str(self.lower), "--lower", net)
        return Choice(ur.Box(lower, vector(str(self.upper), "--upper", net)))

    def _polytope(self, net: "ur.Network", _: "Samples | None") -> Choice:
        import numpy as np

        from unrectify.formats.polytopes import read_inequalities

        parts = [read_inequalities(str(self.polytope), net)]
        for sign, text, option in ((-1, self.lower, "--lower"), (1, self.upper, "--upper")):
            if text is not None:
                ends = vector(text, option, net).ravel()
                parts.append(sign * np.column_stack([np.eye(net.input_size), ends]))
        rows = np.vstack(parts)
        return Choice(ur.Polytope(rows[:, :-1], rows[:, -1]))

    def _property(self, net: "ur.Network", _: "Samples | None") -> Choice:
        prop = ur.load_property(str(self.vnnlib), self.which)
        assert prop.declaration
        prop.declaration.check_fits(net, with_outputs=False)
        return Choice(prop.box, (), prop if prop.unsafe else None)

    def _through(self, net: "ur.Network", samples: "Samples | None") -> Choice:
        chosen = numbers(str(self.through), "--through", int)
        if len(chosen) not in (2, 3, 4):
            raise DomainError(
                "--through takes two samples for a segment, or three or four for a slice."
            )
        points = pick(samples, chosen, "--through")
        make = ur.Segment if len(chosen) == 2 else ur.Slice.through
        return Choice(make(*points), chosen)

    def _around(self, net: "ur.Network", samples: "Samples | None") -> Choice:
        import numpy as np

        assert self.around is not None and self.radius is not None
        towards = numbers(self.towards, "--towards", int) if self.towards else []
        if len(towards) > 3:
            raise DomainError(
                "--towards takes one sample for a segment, or two or three for a slice."
            )
        centre, *others = pick(samples, [self.around, *towards], "--around")
        marked = [self.around]
        if len(others) > 1:
            b, c, d = (*others, None)[:3]
            return Choice(ur.Slice.around(centre, b, c, self.radius, d=d), marked)
        if not others:
            return Choice(ur.Box(centre - self.radius, centre + self.radius), marked)
        step = self.radius * (others[0] - centre) / (np.linalg.norm(others[0] - centre) or 1)
        return Choice(ur.Segment(centre - step, centre + step), marked)

    def _explicit(self, net: "ur.Network", _: "Samples | None") -> Choice:
        origin, u = vector(str(self.origin), "--origin", net), vector(str(self.u), "--u", net)
        w = None if self.w is None else vector(self.w, "--w", net)
        if self.v is not None:
            return Choice(ur.Slice(origin, u, vector(self.v, "--v", net), w))
        if w is not None:
            raise DomainError("--w is a slice's third direction. Give the second with --v.")
        return Choice(ur.Segment(origin - u, origin + u))


NO_DOMAIN = DomainOptions()

"""The ways to state a property on the command line, without a file."""

import functools
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

import unrectify as ur
from unrectify.cli.options import are_numbers, names, numbers
from unrectify.support.errors import DomainError

if TYPE_CHECKING:
    from unrectify.domains.domain import Domain

Repeated = Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True, show_default=False)]


@Parameter(name="*", group=Group("Property, in place of a file", sort_key=1))
@dataclass(frozen=True)
class PropertyOptions:
    require: Repeated = ()
    """A linear condition that must hold on the domain, such as "y0 <= 3 and price > 2*area". Inputs
    and outputs go by name, or as x0, x1, … and y0, y1, …. All of these options may be combined."""
    keep_class: bool = False
    "The whole domain must have the class of its centre."
    label: Annotated[str | None, Parameter(name="--class", allow_leading_hyphen=True)] = None
    "The whole domain must have the class with this name or number."
    rises: Repeated = ()
    "An output that must never fall as an input grows, and that input: 0,2 or price,area."
    falls: Repeated = ()
    "The same for an output that must never rise."

    @property
    def are_given(self) -> bool:
        return self != PropertyOptions()

    def on(self, net: "ur.Network", domain: "Domain") -> "ur.Property":
        parts = [ur.Property.requires(net, domain, condition) for condition in self.require]
        if self.keep_class or self.label is not None:
            parts.append(ur.Property.keeps_class(net, domain, self.label))
        parts += [ur.Property.rises(domain, *_pair(net, text, "--rises")) for text in self.rises]
        parts += [ur.Property.falls(domain, *_pair(net, text, "--falls")) for text in self.falls]
        return functools.reduce(operator.and_, parts)


def _pair(net: "ur.Network", text: str, option: str) -> list[int]:
    from unrectify.graph.columns import index_of

    pair: list[Any] = numbers(text, option, int) if are_numbers(text) else names(text, option) or []
    if len(pair) != 2:
        raise DomainError(f"{option} is {text!r}. Give an output and an input, such as 0,2.")
    outputs = net.output_titles or [*map(net.output_name, range(net.output_size))]
    inputs = [*map(net.input_name, range(net.input_size))]
    return [index_of(pair[0], outputs, "output"), index_of(pair[1], inputs, "input")]


NO_PROPERTY = PropertyOptions()

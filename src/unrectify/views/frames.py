"""The proportions of a domain's picture, and the words on its axes."""

import numpy as np

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.graph.network import Network
from unrectify.views.wording import shortened

LONGEST_SIDE = 3  # Sides that differ by more are drawn equal: their units probably differ too.


def side_lengths(domain: Domain) -> np.ndarray:
    """The ℓ2 distance across the domain along each coordinate."""
    return 2 * np.hypot.reduce(domain.unit_forms()[:-1], axis=1, initial=0)


def aspect(domain: Domain) -> float | None:
    """A plane's height over its width, or None if it is too thin to draw in proportion."""
    width, height = side_lengths(domain)
    return height / width if max(width, height) <= LONGEST_SIDE * min(width, height) else None


def axis_names(net: Network, domain: Domain) -> list[str]:
    """The inputs that a box's coordinates are, or the letters of a slice's."""
    return [*map(shortened, domain.named_axes(net.input_names))]


def axis_labels(net: Network, domain: Domain) -> list[str]:
    """The same, with words that say what a letter means."""
    names = axis_names(net, domain)
    if isinstance(domain, AxisDomain):
        return names if net.input_names else [f"input {name}" for name in names]
    place = "segment" if domain.dimension == 1 else "slice"
    return [
        f"{name}, position on the {place} ({float(f'{length:.3g}'):,g} across in ℓ2)"
        for name, length in zip(names, side_lengths(domain))
    ]


def output_label(net: Network, output: int) -> str:
    output %= net.output_size
    return shortened(net.output_name(output)) if net.output_names else f"output {output}"

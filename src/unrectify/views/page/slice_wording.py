"""What the report's picture of a line or a plane shows, in words."""

from unrectify.graph.network import Network
from unrectify.graph.scores import tail_of
from unrectify.support.summary import Status
from unrectify.views.frames import output_label
from unrectify.views.page.slice_data import Content
from unrectify.views.wording import brief, class_heading, class_label, is_by_side

_SPOKEN = 3  # A sentence names no more classes or outputs than these.


def percentage(share: float) -> str:
    """A small part is never rounded away."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1 - 1e-12:
        return "over 99.9%"
    return f"{share:.0%}" if 0.1 <= share <= 0.9 or share > 0.999 else f"{share:.1%}"


def class_words(net: Network, number: int) -> str:
    assert net.decision
    return f"{class_heading(net.decision, net.output_size)} {class_label(net.decision, number)}"


def is_before_activation(given: Network, content: Content) -> bool:
    """Whether the values drawn are those that enter the ``given`` network's output activation."""
    return bool(tail_of(given)) and not tail_of(content.network)


def what_it_shows(given: Network, content: Content) -> str:
    """A clause on the classes' shares or, without classes, on the outputs' ranges."""
    decision = content.network.decision
    has_values = not content.shares or (decision is not None and is_by_side(decision))
    before = ", before the output activation" * (
        has_values and is_before_activation(given, content)
    )
    return (_on_classes(content) if content.shares else _on_ranges(content)) + before


def _on_ranges(content: Content) -> str:
    spans = [
        f"{output_label(content.network, output)} {_span(low, high)}"
        for output, (low, high) in zip(content.outputs[:_SPOKEN], content.ranges)
    ]
    return _listed(spans) + ("" if content.status == Status.EXACT else " at the sampled points")


def _on_classes(content: Content) -> str:
    net, is_exact = content.network, content.status == Status.EXACT
    shares = list(content.shares.items())
    if len(shares) == 1 and shares[0][1] > 1 - 1e-9:
        where = "everywhere" if is_exact else "at every sampled point"
        return f"the network gives {class_words(net, shares[0][0])} {where}"
    spoken = shares if len(shares) <= _SPOKEN + 1 else shares[:_SPOKEN]
    parts = [f"{class_words(net, number)} on {percentage(share)}" for number, share in spoken]
    parts[0] += f" of the {'length' if content.graph else 'area'}"
    if rest := shares[len(spoken) :]:
        total = sum(share for _, share in rest)
        parts.append(f"{len(rest):,} other classes on {percentage(total)}")
    return f"the network gives {_listed(parts)}"


def _span(low: float, high: float) -> str:
    if brief(low) != brief(high):
        return f"runs from {brief(low)} to {brief(high)}"
    return (
        f"is always {brief(low)}"
        if low == high
        else f"is about {brief(low)} and varies by {brief(high - low)}"
    )


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

"""The kinds of domain, and the check that one fits a network."""

from unrectify.domains.base import Domain as Domain
from unrectify.domains.box import Box as Box
from unrectify.domains.box import Point as Point
from unrectify.domains.slices import Segment as Segment
from unrectify.domains.slices import Slice as Slice
from unrectify.graph.arrays import check_layout
from unrectify.graph.network import Network, check_network
from unrectify.support.errors import DomainError

MAX_DIMENSION = 8  # Of a domain whose regions are to be found.
KINDS = {kind.__name__: kind for kind in (Segment, Slice, Box)}  # By their names in stored files.


def check_domain(net: Network, domain: Domain) -> None:
    check_network(net)
    if not isinstance(domain, Domain):
        raise DomainError(f"A {type(domain).__name__} is no domain. Give a Segment, Slice or Box.")
    check_layout(domain.layout or (1,), net.input_shape, DomainError)

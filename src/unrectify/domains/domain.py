"""The kinds of domain, and the check that one fits a network."""

from unrectify.domains.base import Domain as Domain
from unrectify.domains.box import AxisDomain as AxisDomain
from unrectify.domains.box import Box as Box
from unrectify.domains.box import Point as Point
from unrectify.domains.first_cell import MAX_DIMENSION as MAX_DIMENSION
from unrectify.domains.polytope import Everywhere as Everywhere
from unrectify.domains.polytope import Polytope as Polytope
from unrectify.domains.polytope import unbounded_error
from unrectify.domains.slices import Segment as Segment
from unrectify.domains.slices import Slice as Slice
from unrectify.graph.arrays import check_layout
from unrectify.graph.columns import find_columns
from unrectify.graph.names import some_names
from unrectify.graph.network import Network, check_network
from unrectify.support.errors import DomainError

# By their names in stored files.
KINDS = {kind.__name__: kind for kind in (Segment, Slice, Box, Polytope, Everywhere)}


def check_domain(net: Network, domain: Domain, *, may_be_unbounded: bool = False) -> None:
    check_network(net)
    if not isinstance(domain, Domain):
        remedy = "Give a Segment, Slice, Box or Polytope."
        raise DomainError(f"A {type(domain).__name__} is no domain.", remedy=remedy)
    names, titles = net.input_names, domain.titles
    if names and titles and find_columns(names, titles) != [*range(len(titles))]:
        raise DomainError(
            f"The domain's points have the columns {some_names(titles)}, but the network's inputs "
            f"are {some_names(names)}.",
            remedy="Make it from those columns in that order, or from arrays.",
        )
    check_layout(domain.layout or (1,), net.input_shape, DomainError)
    if not (domain.is_bounded or may_be_unbounded):
        raise unbounded_error(domain)

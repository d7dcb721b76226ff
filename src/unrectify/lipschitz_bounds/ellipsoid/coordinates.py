"""A network as a function of its domain's coordinates, so that no other change counts."""

import dataclasses
import math

import numpy as np
import torch

from unrectify.domains.domain import AxisDomain, Domain
from unrectify.graph import ops
from unrectify.graph.arrays import as_tensor
from unrectify.graph.draft import Draft
from unrectify.graph.network import Network, Port
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.lipschitz_bounds.metric import DECOMPOSITION_ROUNDINGS, longest_change
from unrectify.lipschitz_bounds.restating import Restated
from unrectify.numerics.rounding import gamma
from unrectify.support.budget import Budget


def on_coordinates(
    restated: Restated, domain: Domain | None, ends: Ends, budget: Budget
) -> tuple[Restated, Ends]:
    size = restated.net.input_size
    if domain is None or (isinstance(domain, AxisDomain) and domain.dimension == size):
        return restated, ends
    if not isinstance(domain, AxisDomain):
        ends = dataclasses.replace(ends, directions=torch.from_numpy(domain.directions))
    net, grouped = (_placed(form, domain) for form in (restated.net, restated.grouped))
    added = len(net.nodes) - len(restated.net.nodes)
    ranges = {index + added: bounds for index, bounds in restated.ranges.items()}
    places = [*range(added), *(index + added for index in restated.places)]
    return Restated(net, ranges, grouped, places, budget), ends


def _placed(net: Network, domain: Domain) -> Network:
    draft = Draft((domain.dimension,), "coordinates")
    if isinstance(domain, AxisDomain):
        positions = np.full(net.input_size, -1)
        positions[domain.axes] = np.arange(domain.dimension)
        inputs = draft.gather(draft.input, positions, domain.origin)
    else:
        placing = ops.Dense(as_tensor(domain.directions.T), bias=as_tensor(domain.origin))
        inputs = draft.node(placing, draft.input)
    return draft.finish(
        draft.insert(net, inputs)[-1:], [Port("coordinates", (1, domain.dimension))]
    )


def longest_first_change(net: Network, ends: Ends) -> float:
    """The largest ℓ2 length, at the first node, of a change of norm 1."""
    if ends.directions is None:
        return longest_change(net.input_size, ends.input_norm)
    size, values = ends.directions.shape[1], torch.linalg.svdvals(ends.directions)
    least = float(values[-1] - gamma(DECOMPOSITION_ROUNDINGS * size) * values[0])
    return longest_change(size, ends.input_norm) / least if least > 0 else math.inf

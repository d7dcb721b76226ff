"""How many regions to expect, and what size of domain fits a budget of them."""

import math

import numpy as np
from torch import Tensor

from unrectify.domains.domain import Domain
from unrectify.graph.arrays import as_tensor
from unrectify.graph.network import Network, Node
from unrectify.graph.ops import Switching, flat
from unrectify.propagation.patterns import switching_nodes
from unrectify.propagation.zeros import TOLERANCE
from unrectify.regions.enumeration.scheduling import Resources, count_up_to
from unrectify.support.errors import DomainError, LimitError
from unrectify.support.spelling import either

_EXPENSIVE = 1e8  # Multiply-adds for one sample.
_CHEAP_COUNT = 300_000
_SMALLEST_SCALE = 1e-9


class Sizer:
    """Estimates region counts from how many units change state along chords of the domain.

    Random hyperplanes that cross a chord along axis i n_i times make, on average, the sum over all
    sets S of axes of (volume of the unit |S|-ball) × (product of n_i / 2 over S) regions.
    """

    def __init__(self, net: Network, resources: Resources) -> None:
        self.net, self.resources = net.to(resources.device), resources
        self.is_expensive = net.cost > _EXPENSIVE

    def estimate(self, domain: Domain) -> float:
        dimension = domain.dimension
        chords, stops = (1, 2) if self.is_expensive else (3, 4)
        unit = np.random.default_rng(0).uniform(-0.8, 0.8, (dimension, chords, 1, dimension))
        unit = unit.repeat(stops, 2)
        changes = np.zeros(dimension)
        for axis, points in enumerate(unit):
            self.resources.budget.check()
            points[..., axis] = np.linspace(-1, 1, stops)
            rows = domain.inputs_at(points.reshape(-1, dimension))
            changes[axis] = self._changes_along(as_tensor(rows, self.net.device), stops)
        # The chords cross the whole cube. Shorten them to a cube of the domain's volume.
        changes *= domain.first_cell.share_of_cube ** (1 / dimension)
        balls = [math.pi ** (k / 2) / math.gamma(k / 2 + 1) for k in range(dimension + 1)]
        return float(np.poly(-changes / chords / 2) @ balls)

    def _changes_along(self, rows: Tensor, stops: int) -> int:
        """How often a unit changes state within runs of so many inputs."""
        changes = []

        def rule(node: Node, inputs: list[Tensor]) -> Tensor:
            if isinstance(node.op, Switching):  # An estimate can do with a crude tolerance.
                tolerance = TOLERANCE * flat(inputs[0]).abs().amax(1, keepdim=True)
                states = node.op.states(inputs[0], tolerance).unflatten(0, (-1, stops))
                changes.append(int(states.diff(dim=1).count_nonzero()))
            return node.op(*inputs)

        self.net.walk(self.net.shaped(rows), rule)
        return sum(changes)

    def scale_for(self, domain: Domain, regions: float) -> float:
        """The largest scale, up to 1, whose estimate is at most this."""
        fits, fails, scale = 0.0, 1.0, 1.0
        for _ in range(6 if self.is_expensive else 14):
            expected = self.estimate(domain.scaled(scale))
            fits, fails = (scale, fails) if expected <= regions else (fits, scale)
            if fits >= 0.93 * fails or scale <= _SMALLEST_SCALE:
                break
            guess = scale * (0.92 * regions / expected) ** (1 / domain.dimension)
            middle = math.sqrt(fits * fails) if fits else guess / 2
            scale = max(_SMALLEST_SCALE, guess if fits * 1.05 < guess < fails / 1.2 else middle)
        return fits or scale

    def fitting_scale(self, domain: Domain, limit: int) -> float:
        """A scale at which the domain has at most ``limit`` regions: counted, if that is cheap."""
        if self.is_expensive or limit > _CHEAP_COUNT:
            # Chords miss much of a high-dimensional box, so leave a wider margin there.
            return _rounded_down(self.scale_for(domain, limit / 1.5**domain.dimension * 1.5))
        scale = self.scale_for(domain, limit)
        while scale >= _SMALLEST_SCALE:
            scale = _rounded_down(scale)
            count = count_up_to(self.net, domain.scaled(scale), 2 * limit, self.resources)
            if count <= limit:
                return scale
            scale *= min(0.8, limit / count) ** (1 / domain.dimension)
        raise DomainError(
            f"More than {limit:,} regions meet at the domain's centre, so no smaller domain fits. "
            "Allow more regions, or move the centre."
        )

    def confirmed_excess(self, domain: Domain, expected: float, limit: int) -> float | None:
        """The expected count, if a trial on a small window confirms that it is far past the limit.

        The estimate alone is too high where boundaries are parallel or coincide.
        """
        if expected <= 2 * limit:
            return None
        trial = min(limit, 200 if self.is_expensive else 4000)
        # Up to half the domain's size, a copy of it about this point lies inside it.
        first, radius = domain.first_cell, 0.5
        centre = (first.centre + first.sample(1, seed=1)[0]) / 2
        for _ in range(8):
            window = domain.window(*(centre + radius * (end - first.centre) for end in (-1, 1)))
            predicted = self.estimate(window)
            if predicted <= 2 * trial:
                break
            radius *= max(1e-3, (trial / predicted) ** (1 / domain.dimension))
        counted = count_up_to(self.net, window, predicted, self.resources)
        expected **= min(1.0, math.log(counted) / math.log(max(predicted, 2)))
        return expected if expected > 2 * limit else None


def _rounded_down(scale: float) -> float:
    """To two digits, so that the figure in a message can be typed back."""
    digits = 1 - math.floor(math.log10(scale))
    return round(math.floor(scale * 10**digits + 1e-9) / 10**digits, digits)


def may_exceed(net: Network, dimension: int, limit: int) -> bool:
    """Whether the network has enough units to pass the limit far enough to refuse it early."""
    units = sum(net.nodes[node.inputs[0]].size for node in switching_nodes(net))
    return float(units) ** dimension > limit


def refusal(
    sizer: Sizer, domain: Domain, limit: int, option: str, expected: float | None
) -> LimitError:
    """The error for a domain past the limit that ``option`` sets. It names a size that fits."""
    scale = sizer.fitting_scale(domain, limit)
    if scale >= 1:
        scale = 0.5
    count = f"about {expected:.1e} regions (estimated), more" if expected else "more regions"
    how = either(f"domain.scaled({scale:g})", f"--zoom {scale:g}")
    cause = f"The domain has {count} than the {limit:,} that {option} allows."
    remedy = f"Shrink it to {scale:g} of its width, with {how}, or raise the limit."
    return LimitError(cause, scale, remedy=remedy)

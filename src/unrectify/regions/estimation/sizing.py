"""What size of domain fits a limit on regions or on time, and the refusals that name it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from unrectify.domains.domain import Domain
from unrectify.graph.network import Network
from unrectify.regions.enumeration.scheduling import Resources, count_up_to
from unrectify.regions.estimation.chords import Crossings
from unrectify.regions.estimation.probing import probed_count
from unrectify.regions.kernels.buffers import new_stop_flag, stopped_by
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.errors import DomainError, LimitError
from unrectify.support.spelling import either
from unrectify.support.workers import run_jobs

_SMALLEST_SCALE = 1e-9
_TRIES = 12
_AIM, _ENOUGH = 0.8, 0.6  # A scale is aimed at the first share of the regions allowed.
_LEAST_GROWTH = 0.2  # Regions are taken to grow at least with this power of the scale.
# A scale is checked by counting, up to so many regions and multiply-adds for one sample.
_CHEAP_COUNT, _CHEAP_NETWORK = 300_000, 1e8
_MARGIN = 1.5  # Otherwise the estimate must be this far below the limit.
_GRACE_SECONDS = 1.0  # After the time has run out, finding a size that fits may take so long.
_FEW_REGIONS = 64


class Sizer:
    """Estimates the regions of a piecewise-linear network on domains of several sizes."""

    def __init__(self, net: Network, resources: Resources) -> None:
        self.net, self.resources = net.to(resources.device), resources

    def rough_count(self, domain: Domain) -> float:
        """It takes a few forward passes, and only tells whether an estimate is worth its time."""
        return Crossings.of(self.net, domain, self.resources.budget).rough_count(domain)

    def estimate(self, domain: Domain) -> float:
        """It runs in another thread, so that this one sees the budget and Ctrl-C."""
        budget, stop = self.resources.budget, new_stop_flag()

        def probe(net: Network, domain: Domain) -> float:
            with stopped_by(stop):
                return probed_count(net, domain, budget)

        try:
            ((_, count),) = run_jobs(probe, self.net, [domain], 1, None, None, budget)
        finally:
            stop[0] = 1
        return count

    def scale_for(self, domain: Domain, regions: float) -> float:
        """About the largest scale, up to 1, whose estimate is at most this."""
        return list(self._scales_for(domain, regions))[-1]

    def _scales_for(self, domain: Domain, regions: float) -> Iterator[float]:
        """Ever better guesses at that scale, by the secant rule on logarithms."""
        aim, growth = _AIM * regions, float(domain.dimension)
        scale = (aim / self.rough_count(domain)) ** (1 / growth)
        fits, fails, last = 0.0, math.inf, None
        for _ in range(_TRIES):
            yield (scale := float(np.clip(scale, _SMALLEST_SCALE, 1)))
            count = self.estimate(domain.scaled(scale))
            fits, fails = (scale, fails) if count <= regions else (fits, scale)
            is_at_an_end = fits == 1 or fails == _SMALLEST_SCALE or fits > 0.95 * fails
            if is_at_an_end or _ENOUGH * regions <= count <= regions:
                break
            if last:
                growth = max(_LEAST_GROWTH, math.log(count / last[1]) / math.log(scale / last[0]))
            last, scale = (scale, count), scale * (aim / count) ** (1 / growth)
            if not fits < min(scale, 1) < fails:
                scale = math.sqrt(fits * fails)
        yield fits or max(scale, _SMALLEST_SCALE)

    def fitting_scale(self, domain: Domain, limit: int) -> float:
        """A scale at which the domain has at most ``limit`` regions: counted, if that is cheap."""
        if self.net.cost > _CHEAP_NETWORK or limit > _CHEAP_COUNT:
            return _rounded_down(self.scale_for(domain, max(1, limit / _MARGIN)))
        scale = self.scale_for(domain, limit)
        while scale >= _SMALLEST_SCALE:
            scale = _rounded_down(scale)
            count = count_up_to(self.net, domain.scaled(scale), 2 * limit, self.resources)
            if count <= limit:
                return scale
            scale *= min(_AIM, limit / count) ** (1 / domain.dimension)
        raise DomainError(
            f"More than {limit:,} regions meet at the domain's centre, so no smaller domain fits. "
            "Allow more regions, or move the centre."
        )

    def too_many(
        self, domain: Domain, limit: int, option: str, expected: float | None
    ) -> LimitError:
        """The error for a domain past the limit that ``option`` sets."""
        scale = self.fitting_scale(domain, limit)
        scale = scale if scale < 1 else 0.5
        count = f"about {expected:.1e} regions (estimated), more" if expected else "more regions"
        cause = f"The domain has {count} than the {limit:,} that {option} allows."
        return LimitError(cause, scale, remedy=f"{shrinking(scale)}, or raise the limit.")

    def too_slow(self, domain: Domain, found: int) -> BudgetSpentError:
        """The error for a search that ``found`` only so many regions in its time.

        It names a size with half of them, since each costs more on a smaller domain.
        """
        grace = Budget(self.resources.budget.moment + _GRACE_SECONDS)
        sizer, scales = Sizer(self.net, replace(self.resources, budget=grace)), [0.1]
        with suppress(BudgetSpentError):
            for scale in sizer._scales_for(domain, max(found / 2, _FEW_REGIONS)):
                scales.append(scale)
                if not found:  # Even the first cell took too long, and so may its estimate.
                    break
        scale = _rounded_down(min(scales[-1], 0.5 ** (1 / domain.dimension)))
        remedy = f"{shrinking(scale)}, to finish in that time."
        cause = f"The time ran out after {found:,} of the domain's regions."
        return BudgetSpentError(cause, scale, remedy=remedy)


def shrinking(scale: float, zoom: float = 1.0) -> str:
    """How to shrink a domain, which the command has already shrunk by ``zoom``."""
    how = either(f"domain.scaled({scale:g})", f"--zoom {_rounded_down(zoom * scale):g}")
    return f"Shrink it to {scale:g} of its width, with {how}"


def _rounded_down(scale: float) -> float:
    """To two digits, so that the figure in a message can be typed back."""
    digits = 1 - math.floor(math.log10(scale))
    return round(math.floor(scale * 10**digits + 1e-9) / 10**digits, digits)

"""Radii from Lipschitz bounds: a lead cannot fall faster than its constant allows."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from unrectify.domains.domain import Box
from unrectify.graph.draft import Draft
from unrectify.graph.network import Network
from unrectify.lipschitz_bounds.ellipsoid.blocks import bound_on_restated
from unrectify.lipschitz_bounds.ellipsoid.solver import Ends
from unrectify.lipschitz_bounds.methods.absolute_weights import largest_moves
from unrectify.lipschitz_bounds.restating import restated
from unrectify.numerics.rounding import TINY, gamma
from unrectify.robustness.contest import Contest
from unrectify.robustness.metric import Metric
from unrectify.robustness.samples import Samples
from unrectify.support.budget import Budget

_MAX_PAIRS, _VOTING_SAMPLES = 500, 4096
_ROUNDED_DOWN = 1 - gamma(4)
_TRIALS, _FIRST_GROWTH = 5, 1.2
_NEAR_ENOUGH = 0.97  # The share of the least radius that has failed at which trials stop.


def pair_constants(
    contest: Contest, metric: Metric, classes: np.ndarray, leads: np.ndarray, budget: Budget
) -> np.ndarray:
    """A global constant of the lead of each of these ``classes`` over each rival, in a square.

    Tuning goes to the pairs that limit the radii of most samples. ``leads`` has a row for each.
    """
    is_wanted = np.zeros((contest.count, contest.count), bool)
    is_wanted[classes] = is_wanted[:, classes] = True
    pairs = np.nonzero(np.triu(is_wanted, 1))
    if len(pairs[0]) > _MAX_PAIRS:
        own = _constants(_of_moves(contest.scores, metric), None, metric, budget)
        return (own[:, None] + own) * (1 + gamma(1))
    step = math.ceil(len(classes) / _VOTING_SAMPLES)
    classes, leads = classes[::step], leads[::step]

    def in_square(by_pair: np.ndarray) -> np.ndarray:
        constants = np.full(is_wanted.shape, math.inf)
        constants[pairs] = constants[pairs[::-1]] = by_pair
        return constants

    def samples_limited(by_pair: Tensor) -> Tensor:
        rivals = _by_rival(leads, classes, in_square(by_pair.numpy())).argmin(1)
        counts = np.zeros(is_wanted.shape)
        np.add.at(counts, (classes, rivals), 1)
        return torch.from_numpy((counts + counts.T)[pairs])

    net = _of_moves(contest.leads(*pairs), metric)
    return in_square(_constants(net, None, metric, budget, samples_limited))


def radii_from(leads: np.ndarray, classes: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """From rows of proven leads. A lead that cannot fall gives every radius."""
    return _by_rival(leads, classes, constants).min(1)


def _by_rival(leads: np.ndarray, classes: np.ndarray, constants: np.ndarray) -> np.ndarray:
    constants, is_own = constants[classes], np.arange(len(constants)) == classes[:, None]
    radii = np.where(constants == 0, math.inf, (leads / constants).clip(max=1 / TINY))
    radii = np.where((leads > TINY) & (radii > TINY), radii * _ROUNDED_DOWN, 0)
    return np.where(is_own, math.inf, radii)


def local_radius(sample: Samples, lower: float, upper: float, budget: Budget) -> float:
    """A radius of at least ``lower``, from constants on boxes, where fewer units are unstable."""
    contest, metric, (point,), (own,) = sample.contest, sample.metric, sample.points, sample.classes
    rivals = np.delete(np.arange(contest.count), own)
    leads = contest.proven_leads(sample.points, sample.classes, budget)[0, rivals]
    if not ((leads > TINY) & (leads < 1 / TINY)).all():
        return lower
    # Dividing each lead by its value makes the radius the reciprocal of one Lipschitz constant.
    shares = _of_moves(contest.leads(np.full_like(rivals, own), rivals), metric, point, 1 / leads)
    ends = metric.moves(point, np.stack([metric.low, metric.high])) * (1 + gamma(2))
    ends[:, metric.scale == 0] = 0
    for trial in range(_TRIALS):
        if budget.is_spent or lower >= _NEAR_ENOUGH * upper:
            break
        radius = math.sqrt(lower) * math.sqrt(upper) if lower else upper / 100
        radius = min(radius, _FIRST_GROWTH * lower) if lower and not trial else radius
        box = Box(*ends.clip(-radius, radius))
        constant = _constants(shares, box, metric, budget.share(1 / (_TRIALS - trial))).max()
        proven = _ROUNDED_DOWN / constant if constant else math.inf
        if proven <= lower and not trial:
            break
        lower, upper = max(lower, min(radius, proven)), radius if proven < radius else upper
    return float(lower)


def _of_moves(
    net: Network, metric: Metric, point: np.ndarray | None = None, factors: np.ndarray | None = None
) -> Network:
    """The network as a function of the move from a ``point``, with its outputs scaled."""
    if point is None and (metric.scale == 1).all():
        return net
    shape = net.nodes[0].shape
    draft = Draft(shape)
    shift = None if point is None else point.reshape(shape)
    end = draft.insert(net, draft.scale(draft.input, metric.scale.reshape(shape), shift))[-1]
    return draft.finish([end if factors is None else draft.scale(end, factors)], net.input_ports)


def _constants(
    net: Network,
    box: Box | None,
    metric: Metric,
    budget: Budget,
    importance: Callable[[Tensor], Tensor] | None = None,
) -> np.ndarray:
    """One for each output."""
    forms = restated(net, box, budget)
    bound = bound_on_restated(forms, box, Ends(metric.norm, math.inf, None, importance), budget)
    constants = np.full(net.output_size, bound.value)
    if metric.norm != 2:  # This is the tight one for layers that are built to be 1-Lipschitz in ℓ∞.
        is_free = box.reach > 0 if box else np.ones(net.input_size, bool)
        constants = np.fmin(constants, largest_moves(forms, is_free).numpy())
    return constants if bound.by_output is None else np.fmin(constants, bound.by_output.numpy())

"""Worst-case rounding, on which every proof rests."""

from torch import Tensor

UNIT_ROUNDOFF = 2.0**-53
# Relative rounding errors hold only without underflow, and later layers may magnify the loss. So
# error bounds take values to be at least TINY and weights at least _TINY_WEIGHT. One rounding of
# their product, 1e-300, is then still far more than the 2.5e-324 that an underflow can lose.
TINY, _TINY_WEIGHT = 1e-250, 1e-50
TINY_PRODUCT = TINY * _TINY_WEIGHT


def gamma(terms: int) -> float:
    """Bounds the relative error of a sum of so many products, or of so many roundings in a row.

    The textbook bound is n·u / (1 - n·u). The factor 2 covers its denominator, and with the two
    extra terms also the rounding of the bound itself.
    """
    return 2 * (terms + 2) * UNIT_ROUNDOFF


def lifted(values: Tensor) -> Tensor:
    """Magnitudes, raised where not zero so that no lifted weight makes them underflow."""
    return values.abs().clamp(min=TINY).masked_fill(values == 0, 0)


def lifted_weights(weights: Tensor) -> Tensor:
    """Magnitudes, raised where not zero so that they make no ``lifted`` value underflow."""
    return weights.abs().clamp(min=_TINY_WEIGHT).masked_fill(weights == 0, 0)

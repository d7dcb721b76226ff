"""Worst-case rounding, on which every proof rests."""

UNIT_ROUNDOFF = 2.0**-53


def gamma(terms: int) -> float:
    """Bounds the relative error of a sum of so many products, in any order, with room to spare."""
    return 2 * (terms + 2) * UNIT_ROUNDOFF

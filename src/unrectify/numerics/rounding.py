"""Worst-case rounding, on which every proof rests."""

UNIT_ROUNDOFF = 2.0**-53


def gamma(terms: int) -> float:
    """Bounds the relative error of a sum of so many products, or of so many roundings in a row.

    The textbook bound is n·u / (1 - n·u). The factor 2 covers its denominator, and with the two
    extra terms also the rounding of the bound itself.
    """
    return 2 * (terms + 2) * UNIT_ROUNDOFF

"""Work in batches, for as long as a budget lasts."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from unrectify.support.budget import Budget

Items = TypeVar("Items", np.ndarray, list)


def batches(items: Items, size: int, budget: Budget) -> Iterator[Items]:
    """Each takes a step. The first comes even from a spent budget, so that there is a result."""
    for start in range(0, len(items), size):
        if not budget.step() and start:
            return
        yield items[start : start + size]

"""Linear conditions on a network's outputs."""

from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Box


@dataclass(frozen=True, eq=False)
class Clause:
    """The outputs y with ``matrix @ y + offset >= 0`` in every row, or > 0 where ``strict``."""

    matrix: np.ndarray
    offset: np.ndarray
    strict: np.ndarray


@dataclass(frozen=True, eq=False)
class Property:
    """It holds if no input in the ``box`` gives outputs that meet any of the ``unsafe`` clauses.

    ``scope`` names the box, where it is only a part of what the property's file speaks of.
    """

    box: Box
    unsafe: tuple[Clause, ...]
    scope: str = "its box"

"""Linear conditions on a network's outputs."""

from dataclasses import dataclass

import numpy as np

from unrectify.domains.domain import Box, Domain


@dataclass(frozen=True, eq=False)
class Clause:
    """The outputs y with ``matrix @ y + offset >= 0`` in every row, or > 0 where ``strict``.

    With ``inputs``, the rows are ``matrix @ y + inputs @ x + offset`` for the input x.
    """

    matrix: np.ndarray
    offset: np.ndarray
    strict: np.ndarray
    inputs: np.ndarray | None = None


@dataclass(frozen=True)
class Trend:
    """As one input grows, one output never falls (``sign`` 1) or never rises (``sign`` -1)."""

    output: int
    input: int
    sign: int


@dataclass(frozen=True, eq=False)
class Case:
    """One domain of a property, with the clauses that are unsafe on it and the trends required."""

    domain: Domain
    unsafe: tuple[Clause, ...]
    trends: tuple[Trend, ...] = ()


@dataclass(frozen=True, eq=False)
class Property:
    """It holds if no input in the ``box`` gives outputs that meet any of the ``unsafe`` clauses.

    ``scope`` names the box, where it is only a part of what the property's file speaks of.
    """

    box: Box
    unsafe: tuple[Clause, ...]
    scope: str = "its box"

    @property
    def cases(self) -> tuple[Case, ...]:
        return (Case(self.box, self.unsafe),)

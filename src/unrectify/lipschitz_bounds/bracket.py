"""The result of ``lipschitz``."""

from dataclasses import dataclass

import numpy as np

from unrectify.graph.names import Names
from unrectify.support.summary import Presentable, Status, Summary

EXACT_GAP = 1e-6
_LISTED_INPUTS = 16


@dataclass(frozen=True, eq=False)
class Bracket(Presentable):
    """The Lipschitz constant lies between ``lower``, the witness's gain, and the proven ``upper``.

    ``paper`` and ``per_arc`` are the cheap bounds in the same norm. ``obstacle`` names the node
    that makes ``upper`` infinite. ``cut_short`` names a method that the time ended or ruled out
    and that could lower ``upper``. ``seconds_needed`` is a rough budget for it, where one is known.
    """

    lower: float
    upper: float
    witness: np.ndarray
    method: str
    paper: float
    per_arc: float
    norm: float
    is_global: bool
    obstacle: str | None = None
    notes: tuple[str, ...] = ()
    input_names: Names | None = None
    cut_short: str | None = None
    seconds_needed: float | None = None

    @property
    def may_improve(self) -> bool:
        """Whether more seconds could lower the upper end."""
        return self.cut_short is not None

    @property
    def exact(self) -> bool:
        """Whether the two ends agree to six digits."""
        return self.upper <= self.lower * (1 + EXACT_GAP)

    def __repr__(self) -> str:
        return f"Bracket({self.lower:.6g} to {self.upper:.6g}, by {self.method})"

    def summary(self) -> Summary:
        where = "Global" if self.is_global else "Local"
        summary = Summary(f"{where} Lipschitz constant, {'ℓ2' if self.norm == 2 else 'ℓ∞'}")
        ends = (Status.EXACT,) * 2 if self.exact else (Status.SAMPLED, Status.PROVEN)
        summary.add("lower", "At least (shown by two inputs)", self.lower, ends[0], -1)
        summary.add("upper", "At most", self.upper, ends[1], +1)
        summary.add("method", "Method", self.method)
        summary.add("per_arc", "Bound from multiplying norms", self.per_arc, Status.PROVEN, +1)
        summary.add("paper", "Bound of Hwang and Tung, by levels", self.paper, Status.PROVEN, +1)
        is_listed = self.witness[0].size <= _LISTED_INPUTS
        if is_listed:
            for end, point in zip(("from", "to"), self.witness):
                label = f"{end.capitalize()} the input"
                summary.add(
                    f"witness_{end}", label, point, every_digit=True, names=self.input_names
                )
        summary.details = {
            "exact": self.exact,
            "may_improve": self.may_improve,
            "cut_short": self.cut_short,
            "seconds_needed": self.seconds_needed,
            "is_global": self.is_global,
            "norm": self.norm,
            "obstacle": self.obstacle,
            "witness": self.witness,
        }
        summary.name(self.input_names)
        summary.notes = list(self.notes)
        if not is_listed:
            summary.notes.append("The two inputs are too long to list. They are `witness` in JSON.")
        if self.cut_short or (not self.exact and self.obstacle is None):
            summary.notes.append(f"The two ends have not met. {self._outlook()}")
        return summary

    def _outlook(self) -> str:
        if self.cut_short is None:
            return "More seconds would not lower the upper end, but may raise the lower one."
        needs = f", and needs about {self.seconds_needed:g} s" if self.seconds_needed else ""
        return f'More seconds may narrow the gap: "{self.cut_short}" ran out of time{needs}.'

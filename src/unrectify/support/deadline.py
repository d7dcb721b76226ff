"""Time budgets."""

import math
import time
from dataclasses import dataclass

from unrectify.support.errors import LimitError, UnrectifyError


class OutOfTimeError(LimitError):
    """A deadline passed in the middle of work that has no partial answer."""


@dataclass(frozen=True)
class Deadline:
    """A moment on the wall clock, which means the same on other machines."""

    moment: float = math.inf

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        if not seconds > 0:
            raise UnrectifyError(f"The time budget is {seconds} seconds. Give a positive number.")
        return cls(time.time() + seconds)

    @property
    def left(self) -> float:
        return max(0.0, self.moment - time.time())

    @property
    def passed(self) -> bool:
        return time.time() >= self.moment

    def share(self, fraction: float) -> "Deadline":
        """The deadline that leaves this fraction of the remaining time."""
        return Deadline(min(self.moment, time.time() + fraction * self.left))

    def check(self) -> None:
        if self.passed:
            raise OutOfTimeError("The time budget ran out. Allow more seconds.")


NEVER = Deadline()

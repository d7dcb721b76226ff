"""One limit on work, in seconds and in steps.

Users give seconds, which do not run while a kernel is compiled. A budget of steps alone never
reads the clock, so it gives the same result on any machine. Every loop that a budget may end calls
``step`` or ``check`` once in each round.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from unrectify.support import clock
from unrectify.support.errors import LimitError, UnrectifyError

# The one guess at the machine's speed, in floating-point operations. It is cautious, and serves
# only to leave out work that cannot finish in time.
OPERATIONS_A_SECOND = 2e10


class BudgetSpentError(LimitError):
    """A budget ran out in the middle of work that has no partial answer."""


@dataclass
class _Counter:
    """The steps taken so far. A budget shares it with all its parts."""

    steps: int = 0


@dataclass(frozen=True)
class Budget:
    """It is spent at ``moment`` on ``clock.now()``, or once its counter reaches ``steps``."""

    moment: float = math.inf
    steps: float = math.inf
    counter: _Counter = field(default_factory=_Counter, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each process has a clock of its own, so the moment travels as one of the wall clock."""
        return _received, (self.moment + clock.lag(), self.steps, self.counter)

    @classmethod
    def of(cls, seconds: "float | Budget") -> "Budget":
        """A budget that starts now. Wherever seconds are taken, a budget may be given instead."""
        if isinstance(seconds, Budget):
            return seconds
        if not seconds > 0:
            raise UnrectifyError(f"The time budget is {seconds} seconds. Give a positive number.")
        return cls(clock.now() + seconds)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.moment - clock.now())

    @property
    def steps_left(self) -> float:
        return max(0, self.steps - self.counter.steps)

    @property
    def is_spent(self) -> bool:
        return not (self.steps_left and self.seconds_left)

    @property
    def operations_left(self) -> float:
        """About how many floating-point operations fit into the time that is left."""
        return self.seconds_left * OPERATIONS_A_SECOND if self.steps_left else 0.0

    def step(self) -> bool:
        """Take one step, unless the budget is spent. Returns whether it was taken."""
        if self.is_spent:
            return False
        self.counter.steps += 1
        return True

    def check(self) -> None:
        """Take one step of work that has no partial answer."""
        if not self.step():
            raise BudgetSpentError("The time budget ran out. Allow more seconds.")

    def share(self, fraction: float) -> "Budget":
        """The part that has this fraction of what is left."""
        if fraction >= 1:
            return self
        moment = min(self.moment, clock.now() + fraction * self.seconds_left)
        steps = min(self.steps, self.counter.steps + fraction * self.steps_left)
        return replace(self, moment=moment, steps=steps)

    def limited(self, steps: float) -> "Budget":
        """The same budget, which lasts at most so many more steps."""
        return replace(self, steps=min(self.steps, self.counter.steps + steps))

    def shifted(self, seconds: float) -> "Budget":
        """The same budget, ending so much later on the clock, or earlier."""
        return replace(self, moment=self.moment + seconds)

    def capped(self, seconds: float) -> "Budget":
        """The same budget, which lasts at most so long if it is on the clock at all."""
        excess = max(0.0, self.seconds_left - seconds)
        return self.shifted(-excess) if self.moment < math.inf else self


UNLIMITED = Budget()


def _received(wall_moment: float, steps: float, counter: _Counter) -> Budget:
    return Budget(wall_moment - clock.lag(), steps, counter)


class Portions:
    """Unlike ``Budget.share``, a portion does not depend on what earlier ones used.

    So a slow analysis cannot starve the next, and a quick one does not make the next run longer.
    """

    def __init__(self, budget: Budget) -> None:
        self.budget, self.seconds, self.steps = budget, budget.seconds_left, budget.steps_left

    def take(self, share: float) -> Budget:
        """This share of the whole, from now on."""
        steps = min(self.budget.steps, self.budget.counter.steps + share * self.steps)
        return replace(self.budget, moment=clock.now() + share * self.seconds, steps=steps)

"""Shares of a whole budget, for analyses that run one after another."""

import time
from dataclasses import replace

from unrectify.support.budget import Budget


class Portions:
    """Unlike ``Budget.share``, a portion does not depend on what earlier ones used.

    So a slow analysis cannot starve the next, and a quick one does not make the next run longer.
    """

    def __init__(self, budget: Budget) -> None:
        self.budget, self.seconds, self.steps = budget, budget.seconds_left, budget.steps_left

    def take(self, share: float) -> Budget:
        """This share of the whole, from now on."""
        steps = min(self.budget.steps, self.budget.counter.steps + share * self.steps)
        return replace(self.budget, moment=time.time() + share * self.seconds, steps=steps)

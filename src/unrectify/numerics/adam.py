"""Adam, for callers that scale or project its steps."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


def adam_steps(like: Tensor, beta1: float, beta2: float) -> Callable[[Tensor, float], Tensor]:
    """A function from each gradient and learning rate to the next step downhill.

    ``torch.optim.Adam`` would spend a second of the budget on importing torch's compiler.
    """
    state: Any = [torch.zeros_like(like)], [torch.zeros_like(like)], [], [torch.zeros(())]
    options: Any = {"beta1": beta1, "beta2": beta2, "eps": 1e-300, "weight_decay": 0}

    def step(gradient: Tensor, rate: float) -> Tensor:
        move = torch.zeros_like(like)
        adam([move], [gradient], *state, lr=rate, amsgrad=False, maximize=False, **options)
        return move

    return step

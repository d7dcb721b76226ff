"""Keeping a caller's torch settings out of our work."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_plain_torch(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run without the calling thread's inference mode, autocast and default device.

    Every public function and method that makes tensors needs this.
    """

    @functools.wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with ExitStack() as stack:
            if torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(False))
            if torch.is_autocast_enabled("cpu"):
                stack.enter_context(torch.autocast("cpu", enabled=False))
            if torch.empty(0).device.type != "cpu":  # This slows every call, so it is not routine.
                stack.enter_context(torch.device("cpu"))
            return function(*arguments, **options)

    return guarded

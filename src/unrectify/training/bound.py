"""``Bound``: a Lipschitz bound that trains beside a module."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from unrectify.graph import ops
from unrectify.graph.draft import check_size
from unrectify.graph.network import Network, Node
from unrectify.lipschitz_bounds.groups.grouping import grouped
from unrectify.numerics.spectra import diagonal
from unrectify.support.errors import ModelError, UnrectifyError
from unrectify.support.torch_modes import in_plain_torch
from unrectify.training.bounding.blocks import ByFrequency, Reach
from unrectify.training.bounding.levels import Levels, NormName
from unrectify.training.bounding.multipliers import MAX_LOG
from unrectify.training.bounding.norms import Norms
from unrectify.training.bounding.planning import blocks_of
from unrectify.training.bounding.restating import Form, for_bounds
from unrectify.training.bounding.spectra import floor_of, log_top
from unrectify.training.tracing import Recording, Trace, in_callers_grad_mode

_SLACK = 256  # In roundings. It covers the logs of the scales, and their sum.


class _Plan:
    """All that one recording fixes. Half precision cannot invert a matrix, so it gets float32."""

    def __init__(self, recording: Recording, max_width: float) -> None:
        self.recording, self.dtype = recording, torch.promote_types(recording.dtype, torch.float32)
        self.like = torch.zeros(0, dtype=self.dtype, device=recording.device)
        # A final log softmax changes no difference of two outputs, so only the whole bound has it.
        has_tail = _is_log_softmax(last := recording.template.nodes[-1])
        self.log_tail = math.log(last.size) / 2 if has_tail else 0.0

        def rewrite(net: Network) -> Network:
            scores = dataclasses.replace(net, nodes=net.nodes[:-1]) if has_tail else net
            return for_bounds(scores, max_width)

        self.form = Form(recording, rewrite, self.dtype)
        norms = Norms(self.form.template, self.like)
        self.blocks = blocks_of(norms, set(self.form.places), max_width)
        self.counts = [block.count for block in self.blocks]

    @cached_property
    def level_form(self) -> Form:
        return Form(self.recording, grouped, self.dtype)

    @cached_property
    def levels(self) -> Levels:
        return Levels(Norms(self.level_form.template, self.like))

    def reach(self, live: Network, multipliers: Tensor) -> Reach:
        if sum(self.counts) != len(multipliers):
            raise ModelError(
                "The module's layers have changed since its Bound was made.",
                remedy="Make a new Bound, and give its multipliers to the optimizer.",
            )
        multipliers = multipliers.to(self.like).clamp(-MAX_LOG, MAX_LOG)
        log = multipliers[:0].sum()  # So that even a bound without multipliers has a gradient.
        for block, own in zip(self.blocks, multipliers.split(self.counts)):
            reach = block(live.nodes, own)
            is_kept = block is self.blocks[-1] and not isinstance(block, ByFrequency)
            log = log + (reach.log if is_kept else _log_radius(reach))
        return Reach(log, reach.matrix if is_kept else None)


def _is_log_softmax(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.Softmax) and op.log and node.shape[op.axis] == node.size


def _log_radius(reach: Reach) -> Tensor:
    return reach.log if reach.matrix is None else reach.log + log_top(reach.matrix) / 2


class Bound(nn.Module):
    """An upper bound on the ℓ2 Lipschitz constant of ``module`` in evaluation mode.

    It is differentiable in the module's live weights and in its own ``multipliers``. Any values of
    those give a valid bound, and training them tightens it. ``example_input`` is a batch, or a
    tuple of them. Layers of more than ``max_width`` units, or for convolutions channels, get
    operator norms, so 0 gives the product of spectral norms.
    """

    def __init__(self, module: nn.Module, example_input: Any, *, max_width: int = 512) -> None:
        super().__init__()
        if not isinstance(max_width, int | float) or not max_width >= 0:
            raise UnrectifyError(f"max_width is {max_width!r}.", remedy="Give a number from 0 on.")
        self.trace, self.max_width = Trace(module, example_input), max_width
        self._plan: _Plan | None = None
        self.multipliers = self._first_multipliers()

    @in_plain_torch
    def _first_multipliers(self) -> nn.Parameter:
        with torch.no_grad(), self._live() as (plan, _):
            return nn.Parameter(plan.like.new_zeros(sum(plan.counts)))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_plan": None}

    def extra_repr(self) -> str:
        return f"{type(self.trace.module).__name__}, {len(self.multipliers):,} multipliers"

    @contextmanager
    def _live(self, by_level: bool = False) -> Iterator[tuple[_Plan, Network]]:
        recording, values = self.trace.replayed()
        if self._plan is None or self._plan.recording is not recording:
            self._plan = _Plan(recording, self.max_width)
        with torch.autocast(recording.device.type, enabled=False):
            live = (self._plan.level_form if by_level else self._plan.form).live(values)
            _warn_of_batch_statistics(self.trace.module, live)
            yield self._plan, live

    @in_callers_grad_mode
    def forward(self) -> Tensor:
        """How far the output moves at most for each unit that the input moves."""
        with self._live() as (plan, live):
            return _rounded_up(_log_radius(plan.reach(live, self.multipliers)) + plan.log_tail)

    @in_callers_grad_mode
    def margins(self) -> Tensor:
        """A square matrix: entry (i, j) is the same bound for output i less output j."""
        with self._live() as (plan, live):
            check_size((live.output_size,) * 2, "The matrix of margins")
            log, matrix = plan.reach(live, self.multipliers)
            apart = 1 - torch.eye(live.output_size, dtype=log.dtype, device=log.device)
            if matrix is None:
                return _rounded_up(log + math.log(2) / 2) * apart
            own = diagonal(matrix[0])
            squares = (own[:, None] + own - (matrix[0] + matrix[0].T)).clamp(min=floor_of(own))
            return _rounded_up(log + squares.log() / 2).where(apart > 0, 0)

    @in_callers_grad_mode
    def level_sums(self, norm: NormName = "spectral") -> Tensor:
        """For each level, the sum of its arcs' "spectral" or "frobenius" ``norm``.

        They are those of ``stability``: a level whose sum is at most 1 cannot amplify a change.
        """
        with self._live(by_level=True) as (plan, live):
            return plan.levels.sums(live, norm)

    @in_callers_grad_mode
    def project(self, norm: NormName = "spectral") -> tuple[int, ...]:
        """Shrink the module's weights in place until each level sum in this ``norm`` is at most 1.

        Returns the levels where that is impossible, since skips or weights that are frozen or
        computed already reach 1. Those levels stay as they are.
        """
        for clips in (True, False) if norm == "spectral" else (False,):
            with torch.no_grad(), self._live(by_level=True) as (plan, live):
                nodes, places = plan.recording.template.nodes, plan.level_form.places
                parameters = {i: self.trace.parameter_of(nodes[places[i]]) for i in places}
                unmet = plan.levels.shrink(live, norm, parameters, clips)
        return unmet


def _warn_of_batch_statistics(module: nn.Module, live: Network) -> None:
    """Batch statistics undo what the bound asks of the weights before them, and training collapses.

    The value is right in any mode, so the warning waits until a gradient reaches the module.
    """
    for name, layer in module.named_modules():
        if layer.training and getattr(layer, "track_running_stats", False):
            message = (
                f"{name!r} normalises by each batch, but the bound holds for its running "
                "statistics, so the loss mixes two functions. Call eval() on each batch norm "
                "while training under the bound. Its weights still learn."
            )
            computed = (c for n in live.nodes for c in n.op.constants().values() if c.grad_fn)
            for weight in computed:
                weight.register_hook(lambda _, text=message: warnings.warn(text, stacklevel=1))
            return


def _rounded_up(log: Tensor) -> Tensor:
    limits = torch.finfo(log.dtype)
    return log.exp() * (1 + _SLACK * limits.eps) + limits.tiny

"""``Bound``: a Lipschitz bound that trains beside a module."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from unrectify.graph import ops
from unrectify.graph.draft import check_size
from unrectify.graph.network import Network
from unrectify.numerics.spectra import diagonal
from unrectify.support.errors import ModelError, UnrectifyError
from unrectify.training.bounding.blocks import ByFrequency, Reach
from unrectify.training.bounding.exchanges import with_exchanges
from unrectify.training.bounding.levels import Levels, NormName
from unrectify.training.bounding.multipliers import MAX_LOG
from unrectify.training.bounding.norms import Norms
from unrectify.training.bounding.planning import blocks_of
from unrectify.training.bounding.spectra import floor_of, log_top
from unrectify.training.tracing import Recording, Trace, filled, in_callers_grad_mode, placed

_SLACK = 256  # In roundings. It covers the logs of the scales, and their sum.


class _Plan:
    """All that one recording fixes. Half precision cannot invert a matrix, so it gets float32."""

    def __init__(self, recording: Recording, max_width: int) -> None:
        self.recording, template = recording, recording.template
        self.dtype = torch.promote_types(recording.dtype, torch.float32)
        like = torch.zeros(0, dtype=self.dtype, device=recording.device)
        self.levels = Levels(Norms(template, like))
        self.whole = placed(template, self.dtype, recording.device)
        scores, self.log_tail = _before_log_softmax(template)
        net = with_exchanges(scores)
        self.places = {net.tensors[str(old)]: old for old in recording.makers}
        self.net = placed(net, self.dtype, recording.device)
        self.blocks = blocks_of(Norms(net, like), set(self.places), max_width)
        self.counts = [block.count for block in self.blocks]

    def reach(self, live: Network, multipliers: Tensor) -> Reach:
        changes = {new: live.nodes[old].op for new, old in self.places.items()}
        nodes, log = self.net.with_operations(changes).nodes, multipliers[:0].sum()
        for block, own in zip(self.blocks, multipliers.split(self.counts)):
            reach = block(nodes, own)
            is_last = block is self.blocks[-1] and not isinstance(block, ByFrequency)
            log = log + (reach.log if is_last else _log_radius(reach))
        return Reach(log, reach.matrix if is_last else None)


def _log_radius(reach: Reach) -> Tensor:
    return reach.log if reach.matrix is None else reach.log + log_top(reach.matrix) / 2


def _before_log_softmax(net: Network) -> tuple[Network, float]:
    """A final log softmax changes no difference of two outputs. Also gives the log of its gain."""
    last = net.nodes[-1]
    if isinstance(last.op, ops.Softmax) and last.op.log and last.shape[last.op.axis] == last.size:
        return dataclasses.replace(net, nodes=net.nodes[:-1]), math.log(last.size) / 2
    return net, 0.0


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
        with torch.no_grad(), self._live() as (plan, _):
            zeros = torch.zeros(sum(plan.counts), dtype=plan.dtype, device=plan.recording.device)
        self.multipliers = nn.Parameter(zeros)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_plan": None}

    def extra_repr(self) -> str:
        return f"{type(self.trace.module).__name__}, {len(self.multipliers):,} multipliers"

    @contextmanager
    def _live(self) -> Iterator[tuple[_Plan, Network]]:
        recording, values = self.trace.replayed()
        if self._plan is None or self._plan.recording is not recording:
            self._plan = _Plan(recording, self.max_width)
        with torch.autocast(recording.device.type, enabled=False):
            live = filled(self._plan.whole, recording, values, self._plan.dtype)
            _warn_of_batch_statistics(self.trace.module, live)
            yield self._plan, live

    def _reach(self, plan: _Plan, live: Network) -> Reach:
        if sum(plan.counts) != len(self.multipliers):
            raise ModelError(
                "The module's layers have changed since its Bound was made.",
                remedy="Make a new Bound, and give its multipliers to the optimizer.",
            )
        multipliers = self.multipliers.to(plan.recording.device, plan.dtype)
        return plan.reach(live, multipliers.clamp(-MAX_LOG, MAX_LOG))

    @in_callers_grad_mode
    def forward(self) -> Tensor:
        """How far the output moves at most for each unit that the input moves."""
        with self._live() as (plan, live):
            return _rounded_up(_log_radius(self._reach(plan, live)) + plan.log_tail)

    @in_callers_grad_mode
    def margins(self) -> Tensor:
        """A square matrix: entry (i, j) is the same bound for output i less output j."""
        with self._live() as (plan, live):
            check_size((live.output_size,) * 2, "The matrix of margins")
            log, matrix = self._reach(plan, live)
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
        with self._live() as (plan, live):
            return plan.levels.sums(live, norm)

    @in_callers_grad_mode
    def project(self, norm: NormName = "spectral") -> tuple[int, ...]:
        """Shrink the module's weights in place until each level sum in this ``norm`` is at most 1.

        Returns the levels where that is impossible, since skips or weights that are frozen or
        computed already reach 1. Those levels stay as they are.
        """
        with torch.no_grad():
            for clips in (True, False) if norm == "spectral" else (False,):
                with self._live() as (plan, live):
                    unmet = plan.levels.shrink(live, norm, self.trace.parameter_of, clips)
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

"""The two operations that add layers to a system: piecewise units and curves."""

from collections.abc import Callable

import torch
from torch import Tensor

from unrectify.graph import ops
from unrectify.graph.ops.product import magnitude
from unrectify.numerics.rounding import TINY, gamma
from unrectify.search.folding.substitution import Substitution
from unrectify.search.folding.tape import Step, Tape, Value, Variables, no_inputs
from unrectify.search.system import Layer, Rows
from unrectify.support.budget import Budget
from unrectify.support.errors import LimitError
from unrectify.support.sizes import BATCH_VALUES, STORED_VALUES, batch_length

MAX_WEIGHTS = 2 * STORED_VALUES
# The first units may be untypical. So a forecast of the size takes at least so many as seen, and
# counts only if it is so many times past the limit.
_SAMPLE, _FORECAST_ROOM = 32, 8
# A unit that passes a breakpoint by no more than so many times its error counts as stable. The
# excess joins the error of its output.
_BLURRED = 4
# A curve or a product that varies by less than this share of its size counts as constant.
NEGLIGIBLE = 2e-13
_STRIP = 3  # The units of an image are taken from strips of this height.

Choice = Callable[[Tensor, Tensor, Tensor], Tensor]  # From units and their bounds to a mask.


class Folder(Tape):
    """A tape that makes a variable of every unit that bends, and collects them in layers."""

    def __init__(self, dimension: int, budget: Budget) -> None:
        super().__init__()
        self.layers: list[Layer] = []
        self._substitution, self._budget, self._stored = Substitution(dimension), budget, 0

    @property
    def _variables(self) -> int:
        return len(self._substitution.magnitudes)

    def tightened(self, x: Value) -> Value:
        """With bounds by backward substitution."""
        return self._bounded(x, x.lower < x.upper, lambda units, *_: units < 0)[0]

    def all_rows(self, x: Value) -> Rows:
        _, units, rows = self._bounded(x, torch.ones(x.size, dtype=torch.bool), _every_unit)
        return _taken(rows, units.argsort())

    def piecewise(self, op: ops.Piecewise, x: Value, node: int = -1) -> Value:
        """A unit is its lowest piece, plus a ReLU for each breakpoint that it may pass."""
        breaks, slopes, offsets = op.tables(x.shape)

        def is_unstable(units: Tensor | slice, lower: Tensor, upper: Tensor) -> Tensor:
            return ((lower < breaks[:, units]) & (breaks[:, units] < upper)).any(0)

        x, units, rows = self._bounded(x, is_unstable(slice(None), x.lower, x.upper), is_unstable)
        blur = torch.zeros_like(x.lower).index_put_((units,), _BLURRED * rows.error)
        jumps, is_above = slopes.diff(dim=0), x.lower + blur >= breaks
        is_bent = ~is_above & (x.upper - blur > breaks) & (jumps != 0)
        piece = is_above.sum(0, keepdim=True)
        slope, offset = slopes.gather(0, piece)[0], offsets.gather(0, piece)[0]
        is_blurred = (x.lower < breaks) & (breaks < x.upper) & ~is_bent
        slack = 2 * blur * (jumps.abs() * is_blurred).sum(0)
        lower, upper = x.lower.relu(), x.upper.relu()
        if not op.is_relu:
            lower, upper, error = _piecewise_range(op, x)
            slack += error + gamma(x.size) * offset.abs()
        which, places = is_bent[:, units].nonzero().T
        start, bent = self._variables, units[places]
        if len(bent):
            sources = torch.stack([torch.full_like(bent, node), bent, which], 1)
            self._add(Layer(_less(_taken(rows, places), breaks[which, bent]), None, sources))
        variables = Variables(start, bent, jumps[which, bent])
        constant = None if op.is_relu else offset
        step = Step([x], lambda given: given.scaled(slope), constant, slack, variables)
        return self.record(step, x.shape, lower, upper)

    def curve(self, op: ops.Pointwise, x: Value) -> Value:
        def varies(_: Tensor | None, lower: Tensor, upper: Tensor) -> Tensor:
            least, most = op.value_range(lower, upper)
            return ~(most - least < NEGLIGIBLE * (1 + magnitude((least, most))))

        x, units, rows = self._bounded(x, varies(None, x.lower, x.upper), varies)
        lower, upper = op.value_range(x.lower, x.upper)
        _check_finite(lower, upper)
        offset = (lower / 2 + upper / 2).index_fill_(0, units, 0)
        slack = ((upper - lower) / 2 + gamma(x.size) * offset.abs()).index_fill_(0, units, 0)
        start = self._variables
        if len(units):
            sources = torch.stack([torch.full_like(units, -1), units, torch.zeros_like(units)], 1)
            self._add(Layer(rows, op, sources))
        variables = Variables(start, units, offset.new_ones(len(units)))
        step = Step((), no_inputs, offset, slack, variables)
        return self.record(step, x.shape, lower, upper)

    def _add(self, layer: Layer) -> None:
        self.layers.append(layer)
        self._substitution.add(layer)

    def _bounded(self, x: Value, is_wanted: Tensor, keep: Choice) -> tuple[Value, Tensor, Rows]:
        """Tighten the wanted units. Also gives those that ``keep`` then chooses, and their rows."""
        lower, upper = x.lower.clone(), x.upper.clone()
        length = batch_length(max(self.widest, 2 * self._variables), BATCH_VALUES // 2)
        wanted = is_wanted.nonzero()[:, 0]
        if len(x.shape) > 2 and len(wanted) > 1:
            wanted = _along_a_path(wanted, *x.shape[-2:])
        parts = [(wanted[:0], lower.new_empty(0, self._variables), lower[:0], lower[:0])]
        needed = 0
        for start in range(0, len(wanted), length):
            self._budget.check()
            units = wanted[start : start + length]
            weight, bias, error = self.rows(x, units, self._variables)
            least, most = self._substitution.bounds(weight, bias, error)
            _check_finite(least, most)
            lower[units] = least = least.fmax(lower[units])
            upper[units] = most = most.fmin(upper[units])
            kept = keep(units, least, most).nonzero()[:, 0]
            parts.append((units[kept], weight[kept], bias[kept], error[kept]))
            needed += len(kept) * self._variables
            forecast = needed * len(wanted) / max(start + length, _SAMPLE) / _FORECAST_ROOM
            _check_size(self._stored + max(needed, forecast))
        self._stored += needed
        units, weight, bias, error = map(torch.cat, zip(*parts))
        parts.clear()
        read = weight.any(0).nonzero()[:, 0]
        first, end = (int(read[0]), int(read[-1]) + 1) if len(read) else (0, 0)
        weight = weight[:, first:end].contiguous()
        rows = Rows(weight, first, bias, error, lower[units], upper[units])
        return Value(x.step, x.shape, lower, upper), units, rows


def _check_size(weights: float) -> None:
    if weights > MAX_WEIGHTS:
        raise LimitError(
            f"The units that may bend on this domain need more than {MAX_WEIGHTS:,} weights.",
            remedy="Choose a smaller domain, or fix some of its inputs.",
        )


def _along_a_path(units: Tensor, height: int, width: int) -> Tensor:
    """In an order that winds through an image, so that neighbours read the same few variables."""
    strip, column = units // width % height // _STRIP, units % width
    places = strip * width + column.where(strip % 2 == 0, width - 1 - column)
    return units[places.argsort(stable=True)]


def _every_unit(units: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return units >= 0


def _check_finite(lower: Tensor, upper: Tensor) -> None:
    if not (upper - lower).isfinite().all():
        raise LimitError(
            "A value inside the network has no finite bound on this domain.",
            remedy="Choose a smaller domain.",
        )


def _taken(rows: Rows, places: Tensor) -> Rows:
    vectors = (v[places] for v in (rows.bias, rows.error, rows.lower, rows.upper))
    return Rows(rows.weight[places], rows.first, *vectors)


def _less(rows: Rows, breaks: Tensor) -> Rows:
    if not breaks.any():
        return rows
    bias, lower, upper = rows.bias - breaks, rows.lower - breaks, rows.upper - breaks
    error = (rows.error + gamma(1) * bias.abs()) * (1 + gamma(1))
    return Rows(rows.weight, rows.first, bias, error, *(e * (1 + gamma(1)) for e in (lower, upper)))


def _piecewise_range(op: ops.Piecewise, x: Value) -> tuple[Tensor, Tensor, Tensor]:
    """Bounds on the output, and on how far rounding takes it from the sum of its ReLUs.

    The pieces have rounded offsets, so they may miss each other at a breakpoint.
    """
    breaks, slopes, offsets = op.tables(x.shape)
    is_reached = (x.lower <= breaks) & (breaks <= x.upper)
    misses = (slopes.diff(dim=0) * breaks + offsets.diff(dim=0)).abs()
    sizes = slopes.abs() * x.magnitude + offsets.abs()
    error = ((misses + gamma(6) * (sizes[:-1] + sizes[1:])).where(is_reached, 0)).sum(0)
    points = torch.cat([x.lower[None], x.upper[None], breaks.clamp(x.lower, x.upper)])
    lower, upper = ops.flat(op(points.reshape(-1, *x.shape))).aminmax(dim=0)
    error += gamma(4) * sizes.gather(0, (x.lower > breaks).sum(0, keepdim=True))[0] + TINY
    return lower - error, upper + error, error

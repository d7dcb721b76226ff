"""Operations that are not piecewise linear, with their ranges of value and slope."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unrectify.graph.ops.base import Operation

# Covers the error of torch's elementary functions and derivatives, which is a few ulps.
_MARGIN = 2e-14
# Beyond this, every curve that has an asymptote has reached it in float64.
_FAR = 1e30
# Beyond this, rounding blurs the phase of a periodic curve, so a whole period is assumed.
_PHASE_LOST = 1e6
# It is more than any value that underflows.
_UNDERFLOW = 1e-300


@dataclass(frozen=True)
class Curve:
    """A function of x and one parameter.

    Its value and its slope are monotone between the ``landmarks``, which repeat with ``period``.
    These are the zeros of its first two derivatives, and the points where they jump.
    """

    function: Callable[[Tensor, float], Tensor]
    landmarks: tuple[float, ...] = (0.0,)
    period: float | None = None
    increasing: bool = False


CURVES = {
    "sigmoid": Curve(lambda x, _: torch.sigmoid(x), increasing=True),
    "tanh": Curve(lambda x, _: torch.tanh(x), increasing=True),
    "erf": Curve(lambda x, _: torch.erf(x), increasing=True),
    "atan": Curve(lambda x, _: torch.atan(x), increasing=True),
    "softsign": Curve(lambda x, _: functional.softsign(x), increasing=True),
    "softplus": Curve(lambda x, _: -functional.logsigmoid(-x), increasing=True),
    "exp": Curve(lambda x, _: torch.exp(x), increasing=True),
    "log": Curve(lambda x, _: torch.log(x), increasing=True),
    "elu": Curve(lambda x, alpha: functional.elu(x, alpha)),
    "power": Curve(lambda x, exponent: x**exponent),
    "hardswish": Curve(lambda x, _: functional.hardswish(x), (-3.0, -1.5, 3.0)),
    "gelu": Curve(lambda x, _: functional.gelu(x), (-(2**0.5), -0.75179152469356446, 2**0.5)),
    "gelu_tanh": Curve(
        lambda x, _: functional.gelu(x, approximate="tanh"),
        (-1.4185040087908283, -0.75246142207101626, 1.4185040087908283),
    ),
    "silu": Curve(
        lambda x, _: functional.silu(x),
        (-2.3993572805154677, -1.2784645427610738, 2.3993572805154677),
    ),
    "mish": Curve(
        lambda x, _: functional.mish(x),
        (-2.2563763963607935, -1.1924312145154952, 1.4905711794854284),
    ),
    "sin": Curve(lambda x, _: torch.sin(x), tuple(k * math.pi / 2 for k in range(4)), math.tau),
    "cos": Curve(lambda x, _: torch.cos(x), tuple(k * math.pi / 2 for k in range(4)), math.tau),
}


class Smooth(Operation):
    kind = "smooth"

    def value_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Proven bounds on the output, for inputs between two batches."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Pointwise(Smooth):
    name: str
    parameter: float = 0.0

    @property
    def label(self) -> str:
        return self.name

    @property
    def is_partial(self) -> bool:
        is_whole_power = self.parameter >= 0 and self.parameter % 1 == 0
        return self.name == "log" or (self.name == "power" and not is_whole_power)

    def __call__(self, *inputs: Tensor) -> Tensor:
        return CURVES[self.name].function(inputs[0], self.parameter)

    def slope(self, x: Tensor) -> Tensor:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(self(x).sum(), x)[0]

    def value_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        least, most = self._range(self, lower, upper)
        if self.name == "power":  # A margin below 0 would leave the root of a sum of squares open.
            has_sign = (lower >= 0) | (self.parameter % 2 == 0)
            least = least.where(least.isinf() | ~has_sign, least.clamp(min=0))
        return least, most

    def slope_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        least, most = self._range(self.slope, lower, upper)
        return (least.clamp(min=0) if CURVES[self.name].increasing else least), most

    def _range(
        self, function: Callable[[Tensor], Tensor], lower: Tensor, upper: Tensor
    ) -> tuple[Tensor, Tensor]:
        curve = CURVES[self.name]
        points = [lower, upper]
        for landmark in curve.landmarks:
            at = torch.full_like(lower, landmark)
            if curve.period:
                far = torch.maximum(lower.abs(), upper.abs()) > _PHASE_LOST
                turns = torch.ceil((lower - landmark) / curve.period)
                points.append(torch.where(far, at, (at + turns * curve.period).clamp(lower, upper)))
            else:  # Both sides count, since the slope may jump there.
                points += [torch.nextafter(at, at + side).clamp(lower, upper) for side in (-1, 1)]
        stacked = torch.stack(points)
        values = function(stacked)
        values = torch.where(values.isnan(), function(stacked.clamp(-_FAR, _FAR)), values)
        undefined = self(lower.clamp(-_FAR, _FAR)).isnan() | values.isnan().any(0)
        if self.name == "power" and self.parameter < 0:
            undefined |= (lower <= 0) & (upper >= 0)
        least, most = values.amin(0), values.amax(0)
        least, most = least - _MARGIN * (1 + least.abs()), most + _MARGIN * (1 + most.abs())
        least = least.masked_fill(undefined | least.isnan(), -math.inf)
        return least, most.masked_fill(undefined | most.isnan(), math.inf)


@dataclass(frozen=True, eq=False)
class Softmax(Smooth):
    """Softmax, or its logarithm, along an axis that counts from the end."""

    axis: int
    log: bool = False

    @property
    def label(self) -> str:
        return "log softmax" if self.log else "softmax"

    def __call__(self, *inputs: Tensor) -> Tensor:
        return (torch.log_softmax if self.log else torch.softmax)(inputs[0], self.axis)

    def value_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        margin = _MARGIN * (lower.shape[self.axis] + lower.abs() + upper.abs())
        least = lower - upper.logsumexp(self.axis, keepdim=True)
        most = upper - lower.logsumexp(self.axis, keepdim=True)
        least = (least * (1 + _MARGIN) - margin).nan_to_num(-math.inf, 0, -math.inf)
        most = (most + _MARGIN * most.abs() + margin).nan_to_num(0, 0, 0).clamp(max=0)
        return (least, most) if self.log else (least.exp(), most.exp() + _UNDERFLOW)


@dataclass(frozen=True, eq=False)
class Normalize(Smooth):
    """Divides the last axis by its root mean square, after centring it if ``centred``.

    Layer, group and instance norm are this between reshapes, followed by a scale.
    """

    epsilon: float
    centred: bool = True

    @property
    def label(self) -> str:
        return "layer norm" if self.centred else "rms norm"

    def __call__(self, *inputs: Tensor) -> Tensor:
        x = inputs[0] - inputs[0].mean(-1, keepdim=True) if self.centred else inputs[0]
        return x / (x.square().mean(-1, keepdim=True) + self.epsilon).sqrt()

    def value_range(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        reach = torch.full_like(lower, math.sqrt(lower.shape[-1]) * (1 + _MARGIN))
        return -reach, reach

    def least_divisor(self, lower: Tensor, upper: Tensor) -> float:
        """A proven lower bound on what any input between the two is divided by."""
        slack = _MARGIN * lower.shape[-1] * torch.maximum(-lower, upper).amax(-1, keepdim=True)
        if self.centred:
            lower, upper = lower - upper.mean(-1, True), upper - lower.mean(-1, True)
        gap = (torch.maximum(lower, -upper) - slack).nan_to_num(0).clamp(min=0)
        return math.sqrt(float(gap.square().mean(-1).min()) + self.epsilon) * (1 - _MARGIN)

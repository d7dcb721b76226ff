"""The ellipsoid recursion: one ellipsoid that holds the changes of all live tensors.

For any input change of norm 1, the stacked change v of the live tensors has v vᴴ ⪯ Σ. Linear
steps act on Σ exactly. A nonlinear step takes multipliers, and every feasible choice is valid.

Blocks of Σ carry a leading axis of frequencies, of length 1 for a dense network. In a proof, each
step also covers its rounding. By Cauchy-Schwarz, an error with |E_ij| <= γ s_i s_j, among N rows,
has E ⪯ N γ diag(s²), which is added to Σ. We call s the spreads.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import diagonal, plus_diagonal

_UNDERFLOW = 1e-290  # Far more than all products in a step can lose by underflow.
_COMPLEX = 2  # A sum of n complex products is, in each part, a sum of 2n real ones.
_MAX_INVERSE_ERROR = 0.01  # Below this, doubling a first-order bound covers the higher orders.
_MAX_DRIFT = 6  # A tensor is rescaled once its size is so many powers of two away from 1.
_SCRATCH = -1


class InfeasibleError(Exception):
    """The multipliers are too close to the edge of feasibility for floating point."""


@dataclass(frozen=True, eq=False)
class _Step:
    sources: tuple[int, ...]
    target: int


@dataclass(frozen=True, eq=False)
class LinearStep(_Step):
    """``apply`` takes Σ[t, source] for each source to Σ[t, target].

    ``adjoint``, if given, is what it makes of the identity, which then need not be formed.
    ``magnitudes`` applies the absolute weights to one row, and ``error`` bounds relative rounding.
    """

    apply: Callable[[Sequence[Tensor]], Tensor]
    magnitudes: Callable[[Sequence[Tensor]], Tensor]
    error: float
    adjoint: Callable[[], Tensor] | None = None


@dataclass(frozen=True, eq=False)
class SlopeStep(_Step):
    """A pointwise function with slopes between ``least`` and ``most``."""

    least: Tensor
    most: Tensor
    factor: ClassVar[float] = 0.5


@dataclass(frozen=True, eq=False)
class BallStep(_Step):
    """A function of which only the Lipschitz constant is known."""

    constant: float
    size: int
    factor: ClassVar[float] = 1.0


Nonlinear = SlopeStep | BallStep
Step = LinearStep | Nonlinear
# Given a step, the units that need one, their G and its log scale, chooses the diagonal D ≻ G.
Chooser = Callable[[Nonlinear, Tensor, Tensor, float], Tensor]


class _InverseGap(torch.autograd.Function):
    """(diag(d) - g)⁻¹. Differentiating through the Cholesky factor would cost three times more."""

    @staticmethod
    def forward(context: Any, d: Tensor, g: Tensor) -> Tensor:
        gap = -g
        gap.diagonal(dim1=-2, dim2=-1).add_(d)
        lower, failures = torch.linalg.cholesky_ex(gap)
        if failures.any():
            raise InfeasibleError
        inverse = torch.cholesky_inverse(lower)
        context.save_for_backward(inverse)
        return inverse

    @staticmethod
    def backward(context: Any, *outer: Any) -> tuple[Tensor, Tensor | None]:
        (inverse,) = context.saved_tensors
        left = inverse @ outer[0]
        if not context.needs_input_grad[1]:
            return -(left * inverse.mT).real.sum((0, 2)), None
        both = left @ inverse
        return -diagonal(both).sum(0), both


def ellipsoid_of(directions: Tensor, weights: Tensor | None) -> Tensor:
    """Σ ⪰ M⁻¹, the ellipsoid cᵀ M c <= 1, for M = V diag(weights) Vᵀ and one or two rows V."""
    metric = (directions if weights is None else directions * weights) @ directions.T
    # Four stages each act as an error in M with the spreads √M_ii: forming M, shifting it,
    # Cholesky, and inverting a factor of at most two rows. None rounds more than `few` times beyond
    # the sum over the inputs, and nor does the last product, whose spreads are √Σ_ii.
    stages, few = 4, 16
    slack = stages * len(metric) * gamma(directions.shape[1] + few) * metric.diagonal()
    lower, failed = torch.linalg.cholesky_ex(plus_diagonal(metric, -slack))
    if failed or len(metric) > 2:
        raise InfeasibleError
    block = torch.cholesky_inverse(lower)
    return plus_diagonal(block, gamma(few) * block.diagonal())


def _proven_inverse_gap(d: Tensor, g: Tensor) -> Tensor:
    """K ⪰ (D - G)⁻¹, although the Cholesky factor L and its inverse X are rounded."""
    n = len(d)
    # L Lᴴ is off by an error with the spreads √d, from sums of n products. Twice as many terms
    # also cover the subtraction and the roots. Lowering D by that error leaves L Lᴴ ⪯ D - G.
    k = _InverseGap.apply(d * (1 - n * gamma(2 * _COMPLEX * n)), g)
    # To first order, column j of X is off by γ κ √K_jj, where κ = ‖D^(-1/2) L‖ ‖X D^(1/2)‖ in
    # Frobenius norms is at most √(n trace(K D)). So Xᴴ X is off by γ (2κ + 1) √(K_ii K_jj).
    condition = math.sqrt(n * (diagonal(k) * d).sum(-1).max())
    error = 2 * gamma(_COMPLEX * n) * (2 * condition + 1)
    if not error < _MAX_INVERSE_ERROR:
        raise InfeasibleError
    return plus_diagonal(k, n * error * diagonal(k))


class Gram:
    """Σ as blocks. Tensor t is stored divided by 2 ** exponents[t], so nothing overflows."""

    def __init__(
        self, start: int, size: int, block: Tensor | None, like: Tensor, is_proof: bool
    ) -> None:
        self.blocks: dict[tuple[int, int], Tensor | None] = {(start, start): block}
        self.sizes, self.exponents = {start: size}, {start: 0}
        self.like, self.is_proof = like, is_proof

    def copy(self) -> "Gram":
        twin = copy.copy(self)
        twin.blocks, twin.exponents = dict(self.blocks), dict(self.exponents)
        return twin

    def _raw(self, a: int, b: int) -> Tensor | None:
        return self.blocks[a, b] if (a, b) in self.blocks else self.blocks[b, a].mH  # type: ignore[union-attr]

    def block(self, a: int, b: int) -> Tensor:
        stored = self._raw(a, b)
        if stored is None:
            return torch.eye(self.sizes[a], dtype=self.like.dtype).expand(len(self.like), -1, -1)
        return stored

    def _deviations(self, t: int) -> Tensor:
        stored = self._raw(t, t)
        if stored is None:
            return torch.ones(len(self.like), self.sizes[t], dtype=torch.float64)
        return diagonal(stored).clamp(min=0).sqrt()

    def run(self, step: Step, keep: set[int], choose: Chooser) -> None:
        """Take one step, after which only its target and the tensors in ``keep`` are live."""
        if isinstance(step, LinearStep):
            self._linear(step, keep)
        elif isinstance(step, SlopeStep):
            self._slopes(step, keep, choose)
        else:
            self._ball(step, keep, choose)

    def _store(self, target: int, own: Tensor, cross: dict[int, Tensor], exponent: int) -> None:
        largest = float(diagonal(own.detach()).max())
        if not math.isfinite(largest):
            raise InfeasibleError
        shift = math.frexp(largest)[1] // 2
        if abs(shift) > _MAX_DRIFT and largest > 100 * _UNDERFLOW:  # Rescaling is exact.
            own = own * 2.0**-shift * 2.0**-shift
            cross = {t: block * 2.0**-shift for t, block in cross.items()}
            exponent += shift
        self.blocks = {pair: b for pair, b in self.blocks.items() if set(pair) <= cross.keys()}
        self.blocks |= {(t, target): block for t, block in cross.items()} | {(target, target): own}
        self.sizes = {t: self.sizes[t] for t in cross} | {target: own.shape[-1]}
        self.exponents[target] = exponent

    def _cover(self, spreads: dict[int, Tensor], error: float) -> None:
        """Cover errors of at most ``error`` times the products of these spreads."""
        rows = sum(spread.shape[-1] for spread in spreads.values())
        for t, spread in spreads.items():
            extra = rows * error * spread.square() + _UNDERFLOW
            block = self.block(t, t)  # Cholesky reads one triangle, so the two must agree.
            self.blocks[t, t] = plus_diagonal((block + block.mH) / 2, extra)

    def _linear(self, step: LinearStep, keep: set[int]) -> None:
        exponent = max(self.exponents[source] for source in step.sources)
        factors = [2.0 ** (self.exponents[source] - exponent) for source in step.sources]

        def apply(blocks: Sequence[Tensor]) -> Tensor:
            return step.apply([block if f == 1 else f * block for block, f in zip(blocks, factors)])

        def against(t: int) -> Tensor:
            if step.adjoint and self._raw(t, step.sources[0]) is None:
                return step.adjoint()
            return apply([self.block(t, source) for source in step.sources])

        others = [t for t in self.sizes if t in keep]
        cross = {t: against(t) for t in {*others, *step.sources}}
        own = apply([cross[source].mH for source in step.sources])
        is_rounded = self.is_proof and step.error > 0
        if is_rounded:
            spreads = {t: self._deviations(t) for t in others}
            sizes = [f * self._deviations(s)[:, None] for f, s in zip(factors, step.sources)]
            reach = step.magnitudes(sizes)
        self._store(step.target, own, {t: cross[t] for t in others}, exponent)
        if is_rounded:
            spreads[step.target] = reach[:, 0] * 2.0 ** (exponent - self.exponents[step.target])
            # The map is applied on both sides of Σ, and (1 + e)² - 1 <= 3e.
            self._cover(spreads, 3 * step.error)

    def units_of(self, step: Nonlinear) -> Tensor:
        """The units that need a multiplier."""
        if isinstance(step, BallStep):
            return torch.arange(self.sizes[step.sources[0]])
        return (step.most - step.least).to(self.like.real.dtype).nonzero()[:, 0]

    def g_of(self, step: Nonlinear, units: Tensor) -> Tensor:
        own = self.block(step.sources[0], step.sources[0])
        return step.factor**2 * (own if len(units) == own.shape[-1] else own[:, units][..., units])

    def _widen(
        self, step: Nonlinear, units: Tensor, others: list[int], choose: Chooser
    ) -> tuple[Tensor, Tensor, dict[int, Tensor], dict[int, Tensor]]:
        """The part that both nonlinear steps share. With H = factor·z on some units, G = Σ[H, H].

        Every other tensor gains C K Cᴴ, where C = Σ[t, H] and K ⪰ (D - G)⁻¹. Returns D, K, each
        tensor's C K and, in a proof, the spreads that bound the rounding of these products.
        """
        (z,), factor = step.sources, step.factor
        is_all = len(units) == self.sizes[z]
        columns = {t: self.block(t, z) if is_all else self.block(t, z)[..., units] for t in others}
        g = self.g_of(step, units)
        d = choose(step, units, g, 2 * math.log(2) * self.exponents[z])
        k, spreads = (_proven_inverse_gap if self.is_proof else _InverseGap.apply)(d, g), {}
        if self.is_proof:  # |K_ij| <= √(K_ii K_jj), so |C| |K| |C|ᵀ has the spreads |C| √diag(K).
            roots = factor * diagonal(k).sqrt()[..., None]
            spreads = {t: self._deviations(t) + (columns[t].abs() @ roots)[..., 0] for t in others}
        weighted = {t: factor * (columns[t] @ k) for t in others}
        for a, b in [pair for pair in self.blocks if set(pair) <= set(others)]:
            self.blocks[a, b] = self.block(a, b).baddbmm(weighted[a], columns[b].mH, alpha=factor)
        return d, k, weighted, spreads

    def _cover_widening(self, spreads: dict[int, Tensor], target: int, units: int) -> None:
        if self.is_proof:  # C K Cᴴ is two products, each a sum over the units.
            self._cover(spreads | {target: self._deviations(target)}, gamma(2 * _COMPLEX * units))

    def _slopes(self, step: SlopeStep, keep: set[int], choose: Chooser) -> None:
        """y = least·z + (most - least)·w, where w has slopes in [0, 1]."""
        (z,), size = step.sources, len(step.least)
        real = self.like.real.dtype
        least, width = step.least.to(real), (step.most - step.least).to(real)
        units = self.units_of(step)
        passes = bool(least.any()) or not len(units) or least.requires_grad
        is_plain = not passes and len(units) == size and bool((width == 1).all())
        if len(units):
            others = [t for t in self.sizes if t in keep or (t == z and passes)]
            d, k, weighted, spreads = self._widen(step, units, others, choose)
            w, cross = step.target if is_plain else _SCRATCH, {t: weighted[t] * d for t in others}
            self._store(w, k * d.outer(d), cross, self.exponents[z])
            self._cover_widening(spreads, w, len(units))
        if is_plain:
            return
        sources = (z,) * passes + (_SCRATCH,) * bool(len(units))

        def combine(blocks: Sequence[Tensor], least: Tensor = least) -> Tensor:
            first = blocks[0]
            result = first * least if passes else first.new_zeros(*first.shape[:2], size)
            return result.index_add(2, units, blocks[-1] * width[units]) if len(units) else result

        error = gamma(4)  # The width, two products and their sum are rounded.
        last = LinearStep(sources, step.target, combine, lambda s: combine(s, least.abs()), error)
        self._linear(last, keep)

    def _ball(self, step: BallStep, keep: set[int], choose: Chooser) -> None:
        """‖y‖ <= c‖z‖. A scalar multiplier δ leaves y a separate ball of radius c√δ."""
        (z,), others = step.sources, [t for t in self.sizes if t in keep]
        d, _, _, spreads = self._widen(step, self.units_of(step), others, choose)
        own = torch.diag_embed((step.constant**2 * d[0]).expand(1, step.size))
        cross = {t: own.new_zeros(1, self.sizes[t], step.size) for t in others}
        self._store(step.target, own, cross, self.exponents[z])
        self._cover_widening(spreads, step.target, len(d))

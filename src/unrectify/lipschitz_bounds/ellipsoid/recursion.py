"""The ellipsoid recursion: one ellipsoid that holds the changes of all live tensors.

For any input change of norm 1, the stacked change v of the live tensors has v vᴴ ⪯ Σ. Linear
steps act on Σ exactly. A nonlinear step takes multipliers, and every feasible choice is valid.

Blocks of Σ carry a leading axis of frequencies, of length 1 for a dense network. In a proof, each
step also covers its rounding: an error with |E_ij| <= γ s_i s_j, among N rows, is at most
N γ diag(s²), which is added to Σ.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import diagonal, plus_diagonal

_UNDERFLOW = 1e-290
_SCRATCH = -1


class InfeasibleError(Exception):
    """The multipliers are too close to the edge of feasibility for floating point."""


@dataclass(frozen=True, eq=False)
class LinearStep:
    """``apply`` takes Σ[t, source] for each source to Σ[t, target].

    ``adjoint``, if given, is what it makes of the identity, which then need not be formed.
    ``magnitudes`` applies the absolute weights to one row, and ``error`` bounds relative rounding.
    """

    sources: tuple[int, ...]
    target: int
    apply: Callable[[Sequence[Tensor]], Tensor]
    magnitudes: Callable[[Sequence[Tensor]], Tensor]
    error: float
    adjoint: Callable[[], Tensor] | None = None


@dataclass(frozen=True, eq=False)
class SlopeStep:
    """A pointwise function with slopes between ``least`` and ``most``."""

    sources: tuple[int, ...]
    target: int
    least: Tensor
    most: Tensor
    factor: ClassVar[float] = 0.5


@dataclass(frozen=True, eq=False)
class BallStep:
    """A function of which only the Lipschitz constant is known."""

    sources: tuple[int, ...]
    target: int
    constant: float
    size: int
    factor: ClassVar[float] = 1.0


Step = LinearStep | SlopeStep | BallStep
# Given a step, the units that need one, their G and its log scale, chooses the diagonal D ≻ G.
Chooser = Callable[[SlopeStep | BallStep, Tensor, Tensor, float], Tensor]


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


class Gram:
    """Σ as blocks. Tensor t is stored divided by 2 ** exponents[t], so nothing overflows."""

    def __init__(
        self, start: int, size: int, block: Tensor | None, like: Tensor, is_proof: bool
    ) -> None:
        self.blocks: dict[tuple[int, int], Tensor | None] = {(start, start): block}
        self.sizes, self.exponents = {start: size}, {start: 0}
        self.like, self.is_proof = like, is_proof

    def copy(self) -> "Gram":
        twin = Gram.__new__(Gram)
        vars(twin).update({k: dict(v) if isinstance(v, dict) else v for k, v in vars(self).items()})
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
        if abs(shift) > 6 and largest > 100 * _UNDERFLOW:
            own, cross = (
                own * 2.0**-shift * 2.0**-shift,
                {t: c * 2.0**-shift for t, c in cross.items()},
            )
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
            reach = step.magnitudes(
                [f * self._deviations(s)[:, None] for f, s in zip(factors, step.sources)]
            )
        self._store(step.target, own, {t: cross[t] for t in others}, exponent)
        if is_rounded:
            spreads[step.target] = reach[:, 0] * 2.0 ** (exponent - self.exponents[step.target])
            self._cover(spreads, 3 * step.error)

    def units_of(self, step: SlopeStep | BallStep) -> Tensor:
        """The units that need a multiplier."""
        if isinstance(step, BallStep):
            return torch.arange(self.sizes[step.sources[0]])
        return (step.most - step.least).to(self.like.real.dtype).nonzero()[:, 0]

    def g_of(self, step: SlopeStep | BallStep, units: Tensor) -> Tensor:
        own = self.block(step.sources[0], step.sources[0])
        return step.factor**2 * (own if len(units) == own.shape[-1] else own[:, units][..., units])

    def _widen(
        self,
        step: SlopeStep | BallStep,
        units: Tensor,
        others: list[int],
        choose: Chooser,
    ) -> tuple[Tensor, Tensor, dict[int, Tensor], dict[int, Tensor]]:
        """The part that both nonlinear steps share. With H = factor·z on some units, G = Σ[H, H].

        Every other tensor gains C K Cᴴ, where C = Σ[t, H] and K ⪰ (D - G)⁻¹. Returns D, K, each
        tensor's C K and, in a proof, the spreads that bound the rounding of these products.
        """
        (z,), count, factor = step.sources, len(units), step.factor
        is_all = count == self.sizes[z]
        columns = {t: self.block(t, z) if is_all else self.block(t, z)[..., units] for t in others}
        g = self.g_of(step, units)
        d = choose(step, units, g, 2 * math.log(2) * self.exponents[z])
        k = _InverseGap.apply(d * (1 - count * gamma(4 * count)) if self.is_proof else d, g)
        spreads = {}
        if self.is_proof:  # The inverse's error grows with the condition of D^(-1/2) L.
            error = gamma(2 * count) * (4 * math.sqrt(count * (diagonal(k) * d).sum(-1).max()) + 2)
            if not error < 0.01:
                raise InfeasibleError
            k = plus_diagonal(k, count * error * diagonal(k))
            roots = factor * diagonal(k).sqrt()[..., None]
            spreads = {t: self._deviations(t) + (columns[t].abs() @ roots)[..., 0] for t in others}
        weighted = {t: factor * (columns[t] @ k) for t in others}
        for a, b in [pair for pair in self.blocks if set(pair) <= set(others)]:
            self.blocks[a, b] = torch.baddbmm(
                self.block(a, b), weighted[a], columns[b].mH, alpha=factor
            )
        return d, k, weighted, spreads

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
            if self.is_proof:
                self._cover(spreads | {w: self._deviations(w)}, gamma(4 * len(units)))
        if is_plain:
            return
        sources = (z,) * passes + (_SCRATCH,) * bool(len(units))

        def combine(blocks: Sequence[Tensor], least: Tensor = least) -> Tensor:
            result = (
                blocks[0] * least if passes else blocks[0].new_zeros(*blocks[0].shape[:2], size)
            )
            return result.index_add(2, units, blocks[-1] * width[units]) if len(units) else result

        self._linear(
            LinearStep(sources, step.target, combine, lambda s: combine(s, least.abs()), gamma(4)),
            keep,
        )

    def _ball(self, step: BallStep, keep: set[int], choose: Chooser) -> None:
        """‖y‖ <= c‖z‖. A scalar multiplier δ leaves y a separate ball of radius c√δ."""
        (z,), others = step.sources, [t for t in self.sizes if t in keep]
        d, _, _, spreads = self._widen(step, self.units_of(step), others, choose)
        own = torch.diag_embed((step.constant**2 * d[0]).expand(1, step.size))
        cross = {t: own.new_zeros(1, self.sizes[t], step.size) for t in others}
        self._store(step.target, own, cross, self.exponents[z])
        if self.is_proof:
            self._cover(spreads | {step.target: self._deviations(step.target)}, gamma(4 * len(d)))

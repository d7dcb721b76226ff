"""The ellipsoid recursion on live tensors. ``lipschitz_bounds/ellipsoid`` has it as a proof.

For any input change of norm 1, the stacked change v of the live tensors has v vᴴ ⪯ Σ. Σ has a
leading axis of frequencies, of length 1 for a dense network.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unrectify.numerics.spectra import diagonal
from unrectify.training.bounding.multipliers import gap_of
from unrectify.training.bounding.spectra import floor_of, gram, log_top, size_of

_SUM_ERROR = 4  # In roundings: what a sum may lose of its terms' magnitudes.
_SCRATCH = -1


@dataclass(frozen=True, eq=False)
class LinearMap:
    """exp(log_size) times a map A. ``apply`` multiplies blocks, one for each input, by Aᴴ.

    ``magnitudes`` does that with A's absolute values. It is None if no terms are summed.
    """

    apply: Callable[[Sequence[Tensor]], Tensor]
    magnitudes: Callable[[Sequence[Tensor]], Tensor] | None = None
    log_size: Tensor | float = 0.0


@dataclass(frozen=True, eq=False)
class Slopes:
    """A pointwise function: ``least`` times z, plus ``width`` times one with slopes in [0, 1].

    Only the ``units`` have a width, and None means all. A ReLU needs neither table. The function
    ``is_even`` if each unit's slopes range as far below zero as above.
    """

    least: Tensor | None = None
    width: Tensor | None = None
    units: Tensor | None = None
    is_even: bool = False


class Ellipsoid:
    """Tensor t has ``sizes[t]`` rows of ``matrix``, and is stored divided by exp(logs[t]).

    Each step leaves only its target and the tensors in ``keep``. The logs carry no gradient.
    """

    def __init__(self, matrix: Tensor, sizes: dict[int, int], logs: dict[int, Tensor]) -> None:
        self.matrix, self.sizes, self.logs = matrix, sizes, logs

    @classmethod
    def after(cls, weights: dict[int, Tensor]) -> "Ellipsoid":
        """The images of the unit ball under some matrices, whose own Σ is never formed."""
        sizes = {t: size_of(weight) for t, weight in weights.items()}
        by_row = _joined([sizes[t].expand(len(weight), 1) for t, weight in weights.items()], 0)
        matrix = gram(_joined(list(weights.values()), 0)[None], by_row)
        lengths = {t: len(weight) for t, weight in weights.items()}
        return cls(matrix, lengths, {t: size.log() for t, size in sizes.items()})

    def _part(self, matrix: Tensor, tensors: list[int], axis: int) -> Tensor:
        if tensors == list(self.sizes):
            return matrix
        parts = dict(zip(self.sizes, matrix.split(list(self.sizes.values()), axis)))
        return _joined([parts[t] for t in tensors], axis)

    def among(self, tensors: list[int]) -> Tensor:
        return self._part(self._part(self.matrix, tensors, -1), tensors, -2)

    def _store(
        self, target: int, own: Tensor, log: Tensor, kept: list[int], rest: Sequence[Tensor]
    ) -> None:
        """``rest`` is Σ among the kept tensors, and between them and the target."""
        self.sizes = {t: self.sizes[t] for t in kept} | {target: own.shape[-1]}
        self.logs = {t: self.logs[t] for t in kept} | {target: log}
        self.matrix = own
        if kept:
            among, cross = rest
            rows = torch.cat([among, cross], -1), torch.cat([cross.mH, own], -1)
            self.matrix = torch.cat(rows, -2)

    def _rescale(self) -> None:
        """Give each tensor the size 1, so that no depth and no weights overflow."""
        parts = diagonal(self.matrix.detach()).split(list(self.sizes.values()), -1)
        factors = [part.max().rsqrt() for part in parts]
        self.logs = {t: log - factor.log() for (t, log), factor in zip(self.logs.items(), factors)}
        if len(parts) == 1:
            self.matrix = self.matrix * factors[0].square()
        else:
            by_row = torch.cat([f.expand(size) for f, size in zip(factors, self.sizes.values())])
            self.matrix = self.matrix * by_row.outer(by_row)

    def linear(self, step: LinearMap, sources: Sequence[int], target: int, keep: set[int]) -> None:
        log = functools.reduce(torch.maximum, (self.logs[source] for source in sources))

        def aligned(block: Callable[[list[int]], Tensor]) -> list[Tensor]:
            if len(sources) == 1:
                return [block([sources[0]])]
            return [block([source]) * (self.logs[source] - log).exp() for source in sources]

        cross = step.apply(aligned(lambda source: self._part(self.matrix, source, -1)))
        own = step.apply(aligned(lambda source: self._part(cross, source, -2).mH))
        with torch.no_grad():
            slack = diagonal(own).new_full(own.shape[:2], floor_of(own))
            if step.magnitudes:  # Where terms cancel, rounding could leave less than the truth.
                spreads = aligned(lambda source: diagonal(self.among(source)).sqrt()[:, None])
                reach = step.magnitudes(spreads)[:, 0]
                slack.addcmul_(reach, reach, value=_SUM_ERROR * torch.finfo(own.dtype).eps)
        kept = [t for t in self.sizes if t in keep]
        rest = (self.among(kept), self._part(cross, kept, -2)) if kept else ()
        self._store(target, own + slack.diag_embed(), log + step.log_size, kept, rest)
        self._rescale()

    def _widened(self, columns: Tensor, root: Tensor, k: Tensor, kept: list[int]) -> list[Tensor]:
        """With C = Σ[kept, H], their Σ plus C (D - G)⁻¹ Cᴴ, and C (D - G)⁻¹ D."""
        if not kept:
            return []
        c = self._part(columns, kept, -2) / root
        weighted = torch.bmm(c, k)
        return [self.among(kept).baddbmm(weighted, c.mH), weighted * root]

    def _coupling(self, columns: Tensor, g: Tensor) -> Tensor:
        """How much of some columns of Σ lies outside their own block, whatever each row's size."""
        everywhere, inside = (
            ((block * block.conj()).real.sum(-1) / diagonal(square)).sum()
            for block, square in ((columns, self.matrix), (g, g))
        )
        return everywhere / inside - 1

    def slopes(
        self, step: Slopes, multipliers: Tensor, source: int, target: int, keep: set[int]
    ) -> None:
        """With H = z/2 and G = Σ[H, H], a function with slopes in [0, 1] gets D (D - G)⁻¹ D."""
        least, width, units = step.least, step.width, step.units
        kept = [t for t in self.sizes if t in keep or (t == source and least is not None)]
        columns = self._part(self.matrix, [source], -1)
        g = self._part(columns, [source], -2)
        if units is not None:
            columns, g = columns[..., units], g[..., units][:, units]
        # The recursion is homogeneous, so z stands in for H and the result is halved in its log.
        root, k = gap_of(g, multipliers, self._coupling(columns, g) if step.is_even else None)
        own, log = k * root.outer(root), self.logs[source] - math.log(2)
        rest = self._widened(columns, root, k, kept)
        self._store(target if least is None else _SCRATCH, own, log, kept, rest)
        if least is None or width is None:
            return
        size = size_of(torch.cat([least, width]))

        def combine(blocks: Sequence[Tensor], first: Tensor) -> Tensor:
            passed, bent = blocks[0] * (first / size), blocks[1] * (width / size)
            return passed + bent if units is None else passed.index_add(2, units, bent)

        both = LinearMap(lambda x: combine(x, least), lambda x: combine(x, least.abs()), size.log())
        self.linear(both, (source, _SCRATCH), target, keep)

    def ball(
        self, log: float, size: int, multipliers: Tensor, source: int, target: int, keep: set[int]
    ) -> None:
        """A function of Lipschitz constant exp(log). One multiplier leaves it a ball of its own."""
        kept = [t for t in self.sizes if t in keep]
        columns = self._part(self.matrix, [source], -1)
        g = self._part(columns, [source], -2)
        if kept:
            root, k = gap_of(g, multipliers)
            among = self._widened(columns, root, k, kept)[0]
            square, rest = root[0].square(), [among, among.new_zeros(1, among.shape[1], size)]
        else:
            square, rest = log_top(g).exp(), []
        self._store(
            target, square.expand(1, size).diag_embed(), self.logs[source] + log, kept, rest
        )
        self._rescale()


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)

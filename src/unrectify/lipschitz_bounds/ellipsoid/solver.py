"""Tuning the multipliers of the ellipsoid recursion, and then proving the bound that they give.

With s = diag(G)·exp(u), the multiplier D = s·‖G/√(s sᵀ)‖_p·(1 + exp(t)) is feasible for every u
and t, where ‖·‖_p is the Schatten norm. Tuning may round as it likes: it only suggests D.
"""

import contextlib
import dataclasses
import functools
import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unrectify.lipschitz_bounds.ellipsoid.plans import Plan, Program
from unrectify.lipschitz_bounds.ellipsoid.recursion import (
    BallStep,
    Chooser,
    Gram,
    InfeasibleError,
    LinearStep,
    SlopeStep,
    Step,
)
from unrectify.numerics.lbfgs import descend
from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import diagonal, plus_diagonal, top_eigenvalue
from unrectify.support.budget import Budget, BudgetSpentError

# Squarings of the matrix, so p = 2^m + 1, with evaluations and share of the remaining time.
_STAGES = ((3, 12, 0.15), (4, 20, 0.25), (6, 50, 0.45), (8, 120, 0.6), (11, 400, 0.9), (16, 200, 1))
_FLOPS_A_SECOND = 2.5e10  # For each thread: a cautious rate, to leave the proof its time.
_PATIENCE, _STALL = 25, 2e-6


class _LogSchatten(torch.autograd.Function):
    """The log of the p-norm of all eigenvalues in a batch. Its gradient is the last power."""

    @staticmethod
    def forward(context: Any, matrices: Tensor, squarings: int) -> Tensor:
        power, log_scale, tiny = matrices, 0.0, torch.finfo(matrices.dtype).tiny
        for squaring in range(squarings):
            if tiny > 1e-100 or squaring % 4 == 0:  # Doubles have the range for several squarings.
                size = float(diagonal(power).max()) + tiny
                power, log_scale = (power / size).resolve_conj(), log_scale + math.log(size)
                parts = torch.view_as_real(power) if power.is_complex() else power
                torch.hardshrink(parts, 1e-15, out=parts)  # Subnormal numbers are very slow.
            power, log_scale = torch.bmm(power, power), 2 * log_scale
        trace = (power * matrices.conj()).real.sum().clamp(min=tiny)
        context.gradient = power / trace
        return (log_scale + trace.double().log()) / (2**squarings + 1)

    @staticmethod
    def backward(context: Any, *outer: Any) -> tuple[Tensor, None]:
        return context.gradient * float(outer[0]), None


@dataclass(frozen=True, eq=False)
class Ends:
    """The norms at the two ends of a network.

    With ``directions``, its input is coordinates c, and the norm is that of ``c @ directions``.
    """

    input_norm: float = 2
    output_norm: float = 2
    directions: Tensor | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the recursion starts from the identity."""
        return self.input_norm == 2 and self.directions is None


@dataclass(frozen=True, eq=False)
class Problem:
    """``rows`` picks some outputs of an ℓ∞ norm."""

    plan: Plan
    ends: Ends
    rows: list[int] | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    """A proven bound, each output's own for the ℓ∞ norm, and the parameters that gave it."""

    bound: float
    by_row: Tensor | None = None
    parameters: Tensor | None = None


def proof_seconds(plan: Plan) -> float:
    return plan.work / (_FLOPS_A_SECOND * min(4, torch.get_num_threads()))


class Ellipsoid:
    """One problem, optionally with narrower slope ranges on some nodes than its plan has."""

    def __init__(
        self, problem: Problem, slopes: dict[int, tuple[Tensor, Tensor]] | None = None
    ) -> None:
        self.problem, self.slopes = problem, slopes or {}
        self.program = self._narrowed(problem.plan.tuning())
        inputs = (
            self.program.size
            if problem.ends.directions is None
            else problem.ends.directions.shape[1]
        )
        self.weights = slice(0, inputs if problem.ends.input_norm != 2 else 0)
        self.places, count = {}, self.weights.stop
        for step in self.program.steps:
            if not isinstance(step, LinearStep):
                units = len(step.least) if isinstance(step, SlopeStep) else 0
                self.places[step.target], count = slice(count, count + 1 + units), count + 1 + units
        self.count = count
        self._prefix: tuple[Gram, int] | None = None
        self._best: tuple[float, dict[int, tuple[Tensor, float]]] = (math.inf, {})

    def _narrowed(self, program: Program) -> Program:
        steps = [
            SlopeStep(step.sources, step.target, *self.slopes[step.target])
            if step.target in self.slopes
            else step
            for step in program.steps
        ]
        return dataclasses.replace(program, steps=steps)

    def solve(
        self, aim: Budget, budget: Budget, start: Tensor | None = None, evaluations: int = 0
    ) -> Solution:
        """Tune and prove by ``aim``, or give up at ``budget``.

        From a ``start``, take only so many evaluations.
        """
        point = torch.zeros(self.count, dtype=torch.float64) if start is None else start
        tuning = aim.shifted(-(proof_seconds(self.problem.plan) - 0.01))
        stages = _STAGES if start is None else [(9, evaluations, 1)]
        try:
            if self.count and not tuning.is_spent:
                point = self._tune(point, stages, tuning, budget)
            for caution in (0.0, 1e-3, 0.3):
                try:
                    return self._prove(point, caution, budget)
                except InfeasibleError:
                    continue
        except BudgetSpentError:
            pass
        return Solution(math.inf)

    @classmethod
    def sensitivities(
        cls,
        problem: Problem,
        slopes: dict[int, tuple[Tensor, Tensor]],
        parameters: Tensor,
        budget: Budget,
    ) -> dict[int, Tensor]:
        """For each unit, about how much the log bound falls in the worse half of a branching."""
        ends = {i: torch.stack(pair).requires_grad_() for i, pair in slopes.items()}
        try:
            with torch.enable_grad():
                solver = cls(problem, {i: (pair[0], pair[1]) for i, pair in ends.items()})
                value = solver._value(parameters, 6, budget)
                gradients = torch.autograd.grad(value, list(ends.values()), materialize_grads=True)
        except InfeasibleError:
            gradients = tuple(map(torch.zeros_like, ends.values()))
        return {
            i: (slopes[i][1] - slopes[i][0])
            * torch.minimum(-gradient[0], gradient[1]).nan_to_num(0)
            for i, gradient in zip(ends, gradients)
        }

    def _tune(self, point: Tensor, stages: Any, tuning: Budget, budget: Budget) -> Tensor:
        pace = 0.0  # The time of an evaluation.
        for squarings, evaluations, share in stages:
            stage, values = tuning.share(share), []
            if tuning.seconds_left < 4 * pace:
                break
            if stage.seconds_left < 10 * pace:  # Too few steps would remain to repay a fresh start.
                stage, evaluations = tuning, 10 * evaluations
            if self._best[1]:
                point = point.clone()
                with contextlib.suppress(InfeasibleError):
                    self._value(point, squarings, budget, rebase=True)
            last = time.time()
            objective = functools.partial(self._objective, squarings=squarings, budget=budget)
            for reached, value in descend(objective, point):
                point = reached
                values.append(value)
                pace, last = max(0.7 * pace, time.time() - last), time.time()
                has_stalled = len(values) > _PATIENCE and values[-_PATIENCE] - value < _STALL
                if (
                    len(values) >= evaluations
                    or has_stalled
                    or stage.is_spent
                    or tuning.seconds_left < 1.5 * pace
                ):
                    break
        return point

    def _start(self, program: Program, parameters: Tensor, is_proof: bool) -> Gram:
        """For the ℓ∞ norm, any weights q that sum to 1 give Σ q_i dx_i² <= 1."""
        directions, block = self.problem.ends.directions, None
        weights = parameters[self.weights].softmax(0) if self.weights.stop else None
        if weights is not None:
            weights = weights * (1 - gamma(len(weights)))
            block = torch.diag(1 / weights) if directions is None else None
        if directions is not None:
            metric = (directions if weights is None else directions * weights) @ directions.T
            slack = len(metric) * gamma(directions.shape[1] + 16) * metric.diagonal()
            lower, failed = torch.linalg.cholesky_ex(plus_diagonal(metric, -4 * slack))
            if failed:
                raise InfeasibleError
            block = torch.cholesky_inverse(lower)
            block = plus_diagonal(block, gamma(16) * block.diagonal())
        block = None if block is None else block[None].to(program.like.dtype)
        return Gram(program.start, program.size, block, program.like, is_proof)

    def _run(
        self, program: Program, gram: Gram, steps: range, choose: Chooser, budget: Budget
    ) -> None:
        last_use = {source: i for i, step in enumerate(program.steps) for source in step.sources}
        for i in steps:
            budget.check()
            gram.run(program.steps[i], {t for t in gram.sizes if last_use.get(t, -1) > i}, choose)

    def _value(
        self, parameters: Tensor, squarings: int, budget: Budget, rebase: bool = False
    ) -> Tensor:
        """The log of a smoothed bound. The multipliers of the best so far are remembered.

        A sharper norm lowers every D. ``rebase`` raises each t in place to get the best D back.
        """
        program, chosen = self.program, {}
        least_margin = -16.0 if program.like.dtype == torch.float64 else -7.0

        def choose(
            step: SlopeStep | BallStep, units: Tensor, g: Tensor, log_scale: float
        ) -> Tensor:
            own = parameters[self.places[step.target]]
            shape = _starting_shape(step, g)
            if isinstance(step, SlopeStep):
                shape = shape * own[1:][units].exp().to(shape.dtype)
            root = shape.rsqrt()
            size = _LogSchatten.apply(g * root.outer(root), squarings).clamp(min=-20).exp()
            if rebase and step.target in self._best[1]:
                ratio = (self._best[1][step.target][0] - log_scale - (shape * size).log()).mean()
                own[0] = 1 + ratio.expm1().clamp(min=math.exp(least_margin)).log()
            margin = (own[0] - 1).exp() + math.exp(least_margin)
            d = shape * (size * (1 + margin)).to(shape.dtype)
            chosen[step.target] = d.detach().double().log() + log_scale, float(margin.detach())
            return d

        if self._prefix is None or self.weights.stop:
            first = next((i for i, s in enumerate(program.steps) if s.target in self.places), 0)
            start = self._start(program, parameters, False)
            self._run(program, start, range(first), choose, budget)
            self._prefix = start, first
        gram = self._prefix[0].copy()
        self._run(program, gram, range(self._prefix[1], len(program.steps)), choose, budget)
        output = gram.block(program.end, program.end)
        if self.problem.ends.output_norm == 2:
            log_top = _LogSchatten.apply(output, squarings + 2 * (output.shape[-1] < 100))
        else:
            logs = (diagonal(output)[0, self.problem.rows or slice(None)] + 1e-30).log()
            log_top = (logs * 2**squarings).logsumexp(0) / 2**squarings
        value = log_top / 2 + math.log(2) * gram.exponents[program.end]
        if value < self._best[0]:
            self._best = float(value.detach()), chosen
        return value

    def _objective(self, point: Tensor, squarings: int, budget: Budget) -> tuple[float, Tensor]:
        point = point.detach().requires_grad_()
        try:
            with torch.enable_grad():
                value = self._value(point, squarings, budget)
                gradient = (
                    torch.autograd.grad(value, point)[0] if value.requires_grad else 0 * point
                )
        except InfeasibleError:
            return math.inf, point.detach()
        is_sound = value.isfinite() and gradient.isfinite().all()
        return float(value.detach()) if is_sound else math.inf, gradient.detach()

    def _prove(self, parameters: Tensor, caution: float, budget: Budget) -> Solution:
        """The proof's programs differ only in their frequencies, and go in step to share each D."""
        programs = [self._narrowed(program) for program in self.problem.plan.proof()]
        grams = [self._start(program, parameters, True) for program in programs]
        for i, step in enumerate(programs[0].steps):
            choices = self._feasible(step, grams, caution, budget)
            for program, gram, d in zip(programs, grams, choices):
                self._run(program, gram, range(i, i + 1), lambda *_, d=d: d, budget)
        end, bound = programs[0].end, 0.0
        for gram in grams:
            output, exponent = gram.block(end, end), max(gram.exponents[end], -1000)
            scale = (1 + gamma(2)) * (math.ldexp(1.0, exponent) if exponent < 1000 else math.inf)
            if self.problem.ends.output_norm != 2:  # Only a dense plan, of one program, has this.
                by_row = scale * diagonal(output)[0].sqrt()
                largest = float(by_row[self.problem.rows or slice(None)].max())
                return Solution(largest, by_row, parameters)
            known = min(bound / scale, 1e100) ** 2 if bound < math.inf else 0.0
            bound = max(bound, scale * math.sqrt(top_eigenvalue(output, known)))
        return Solution(bound, None, parameters)

    def _feasible(self, step: Step, grams: list[Gram], caution: float, budget: Budget) -> Any:
        """The tuned D, raised as far as all frequencies need, in each Gram's own scale."""
        if isinstance(step, LinearStep) or not len(units := grams[0].units_of(step)):
            return [None] * len(grams)
        exponents = [gram.exponents[step.sources[0]] for gram in grams]
        shifts = [4.0 ** min(max(exponents) - exponent, 200) for exponent in exponents]
        if step.target in self._best[1]:
            log_d, margin = self._best[1][step.target]
            shape, needed = (log_d - 2 * math.log(2) * max(exponents)).exp(), 1 / (1 + margin)
        else:
            shapes = [_starting_shape(step, gram.g_of(step, units)) for gram in grams]
            shape = torch.stack([own / shift for own, shift in zip(shapes, shifts)]).mean(0)
            needed, margin = 1e-9, 0.5
        if max(exponents) - min(exponents) > 200:
            raise InfeasibleError
        for gram, shift in zip(grams, shifts):
            budget.check()
            root = (shift * shape).rsqrt()
            needed = top_eigenvalue(gram.g_of(step, units) * root.outer(root), needed)
        d = shape * needed * (1 + max(margin, caution))
        return [shift * d for shift in shifts]


def _starting_shape(step: SlopeStep | BallStep, g: Tensor) -> Tensor:
    """The diagonal of G, kept away from zero; a constant for a scalar multiplier."""
    shape = diagonal(g).mean(0)
    shape = shape + 1e-12 * shape.detach().max() + 1e-30
    return shape if isinstance(step, SlopeStep) else shape.mean().expand(len(shape))

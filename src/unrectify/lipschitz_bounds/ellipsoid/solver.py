"""Tuning the multipliers of the ellipsoid recursion, and then proving the bound that they give.

With s = diag(G)·exp(u), the multiplier D = s·‖G/√(s sᵀ)‖_p·(1 + exp(t)) is feasible for every u
and t, where ‖·‖_p is the Schatten norm. Tuning may round as it likes: it only suggests D.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unrectify.lipschitz_bounds.ellipsoid.plans import Plan, Program
from unrectify.lipschitz_bounds.ellipsoid.recursion import (
    Chooser,
    Gram,
    InfeasibleError,
    LinearStep,
    Nonlinear,
    SlopeStep,
    Step,
    ellipsoid_of,
)
from unrectify.numerics.lbfgs import descend
from unrectify.numerics.rounding import gamma
from unrectify.numerics.spectra import diagonal, likely_top_eigenvalue, top_eigenvalue
from unrectify.propagation.jacobians import Slopes
from unrectify.support.budget import Budget, BudgetSpentError

# Squarings of the matrix, so p = 2^m + 1, with evaluations and share of the remaining budget.
_STAGES = ((3, 12, 0.15), (4, 20, 0.25), (6, 50, 0.45), (8, 120, 0.6), (11, 400, 0.9), (16, 200, 1))
_RESTART_SQUARINGS, _SENSITIVITY_SQUARINGS = 9, 6
_PATIENCE, _STALL = 25, 2e-6
_GRACE_SECONDS = 0.01  # Even a block with a tiny share of the time is tuned a little.
_CAUTIONS = (0.0, 1e-3, 0.3)  # Shares by which D is raised beyond need, until a proof succeeds.
# The powers of two that a proof applies are kept within the range of float64.
_MAX_EXPONENT, _MAX_EXPONENT_GAP = 1000, 200
_UNTUNED_MARGIN, _SKIPPED_MARGIN = 0.3, 0.2  # Above the top eigenvalue, and above a Schatten norm.
_GUESSED_UNITS = 500  # With more, checking a guess at an eigenvalue is far quicker than solving.
# A slow problem is tuned whole only if so many evaluations fit. One takes about as long as a proof.
_SLOW_SECONDS, _WHOLE_EVALUATIONS, _PARTIAL_EVALUATIONS = 0.5, 3, 5

_Multipliers = dict[int, tuple[Tensor, float]]  # For each step's target, log D and its margin.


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
    In ℓ∞, tuning aims at the largest output. With ``importance``, which takes a bound for each
    output and says how much lowering each is worth, it aims at them in that proportion.
    """

    input_norm: float = 2
    output_norm: float = 2
    directions: Tensor | None = None
    importance: Callable[[Tensor], Tensor] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the recursion starts from the identity."""
        return self.input_norm == 2 and self.directions is None


@dataclass(frozen=True, eq=False)
class Problem:
    """``rows`` picks some outputs of an ℓ∞ norm. With ``shares``, their mean log is tuned."""

    plan: Plan
    ends: Ends
    rows: list[int] | None = None
    shares: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    """A proven bound, each output's own for the ℓ∞ norm, and the parameters that gave it.

    It ``is_finished`` unless the budget ended the tuning or the proof.
    """

    bound: float
    by_row: Tensor | None = None
    parameters: Tensor | None = None
    is_finished: bool = False


class Ellipsoid:
    """One problem, optionally with narrower slope ranges on some nodes than its plan has.

    At the ``deadline``, a moment on the clock, even a proof is given up.
    """

    def __init__(self, problem: Problem, deadline: float, slopes: Slopes | None = None) -> None:
        self.problem, self.deadline, self.slopes = problem, Budget(deadline), slopes or {}
        self.program, directions = self._narrowed(problem.plan.tuning()), problem.ends.directions
        inputs = self.program.size if directions is None else directions.shape[1]
        self.weights = slice(0, inputs if problem.ends.input_norm != 2 else 0)
        self.places, self.count = {}, self.weights.stop
        for step in self.program.steps:
            if not isinstance(step, LinearStep):
                units = len(step.least) if isinstance(step, SlopeStep) else 0
                self.places[step.target] = slice(self.count, self.count + 1 + units)
                self.count += 1 + units
        # The steps before this one are run only once, and their multipliers are not tuned.
        self._first = next(
            (i for i, s in enumerate(self.program.steps) if s.target in self.places), 0
        )
        self._prefix: tuple[Gram, _Multipliers] | None = None
        self._best: tuple[float, _Multipliers] = (math.inf, {})

    def _narrowed(self, program: Program) -> Program:
        steps = [
            SlopeStep(step.sources, step.target, *self.slopes[step.target])
            if step.target in self.slopes
            else step
            for step in program.steps
        ]
        return dataclasses.replace(program, steps=steps)

    def solve(self, budget: Budget, start: Tensor | None = None, evaluations: int = 0) -> Solution:
        """Tune and prove. Each evaluation is a step, and from a ``start`` there are so many."""
        point = torch.zeros(self.count, dtype=torch.float64) if start is None else start
        tuning = budget.shifted(_GRACE_SECONDS - self.problem.plan.proof_seconds)
        stages = _STAGES if start is None else [(_RESTART_SQUARINGS, evaluations, 1)]
        is_finished = not self.count
        with contextlib.suppress(BudgetSpentError):
            if self.count and (skipped := self._steps_to_skip(tuning.seconds_left)) is not None:
                point = self._skipping(skipped, point, stages[0][0]) if skipped else point
                point, is_finished = self._tune(point, stages, tuning)
                is_finished &= not skipped
            for caution in _CAUTIONS:
                with contextlib.suppress(InfeasibleError):
                    return dataclasses.replace(self._prove(point, caution), is_finished=is_finished)
            return Solution(math.inf, is_finished=is_finished)
        return Solution(math.inf)

    def _steps_to_skip(self, seconds: float) -> int | None:
        """With little time, only the last layers are tuned. It is None if not even that fits."""
        plan, steps = self.problem.plan, self.program.steps
        slow = plan.proof_seconds
        if not plan.is_dense or slow < _SLOW_SECONDS or seconds > _WHOLE_EVALUATIONS * slow:
            return 0
        costs = np.array(
            [len(s.least) ** 3 if isinstance(s, SlopeStep) else 0 for s in steps], float
        )
        shares = costs[::-1].cumsum()[::-1] / max(1, costs.sum())
        # The skipped steps are run once, without a gradient.
        fits = (costs > 0) & ((0.4 + _PARTIAL_EVALUATIONS * shares) * slow < seconds)
        return int(fits.argmax()) if fits.any() and not self.weights.stop else None

    def _skipping(self, skipped: int, point: Tensor, squarings: int) -> Tensor:
        """Run the first steps now, so that they do not count towards the pace of tuning."""
        self._first, point = skipped, point.clone()
        for step in self.program.steps[:skipped]:
            if step.target in self.places:
                point[self.places[step.target].start] = 1 + math.log(_SKIPPED_MARGIN)
        with contextlib.suppress(InfeasibleError):
            self.value(point, squarings)
        return point

    def _tune(self, point: Tensor, stages: Any, tuning: Budget) -> tuple[Tensor, bool]:
        """The best point, and whether the last stage ran to its end."""
        pace = 0.0  # The seconds of an evaluation, if the budget is on the clock.
        is_done = False
        for squarings, evaluations, share in stages:
            stage, values = tuning.share(share), []
            if not tuning.shifted(-4 * pace).step():
                return point, False
            if stage.seconds_left < 10 * pace:  # Too few steps would remain to repay a fresh start.
                stage, evaluations = tuning, 10 * evaluations
            if self._best[1] and squarings != stages[0][0]:
                point = point.clone()
                with contextlib.suppress(InfeasibleError):
                    self.value(point, squarings, rebase=True)
            left = tuning.seconds_left
            for reached, value in descend(functools.partial(self._objective, squarings), point):
                point = reached
                values.append(value)
                if left < math.inf:
                    pace, left = max(0.7 * pace, left - tuning.seconds_left), tuning.seconds_left
                has_stalled = len(values) > _PATIENCE and values[-_PATIENCE] - value < _STALL
                is_done = has_stalled or len(values) >= evaluations
                if is_done or left < 1.5 * pace or not stage.step():
                    break
            else:  # No step helps any more.
                is_done = True
        return point, is_done

    def _start(self, program: Program, parameters: Tensor, is_proof: bool) -> Gram:
        """For the ℓ∞ norm, any weights q that sum to at most 1 give Σ q_i dx_i² <= 1."""
        directions, block = self.problem.ends.directions, None
        weights = parameters[self.weights].softmax(0) if self.weights.stop else None
        if weights is not None:  # This covers the softmax's rounded sum, and the reciprocal below.
            weights = weights * (1 - gamma(len(weights)))
            block = torch.diag(1 / weights) if directions is None else None
        if directions is not None:
            block = ellipsoid_of(directions, weights)
        block = None if block is None else block[None].to(program.like.dtype)
        return Gram(program.start, program.size, block, program.like, is_proof)

    def _run(self, program: Program, gram: Gram, steps: range, choose: Chooser) -> None:
        last_use = {source: i for i, step in enumerate(program.steps) for source in step.sources}
        for i in steps:
            self.deadline.check()
            gram.run(program.steps[i], {t for t in gram.sizes if last_use.get(t, -1) > i}, choose)

    def value(self, parameters: Tensor, squarings: int, rebase: bool = False) -> Tensor:
        """The log of a smoothed bound. The multipliers of the best so far are remembered.

        A sharper norm lowers every D. ``rebase`` raises each t in place to get the best D back.
        """
        program, chosen = self.program, {}
        least_margin = -16.0 if program.like.dtype == torch.float64 else -7.0

        def choose(step: Nonlinear, units: Tensor, g: Tensor, log_scale: float) -> Tensor:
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
            start = self._start(program, parameters, False)
            with torch.set_grad_enabled(torch.is_grad_enabled() and bool(self.weights.stop)):
                self._run(program, start, range(self._first), choose)
            self._prefix = start, dict(chosen)
        gram = self._prefix[0].copy()
        chosen |= self._prefix[1]
        self._run(program, gram, range(self._first, len(program.steps)), choose)
        output = gram.block(program.end, program.end)
        if self.problem.ends.output_norm == 2:
            log_top = _LogSchatten.apply(output, squarings + 2 * (output.shape[-1] < 100))
        else:
            logs = (diagonal(output)[0, self.problem.rows or slice(None)] + 1e-30).log()
            log_top = (logs * 2**squarings).logsumexp(0) / 2**squarings
            if self.problem.shares is not None:
                log_top = logs @ self.problem.shares.to(logs.dtype)
        value = log_top / 2 + math.log(2) * gram.exponents[program.end]
        if value < self._best[0]:
            self._best = float(value.detach()), chosen
        return value

    def _objective(self, squarings: int, point: Tensor) -> tuple[float, Tensor]:
        point = point.detach().requires_grad_()
        try:
            with torch.enable_grad():
                value = self.value(point, squarings)
            gradient = torch.autograd.grad(value, point)[0] if value.requires_grad else 0 * point
        except InfeasibleError:
            return math.inf, point.detach()
        is_sound = value.isfinite() and gradient.isfinite().all()
        return float(value.detach()) if is_sound else math.inf, gradient.detach()

    def _prove(self, parameters: Tensor, caution: float) -> Solution:
        """The proof's programs differ only in their frequencies, and go in step to share each D."""
        programs = [self._narrowed(program) for program in self.problem.plan.proof()]
        grams = [self._start(program, parameters, True) for program in programs]
        for i, step in enumerate(programs[0].steps):
            choices = self._feasible(step, grams, caution)
            for program, gram, d in zip(programs, grams, choices):
                self._run(program, gram, range(i, i + 1), lambda *_, d=d: d)
        end, bound = programs[0].end, 0.0
        for gram in grams:
            output, exponent = gram.block(end, end), max(gram.exponents[end], -_MAX_EXPONENT)
            # The margin covers the square root below, and the product with it.
            scale = (1 + gamma(2)) * (2.0**exponent if exponent < _MAX_EXPONENT else math.inf)
            if self.problem.ends.output_norm != 2:  # Only a dense plan, of one program, has this.
                by_row = scale * diagonal(output)[0].sqrt()
                largest = float(by_row[self.problem.rows or slice(None)].max())
                return Solution(largest, by_row, parameters)
            # Eigenvalues under this hint need not be found. Any hint gives a valid bound.
            known = min(bound / scale, 1e100) ** 2 if bound < math.inf else 0.0
            bound = max(bound, scale * math.sqrt(top_eigenvalue(output, known)))
        return Solution(bound, None, parameters)

    def _feasible(self, step: Step, grams: list[Gram], caution: float) -> Any:
        """The tuned D, raised as far as all frequencies need, in each Gram's own scale.

        This only suggests D. The recursion refuses one that is not feasible.
        """
        if isinstance(step, LinearStep) or not len(units := grams[0].units_of(step)):
            return [None] * len(grams)
        exponents = [gram.exponents[step.sources[0]] for gram in grams]
        if max(exponents) - min(exponents) > _MAX_EXPONENT_GAP:
            raise InfeasibleError
        shifts = [4.0 ** (max(exponents) - exponent) for exponent in exponents]
        if step.target in self._best[1]:
            log_d, margin = self._best[1][step.target]
            shape, needed = (log_d - 2 * math.log(2) * max(exponents)).exp(), 1 / (1 + margin)
        else:
            shapes = [_starting_shape(step, gram.g_of(step, units)) for gram in grams]
            shape = torch.stack([own / shift for own, shift in zip(shapes, shifts)]).mean(0)
            needed, margin = 1e-9, _UNTUNED_MARGIN
        for gram, shift in zip(grams, shifts):
            self.deadline.check()
            root = (shift * shape).rsqrt()
            scaled = gram.g_of(step, units) * root.outer(root)
            if not self._best[1] and self.problem.plan.is_dense and len(units) > _GUESSED_UNITS:
                needed = max(needed, likely_top_eigenvalue(scaled[0].nan_to_num(0, 0, 0)))
            needed = top_eigenvalue(scaled, needed)
        d = shape * needed * (1 + max(margin, caution))
        return [shift * d for shift in shifts]


def sensitivities(
    problem: Problem, deadline: float, slopes: Slopes, parameters: Tensor
) -> dict[int, Tensor]:
    """For each unit, about how much the log bound falls in the worse half of a branching."""
    ends = {i: torch.stack(pair).requires_grad_() for i, pair in slopes.items()}
    try:
        with torch.enable_grad():
            solver = Ellipsoid(problem, deadline, {i: (end[0], end[1]) for i, end in ends.items()})
            value = solver.value(parameters, _SENSITIVITY_SQUARINGS)
        gradients = torch.autograd.grad(value, list(ends.values()), materialize_grads=True)
    except InfeasibleError:
        gradients = tuple(map(torch.zeros_like, ends.values()))
    return {
        i: (slopes[i][1] - slopes[i][0]) * torch.minimum(-gradient[0], gradient[1]).nan_to_num(0)
        for i, gradient in zip(ends, gradients)
    }


def _starting_shape(step: Nonlinear, g: Tensor) -> Tensor:
    """The diagonal of G, kept away from zero; a constant for a scalar multiplier."""
    shape = diagonal(g).mean(0)
    shape = shape + 1e-12 * shape.detach().max() + 1e-30
    return shape if isinstance(step, SlopeStep) else shape.mean().expand(len(shape))

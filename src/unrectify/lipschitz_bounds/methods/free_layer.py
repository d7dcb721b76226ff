"""Witnesses from setting the first layer freely, which works where its weights have full row rank.

The search is then over that layer's values h = sigmoid(s)·exp(g), with the slope sigmoid(s). Later
units get soft slopes too, which harden as it goes. Biases are left out: they vanish beside values
that are scaled up far enough. In the end the input is solved for.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

from unrectify.lipschitz_bounds.branching.units import EUCLIDEAN, Units, jacobians_at
from unrectify.lipschitz_bounds.task import Bound, Task
from unrectify.numerics.adam import adam_steps
from unrectify.support.budget import Budget

_STARTS = 8
_FIRST_STEPS, _MOST_STEPS = 50, 1600
_RATE, _BETAS = 0.15, (0.9, 0.99)
_HARDEST = 30.0
_LARGEST_LOG = 6.0  # Of a value, so that solving for the input loses none of their signs.
_SCALES = 10.0 ** np.arange(0, 9, 2)


def free_layer(task: Task, budget: Budget) -> Bound:
    """Rounds of ascent, each twice as long as the last, while they find more."""
    system = task.folded(budget).system
    if len(system.layers) < 2 or system.layers[1] > system.dimension:
        return Bound()
    relaxed, random = _Relaxed(system), torch.Generator().manual_seed(0)
    steps, idle = _FIRST_STEPS, 0
    while steps <= _MOST_STEPS and idle < 2 and not budget.is_spent:
        before = task.floor
        points = relaxed.inputs_for(_ascend(relaxed, steps, random, budget))
        matrices = jacobians_at(system, points)
        # Of equal slopes, the first is nearest to the origin.
        if (norms := task.metric.norms(matrices)).max() > before:
            task.consider([(points[norms.argmax()], matrices[norms.argmax()])])
        steps, idle = 2 * steps, 0 if task.floor > before else idle + 1
    return Bound()


class _Relaxed:
    """The system without biases, as a function of its first layer, in single precision.

    Its *stages* are the inputs, each layer, and the outputs. ``links`` has the weights from one
    stage to a later one, wherever there are any.
    """

    def __init__(self, system: Units) -> None:
        count, self.width = len(system.lower), int(system.layers[1])
        one, self.outputs = count + system.dimension, system.weights.shape[1] - count - 1
        self.is_euclidean, self.bias = system.norm == EUCLIDEAN, system.weights[one, : self.width]
        first = torch.from_numpy(system.weights[count:one, : self.width])
        self.lengths, self.inverse = first.norm(dim=0), torch.linalg.pinv(first)
        self.solving, weights = self.inverse.float(), torch.from_numpy(system.weights).float()
        layers = [slice(*ends) for ends in itertools.pairwise(system.layers)]
        self.stages = [slice(count, one), *layers, slice(count, count + self.outputs)]
        self.links = {
            (source, reader): block.contiguous()
            for source, reader in itertools.combinations(range(len(self.stages)), 2)
            if (block := weights[self.stages[source], self.stages[reader]]).any()
        }

    def log_gains(self, switches: Tensor, logs: Tensor, mixes: Tensor, hardness: float) -> Tensor:
        slopes, sizes = {1: switches.sigmoid()}, self._sizes(logs).float()
        values, last = {1: slopes[1] * sizes}, len(self.stages) - 1
        if any(source == 0 and reader > 1 for source, reader in self.links):
            values[0] = (2 * slopes[1] - 1) * sizes @ self.solving
        for stage in range(2, last):
            terms = (values[s] @ block for (s, r), block in self.links.items() if r == stage)
            z = sum(terms, self._zeros(stage))
            spread = z.square().mean(1, keepdim=True).add(1e-30).sqrt()
            slopes[stage], values[stage] = torch.sigmoid(hardness * z / spread), z.relu()
        gradients = {last: mixes}
        for stage in reversed(range(last)):
            terms = (gradients[r] @ block.T for (s, r), block in self.links.items() if s == stage)
            gradients[stage] = sum(terms, self._zeros(stage)) * slopes.get(stage, 1)
        return (gradients[0].norm(2 if self.is_euclidean else 1, 1) / mixes.norm(2, 1)).log()

    def _zeros(self, stage: int) -> Tensor:
        return self.solving.new_zeros(_STARTS, self.stages[stage].stop - self.stages[stage].start)

    def _sizes(self, logs: Tensor) -> Tensor:
        return self.lengths * logs.clamp(-_LARGEST_LOG, _LARGEST_LOG).exp()

    def inputs_for(self, parameters: Tensor) -> np.ndarray:
        """Inputs that give the first layer its rounded values, at each of several scales."""
        switches, logs, _ = self.parts(parameters)
        z, inverse = (switches.sign() * self._sizes(logs)).numpy(), self.inverse.numpy()
        return (np.concatenate([scale * z for scale in _SCALES]) - self.bias) @ inverse

    def parts(self, parameters: Tensor) -> list[Tensor]:
        return list(parameters.split([self.width, self.width, self.outputs], 1))


def _ascend(relaxed: _Relaxed, steps: int, random: torch.Generator, budget: Budget) -> Tensor:
    """In the ℓ∞ norm each start keeps to one output. Otherwise its mix of them is tuned too."""
    size = 2 * relaxed.width + relaxed.outputs
    parameters = 0.3 * torch.randn(_STARTS, size, generator=random, dtype=torch.float32)
    descend = adam_steps(parameters, *_BETAS)
    chosen = torch.nn.functional.one_hot(relaxed.parts(parameters)[2].argmax(1), relaxed.outputs)
    for step in range(steps):
        if not budget.step():
            break
        with torch.enable_grad():
            switches, logs, mixes = relaxed.parts(parameters.requires_grad_())
            mixes = mixes if relaxed.is_euclidean else chosen.float()
            hardness = _HARDEST ** (step / steps)
            total = relaxed.log_gains(switches, logs, mixes, hardness).sum()
            (uphill,) = torch.autograd.grad(total, parameters)
        parameters = parameters.detach() + descend(-uphill.nan_to_num(0, 0, 0), _RATE)
    return parameters

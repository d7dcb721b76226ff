"""The rescaling that keeps every decision, written into a torch module's own tensors."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unrectify.graph import ops
from unrectify.graph.data_sets import data_set
from unrectify.graph.decisions.choosing import DecisionSpec
from unrectify.graph.network import Network, Node
from unrectify.level_stability.endings import score_nodes, survives
from unrectify.level_stability.measuring import Measured
from unrectify.level_stability.rescaling import Norm, account_of, check_norm, factor_of
from unrectify.level_stability.result import Stabilized
from unrectify.level_stability.scales import LEAST_SCALE, Scales, choose_scales
from unrectify.support.errors import ModelError, PrecisionError
from unrectify.support.torch_modes import in_plain_torch
from unrectify.training.tape import storage_of
from unrectify.training.tracing import Trace, trace

_ON_A_COPY = "ur.stabilize(ur.load(module, example_input))"


@in_plain_torch
def stabilize(
    module: nn.Module,
    example_input: Any,
    samples: Any = None,
    labels: Any = None,
    norm: Norm = "spectral",
    *,
    decision: DecisionSpec | None = None,
) -> Stabilized:
    """Do to ``module``, in place, what ``unrectify.stabilize`` does to a network.

    It is traced on ``example_input``. The sum of each level's ``norm`` becomes at most 1, and the
    effect is measured on ``samples`` and ``labels``. No class changes under the ``decision``. The
    module's code stays, so nothing shrinks before a skip without weights or a fixed breakpoint.
    """
    check_norm(norm)
    traced = trace(module, example_input)
    net = traced.snapshot().with_decision(decision)
    if net.precision not in LEAST_SCALE:
        raise PrecisionError(
            f"The module is in {net.precision}, which cannot hold shrunken weights closely enough.",
            remedy="Convert it with module.float() first.",
        )
    data = None if samples is None else data_set(net, samples, labels)
    net = data.network if data else net
    scores, *others = score_nodes(net)
    tensors, measured = _Tensors(traced), Measured(net)
    rigid = [node for node in net.nodes[1 : scores + 1] if not tensors.can_scale(node)]
    scales = choose_scales(measured, norm, scores, tensors.weights, rigid)
    if others or not survives(net, scores, factor_of(net, scales, scores), net.precision):
        raise ModelError(
            "The module's output activation would no longer show its classes once its scores have "
            "shrunk, so nothing was changed.",
            remedy="Give the part of the module before that activation.",
        )
    if (least := scales.least) < LEAST_SCALE[net.precision]:
        raise PrecisionError(
            f"Some values would shrink by a factor of {least:.1e}, and {net.precision} would lose "
            "them, so nothing was changed.",
            remedy="Convert the module with module.double() first.",
        )
    result = _written(traced, tensors, net, scales, scores)
    remedy = f"{_ON_A_COPY} can also add factors and move breakpoints."
    return account_of(measured, result, scales, norm, data, remedy)


class _Tensors:
    """Which of the module's tensors hold the weight and the bias of each node, and of no other."""

    def __init__(self, traced: Trace) -> None:
        module, live = traced.module, traced.network()
        owners = {storage_of(t): t for t in (*module.parameters(), *module.buffers())}
        layers = dict(module.named_modules())
        weights: dict[int, Tensor | None] = {}
        biases: dict[int, Tensor | None] = {}
        self.batch_norms: dict[int, Any] = {}
        for node in live.nodes:
            layer, bias = layers.get(node.name.partition("#")[0]), node.op.constants().get("bias")
            weights[node.index] = traced.parameter_of(node)
            if isinstance(layer, _BatchNorm) and isinstance(node.op, ops.Scale):
                if layer.track_running_stats and weights[node.index] is not None:
                    self.batch_norms[node.index], biases[node.index] = layer, layer.bias
            elif bias is not None:
                biases[node.index] = owners.get(storage_of(bias))
        uses = Counter(map(id, (*weights.values(), *biases.values())))
        self.weights, self.biases = (
            {index: t for index, t in table.items() if t is not None and uses[id(t)] == 1}
            for table in (weights, biases)
        )

    def can_scale(self, node: Node) -> bool:
        if isinstance(node.op, ops.Piecewise):
            return not (node.op.breaks.any() or node.op.offsets.any())
        bias = node.op.constants().get("bias")
        return bias is None or node.index in self.biases or not bias.any()

    def scale(
        self, node: Node, incoming: float, outgoing: float, times: Callable[..., None]
    ) -> None:
        """Make the node take inputs of one scale to outputs of another."""
        ratio: float | Tensor = outgoing / incoming
        if node.index in self.biases:
            times(self.biases[node.index], outgoing)
            if layer := self.batch_norms.get(node.index):
                # The statistics follow the input, so that both modes still agree. Epsilon does not.
                variance = layer.running_var.double()
                ratio *= ((variance * incoming**2 + layer.eps) / (variance + layer.eps)).sqrt()
                times(layer.running_mean, incoming)
                times(layer.running_var, incoming**2)
        if node.index in self.weights:
            times(self.weights[node.index], ratio)


def _written(
    traced: Trace, tensors: _Tensors, net: Network, scales: Scales, scores: int
) -> Network:
    """The module after the change. If that is not what was planned, the module is put back."""
    earlier: list[tuple[Tensor, Tensor]] = []

    def times(tensor: Tensor, factor: float | Tensor) -> None:
        earlier.append((tensor, tensor.detach().clone()))
        tensor.detach().copy_(tensor.detach().double() * factor)

    try:
        for node in net.nodes[1 : scores + 1]:
            tensors.scale(node, scales.values[node.inputs[0]], scales.values[node.index], times)
        result = traced.snapshot()
        for old, new in zip(net.nodes, result.nodes, strict=True):
            _check(old, new, scales.values if old.index <= scores else None, net.precision)
    except BaseException:
        for tensor, values in reversed(earlier):
            tensor.detach().copy_(values)
        raise
    return result


def _check(old: Node, new: Node, scales: list[float] | None, precision: str) -> None:
    factors = {}
    if scales and old.inputs:
        factors = {"bias": scales[old.index], "weight": scales[old.index] / scales[old.inputs[0]]}
    for name, values in old.op.constants().items():
        wanted = values.double() * factors.get(name, 1)
        allowed = torch.finfo(getattr(torch, precision)).eps ** 0.5 * float(wanted.abs().max())
        if not (new.op.constants()[name] - wanted).abs().max() <= allowed:
            raise ModelError(
                f"The {name} of {old.name!r} does not follow its own tensors alone, so it cannot "
                "be rescaled in place. Nothing was changed.",
                remedy=f"Rescale a copy with {_ON_A_COPY}.",
            )

"""A torch module as a network on its live weights, without an export."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unrectify.graph.decisions.choosing import assumed_decision
from unrectify.graph.draft import Draft
from unrectify.graph.network import Network, Node, Port
from unrectify.support.errors import ModelError, UnrectifyError, first_line
from unrectify.support.torch_modes import Arguments, Result, in_plain_torch
from unrectify.training.lowering.arithmetic import Sign
from unrectify.training.lowering.site import Maker
from unrectify.training.module_runs import check_agreement, evaluating, fingerprint, outputs_of
from unrectify.training.recording import Recorder
from unrectify.training.tape import Slot, Tape

_CPU = torch.device("cpu")


def in_callers_grad_mode(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like ``in_plain_torch``, which would turn gradients on where it leaves inference mode."""

    @functools.wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        kept = torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad()
        return in_plain_torch(kept(function))(*arguments, **options)

    return guarded


@dataclass(frozen=True, eq=False)
class Recording:
    """``template`` has the weights of the moment of tracing, in float64 on the CPU.

    ``placed`` is the same in the module's ``dtype`` and on its ``device``. The recording holds as
    long as the module's ``fingerprint`` does.
    """

    template: Network
    placed: Network
    makers: dict[int, Maker]
    tape: Tape
    fingerprint: list[Any]
    dtype: torch.dtype
    device: torch.device


class Trace:
    """What ``module`` computes in evaluation mode, whichever mode it is in.

    The module is run again only when more than its weights has changed: its precision, its device,
    its layers, or a number, tuple or function that is an attribute of one.
    """

    def __init__(self, module: nn.Module, example_input: Any) -> None:
        if not isinstance(module, nn.Module):
            raise ModelError(
                f"Expected a torch module, but got a {type(module).__name__}.",
                remedy="Give the module that is being trained.",
            )
        self.module, self.examples = module, _one_sample(example_input)
        self._recording: Recording | None = _record(module, self.examples)

    def __getstate__(self) -> dict[str, Any]:
        """A copy records its own copy of the module."""
        return vars(self) | {"_recording": None}

    @in_callers_grad_mode
    def replayed(self) -> tuple[Recording, dict[Slot, Tensor]]:
        """A recording that holds now, and the values of its tape."""
        recording = self._recording
        is_valid = recording and recording.fingerprint == fingerprint(self.module)
        if recording and is_valid and (values := _replay(recording)) is not None:
            return recording, values
        self._recording = recording = _record(self.module, self.examples)
        return recording, _replay(recording) or {}

    def network(self) -> Network:
        """In the module's precision and on its device, with gradients that reach its parameters.

        It shares their memory, so ask again after each step. Evaluate it with ``forward``.
        """
        recording, values = self.replayed()
        return filled(recording.placed, recording, values, recording.dtype)

    @in_plain_torch
    def snapshot(self) -> Network:
        """A copy in float64 on the CPU, which any analysis takes."""
        with torch.no_grad():
            recording, values = self.replayed()
            wanted = {slot for maker in recording.makers.values() for slot in maker.slots}
            copies = {s: values[s].detach().to(_CPU, torch.float64, copy=True) for s in wanted}
        net = filled(recording.template, recording, copies, torch.float64, _CPU)
        for node in net.nodes:
            if not all(c.isfinite().all() for c in node.op.constants().values()):
                remedy = "Check whether training diverged."
                raise ModelError(f"{node.name!r} has NaN or infinite weights.", remedy=remedy)
        decision, notes = assumed_decision(net.nodes)
        return dataclasses.replace(net, decision=decision, notes=notes, decision_notes=notes)

    def parameter_of(self, node: Node) -> Tensor | None:
        """The parameter that the weight of a node of the last network is proportional to."""
        maker = self._recording.makers.get(node.index) if self._recording else None
        return maker.factor() if maker and maker.factor else None


def trace(module: nn.Module, example_input: Any) -> Trace:
    """Trace ``module`` on ``example_input``: a batch, or a tuple with one for each argument."""
    return Trace(module, example_input)


def placed(net: Network, dtype: torch.dtype, device: torch.device) -> Network:
    moved = {n.index: n.op.in_type(dtype).converted(lambda c: c.to(device)) for n in net.nodes}
    return net.with_operations(moved)


def filled(
    net: Network,
    recording: Recording,
    values: dict[Slot, Tensor],
    dtype: torch.dtype,
    device: torch.device | None = None,
) -> Network:
    """The network of a recording, with the operations that these values of its tape make."""
    place = device or recording.device
    return net.with_operations(
        {index: maker(values, dtype, place) for index, maker in recording.makers.items()}
    )


def _replay(recording: Recording) -> dict[Slot, Tensor] | None:
    with torch.autocast(recording.device.type, enabled=False):
        return recording.tape.replay()


@in_plain_torch
def _one_sample(example: Any) -> list[Tensor]:
    is_several = isinstance(example, tuple | list) and any(hasattr(x, "shape") for x in example)
    try:
        given = [torch.as_tensor(x).detach() for x in (example if is_several else [example])]
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelError(
            f"example_input is no tensor: {first_line(error)}.",
            remedy="Give a batch, or a tuple with a batch for each argument of the module.",
        ) from error
    if not all(x.numel() for x in given):
        raise ModelError("example_input is empty.", remedy="Give a batch of at least one sample.")
    samples = (x[:1] if x.ndim > 1 else x for x in given)
    return [x.clone() if x.is_floating_point() else x.float() for x in samples]


@in_plain_torch
def _record(module: nn.Module, examples: list[Tensor]) -> Recording:
    tensors = (t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point())
    like = next(tensors, examples[0])
    dtype, device = like.dtype, like.device
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ModelError(
            "The module has lazy layers without weights.", remedy="Call it once first."
        )
    with torch.enable_grad(), torch.autocast(device.type, enabled=False):
        # With a gradient, torch takes none of its shortcuts around the dispatcher.
        inputs = [x.to(device, dtype, copy=True).requires_grad_() for x in examples]
        template, recorder = _run(module, [x.clone().contiguous() for x in inputs])
        makers = {
            n.index: recorder.makers[n.name] for n in template.nodes if n.name in recorder.makers
        }
        tape = recorder.writer.tape
        tape.keep_only({slot for maker in makers.values() for slot in maker.slots})
        there = placed(template, dtype, device)
        recording = Recording(template, there, makers, tape, fingerprint(module), dtype, device)
        with torch.no_grad():
            values = _replay(recording)
            net = None if values is None else filled(there, recording, values, dtype)
            check_agreement(module, inputs, net)
    return recording


def _run(module: nn.Module, inputs: list[Tensor]) -> tuple[Network, Recorder]:
    draft = Draft(tuple(inputs[0].shape) if len(inputs) == 1 else (sum(x.numel() for x in inputs),))
    recorder, start = Recorder(module, draft), 0
    for x in inputs:
        positions = draft.input.positions().ravel()[start : start + x.numel()]
        recorder.memory.write(x, draft.gather(draft.input, positions.reshape(x.shape)))
        start += x.numel()
    input_ports = _ports("input", inputs)
    try:
        with evaluating(module), recorder.running():
            outputs = outputs_of(module, inputs)
    except UnrectifyError:
        raise
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise ModelError(
            f"{recorder.place} fails on one sample of example_input: {first_line(error)}.",
            remedy="Check the example's shape. Its first axis is the batch.",
        ) from error
    _refuse(recorder.memory.obstacles(outputs))
    if not outputs or not all(map(recorder.memory.holds, outputs)):
        raise ModelError(
            "The module returns no real tensor, or one that does not depend on its input.",
            remedy="Return only its scores or values.",
        )
    values, precision = [*map(recorder.memory.read, outputs)], str(inputs[0].dtype).split(".")[1]
    net = draft.finish(values, input_ports, _ports("output", outputs), precision=precision)
    _refuse([f"sign in {node.name!r}" for node in net.nodes if isinstance(node.op, Sign)])
    return net, recorder


def _refuse(obstacles: Sequence[str]) -> None:
    if obstacles:
        raise ModelError(
            f"The module cannot be traced, since there is no rule for {'; '.join(obstacles)}.",
            remedy="Write that with other layers, or trace the part of the module before it.",
        )


def _ports(name: str, tensors: list[Tensor]) -> list[Port]:
    numbers = range(len(tensors)) if len(tensors) > 1 else [""]
    return [Port(f"{name}{number}", tuple(x.shape)) for number, x in zip(numbers, tensors)]

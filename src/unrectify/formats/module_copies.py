"""A copy of a torch module that computes the same, in a way that torch can export."""

import copy
from typing import Any

from torch import Tensor, distributions, jit, nn
from torch.nn.utils import parametrize

from unrectify.formats.module_arguments import Path, leaves_with_paths
from unrectify.formats.module_distributions import standing_for
from unrectify.support.errors import ModelError, first_line


class Outputs:
    """A forward hook that lays the tensors in a module's result end to end.

    After a call, ``paths`` says where each was, and ``notes`` what stands for a distribution.
    """

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self.notes: list[str] = []

    def __call__(self, module: nn.Module, arguments: Any, result: Any) -> tuple[Tensor, ...]:
        found, notes = {}, []
        for path, leaf in leaves_with_paths(result):
            if isinstance(leaf, distributions.Distribution):
                leaf, note = standing_for(leaf)
                notes.append(note)
            if isinstance(leaf, Tensor):
                found[path] = leaf
        if not found:
            raise ModelError(
                f"The module returns a {type(result).__name__}, which holds no tensor.",
                remedy="Return a tensor, or a tuple, list, dict or dataclass of them.",
            )
        self.paths, self.notes = list(found), notes
        return tuple(found.values())


class _Fixed(nn.Module):
    """Stands in for a parametrization, and gives the weight that it computed."""

    weight: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous().clone())

    def forward(self) -> Tensor:
        return self.weight


def exportable_copy(module: nn.Module) -> tuple[nn.Module, Outputs]:
    """A deep copy on the CPU in evaluation mode, and the hook that flattens its result."""
    if isinstance(module, jit.ScriptModule):
        raise ModelError(
            "torch cannot trace a TorchScript module.",
            remedy="Load the module that it was made from, or the file that "
            "torch.onnx.export(module, example, path, dynamo=False) writes.",
        )
    # Computed weights, as weight norm leaves them, only copy once detached.
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(t): t.detach() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    try:
        twin = copy.deepcopy(module, computed).cpu().eval()
    except Exception as error:  # A module can hold any object.
        remedy = "Load a module that holds only the layers, with their weights."
        raise ModelError(
            f"The module cannot be copied: {first_line(error)}.", remedy=remedy
        ) from error
    for part in list(twin.modules()):
        if isinstance(part, nn.TransformerEncoder):
            # This shortcut zeroes the padded tokens, which neither training nor the export does.
            part.use_nested_tensor = False
        if parametrize.is_parametrized(part):
            # remove_parametrizations would change the class, which the original shares.
            lists: Any = part.parametrizations
            lists.update({name: _Fixed(getattr(part, name)) for name in lists})
    outputs = Outputs()
    twin.register_forward_hook(outputs)
    return twin, outputs

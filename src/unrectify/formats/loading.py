"""``load``: one door for every kind of network."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import torch

from unrectify.formats.compressed import format_suffix
from unrectify.formats.nnet import read_nnet
from unrectify.formats.onnx_import.lowering import lower, lower_part
from unrectify.formats.onnx_import.obstacles import UnsupportedModelError
from unrectify.formats.onnx_import.reading import inlined, read_model
from unrectify.formats.refusals import refusing
from unrectify.formats.torch_modules import lower_module
from unrectify.graph.decisions.choosing import DecisionSpec
from unrectify.graph.decisions.decision import Name
from unrectify.graph.network import Network
from unrectify.graph.subgraphs import chosen_part
from unrectify.support.errors import ModelError
from unrectify.support.files import existing_file
from unrectify.support.torch_modes import in_plain_torch

_LOADING_A_MODULE = (
    "  module.load_state_dict(torch.load(path, weights_only=True))\n"
    "  net = unrectify.load(module, example_input)"
)
_LOADING_AN_ESTIMATOR = "  net = unrectify.load(joblib.load(path))"
# For each kind of file that can run code, how its owner loads it.
_PICKLES = {
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt"), _LOADING_A_MODULE),
    **dict.fromkeys((".joblib", ".sav"), _LOADING_AN_ESTIMATOR),
    **dict.fromkeys(
        (".pkl", ".pickle"), f"{_LOADING_AN_ESTIMATOR}\nor, for torch:\n{_LOADING_A_MODULE}"
    ),
}


@in_plain_torch
def load(
    source: Any,
    example_input: Any = None,
    *,
    input_shape: Sequence[int] | None = None,
    normalize: bool = False,
    outputs: str | int | Sequence[str] | Sequence[int] | None = None,
    decision: DecisionSpec | None = None,
    class_names: Sequence[Name] | None = None,
    input_names: Iterable[str] | None = None,
    output_names: Iterable[str] | None = None,
) -> Network:
    """Load ``source``: an ONNX file or model, a ``.nnet`` file, a torch module or an estimator.

    A file whose name ends in ``.gz`` is unpacked.

    A module needs an ``example_input``: a tensor, or a tuple or dict of its arguments. A fitted
    scikit-learn estimator needs none. ``input_shape`` fills in the axes that an ONNX model leaves
    open. ``normalize`` makes a ``.nnet`` network work in the raw units of its header.

    ``outputs`` keeps only what some named tensors or nodes, or some numbered flat outputs, depend
    on. The rest of an ONNX model may then be unsupported.

    ``decision`` replaces the rule that the file gives for its classes: "largest", "smallest",
    "none", the threshold of a single output, or a ``Decision``. ``class_names`` names the classes.

    ``input_names`` and ``output_names`` name each flat input and each output that is kept. Where
    the inputs have names, a table's columns are matched to them.
    """
    chosen = None if outputs is None else _listed(outputs)
    net = _read(source, example_input, input_shape, normalize, chosen)
    decided = net.with_decision(decision, class_names)
    return _following_classes(net, decided).with_names(input_names, output_names)


def _following_classes(before: Network, net: Network) -> Network:
    """An estimator's output "P(0)" becomes "P(setosa)" where the user names that class."""
    old, new = (n.decision.names or () if n.decision else () for n in (before, net))
    if not net.output_names or old == new or len(old) != len(new):
        return net
    renamed = {f"{w}({a})": f"{w}({b})" for w in ("P", "score") for a, b in zip(old, new)}
    return net.with_names(outputs=[renamed.get(name, name) for name in net.output_names])


def _listed(outputs: Any) -> list[str] | list[int]:
    chosen = np.ravel(np.array(outputs, object)).tolist()
    if not chosen or len({isinstance(key, str) for key in chosen}) > 1:
        remedy = "Give the names of tensors or nodes, or else the numbers of flat outputs."
        raise ModelError(f"outputs is {outputs!r:.60}.", remedy=remedy)
    return chosen


def _is_estimator(source: Any) -> bool:
    """Without importing scikit-learn, which whoever holds an estimator has done."""
    return any(kind.__module__ == "sklearn.base" for kind in type(source).__mro__)


def _lower_estimator(estimator: Any, table: Any) -> Network:
    remedy = "Install the extra: pip install 'unrectify[sklearn]'."
    with refusing(ImportError, ModelError, "The estimator cannot be loaded", remedy):
        from unrectify.formats.sklearn_import.lowering import lower_estimator

        return lower_estimator(estimator, table)


def _read(
    source: Any,
    example_input: Any,
    input_shape: Sequence[int] | None,
    normalize: bool,
    chosen: list[str] | list[int] | None,
) -> Network:
    def part_of(net: Network) -> Network:
        return net if chosen is None else chosen_part(net, chosen)

    def lowered(model: onnx.ModelProto) -> Network:
        try:
            return part_of(lower(model, input_shape))
        except UnsupportedModelError:
            if chosen is None:
                raise
        return lower_part(model, input_shape, chosen)

    path = existing_file(source, ModelError) if isinstance(source, str | os.PathLike) else None
    suffix = format_suffix(path) if path else ""
    if normalize and suffix != ".nnet":
        raise ModelError("Only a .nnet file has a header to normalize by. Leave the option out.")
    if isinstance(source, torch.nn.Module):
        if input_shape is not None:
            raise ModelError("A module's example input sets its shape. Leave input_shape out.")
        return part_of(lower_module(source, example_input))
    if _is_estimator(source):
        if input_shape is not None:
            raise ModelError("An estimator's columns set its shape. Leave input_shape out.")
        return part_of(_lower_estimator(source, example_input))
    if isinstance(source, onnx.ModelProto):
        return lowered(inlined(source))
    if path is None:
        raise ModelError(
            f"Cannot load a {type(source).__name__}. Give the path of an ONNX or .nnet file, "
            "a torch module with an example input, or a fitted scikit-learn estimator."
        )
    if suffix in _PICKLES:
        raise ModelError(
            f"{path} is not opened, because such files can run code when loaded. If you trust it, "
            f"load the model yourself in Python and pass it in:\n{_PICKLES[suffix]}"
        )
    net = part_of(read_nnet(path, normalize)) if suffix == ".nnet" else lowered(read_model(path))
    return net if chosen else dataclasses.replace(net, source=path.absolute())

"""Reading an ONNX file safely."""

from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from unrectify.graph.draft import check_size
from unrectify.support.errors import ModelError, first_line


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, OSError) as error:
        raise ModelError(
            f"{path} is not a readable ONNX file: it is truncated, compressed or in another "
            "format. Unpack it, or download or export it again."
        ) from error
    if not (model.graph.output and model.opset_import):
        raise ModelError(f"{path} is empty, truncated or not ONNX. Download or export it again.")
    for weight in model.graph.initializer:
        check_size(weight.dims, f"The weight {weight.name!r}")
    try:  # This call keeps external data inside the model's folder.
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise ModelError(
            f"The external weights of {path} cannot be read: {first_line(error)}. "
            "They must be whole, ordinary files inside the model's folder."
        ) from error
    return inlined(model)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise ModelError(
            f"The model's functions cannot be expanded: {first_line(error)}. Export it again."
        ) from error


def weight_files(path: Path) -> list[Path]:
    """The files that hold the external weights of a model that has been read."""
    if path.suffix.lower() == ".nnet":
        return []
    weights = onnx.load(path, format="protobuf", load_external_data=False).graph.initializer
    names = {entry.value for w in weights for entry in w.external_data if entry.key == "location"}
    return [path.parent / name for name in sorted(names)]

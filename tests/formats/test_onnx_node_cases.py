"""The onnx package's own node tests: each case is right, but for those that must be refused."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import unrectify as ur
from unrectify.formats.onnx_import.lowering import LOWERINGS

# These take several inputs that vary. Every other operation gets constants after its first.
ALL_VARY = {"Add", "Sub", "Mul", "Div", "Sum", "Mean", "Max", "Min", "Concat", "MatMul", "Einsum"}
# No case of these has a float output that depends on a float first input.
WITHOUT_CASES = {"IsNaN", "Shape", "Size", "SequenceAt", "SplitToSequence", "Trilu"}
WITHOUT_CASES |= {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not"}
WITHOUT_CASES |= {"Sign"}  # Alone, it is a jump.
# By their names, the cases of what docs/operations.md lists as refused. All others must load.
REFUSED = [
    "attention_.*(with_past|padded_kv|nonpad|_window).*",
    "averagepool_1d_dilations_same_(upper|lower)",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "batchnorm_.*_training_mode",
    "training_dropout.*",
    "pow(_example|_bcast_array|_types_float32_u?int(32|64))?",
    "resize_tf_crop_and_resize.*",
    "scatter_elements_(mean|with_duplicate_indices|with_reduction_.*)",
    "scatternd_.*(add|mean|multiply|max|min).*",
    "shrink_hard",
]


@functools.cache
def cases_by_operation():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    found = {}
    for case in cases:
        if len(case.model.graph.node) == 1:
            found.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return found


def is_float(array):
    return isinstance(array, np.ndarray | np.generic) and array.dtype.name in ("float32", "float64")


def with_constants(case, varying):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for position, (value, array) in enumerate(zip(model.graph.input, case.data_sets[0][0])):
        if position not in varying:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.asarray(array), value.name)
            )
    if model.graph.node[0].op_type != "Split":
        del model.graph.output[1:]
    return model


def choices_of_varying(operation, count):
    if operation in ALL_VARY:
        return [range(count), [0], [count - 1]]
    return {"Attention": [[0, 1, 2]], "Where": [[1], [1, 2]], "Gemm": [[0], [1], range(count)]}.get(
        operation, [[0]]
    )


@pytest.mark.parametrize(
    "operation", sorted(name for name in set(LOWERINGS) - WITHOUT_CASES if "." not in name)
)
def test_right_or_refused(operation):
    compared = 0
    for case in cases_by_operation()[operation]:
        inputs, outputs = case.data_sets[0]
        inputs, outputs = (
            [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
            for side in (inputs, outputs)
        )
        case.data_sets[0] = inputs, outputs
        for varying in choices_of_varying(operation, len(inputs)):
            if not all(is_float(x) and x.size for x in [outputs[0], *(inputs[i] for i in varying)]):
                continue
            model = with_constants(case, varying)
            if any(re.fullmatch(f"test_{name}", case.name) for name in REFUSED):
                with pytest.raises(ur.ModelError, match="does not support"):
                    ur.load(model)
                continue
            net = ur.load(model)
            x = np.concatenate([np.ravel(inputs[i]) for i in varying])
            expected = outputs[: len(net.output_ports)]
            assert [port.shape for port in net.output_ports] == [y.shape for y in expected], (
                case.name
            )
            flat = np.concatenate([np.ravel(y) for y in expected])
            np.testing.assert_allclose(net(x[None])[0], flat, 1e-3, 1e-5, err_msg=case.name)
            compared += 1
    assert compared

"""The onnx package's own node tests: each case is either right or clearly refused."""

import functools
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
WITHOUT_CASES |= {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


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
    right, refused = 0, []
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
            try:
                net = ur.load(with_constants(case, varying))
            except ur.UnrectifyError as error:
                refused.append(f"{case.name}: {error}")
                continue
            x = np.concatenate([np.ravel(inputs[i]) for i in varying])
            expected = outputs[: len(net.output_ports)]
            assert [port.shape for port in net.output_ports] == [y.shape for y in expected], (
                case.name
            )
            flat = np.concatenate([np.ravel(y) for y in expected])
            np.testing.assert_allclose(net(x[None])[0], flat, 1e-3, 1e-5, err_msg=case.name)
            right += 1
    print(right, "right;", *refused, sep="\n")
    assert right, refused

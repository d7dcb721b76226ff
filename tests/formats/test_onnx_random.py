"""Random single nodes of every opset, against onnxruntime."""

import numpy as np
import pytest
from onnx_models import DISPUTED, KINDS, Dice, run

import unrectify as ur

CASES = 60


def compare(kind, seed):
    """Whether the case was compared: onnxruntime rejects some, and strays from the text on some."""
    dice = Dice(seed)
    model = kind(dice)
    x = dice.floats(*(n.dim_value for n in model.graph.input[0].type.tensor_type.shape.dim))
    try:
        expected = run(model, {model.graph.input[0].name: x})
    except Exception:  # onnxruntime's errors have no common base.
        return False
    if not all(y.size for y in expected):
        return False
    case = f"seed {seed}"
    if seed in DISPUTED.get(kind, ()):
        with pytest.raises(ur.ModelError, match="onnxruntime and the specification disagree"):
            ur.load(model)
        return False
    net = ur.load(model)
    assert [port.shape for port in net.output_ports] == [y.shape for y in expected], case
    flat = np.concatenate([y.ravel() for y in expected])
    np.testing.assert_allclose(net(x.reshape(1, -1))[0], flat, 1e-4, 1e-4, err_msg=case)
    return True


@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_onnxruntime(kind):
    assert sum(compare(kind, seed) for seed in range(CASES)) > CASES / 2

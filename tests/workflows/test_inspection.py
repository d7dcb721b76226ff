"""What ``inspect`` says of a network, and of something that is none."""

import numpy as np
import pytest
import torch

import unrectify as ur
from unrectify import zoo


def test_inspect_names_what_is_no_general_dnn():
    assert not ur.inspect(zoo.lenet5()).violations
    (violation,) = ur.inspect(zoo.self_attention(*np.ones((3, 2, 2)), tokens=3)).violations
    assert "no global Lipschitz bound" in violation and "matmul" in violation


@pytest.mark.parametrize("analysis", [ur.lipschitz, ur.stability, ur.inspect, ur.write_report])
def test_a_module_must_be_loaded_first(analysis):
    with pytest.raises(ur.ModelError, match="Load it first"):
        analysis(torch.nn.Linear(2, 2))

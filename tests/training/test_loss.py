"""The loss that trains for certified accuracy."""

import numpy as np
import pytest
import torch

import unrectify as ur


def test_each_rival_is_raised_by_its_own_margin():
    margins = torch.tensor([[0.0, 1, 2], [1, 0, 3], [2, 3, 0]])
    loss = ur.training.margin_loss(torch.tensor([[0.0, 5, 1]]), torch.tensor([1]), margins, 2)
    assert loss.item() == pytest.approx(np.log(np.exp([2, 5, 7]).sum()) - 5)


@pytest.mark.parametrize(
    ("labels", "size", "radius", "message"),
    [
        ([[0], [1]], 3, 1, "one class number"),
        ([0, 1], 2, 1, "same module"),
        ([0, 1], 3, -1, "radius"),
    ],
)
def test_refusals(labels, size, radius, message):
    with pytest.raises(ur.DataError, match=message):
        ur.training.margin_loss(torch.zeros(2, 3), torch.tensor(labels), torch.eye(size), radius)

"""Saved pictures hold all that was drawn."""

from matplotlib.image import imread
from seeded import cube, mlp

import unrectify as ur


def test_a_wide_legend_is_not_cut_off(tmp_path):
    net = mlp("mlp-2-8x1-3").with_decision("smallest")
    ur.partition(net, cube(2)).plot(tmp_path / "classes.png", colour="class")
    pixels = imread(tmp_path / "classes.png")
    assert (pixels[:, [0, -1]] == 1).all()
    assert (pixels[[0, -1]] == 1).all()

"""The zero set of a network that joins three rings: one surface with seven handles."""

import numpy as np

import unrectify as ur

builder = ur.Builder(3)


def length(pair, units):
    """Nearly the ℓ2 norm of two values: the mean of their absolute projections, rescaled."""
    angles = np.pi * (np.arange(units) + 0.3) / units
    projections = builder.dense(pair, np.c_[np.cos(angles), np.sin(angles)])
    absolute = builder.piecewise(projections, [(0, 0)], left=-1, right=1)
    return builder.dense(absolute, np.full((1, units), np.pi / 2 / units))


def ring(axis):
    """The distance from a circle of radius 0.75 about an axis, less the ring's thickness."""
    across = builder.gather(builder.input, np.delete(np.arange(3), axis))
    radial = builder.scale(length(across, 16), shift=-0.75)
    pair = builder.concat([radial, builder.gather(builder.input, np.array([axis]))])
    return builder.scale(length(pair, 6), shift=-0.12)


rings = builder.concat([ring(axis) for axis in range(3)])
net = builder.build(builder.maximum(rings, np.arange(3)[:, None], sign=-1))
surface = ur.level_set(net, ur.Box([-1, -1, -1], [1, 1, 1]))
print(surface)
surface.save("rings.ply")
surface.plot("rings.png")

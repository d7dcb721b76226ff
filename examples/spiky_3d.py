"""Where the three-dimensional two-class network is not zero: a diamond around each sample."""

import numpy as np
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy.spatial import ConvexHull

import unrectify as ur

figure = Figure((10, 4.8), layout="constrained")
for position, b in enumerate((2.1, 2.7), 1):
    net = ur.zoo.two_class(4, b, 3, first=1 / 8, spacing=1 / 4)
    regions = ur.partition(net, ur.Box([0, 0, 0], [1, 1, 1]))
    values = net(regions.centres)[:, 0]
    faces, colours = [], []
    for index in np.flatnonzero(values):
        corners = regions[index].vertices
        faces += list(corners[ConvexHull(corners).simplices])
        colours += ["tab:red" if values[index] > 0 else "tab:blue"] * 4
    axes = figure.add_subplot(1, 2, position, projection="3d")
    axes.add_collection3d(Poly3DCollection(faces, facecolors=colours, shade=True))
    axes.set_title(f"b = {b}: not zero on {regions.volumes[values != 0].sum():.2%} of the cube")
figure.savefig("spiky_3d.png", dpi=70)

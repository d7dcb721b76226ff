"""A hat, and the two-class network on six points as b grows. Every one fits its samples."""

import numpy as np
from matplotlib.figure import Figure

import unrectify as ur

networks = {"One hat": ur.zoo.hat(0.5, 0.1)} | {
    f"b = {b}": ur.zoo.two_class(6, b) for b in (0, 0.9, 0.95)
}
figure, points = Figure((10, 6.5), layout="constrained"), np.linspace(0, 1, 6)
for axes, (title, net) in zip(figure.subplots(2, 2).flat, networks.items()):
    ur.partition(net, ur.Box([0], [1])).plot(axes=axes, title=title, boundary=False)
    if title != "One hat":
        axes.plot(points, np.sign(points - 0.5), "ko", clip_on=False)
figure.savefig("spiky_1d.png", dpi=70)

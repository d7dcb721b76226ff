"""The two-class network on a 5 × 5 grid, beside finite elements through the same samples."""

import numpy as np
from matplotlib.figure import Figure

import unrectify as ur

networks = {f"b = {b}": ur.zoo.two_class(5, b, 2, first=0.1, spacing=0.2) for b in (1, 1.5)}
signs = np.repeat([[-1], [-1], [1], [1], [1]], 5, axis=1)
builder = ur.Builder(2)
onto_grid = builder.scale(builder.input, 1.25, -0.125)
networks["Finite elements"] = builder.build(builder.series(onto_grid, ur.zoo.finite_element(signs)))

figure = Figure((13, 4), layout="constrained")
for axes, (title, net) in zip(figure.subplots(1, 3), networks.items()):
    regions = ur.partition(net, ur.Box([0.1, 0.1], [0.9, 0.9]))
    regions.plot(colour="output", boundary=False, axes=axes, title=title)
figure.savefig("spiky_2d.png", dpi=70)

"""Figure 9: how five fusion layers divide 50,000 random points."""

import numpy as np
from matplotlib.figure import Figure

import unrectify as ur

draw = np.random.default_rng(0).standard_normal
points = draw((50_000, 14))
net = ur.zoo.fusion_stack([[(draw((14, 14)), draw(14)) for _ in range(2)] for _ in range(5)])
census = ur.census(net, points)
print(census)

measures = {"shared": "Points that share a region", "diameter": "Largest distance in a region"}
figure, layers = Figure((13, 3.6), layout="constrained"), range(1, 6)
for axes, (key, title) in zip(figure.subplots(1, 3), (measures | {"regions": "Regions"}).items()):
    for side in ("top", "bottom", "fusion"):
        axes.plot(layers, [getattr(census[f"{side}{n}"], key) for n in layers], "o-", label=side)
    axes.set(
        title=title, xlabel="layer", xticks=layers, yscale="log" if key == "shared" else "linear"
    )
    axes.legend()
figure.savefig("figure09.png", dpi=70)

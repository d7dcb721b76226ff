"""Figure 17: the largest gain at each level, before and after the weights are scaled."""

import numpy as np
from matplotlib.figure import Figure

import unrectify as ur

draw = np.random.default_rng(0).standard_normal
points = draw((2000, 20))
net = ur.zoo.fusion_stack([[(draw((20, 20)), draw(20)) for _ in range(2)] for _ in range(5)])
networks = {
    "Unscaled": net,
    "Spectral norms": ur.stabilize(net, keep_decisions=False),
    "Frobenius norms": ur.stabilize(net, norm="frobenius", keep_decisions=False),
}

figure = Figure((13, 3.6), layout="constrained")
for axes, (name, scaled) in zip(figure.subplots(1, 3), networks.items()):
    gains = ur.level_gains(scaled, points)[1:]
    print(f"{name:22}", *(f"{gain:11.6g}" for gain in gains))
    axes.semilogy(range(1, 6), gains, "o-")
    axes.set(title=name, xlabel="layer", xticks=range(1, 6), ylabel="largest gain (sampled)")
figure.savefig("figure17.png", dpi=70)

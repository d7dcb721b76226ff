"""Figure 4: the partitions of max pooling, ReLU and MaxLU."""

from matplotlib.figure import Figure

import unrectify as ur

builder = ur.Builder(2)
networks = {
    "max": builder.build(builder.max_pool(builder.input, 2)),
    "ReLU": builder.build(builder.relu(builder.input)),
    "MaxLU": ur.zoo.maxlu(2),
}
figure = Figure((13, 4), layout="constrained")
for axes, (name, net) in zip(figure.subplots(1, 3), networks.items()):
    regions = ur.partition(net, ur.Box([-1, -1], [1, 1]))
    regions.plot(
        colour="output", boundary=False, axes=axes, title=f"{name}: {len(regions)} regions"
    )
figure.savefig("figure04.png", dpi=70)

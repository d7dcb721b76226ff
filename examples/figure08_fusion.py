"""Figure 8: the fusion of two channels refines the partitions of both."""

from matplotlib.figure import Figure

import unrectify as ur

fused = ur.partition(ur.zoo.example2(), ur.Box([-1, -1], [1, 1]))
panels = {"Channel 1": fused.at("channel1.relu1"), "Channel 2": fused.at("channel2.relu1")}
figure = Figure((6.5, 3), layout="constrained")
for axes, (name, regions) in zip(figure.subplots(1, 3), (panels | {"Fusion": fused}).items()):
    regions.plot(
        colour="output", boundary=False, axes=axes, title=f"{name}: {len(regions)} regions"
    )
figure.savefig("figure08.png", dpi=140)

"""Figure 1: one ReLU layer divides the plane into four regions, each with its own pattern."""

import unrectify as ur

regions = ur.partition(ur.subgraph(ur.zoo.example1(), "relu1"), ur.Box([-10, -10], [10, 10]))
figure = regions.plot(colour="slope", boundary=False)
for region, centre in zip(regions, regions.centres):
    figure.axes[0].text(*centre, str(region.pattern), ha="center", backgroundcolor="white")
figure.savefig("figure01.png", dpi=70)

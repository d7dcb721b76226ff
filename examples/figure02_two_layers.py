"""Figure 2: a second layer refines those four regions into ten, with seven distinct maps."""

import unrectify as ur

regions = ur.partition(ur.zoo.example1(), ur.Box([-10, -10], [10, 10]))
print(regions)
figure = regions.plot(colour="slope", boundary=False)
for region, centre in zip(regions, regions.centres):
    pattern = "{}{} {}{}".format(*region.pattern)
    figure.axes[0].text(*centre, pattern, ha="center", fontsize=8, backgroundcolor="white")
figure.savefig("figure02.png", dpi=70)

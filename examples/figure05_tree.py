"""Figure 5: in a series connection each region splits on its own, so partitions form a tree."""

from matplotlib.figure import Figure

import unrectify as ur

builder = ur.Builder(2)
first = builder.relu(builder.input, "first")
net = builder.build(builder.relu(builder.dense(first, [[1, 1.5]], [-0.6]), "second"))
fine = ur.partition(net, ur.Box([-1, -1], [1, 1]))
coarse = fine.at("first")

figure = Figure((13, 4), layout="constrained")
left, middle, tree = figure.subplots(1, 3)
coarse.plot(colour="output", boundary=False, axes=left, title="After the first ReLU")
fine.plot(colour="output", boundary=False, axes=middle, title="After the second")
parents = coarse.locate(fine.centres)
for place, child in enumerate(parents.argsort()):
    x = parents[child] * (len(fine) - 1) / (len(coarse) - 1)
    tree.plot([(len(fine) - 1) / 2, x, place], [2, 1, 0], "o-", color="0.4")
    tree.text(x + 0.15, 1, "".join(map(str, coarse[parents[child]].pattern)))
    tree.text(place, -0.2, "".join(map(str, fine[child].pattern)), ha="center")
tree.set(ylim=(-0.4, 2.1), xlim=(-0.5, len(fine) - 0.3))
tree.set_axis_off()
figure.savefig("figure05.png", dpi=70)

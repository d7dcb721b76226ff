"""Figure 15: one line through all the data, beside a network that divides and then fits."""

import numpy as np

import unrectify as ur

random = np.random.default_rng(0)
x = random.random(60)
y = np.maximum(0.4 * x, 2 * x - 0.8) + 0.04 * random.normal(size=len(x))

builder = ur.Builder(1)
ramps = builder.relu(builder.dense(builder.input, [[1], [1]], [0, -0.5]))
features = np.column_stack([builder.build(ramps)(x), np.ones(len(x))])
*weights, bias = np.linalg.lstsq(features, y)[0]
net = builder.build(builder.dense(ramps, [weights], [bias]), decision="none")

figure = ur.partition(net, ur.Box([0], [1])).plot()
figure.axes[0].plot(x, y, "k.", [0, 1], np.polyval(np.polyfit(x, y, 1), [0, 1]), "k--")
figure.savefig("figure15.png", dpi=70)

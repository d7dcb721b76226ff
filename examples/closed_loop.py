"""The states from which a neural controller brings a cart to rest in ten steps."""

import torch
from torch import nn

import unrectify as ur

# The state is a position and a velocity, and the force is limited.
A, B = [[1.0, 0.5], [0.0, 1.0]], [[0.125], [0.5]]

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1), nn.Hardtanh())
optimiser = torch.optim.Adam(policy.parameters(), 0.03)
for _ in range(150):
    x, cost = 4 * torch.rand(64, 2) - 2, 0
    for _ in range(10):
        x = x @ torch.tensor(A).T + policy(x) @ torch.tensor(B).T
        cost = cost + x.norm(dim=1).mean()
    optimiser.zero_grad()
    cost.backward()
    optimiser.step()

controller = ur.load(policy, torch.zeros(1, 2))
loop = ur.Builder(2)
state = loop.input
for _ in range(10):
    force = loop.flatten(loop.series(state, controller))
    state = loop.add(loop.dense(state, A), loop.dense(force, B))

states = ur.Box([-8, -4], [8, 4])
net = loop.build(state).with_names(["position", "velocity"])
reaching = ur.preimage(net, states, "-0.1 <= y0 <= 0.1 and -0.1 <= y1 <= 0.1")
print(reaching)

figure = reaching.plot(
    title=f"{reaching.share:.1%} of the states come to rest in ten steps (exact)"
)
figure.savefig("closed_loop.png", dpi=110)

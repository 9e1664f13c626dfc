"""Train a small network on all ranks, with gradients sent in 8 bits.

mpiexec -n 2 python examples/data_parallel.py
"""

import anyfloat as af
from anyfloat import distributed, nn

world = distributed.init()
af.random.seed(0)
points = af.random.standard_normal((500, 2))
heights = af.tanh(points[:, :1] - 2 * points[:, 1:])

network = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1)).to(world.device)
model = distributed.DataParallel(network, wire="e4m3")
optimizer = af.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)


@af.jit
def step(x, y):
    optimizer.zero_grad()
    loss = distributed.weighted(af.square(model(x) - y).mean(), len(x))
    loss.backward()
    optimizer.step()
    return distributed.all_reduce(loss.detach(), "mean")


sampler = distributed.Sampler(len(points), batch_size=64)
for epoch in range(10):
    losses = [
        step(points[rows].to_device(world.device), heights[rows].to_device(world.device)) for rows in sampler
    ]
    if world.rank == 0:
        print(f"epoch {epoch}: loss {af.stack(losses).mean().item():.4f}")

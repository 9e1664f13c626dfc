"""A plain NumPy script: a wave in shallow water, on a periodic staggered grid. Which lines need float32?

anyfloat sweep examples/shallow_water.py:simulate --max-error 0.001
"""

import numpy as np

N = 48
DEPTH = 100.0
GRAVITY = 9.81
DX = 1000.0
DT = 1.0


def simulate(steps=400):
    x = np.linspace(-1, 1, N, endpoint=False)
    h = DEPTH + np.exp(-20 * (x[:, None] ** 2 + x[None, :] ** 2))
    u = np.zeros((N, N))
    v = np.zeros((N, N))
    for _ in range(steps):
        du = -GRAVITY / DX * (np.roll(h, -1, axis=0) - h)
        dv = -GRAVITY / DX * (np.roll(h, -1, axis=1) - h)
        u = u + DT * du
        v = v + DT * dv
        dh = -DEPTH / DX * (u - np.roll(u, 1, axis=0) + (v - np.roll(v, 1, axis=1)))
        h = h + DT * dh
    return h - DEPTH


if __name__ == "__main__":
    print(f"The highest wave is {simulate().max():.4f} m.")

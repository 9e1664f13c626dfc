"""How few bits does a matrix need for its leading eigenvector to stay put?

anyfloat sweep examples/power_iteration.py:leading_eigenvector
"""

import anyfloat as af


def covariance():
    samples = af.random.default_rng(0).uniform(-0.5, 1, (512, 256))
    return samples.T @ samples / 512


def leading_eigenvector(dtype, steps=20):
    """It takes the format, so that only the matrix has it. Otherwise every op would."""
    matrix = covariance().astype(dtype)
    vector = af.ones(len(matrix), dtype=af.float64)
    for _ in range(steps):
        vector = matrix @ vector
        vector = vector / af.sqrt(vector @ vector)
    return vector

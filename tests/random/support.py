"""Tests of fit. True samples fail each about once in a million."""

import math

import numpy as np

COUNT = 100_000


def assert_follows(samples, distribution):
    """Kolmogorov and Smirnov's test."""
    levels = distribution(np.sort(samples))
    distance = np.abs(levels - (np.arange(len(samples)) + 0.5) / len(samples)).max()
    assert distance < math.sqrt(math.log(2e6) / 2 / len(samples))


def assert_counts(counts, chances, total=None):
    """Each count is within five deviations of its mean, which for a chance of 0 or 1 is exactly."""
    chances = np.asarray(chances)
    means = (np.sum(counts) if total is None else total) * chances
    assert (np.abs(counts - means) <= 5 * np.sqrt(means * (1 - chances))).all(), (counts, means)


def gaussian(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def assert_quantiles(samples, distribution):
    """Kolmogorov and Smirnov's bound at a few of the samples, for a distribution that is slow to compute."""
    ordered = np.sort(samples)
    assert np.isfinite(ordered).all()
    for share in (0.001, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.999):
        x = ordered[int(share * len(ordered))]
        level = float(distribution(float(x)))
        below, through = (np.searchsorted(ordered, x, side) / len(ordered) for side in ("left", "right"))
        slack = 5.5 * math.sqrt(share * (1 - share) / len(ordered))
        assert below - slack < level < through + slack, (share, x, level)


def assert_chances(samples, chance):
    """Pearson's test, on each count that is expected 20 times and on all the others together."""
    values, counts = np.unique(samples, return_counts=True)
    means = np.array([float(chance(int(value))) for value in values]) * len(samples)
    assert (means > 1e-7).all(), values[means <= 1e-7]
    seen, means = counts[means >= 20], means[means >= 20]
    statistic = ((seen - means) ** 2 / means).sum()
    statistic += (means.sum() - seen.sum()) ** 2 / max(len(samples) - means.sum(), 20)
    assert statistic < len(seen) + 2 * math.sqrt(14 * len(seen)) + 28  # Laurent and Massart's bound

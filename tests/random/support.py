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

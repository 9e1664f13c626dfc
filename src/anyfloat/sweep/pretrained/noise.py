"""Synthetic images and sounds."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def pink_noise(count: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Give signals of variance 1 with the same power in every octave, as photos and speech roughly have."""
    axes = tuple(range(1, len(shape) + 1))
    white = np.random.default_rng(0).standard_normal((count, *shape))
    squares = sum(each**2 for each in np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij"))
    gains = np.where(squares, squares, np.inf) ** (-len(shape) / 4)
    signals = np.fft.ifftn(np.fft.fftn(white, axes=axes) * gains, axes=axes).real
    scaled: NDArray[np.float32] = (signals / signals.std(axis=axes, keepdims=True)).astype(np.float32)
    return scaled

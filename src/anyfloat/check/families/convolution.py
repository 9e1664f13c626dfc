"""Convolutions."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anyfloat.check.comparing import close
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import Array
from anyfloat.nn import functional

_CHANNELS = 8


def _convolved(images: Array, weight: Array, stride: int, groups: int) -> Array:
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *part) for part in parts], 1)


def _conv2d(probe: Probe, format: str, stride: int, groups: int) -> None:
    x, images = probe.normal((2, _CHANNELS, 15, 19), format)
    weight, taps = probe.normal((_CHANNELS if groups > 1 else 20, _CHANNELS // groups, 3, 3), format)
    bias, shifts = probe.normal(weight.shape[:1], format)
    exact = _convolved(images, taps, stride, groups) + shifts[:, None, None]
    size = _convolved(np.abs(images), np.abs(taps), stride, groups) + np.abs(shifts[:, None, None])
    close("conv2d", functional.conv2d(x, weight, bias, stride, 1, groups=groups), exact, size)


CASES: Cases = {
    "f32": partial(_conv2d, format="f32", stride=1, groups=1),
    "strided-bf16": partial(_conv2d, format="bf16", stride=2, groups=1),
    "depthwise-f16": partial(_conv2d, format="f16", stride=1, groups=_CHANNELS),
}

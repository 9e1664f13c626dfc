"""Discrete Fourier transforms, as the Array API standard's extension.

By default they run on the host through NumPy, in float64. A result is rounded once to the operand's format or
its real or complex twin, and is on its device. With `compute=`, under `af.precision` and in a sweep, they run
on the device, and every operation is rounded to the format.

`n`, or `s` for several axes, is the signal's length: the operand is cut or padded with zeros to fit. `norm`
says which direction is divided by that length: `"backward"`, `"forward"`, or `"ortho"` for both by its root.
"""

from anyfloat.fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from anyfloat.fft.transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

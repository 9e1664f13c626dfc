"""`numpy.fft`."""

import numpy as np

import anyfloat as af
from anyfloat.frontends.numpy.table import delegate

delegate(np.fft, af.fft, "fft fft2 fftn ifft ifft2 ifftn rfft rfft2 rfftn irfft irfft2 irfftn hfft ihfft")
delegate(np.fft, af.fft, "fftshift ifftshift")

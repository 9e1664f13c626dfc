"""The FFT in a format: mixed-radix decimation in time, with Bluestein's method for large prime factors.

A stage's values are averages of the next one's, turned by twiddle factors, so they are no larger than the
result. A transform's factor is spread over the stages as exact halvings, which keeps that true.
"""

import math
import operator

import numpy as np

from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor
from anyfloat.ops.creation import zeros
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.manipulation.views import moveaxis, reshape
from anyfloat.ops.stepwise import Arithmetic

#: Up to this prime, the sums of the definition are more accurate than Bluestein's method, and no slower.
_LARGEST_RADIX = 31


def transformed(arithmetic: Arithmetic, x: Tensor, axis: int, sign: int, divisor: float) -> Tensor:
    """The DFT of complex values in the format, with that sign in the exponent, divided by a number."""
    halvings = math.ceil(math.log2(divisor))
    result = _dft(arithmetic, moveaxis(x, axis, -1)[..., None], sign, halvings)[..., 0]
    if 2**halvings != divisor:
        result = arithmetic(operator.mul, result, 2**halvings / divisor)
    return moveaxis(result, -1, axis)


def _roots(exponents: Array, order: int, sign: int) -> Array:
    """Powers of a root of unity. Whole quarter turns are taken out first, so that those are exact."""
    quarters, remainders = np.divmod(4 * (exponents % order) + order // 2, order)
    roots: Array = (
        np.exp(0.5j * np.pi * (remainders - order // 2) / order) * np.array([1, 1j, -1, -1j])[quarters % 4]
    )
    return roots if sign > 0 else roots.conj()


def _smallest_factor(size: int) -> int:
    return next((each for each in range(2, math.isqrt(size) + 1) if not size % each), size)


def _dft(arithmetic: Arithmetic, x: Tensor, sign: int, halvings: int) -> Tensor:
    """Transform along the last axis but one, and halve so many times on the way."""
    *batch, size, width = x.shape
    if size == 1:
        return x
    radix = _smallest_factor(size)
    length = size // radix
    earlier = min(halvings, math.ceil(halvings * math.log2(length) / math.log2(size)))
    parts = _dft(arithmetic, reshape(x, (*batch, length, radix * width)), sign, earlier)
    parts = reshape(parts, (*batch, length, radix, width))
    if radix <= _LARGEST_RADIX and halvings > earlier:
        parts = arithmetic(operator.mul, parts, 0.5 ** (halvings - earlier))
    first = parts[..., :1, :]
    others = parts[..., 1:, :]
    if length > 1:
        twiddles = _roots(np.arange(length)[:, None, None] * np.arange(1, radix)[:, None], size, sign)
        others = arithmetic(operator.mul, others, arithmetic.constant(twiddles, x.device))
    if radix == 2:
        halves = [arithmetic(each, first, others)[..., 0, :] for each in (operator.add, operator.sub)]
        return concat(halves, axis=-2)
    if radix <= _LARGEST_RADIX:
        result = _direct(arithmetic, first, others, sign)
    else:
        result = _bluestein(arithmetic, concat([first, others], axis=-2), sign, halvings - earlier)
    return reshape(moveaxis(result, -2, -3), x.shape)


def _direct(arithmetic: Arithmetic, first: Tensor, others: Tensor, sign: int) -> Tensor:
    """A short transform by its definition. `first` is the first point, which no root multiplies."""
    radix = others.shape[-2] + 1
    roots = _roots(np.arange(radix)[:, None, None] * np.arange(1, radix)[:, None], radix, sign)
    terms = arithmetic(operator.mul, others[..., None, :, :], arithmetic.constant(roots, first.device))
    return arithmetic(operator.add, first, arithmetic.folded(operator.add, terms)[..., 0, :])


def _bluestein(arithmetic: Arithmetic, x: Tensor, sign: int, halvings: int) -> Tensor:
    """A transform as a convolution with a chirp, whose length is a power of two.

    The signal's spectrum could be larger than the result by the root of the size, and so is divided by that.
    The chirp's, which is a constant, takes the rest of the convolution's divisor, and stays near 1.
    """
    *batch, size, width = x.shape
    stages = (2 * size - 2).bit_length()
    length = 1 << stages
    chirp = _roots(np.arange(size) ** 2, 2 * size, sign)[:, None]
    kernel = np.zeros((length, 1), complex)
    kernel[:size] = chirp.conj()
    kernel[:-size:-1] = chirp[1:].conj()
    balance = math.ceil(math.log2(size) / 2)
    earlier = min(halvings, stages - balance)
    response = arithmetic.constant(np.fft.fft(kernel, axis=0) * 0.5 ** (stages - balance), x.device)
    weights = arithmetic.constant(chirp, x.device)
    weighted = arithmetic(operator.mul, x, weights)
    padding = zeros((*batch, length - size, width), weighted.dtype, device=x.device)
    spectrum = _dft(arithmetic, concat([weighted, padding], axis=-2), -1, balance + earlier)
    convolved = _dft(arithmetic, arithmetic(operator.mul, spectrum, response), 1, halvings - earlier)
    return arithmetic(operator.mul, convolved[..., :size, :], weights)

"""Fourier transforms whose every operation is rounded."""

import numpy as np
import pytest

import anyfloat as af
from tests.linalg.support import assert_gradients, exact_values, sample, slow
from tests.linalg.test_fft import CALLS, kinds


def error(found, exact):
    return np.linalg.norm(exact_values(found) - exact) / np.linalg.norm(exact)


def test_every_transform_is_numpys_in_float64():
    for name, options in [*CALLS, *((name, {}) for name in ("fft2", "ifft2", "rfft2", "irfft2"))]:
        for kind in kinds(name):
            x = sample((2, 3, 4), kind)
            found = getattr(af.fft, name)(x, **options, compute="float64").numpy()
            np.testing.assert_allclose(found, getattr(np.fft, name)(x, **options), atol=1e-14, strict=True)


@pytest.mark.parametrize("size", [31, 37, 90, 2 * 41, 37 * 41, 10007])
def test_any_length(size):
    x = sample(size, "c")
    for name, norm in (("fft", "backward"), ("ifft", "backward"), ("fft", "ortho")):
        exact = getattr(np.fft, name)(x, norm=norm)
        assert error(getattr(af.fft, name)(x, norm=norm, compute="float64"), exact) < 2e-15


def test_float16_is_the_textbooks_radix_two(device):
    def rounded(z):
        return z.real.astype(np.float16) + 1j * z.imag.astype(np.float16).astype(float)

    def transform(x):
        if len(x) == 1:
            return x
        twiddles = rounded(np.exp(-2j * np.pi * np.arange(len(x) // 2) / len(x)))
        even = transform(x[::2])
        odd = rounded(twiddles * transform(x[1::2]))
        return rounded(np.concatenate([even + odd, even - odd]))

    x = sample(32, "c").astype(np.complex64)
    found = af.fft.fft(af.asarray(x, device=device), compute="f16")
    assert (found.dtype, found.device, found.tolist()) == (
        af.complex64,
        device,
        transform(rounded(x)).tolist(),
    )


@pytest.mark.parametrize("size", [1024, 1009])
def test_float16_neither_overflows_nor_underflows_before_its_result(size):
    chirp = np.exp(1j * np.pi * np.arange(size) ** 2 / size)
    for name in ("fft", "ifft"):
        for signal in (np.ones(size), np.eye(size)[3], chirp, chirp.conj(), sample(size, "c")):
            exact = getattr(np.fft, name)(signal)
            peaks = abs(exact).max(), abs(signal).max()
            for scale in (4e4 / max(peaks), 1e-2 / min(peaks)):
                assert error(getattr(af.fft, name)(scale * signal, compute="f16"), scale * exact) < 2**-7


@pytest.mark.parametrize(
    ("format", "unit"),
    [("bf16", 2**-8), slow("posit16", 2**-12), slow("q8_0", 2**-8)],
    ids=str,
)
def test_any_format(format, unit):
    for size in (12, 37):
        x = sample((2, size))
        with af.precision(format):
            spectrum = af.fft.rfft(x)
            back = af.fft.irfft(spectrum, size)
        assert back.dtype is af.dtype(format) and not spectrum.imag[:, 0].any()
        assert unit / 4 < error(spectrum, np.fft.rfft(x)) < 8 * unit
        assert error(back, x) < 16 * unit


@pytest.mark.parametrize(("size", "terms"), [(12, 12), (37, 128 * 7)])
def test_fixed_point_errors_add_up_as_noise(size, terms):
    """They are absolute. At 37 points, each of a convolution's 128 terms brings those of 7 stages."""
    x = sample((2, size))
    found = exact_values(af.fft.rfft(x, compute=af.FixedFormat(16, 10)))
    noise = np.sqrt(np.mean(abs(found - np.fft.rfft(x)) ** 2))
    assert 2**-11 < noise < 2**-10 * np.sqrt(terms)


def test_gradients():
    def transforms(x):
        return af.fft.irfftn(x, (3, 4), compute="float64"), af.fft.ihfft(x.real, 37, compute="float64")

    assert_gradients(transforms, sample((2, 3), "c"))


def test_empty_operands_and_one_point():
    assert af.fft.fft(af.ones((0, 6)), compute="f16").shape == (0, 6)
    assert af.fft.irfft(af.ones((2, 0)), 3, compute="f16").tolist() == [[0, 0, 0]] * 2
    x = af.ones(1, dtype="complex32")
    af.fft.fft(x, compute="f16")[0] = 2
    assert x.tolist() == [1]

import numpy as np
import pytest

import anyfloat as af
from tests.linalg.support import assert_gradients, assert_rounded_once, exact_values, sample

ONE_AXIS = [{}, {"n": 7, "axis": 0, "norm": "ortho"}, {"n": 2, "axis": -2, "norm": "forward"}, {"n": 1}]
SEVERAL = [
    {},
    {"s": (5, 2), "axes": (2, 0), "norm": "ortho"},
    {"s": (-1, 3), "axes": (0, 1), "norm": "forward"},
]
CALLS = [
    (name, options) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for options in ONE_AXIS
]
CALLS += [(name, options) for name in ("fftn", "ifftn", "rfftn", "irfftn") for options in SEVERAL]


def kinds(name):
    return "f" if name in ("rfft", "rfft2", "rfftn", "ihfft") else "fc"


@pytest.mark.parametrize(
    ("given", "part"),
    [
        ("float64",) * 2,
        ("float32",) * 2,
        ("e4m3",) * 2,
        ("complex32", "float16"),
        ("int8", "f32"),
        ("mxfp4", "f32"),
    ],
)
def test_transforms_are_numpys_rounded_once(device, given, part):
    x = af.asarray(sample((4, 3, 2), af.dtype(given).kind) * 3).astype(given, device=device).T
    for name, options in CALLS:
        if x.dtype.kind != "c" or "c" in kinds(name):
            exact = getattr(np.fft, name)(exact_values(x), **options)
            format = af.ComplexFormat(part) if exact.dtype.kind == "c" else af.dtype(part)
            assert_rounded_once(getattr(af.fft, name)(x, **options), exact, format, device)


@pytest.mark.parametrize(("name", "options"), CALLS, ids=str)
def test_gradients(name, options):
    for kind in kinds(name):
        assert_gradients(lambda x: getattr(af.fft, name)(x, **options), sample((2, 3, 4), kind))


def test_a_narrow_gradient_on_a_device(device):
    x = af.asarray([1, 2, 3, 4], dtype="bf16", device=device, requires_grad=True)
    af.fft.irfft(af.fft.rfft(x, n=2), n=4)[0].backward()
    assert (x.grad.dtype, x.grad.device, x.grad.tolist()) == (af.bfloat16, device, [0.75, -0.25, 0, 0])


def test_empty_operands_and_no_axes():
    assert af.fft.rfft(af.zeros((0, 4))).shape == (0, 3)
    assert af.fft.irfft(af.zeros(0, af.complex64), n=4).tolist() == [0] * 4
    x = af.asarray(2j, dtype=af.complex128)
    y = af.fft.fftn(x)
    y += 1
    assert (x.item(), y.item(), af.fft.fftshift(x).item()) == (2j, 1 + 2j, 2j)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(device, n):
    for name in ("fftfreq", "rfftfreq"):
        ours, theirs = getattr(af.fft, name), getattr(np.fft, name)
        assert_rounded_once(ours(n, device=device), theirs(n), af.float32, device)
        assert_rounded_once(ours(n, d=0.3, dtype="bf16", device=device), theirs(n, 0.3), af.bfloat16, device)
    array = np.arange(3 * n, dtype=np.int32).reshape(3, n)
    for name in ("fftshift", "ifftshift"):
        for axes in (None, -1, (0,)):
            result = getattr(af.fft, name)(af.asarray(array, device=device), axes=axes)
            np.testing.assert_array_equal(result.numpy(), getattr(np.fft, name)(array, axes), strict=True)


@pytest.mark.parametrize(
    ("name", "x", "options", "error"),
    [
        ("fft", np.ones(()), {}, af.AxisError),
        ("fft", np.ones(0), {}, af.ShapeError),
        ("fft", np.ones(2), {"n": -1}, af.ArgumentError),
        ("fft", np.ones(2), {"norm": "none"}, af.ArgumentError),
        ("fft", [1.0], {}, af.OperandError),
        ("rfft", np.ones(2, complex), {}, af.OperandError),
        ("irfft", np.ones(1), {}, af.ShapeError),
        ("rfftn", np.ones(()), {}, af.AxisError),
        ("fftn", np.ones(2), {"axes": (0, -1)}, af.AxisError),
        ("fftn", np.ones(2), {"s": (2, 2), "axes": (0,)}, af.ArgumentError),
        ("fftfreq", 0, {}, af.ArgumentError),
        ("fftfreq", 2, {"dtype": "int8"}, af.OperandError),
        ("fftshift", np.ones(2), {"axes": 1}, af.AxisError),
    ],
)
def test_bad_input(name, x, options, error):
    with pytest.raises(error, match=f"^{name}: "):
        getattr(af.fft, name)(x, **options)

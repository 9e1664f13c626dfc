"""The ops that pass over NaN, against NumPy in extended precision."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.derivatives import assert_derivatives
from tests.support.grid import FORMATS, sampled
from tests.support.values import arithmetic_type, assert_equal, assert_rounded, ordinary, values_of

NAN = np.nan
NAMES = [
    "nan" + name
    for name in ("argmax", "argmin", "cumprod", "cumsum", "max", "mean", "min", "prod", "std", "sum", "var")
]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on slices of nothing but NaN


def check(name, x, **options):
    result, values, wide = getattr(af, name)(x, **options), values_of(x), arithmetic_type(x.dtype)
    assert result.dtype is getattr(af, name[3:])(x, **options).dtype
    if result.dtype.kind in "biu":
        assert_equal(result, getattr(np, name)(values, **options))
        return
    values = values.astype(np.result_type(values, np.longdouble))
    true = np.asarray(getattr(np, name)(values, **options))
    size = abs(getattr(np, name)(abs(values), **options) if name[-3:] in ("sum", "ean") else true)
    assert_rounded(result, true, (0 if name[-3:] in ("max", "min") else 16) * np.finfo(wide).eps * size, wide)


@pytest.mark.parametrize(("name", "format"), sampled(NAMES, FORMATS, 2))
def test_in_every_format(name, format, device):
    values = ordinary(format, np.random.default_rng(0), (7, 9))
    if format.kind in "fc":
        values[0, 0] = values[2, 3:6] = values[6, 8] = NAN
    axis = 1 if isinstance(format, af.BlockFormat) else len(str(format)) % 2  # NaN takes its whole block
    check(name, af.asarray(values, format, device=device).T, axis=axis)


@pytest.mark.parametrize("name", NAMES)
def test_slices_with_little_in_them(name, device):
    x = af.asarray([[NAN, 2, -3], [NAN, NAN, 4], [NAN, NAN, NAN]], device=device)
    check(name, x)
    check(name, x[0, 1])
    if "arg" in name:
        check(name, x, keepdims=True)
        assert getattr(af, name)(af.asarray([NAN, -af.inf if "max" in name else af.inf], device=device)) == 1
        with pytest.raises(af.ArgumentError, match=f"^{name}: all elements"):
            getattr(af, name)(x, axis=1)
    else:
        check(name, x, axis=1, **{"ddof": 1} if name[3:] in ("var", "std") else {})
    if name[-3:] in ("max", "min"):
        with pytest.raises(af.ShapeError, match=f"^{name}: an axis of size 0"):
            getattr(af, name)(x[:0])
    else:
        check(name, x[:0], axis=0)


def test_a_format_without_zero(device):
    x = af.asarray([NAN, 2.0**-126, NAN], "e8m0", device=device)
    assert af.nansum(x, dtype="float32").item() == 2.0**-126
    assert af.nancumsum(x, dtype="float32").tolist() == [0, 2.0**-126, 2.0**-126]


def test_nothing_overflows_or_cancels_on_the_way(device):
    for values in ([3e38, NAN, 2e38, 3e38], [NAN, 3e-30, -4e-30], [1e7 + 1, NAN, 1e7 + 2, 1e7 + 4]):
        for name in ("nanmean", "nanstd"):
            check(name, af.asarray(values, device=device))


@pytest.mark.needs_float64
def test_dtype_sets_the_precision(device):
    x = af.asarray([2.0**24, NAN, 1], device=device)
    results = [function(x, dtype="float64").item() for function in (af.nansum, af.nanmean, af.nanvar)]
    assert results == [2**24 + 1, 2**23 + 0.5, (2**23 - 0.5) ** 2]
    assert af.nanstd(af.asarray([0, 2**24 + 1], device=device), dtype="float64").item() == 2**23 + 0.5


@pytest.mark.needs_float64
@pytest.mark.parametrize(
    ("name", "format"),
    sampled([name for name in NAMES if "arg" not in name], [af.float64, af.complex128], 2),
)
def test_derivatives(name, format, device):
    values = np.array([[0.7, -1.3, 1.9, 0.2], [-0.4, 1.1, 0.8, 1.5]])
    values = values + 1j * values[::-1] ** 2 if format.kind == "c" else values
    holes = np.array([[0, NAN, 0, 0], [NAN, 0, 0, NAN]])
    assert_derivatives(
        lambda x: getattr(af, name)(x + af.asarray(holes, device=device), axis=1),
        lambda x: getattr(np, name)(x + holes, axis=1),
        values,
        device,
    )


def test_bad_arguments():
    x = af.ones(2)
    for name in NAMES:
        with pytest.raises(af.AxisError, match=f"^{name}: "):
            getattr(af, name)(x, axis=1)
    for call, words in [
        (lambda: af.nanargmin(x, (0,)), "nanargmin: axis must be one"),
        (lambda: af.nanvar(x, ddof="1"), "nanvar: ddof"),
        (lambda: af.nanmean(x, dtype="int8"), "nanmean: .*cannot hold"),
    ]:
        with pytest.raises(af.OperandError, match=f"^{words}"):
            call()

"""Every plain format's storage, casts and arithmetic. Codes travel as bytes, so no other codec takes part."""

from functools import partial

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import close, require, roundoff, same
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import Array, decoded, packed, rounded, unpacked
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BUILT_IN, Format, arithmetic_format, numpy_dtype, real_part

_COUNT = 1024
_SPECIALS = (0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 3.4e38, -3.4e38)
#: The error of float arithmetic that does not follow IEEE 754: 8 ulp.
_INEXACT_ROUNDOFFS = 16

_float_ops = af.fuse(lambda x, y: (x + y, x * y, x / y, af.sqrt(x)))
_integer_ops = af.fuse(lambda x, y: (x + y, x * y, x // y, x % y, x ^ y, x < y))


def _any_codes(probe: Probe, format: Format) -> Array:
    """All codes of a short format, and a sample of a wider one's with its first and last."""
    codes = probe.random.integers(0, 1 << format.bits, _COUNT, np.uint64)
    ends = np.arange(-128, 128).astype(np.uint64) & np.uint64((1 << format.bits) - 1)
    codes[:512] = np.concatenate([ends, ends ^ np.uint64(1 << (format.bits - 1))])
    return probe.random.permutation(codes)


def _stored(probe: Probe, codes: Array, format: Format) -> Tensor:
    probe.need(format)
    return af.asarray(packed(codes, format), device=probe.device).view(format)


def _codes_of(x: Tensor) -> Array:
    return unpacked(x.view(af.uint8).numpy(), x.dtype)


def _read(x: Tensor) -> Array:
    return decoded(_codes_of(x), x.dtype)


def hard_inputs(probe: Probe, format: Format, source: Format) -> Array:
    """Numbers of `source` at and beside the midpoints of a format, beyond its ends, and special ones."""
    codes = _any_codes(probe, format)[: _COUNT // 2]
    values = decoded(codes, format)
    middles = values / 2 + decoded(codes ^ np.uint64(1), format) / 2
    ends = format.max * (1 + 2.0 ** -np.arange(format.precision + 3))
    least = format.min_positive * np.array([0.25, 0.5, 0.75, 1.5])
    centres = np.concatenate([_SPECIALS, ends, -ends, least, -least, middles]).astype(source.name)
    near = [np.nextafter(centres, np.array(side, source.name)) for side in (-np.inf, np.inf)]
    return np.resize(np.concatenate([centres, *near, values.astype(source.name)]), 3 * _COUNT)


def _float_arithmetic(probe: Probe, format: Format) -> None:
    codes = [_any_codes(probe, format) for _ in range(2)]
    codes[1][::2] = codes[0][::2] ^ (codes[1][::2] >> np.uint64(format.bits // 3 + 1))  # of like size
    x, y = (decoded(each, format) for each in codes)
    results = _float_ops(*(_stored(probe, each, format) for each in codes))
    exacts = {"x + y": x + y, "x * y": x * y, "x / y": x / y, "sqrt(x)": np.sqrt(x)}
    for (what, exact), result in zip(exacts.items(), results, strict=True):
        got = _read(result)
        if probe.capabilities.exact_arithmetic:
            same(what, got, rounded(exact, format), x)
            continue
        is_promised = np.all([(abs(each) > 2.0**-120) & (abs(each) < 2.0**120) for each in (x, y, exact)], 0)
        slack = _INEXACT_ROUNDOFFS * roundoff(format) * np.abs(exact)
        is_near = (rounded(exact - slack, format) <= got) & (got <= rounded(exact + slack, format))
        require(what, is_near | ~is_promised, input=x, got=got, expected=exact)


def _float(probe: Probe, format: Format) -> None:
    codes = _any_codes(probe, format)
    # A cast to its own format would be a copy.
    wide = af.float32 if format is af.float64 else arithmetic_format(format)
    if format is af.float32:
        wide = af.float64 if probe.capabilities.float64 else af.float32
    x = _stored(probe, codes, format)
    same("storage", _codes_of(x), codes)
    same(f"cast to {wide}", _read(x.astype(wide)), rounded(decoded(codes, format), wide), codes)
    inputs = hard_inputs(probe, format, wide)
    result = af.asarray(inputs, device=probe.device).astype(format)
    same(f"cast from {wide}", _read(result), rounded(inputs, format), inputs)
    _float_arithmetic(probe, format)


def _whole(codes: Array, format: Format) -> Array:
    """The values of an integer format's codes, as Python's integers."""
    dtype = numpy_dtype(format)
    assert dtype is not None
    wide = np.int64 if format.kind == "i" else np.uint64
    return codes.astype(f"u{dtype.itemsize}").view(dtype).astype(wide).astype(object)


def _integer(probe: Probe, format: Format) -> None:
    def wrapped(numbers: Array) -> Array:
        codes: Array = (numbers % (1 << format.bits)).astype(np.uint64)
        return codes

    codes = [_any_codes(probe, format) for _ in range(2)]
    x, y = (_whole(each, format) for each in codes)
    operands = [_stored(probe, each, format) for each in codes]
    *results, is_less = _integer_ops(*operands)
    divisor = np.where(y == 0, 1, y)
    exacts = {"+": x + y, "*": x * y, "//": np.where(y == 0, 0, x // divisor), "%": x % divisor, "^": x ^ y}
    for (sign, exact), result in zip(exacts.items(), results, strict=True):
        same(f"x {sign} y", _codes_of(result), wrapped(exact), codes[0])
    same("x < y", is_less, x < y, codes[0])

    floats = x.astype(np.int64 if format.kind == "i" else np.uint64).astype(np.float32)
    same("cast to float32", operands[0].astype(af.float32), floats, codes[0])
    inputs = np.resize(np.concatenate([_SPECIALS, floats * 1.25], dtype=np.float32), _COUNT)
    whole = np.array([int(each) for each in np.nan_to_num(inputs).tolist()], object)
    result = af.asarray(inputs, device=probe.device).astype(format)
    same("cast from float32", _codes_of(result), wrapped(np.clip(whole, format.min, format.max)), inputs)


def _bool(probe: Probe, format: Format) -> None:
    inputs = np.resize(np.array(_SPECIALS, np.float32), 101)
    x = af.asarray(inputs, device=probe.device).astype(format)
    same("cast from float32", x, inputs != 0, inputs)
    same("x ^ y", x[1:] ^ x[:-1], np.diff(inputs != 0))


def _complex(probe: Probe, format: Format) -> None:
    x, left = probe.normal((301,), format)
    y, right = probe.normal((301,), format)
    results = af.fuse(lambda x, y: (x * y, x / y))(x, y)
    for what, result, exact in zip(("x * y", "x / y"), results, (left * right, left / right), strict=True):
        close(what, result, exact, np.abs(exact), _INEXACT_ROUNDOFFS)
    source, values = probe.normal((301,), af.complex64)
    parts = [rounded(each, real_part(format)) for each in (values.real, values.imag)]
    same("cast from complex64", source.astype(format), parts[0] + 1j * parts[1])


_BY_KIND = {"b": _bool, "i": _integer, "u": _integer, "f": _float, "c": _complex}
CASES: Cases = {
    name: partial(_BY_KIND[format.kind], format=format)
    for name, format in BUILT_IN.items()
    if not format.is_block
}

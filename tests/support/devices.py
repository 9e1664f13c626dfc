"""What the tests allow a device."""

from contextlib import suppress

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import planes
from anyfloat.runtime.devices import holds, resolve
from tests.support.values import error_of, is_rounded, values_of

#: The bound on float arithmetic that does not follow IEEE 754.
LOOSE_ULPS = 8


def capabilities(device):
    return resolve(device)._driver.capabilities


def can_hold(device, format):
    return holds(capabilities(device), format)


def widest(device, kind="f"):
    format = af.float64 if can_hold(device, af.float64) else af.float32
    return af.ComplexFormat(format) if kind == "c" else format


def assert_same_bits(first, second):
    """Of tensors on any devices, plane by plane."""
    assert (first.dtype, first.shape) == (second.dtype, second.shape)
    for one, other in zip(planes(first), planes(second), strict=True):
        if one.dtype.kind == "c":
            assert_same_bits(one.real, other.real)
            one, other = one.imag, other.imag
        codes = [
            each.to_device("cpu").view(f"uint{each.dtype.storage_bits}").numpy() for each in (one, other)
        ]
        np.testing.assert_array_equal(*codes)


def is_beyond(device, parameters):
    """Whether some parameters name a format that the device cannot hold, or several that promote to one."""
    formats = []
    for each in parameters:
        if isinstance(each, tuple | list) and is_beyond(device, each):
            return True
        with suppress(af.FormatError):
            formats.append(af.dtype(each))
    return bool(formats) and not all(can_hold(device, each) for each in (*formats, af.result_type(*formats)))


def _flushed(x, wide):
    return np.where(np.abs(x) < np.finfo(wide).tiny, x * 0, x)


def assert_loosely_computed(x, function, inputs, wide):
    """`x` is `function(*inputs)` within the bound, with subnormal inputs and results kept or flushed."""
    with np.errstate(all="ignore"):
        kept, lost = (np.asarray(function(*each)) for each in (inputs, [_flushed(y, wide) for y in inputs]))
        options = (kept, _flushed(kept, wide), lost, _flushed(lost, wide))
        is_right = np.any(
            [is_rounded(x, each, error_of(LOOSE_ULPS, each, wide), wide) for each in options], 0
        )
    wrong = [np.broadcast_to(each, x.shape)[~is_right][:3].tolist() for each in (values_of(x), kept, *inputs)]
    assert is_right.all(), f"got {wrong[0]}, not {wrong[1]}, for {wrong[2:]}"

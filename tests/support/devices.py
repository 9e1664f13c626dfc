"""What the tests allow a device."""

import numpy as np

from anyfloat.runtime.devices import holds, resolve
from tests.support.values import error_of, is_rounded, values_of

#: The bound on float arithmetic that does not follow IEEE 754.
LOOSE_ULPS = 8


def capabilities(device):
    return resolve(device)._driver.capabilities


def can_hold(device, format):
    return holds(capabilities(device), format)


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

"""Which frozen weights are known to be finite, so that they make nothing of the zeros that pad an input."""

import math

from anyfloat.core import capture
from anyfloat.core.tensor import Tensor
from anyfloat.ops.contraction.masked import witness_of
from anyfloat.process.weak import WeakMap
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.plans import listening

#: For the memory of a weight, the view and the versions that were looked at, and whether it was finite.
_known = WeakMap[Storage, tuple[object, bool]]()


def _state(weight: Tensor) -> object:
    """The weight's view and versions, or None if another library may write to it unnoticed."""
    if any(each.exposure for each in weight._storages):
        return None
    return weight._spec, weight._fields, [each.version for each in weight._storages]


def is_known_finite(weight: Tensor) -> bool:
    """Look at a frozen parameter once for each write to it. Any other weight changes too often for that."""
    if weight._record or not hasattr(weight, "_is_parameter"):
        return False
    recorder = capture.current()
    if (state := _state(weight)) is None or (recorder and recorder.has_written(weight)):
        return False
    seen, is_finite = _known.get(weight._storages[0]) or (None, False)
    if seen != state:
        with capture.paused(), listening(None):
            is_finite = math.isfinite(abs(witness_of(weight).item()))
        _known[weight._storages[0]] = (state, is_finite)
    if is_finite and recorder:
        capture.depends_on(weight)
        capture.guard(lambda: _state(weight))
    return is_finite

"""Numbers on the host that may change between steps, such as learning rates, as tensors for kernels."""

from collections.abc import Callable
from functools import lru_cache

from anyfloat.core import capture
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.ops.creation import asarray
from anyfloat.ops.manipulation.concat_split import unstack
from anyfloat.runtime.devices import Device

Numbers = tuple[float, ...]


@lru_cache(maxsize=64)
def _constants(numbers: Numbers, format: Format, device: Device) -> tuple[Tensor, ...]:
    return unstack(asarray(numbers, format, device=device))


def settings(getter: Callable[[], Numbers], format: Format, device: Device) -> tuple[Tensor, ...]:
    """A tensor with no axes for each number that `getter` gives.

    Under `jit` it is asked again for each replay.
    """
    if capture.current() is None:
        return _constants(getter(), format, device)
    with capture.paused():
        known = [getter()]
        tensor = asarray(known[0], format, device=device)

    def refresh() -> None:
        if (numbers := getter()) != known[0]:
            tensor[...] = numbers
            known[0] = numbers

    capture.on_host(refresh)
    return unstack(tensor)

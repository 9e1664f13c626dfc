"""What a case is given: the device, and seeded operands on it."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import Mismatch, values_of
from anyfloat.check.reference import Array
from anyfloat.core.tensor import Tensor
from anyfloat.errors import DeviceError
from anyfloat.formats import FormatLike
from anyfloat.runtime.devices import Device


class Refused(Exception):
    """The device does not hold a format that the case needs, and has said so."""


class Probe:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.capabilities = device._driver.capabilities
        self.random = np.random.default_rng(0)

    def need(self, format: FormatLike) -> None:
        """Leave the case if the device does not hold a format. It must then raise when it is given that."""
        if self.device._holds(af.dtype(format)):
            return
        try:
            af.zeros(1, format).to_device(self.device)
        except DeviceError:
            raise Refused(af.dtype(format).name) from None
        raise Mismatch(f"{self.device} does not hold {format}, and took it without an error")

    def put(self, values: Any, format: FormatLike) -> tuple[Tensor, Array]:
        """Some values on the device, and what they have become in the format. The CPU rounds them."""
        self.need(format)
        host = af.asarray(np.ascontiguousarray(values)).astype(format)
        return host.to_device(self.device), values_of(host)

    def normal(self, shape: tuple[int, ...], format: FormatLike) -> tuple[Tensor, Array]:
        """Normal samples, as `put` gives them. Integers are uniform from -128 to 127, and wrap."""
        kind = af.dtype(format).kind
        if kind in "iu":
            return self.put(self.random.integers(-128, 128, shape), format)
        real = self.random.standard_normal(shape, np.float32)
        return self.put(real + 1j * self.random.standard_normal(shape) if kind == "c" else real, format)


#: The cases of a family, by name.
Cases = dict[str, Callable[[Probe], None]]

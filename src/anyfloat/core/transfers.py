"""Moving a tensor's bits from one device to another, by way of the host."""

from anyfloat.core import copies
from anyfloat.core.apply import run
from anyfloat.core.tensor import Tensor
from anyfloat.layout import is_dense
from anyfloat.runtime.devices import CPU, Device


def moved(x: Tensor, device: Device) -> Tensor:
    """`x` if it is on the device, else a row-major copy there. No gradient flows through that yet."""
    if x.device is device:
        return x
    result = copies.allocate_like(x, device)
    source = x if device is CPU else moved(x, CPU)
    for into, plane in zip(copies.planes(result), copies.planes(source), strict=True):
        if plane.size:
            _move_plane(into, plane)
    return result


def _move_plane(into: Tensor, plane: Tensor) -> None:
    spec = plane._spec
    if not is_dense(spec.layout) or spec.placement.alignment < (8 if spec.device is CPU else 32):
        (plane,) = run(copies.COPY, (plane,))
    address, offset = plane._fields
    transfer = into.device._driver.upload if spec.device is CPU else spec.device._driver.download
    transfer(into._fields[0], address + offset * spec.format.storage_bits // 8, into.nbytes)

"""Moving a tensor's bits from one device to another."""

from functools import partial

from anyfloat.core import capture, copies
from anyfloat.core.dispatch import run
from anyfloat.core.tensor import Tensor, planes
from anyfloat.layout import is_dense
from anyfloat.runtime import batches
from anyfloat.runtime.devices import CPU, Device


def moved(x: Tensor, device: Device) -> Tensor:
    """`x` if it is on the device, else a row-major copy there. No gradient flows through that yet."""
    if x.device is device:
        return x
    result = copies.allocate_like(x, device)
    are_peers = device._kind == x.device._kind and device._queues
    source = x if device is CPU or are_peers else moved(x, CPU)
    for into, plane in zip(planes(result), planes(source), strict=True):
        if plane.size:
            _move_plane(into, plane)
    if device is CPU and x.device._checks:
        x.device._settle()
    return result


def _move_plane(into: Tensor, plane: Tensor) -> None:
    if batch := batches.of(plane):
        batch.move(into, plane)
        return
    batches.note_write(into)
    spec = plane._spec
    recorder = capture.current()
    # A replay uploads after all the host's launches, by when the source itself may have changed.
    if recorder or not is_dense(spec.layout) or spec.placement.alignment < (8 if spec.device is CPU else 32):
        (plane,) = run(copies.COPY, (plane,))
    address, offset = plane._fields
    target = into.device
    places = (into._fields[0], address + offset * spec.format.storage_bits // 8, into.nbytes)
    queues = target._queues or spec.device._queues
    if spec.device is CPU:
        work = partial(target._driver.upload, *places)
        if recorder:
            recorder.uploaded(partial(target._driver.upload, nbytes=into.nbytes), plane, into)
    elif target is CPU:
        work = partial(spec.device._driver.download, *places)
    else:
        assert queues
        work = partial(queues.driver.copy_from, places[0], spec.device._driver, *places[1:])
    if recorder and spec.device is not CPU:
        recorder.refuse("moves a tensor off a GPU", "Do that outside")
    if queues:
        queues.in_order(work, plane._storages, into._storages)
    else:
        work()

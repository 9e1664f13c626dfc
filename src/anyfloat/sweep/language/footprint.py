"""The memory that a model's sweep needs, from the shapes in its checkpoint."""

from __future__ import annotations

from collections.abc import Mapping

from anyfloat.errors import Error
from anyfloat.formats import Format, float32
from anyfloat.io import lazy
from anyfloat.layout import Shape
from anyfloat.models.checkpoints.choices import Formats
from anyfloat.ops.quantization.blocks import block_spec
from anyfloat.runtime.devices import CPU, DeviceLike, resolve
from anyfloat.runtime.views import dense_spec
from anyfloat.sweep.entries import Entry
from anyfloat.sweep.language.request import Request
from anyfloat.sweep.room import check_fits

#: Activations, the reference's logits and compiled kernels take about this much.
_WORKSPACE_BYTES = 400 << 20
#: A search's backward pass keeps about this many bytes for each row and each column of a matrix.
_SAVED_BYTES = 1024


def check_sweep_fits(
    name: str, request: Request, device: DeviceLike, tensors: Mapping[str, lazy.Entry]
) -> None:
    """Refuse a sweep unless the model as it is stored fits beside the largest other copy of it."""
    matrices = {key: x for key, x in tensors.items() if x.ndim == 2}
    stored = sum(_bytes(x.shape, x.dtype) for x in matrices.values())
    copies = {f"the row {entry.label}": _row_bytes(entry, matrices) for entry in request.entries}
    if request.ranked:
        copies["the ranking"] = stored
    if request.limits:  # the mix is at most as large as the model, and is not there during the passes
        copies["the search"] = max(stored, _SAVED_BYTES * sum(sum(x.shape) for x in matrices.values()))
    largest = max(copies, key=copies.__getitem__)
    # A matrix is converted on the host, one at a time.
    converting = max(
        (_bytes(x.shape, x.dtype) + _bytes(x.shape, float32) for x in matrices.values()), default=0
    )
    on_host = converting + _WORKSPACE_BYTES
    what = f"{name} beside {largest}"
    remedy = "leave that out, or sweep the file of weights alone"
    if resolve(device) is CPU:
        check_fits(stored + copies[largest] + on_host, what, CPU, remedy=remedy)
    else:
        check_fits(stored + copies[largest] + _WORKSPACE_BYTES, what, device, remedy=remedy)
        check_fits(on_host, f"converting {name}", CPU, remedy="sweep a smaller model")


def _row_bytes(entry: Entry, matrices: Mapping[str, lazy.Entry]) -> int:
    try:
        formats = Formats(entry.formats)
    except Error:  # the row will fail before it takes any memory
        return 0
    return sum(
        _bytes(x.shape, formats.of_layer([name.removesuffix(".weight")]) or x.dtype)
        for name, x in matrices.items()
    )


def _bytes(shape: Shape, format: Format) -> int:
    spec = (
        block_spec(format.as_block, shape, (-1,), CPU) if format.is_block else dense_spec(format, shape, CPU)
    )
    return sum(spec.plane_bytes)

"""The memory that a model's sweep needs, from the shapes in its checkpoint."""

from __future__ import annotations

import re
from collections.abc import Mapping

from anyfloat.errors import Error
from anyfloat.formats import Format, float32
from anyfloat.io import lazy
from anyfloat.layout import Shape
from anyfloat.models.checkpoints.choices import Formats
from anyfloat.runtime.block_specs import packed_bytes
from anyfloat.runtime.devices import CPU, DeviceLike, resolve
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
    if request.calibration:
        result = max(copies.values(), default=0) if request.limits else 2 * max(copies.values(), default=0)
        copies["the calibration"] = result + _calibration_bytes(request.calibration.tokens, matrices)
    copies = copies or {"nothing": 0}
    largest = max(copies, key=copies.__getitem__)
    # A matrix is converted on the host, one at a time.
    converting = max(
        (_bytes(x.shape, x.dtype) + _bytes(x.shape, float32) for x in matrices.values()), default=0
    )
    on_host = converting + _WORKSPACE_BYTES
    what = f"{name} beside {largest}"
    remedy = "leave that out, or sweep the file of weights alone"
    if largest == "the calibration":
        remedy = "calibrate on fewer tokens"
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
    return packed_bytes(format, shape, -1)


def _calibration_bytes(tokens: int, matrices: Mapping[str, lazy.Entry]) -> int:
    """One decoder layer's activations in both streams, and its largest Hessian while that is factored."""
    shapes = [x.shape for name, x in matrices.items() if re.search(r"\.\d+\.", name)] or [(0, 0)]
    hidden_size = max(map(min, shapes))
    widest = max(map(max, shapes))
    return 2 * tokens * 4 * (7 * hidden_size + 3 * widest) + 5 * 8 * widest**2

"""The 16-bit format that a checkpoint's activations keep on a GPU, where tensor cores need one."""

from __future__ import annotations

import anyfloat as af
from anyfloat.formats import Format
from anyfloat.io.lazy import LazyTensors
from anyfloat.models.checkpoints.configs import Config
from anyfloat.runtime.devices import Device

#: Values that both hold are taken for bfloat16, in which activations do not overflow.
_HALVES = (af.bfloat16, af.float16)


def half_activations(device: Device, config: Config, tensors: LazyTensors, *, is_gguf: bool) -> Format | None:
    """The checkpoint's 16-bit format, if it has one and the device gains from it.

    A CPU and WebGPU would only spend time converting, and WebGPU may hide an overflow.
    """
    if device._kind not in ("cuda", "hip"):
        return None
    saved = config.section("anyfloat").values.get("activations")
    named = config.values.get("dtype") or config.values.get("torch_dtype")
    for name in (saved, named):
        if name in ("bfloat16", "float16"):
            return af.dtype(name)
    if named:
        return None
    entries = tensors.entries
    vectors = [name for name, x in entries.items() if x.ndim == 1 and name.endswith((".weight", ".bias"))]

    def came_from(format: Format, name: str) -> bool:
        """GGUF widens norms and biases to float32, so only their values tell."""
        if not is_gguf:
            return entries[name].dtype is format
        x = tensors[name]
        return bool(af.all(x.astype(format) == x))

    found = (each for each in _HALVES if vectors and all(came_from(each, name) for name in vectors))
    return next(found, None)

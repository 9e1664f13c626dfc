"""The step counts of a group.

They lie on the device, where a step may be skipped, and advance in one launch.
"""

from collections.abc import Hashable
from typing import Any

from anyfloat.core import capture, formulas
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, catalogue
from anyfloat.ops.creation import asarray, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import expm1, sqrt
from anyfloat.runtime.devices import Device


def _advance(x: Any, is_stochastic: Hashable) -> dict[str, Tensor]:
    step = x.step + x.is_active
    new = {"step": where(x.faults > 0, x.step, step) if hasattr(x, "faults") else step}
    if hasattr(x, "log_beta1"):
        # These are Adam's bias corrections. 1 - beta ** step would cancel, and magnify the rounding of beta.
        time = astype(step, x.lr.dtype)
        new["step_size"] = x.lr / -expm1(time * x.log_beta1)
        new["correction"] = 1 / sqrt(-expm1(time * x.log_beta2))
    if is_stochastic:
        new["key"] = x.first_key + astype(step, catalogue.uint64)
    return new


class Counts:
    """Vectors of step counts, Adam's bias corrections and random keys.

    `rows` has each parameter's elements of them.
    """

    def __init__(self, first: int, size: int, wide: Format, device: Device) -> None:
        formats = {"step": catalogue.int32, "step_size": wide, "correction": wide, "key": catalogue.uint64}
        self._vectors = {name: zeros(size, dtype=format, device=device) for name, format in formats.items()}
        self.rows = [{name: vector[n, ...] for name, vector in self._vectors.items()} for n in range(size)]
        # Random bits follow from a parameter's number and its count, so a saved state needs no generator.
        first_keys = [n << 32 for n in range(first, first + size)]
        self._vectors["first_key"] = asarray(first_keys, catalogue.uint64, device=device)
        self._active: list[int] | None = None

    def advance(self, active: list[int], settings: dict[str, Tensor], is_stochastic: bool) -> None:
        if active != self._active:
            flags = [0] * len(self.rows)
            step = self._vectors["step"]
            for n in active:
                flags[n] = 1
            with capture.paused():
                self._vectors["is_active"] = asarray(flags, step.dtype, device=step.device)
            self._active = active
        formulas.update(_advance, is_stochastic, self._vectors | settings)

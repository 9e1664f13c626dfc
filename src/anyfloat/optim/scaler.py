"""`LossScaler`: keeps small gradients within the range of a narrow format."""

from collections.abc import Mapping
from functools import partial
from types import MethodType
from typing import Any

from anyfloat.autograd.leaves import leaf_of
from anyfloat.core import capture, formulas, tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import ArgumentError, GradientError
from anyfloat.formats import arithmetic_format, catalogue, float32, real_part
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.creation import asarray, zeros
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isfinite, where
from anyfloat.ops.precision import loss_scale
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.optim import checks
from anyfloat.optim.fused import FusedOptimizer
from anyfloat.optim.optimizer import Optimizer
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.views import dense_spec
from anyfloat.transforms import pytree
from anyfloat.transforms.host_scalars import settings

_MIN_SCALE = 2.0**-126


def _count_nonfinite(fold: Fold, gradient: Tensor, before: Tensor) -> Tensor:
    return before + fold(Sum(float32), astype(~isfinite(gradient), float32))


def _record_nonfinite(x: Any, options: None) -> dict[str, Tensor]:
    return {"faults": x.found, "total": x.total + x.found}


def _unscaled(x: Any, options: None) -> dict[str, Tensor]:
    wide = arithmetic_format(x.gradient.dtype)
    return {"out": astype(x.gradient, wide) * (1 / astype(x.scale, real_part(wide)))}


def _next_scale(x: Any, options: None) -> dict[str, Tensor]:
    has_overflowed = x.total > 0
    streak = x.streak + 1
    grown = x.scale * x.growth
    is_due = astype(streak, float32) >= x.interval
    scale = where(
        has_overflowed,
        maximum(x.scale * x.backoff, _MIN_SCALE),
        where(is_due & isfinite(grown), grown, x.scale),
    )
    return {
        "scale": scale,
        "streak": where(has_overflowed | is_due, 0, streak),
        "total": where(has_overflowed, 0, x.total),
    }


class LossScaler:
    """PyTorch's `GradScaler`. A step whose gradients are not finite is skipped, and the scale backs off.

    >>> import anyfloat as af
    >>> w = af.ones(1, dtype="float16", requires_grad=True)
    >>> optimizer, scaler = af.optim.SGD([w], lr=0.25), af.optim.LossScaler()
    >>> for _ in range(2):  # the first gradient, 65536, overflows
    ...     optimizer.zero_grad()
    ...     scaler.scale(w.sum()).backward()
    ...     scaler.step(optimizer)
    ...     scaler.update()
    >>> w.tolist(), scaler.get_scale()
    ([0.75], 32768.0)
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._numbers = _checked("LossScaler", growth_factor, backoff_factor, growth_interval)
        self._enabled = bool(enabled)
        #: The scale, the number of good steps in a row, and the non-finite elements since the last update.
        self._state = {
            "scale": asarray(_checked_scale("LossScaler", init_scale), float32, device=CPU),
            "streak": zeros((), dtype=catalogue.int32, device=CPU),
            "total": zeros((), dtype=float32, device=CPU),
        }
        self._is_placed = False
        #: Each optimizer's count of gradient elements that are not finite.
        self._faults: dict[Optimizer, Tensor] = {}
        #: The optimizers whose gradients are unscaled already.
        self._unscaled: set[Optimizer] = set()

    def _scale_on(self, device: Device) -> Tensor:
        """The scale, on a device. The state moves to the device of its first use."""
        if not self._is_placed:
            with capture.paused():
                self._state = {name: each.to_device(device) for name, each in self._state.items()}
            self._is_placed = True
        return self._state["scale"].to_device(device)

    def scale(self, outputs: Any) -> Any:
        """A loss, or each of a list or tuple, times the scale. The result has at least 32 bits."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, list | tuple):
            return pytree.map_leaves(self.scale, outputs)
        loss = as_tensor("LossScaler.scale", outputs)
        wide = astype(loss, arithmetic_format(loss.dtype), copy=False)
        capture.on_host(partial(loss_scale.open_iteration, self))
        return loss_scale.marked(wide * self._scale_on(loss.device))

    def _check_finite(self, optimizer: Optimizer) -> None:
        """Count the gradients' elements that are not finite."""
        gradients = [each.grad for each in optimizer._parameters() if each.grad is not None and each.size]
        if gradients:
            self._scale_on(gradients[0].device)
        device = self._state["scale"].device
        with capture.paused():
            if optimizer not in self._faults or self._faults[optimizer].device is not device:
                self._faults[optimizer] = zeros((), dtype=float32, device=device)
        (found,) = settings(lambda: (0.0,), float32, device)
        for each in gradients:
            over = RowAxes.of("LossScaler", each, None)
            found = over.evaluate(_count_nonfinite, each, found.to_device(each.device), key=()).reshape(())
        tensors = {
            "found": found.to_device(device),
            "faults": self._faults[optimizer],
            "total": self._state["total"],
        }
        formulas.update(_record_nonfinite, None, tensors)

    def _is_unscaled(self, optimizer: Optimizer) -> bool:
        """Whether `unscale_` has run for this optimizer.

        A replay depends on the first answer in its capture. Later ones follow from what it does itself.
        """
        getter = MethodType(self._unscaled.__contains__, optimizer)  # unlike a partial, it equals its twin
        recorder = capture.current()
        is_guarded = recorder and any(each == getter for each, _ in recorder.guards)
        return bool(getter() if is_guarded else capture.guard(getter))

    @uninfluenced
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale, to clip or read them. Those of little range become float32."""
        if not self._enabled:
            return
        if self._is_unscaled(optimizer):
            raise GradientError("unscale_: these gradients are unscaled already; call step or update first")
        self._check_finite(optimizer)
        for each in optimizer._parameters():
            if (gradient := each.grad) is not None:
                out = gradient
                record = leaf_of(each)
                if record and getattr(real_part(gradient.dtype), "min_positive", 0) > _MIN_SCALE:
                    # In its own format, it would lose just what the scale was there to keep.
                    tape.remember(record, "gradient", "wide_gradient")
                    out = allocate(dense_spec(arithmetic_format(gradient.dtype), each.shape, each.device))
                    record.gradient = out
                    record.wide_gradient = None
                formulas.update(
                    _unscaled, None, {"gradient": gradient, "out": out, "scale": self._scale_on(each.device)}
                )
        capture.on_host(partial(self._unscaled.add, optimizer))

    @uninfluenced
    def step(self, optimizer: Optimizer) -> Any:
        """The optimizer's step on the unscaled gradients, unless one of them is not finite."""
        if not self._enabled:
            return optimizer.step()
        is_unscaled = self._is_unscaled(optimizer)
        if not is_unscaled:
            if isinstance(optimizer, FusedOptimizer):  # its kernels unscale as they go
                self._check_finite(optimizer)
            else:
                self.unscale_(optimizer)
        capture.on_host(partial(self._unscaled.discard, optimizer))
        if not isinstance(optimizer, FusedOptimizer):
            return None if self._faults[optimizer].item() else optimizer.step()
        scaling = {} if is_unscaled else {"scale": self._state["scale"]}
        optimizer._scaling = scaling | {"faults": self._faults[optimizer]}
        try:
            return optimizer.step()
        finally:
            optimizer._scaling = {}

    @uninfluenced
    def update(self, new_scale: float | None = None) -> None:
        """Once after each iteration's steps: back off, grow after enough good ones, or take `new_scale`."""
        if not self._enabled:
            return
        if new_scale is None:
            numbers = settings(lambda: self._numbers, float32, self._state["scale"].device)
            named = dict(zip(("growth", "backoff", "interval"), numbers, strict=True))
            formulas.update(_next_scale, None, self._state | named)
        else:
            self._state["scale"][...] = _checked_scale("update", new_scale)
            self._state["total"][...] = 0
        capture.on_host(self._unscaled.clear)
        capture.on_host(partial(loss_scale.close_iteration, self))

    def get_scale(self) -> float:
        """The present scale. This waits for the device, so call it outside a jitted function."""
        return float(self._state["scale"]) if self._enabled else 1.0

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}
        growth, backoff, interval = self._numbers
        return {
            "scale": self.get_scale(),
            "growth_factor": growth,
            "backoff_factor": backoff,
            "growth_interval": interval,
            "_growth_tracker": int(self._state["streak"]),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave. If it raises, nothing is changed."""
        if not self._enabled:
            return
        op = "load_state_dict"
        checks.entries("the scaler's state", state_dict, self.state_dict())
        scale = _checked_scale(op, state_dict["scale"])
        streak = checks.count(op, "_growth_tracker", state_dict["_growth_tracker"], 0)
        self._numbers = _checked(
            op, *(state_dict[key] for key in ("growth_factor", "backoff_factor", "growth_interval"))
        )
        self._state["scale"][...] = scale
        self._state["streak"][...] = streak
        self._state["total"][...] = 0


def _checked_scale(op: str, scale: Any) -> float:
    return checks.number(op, "the scale", scale, _MIN_SCALE, float32.max)


def _checked(op: str, growth: Any, backoff: Any, interval: Any) -> tuple[float, float, int]:
    growth = checks.number(op, "growth_factor", growth)
    backoff = checks.number(op, "backoff_factor", backoff)
    if not 0 < backoff < 1 < growth:
        raise ArgumentError(
            f"{op}: expected 0 < backoff_factor < 1 < growth_factor, got {backoff} and {growth}"
        )
    return growth, backoff, checks.count(op, "growth_interval", interval)

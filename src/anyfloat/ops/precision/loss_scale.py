"""Overflow in the backward pass of a scaled loss, which the loss scaler must be able to see.

A format without an infinity clamps a gradient that is too large, and the result looks like any other. So
under a loss scale, all that is computed from such a gradient becomes NaN.
"""

import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from math import nan

from anyfloat import formats
from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.copies import straight_through
from anyfloat.core.formulas import evaluate
from anyfloat.core.primitives import Composite, Vjp
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format, real_part
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.reduction import basic as reductions
from anyfloat.process.scopes import changing

_is_scaled: ContextVar[bool] = ContextVar("scaled", default=False)
#: The scalers that have scaled a loss in this thread or task, and have not been updated since.
_open_scalers = ContextVar[frozenset[weakref.ref[object]]]("open scalers", default=frozenset())


_MARK = Composite("LossScaler.scale", lambda wanted, loss: (loss, Vjp(straight_through)))


def marked(loss: Tensor) -> Tensor:
    """Mark a tensor as a loss that has been multiplied by a loss scale."""
    return apply(_MARK, (loss,))


def open_iteration(scaler: object) -> None:
    _open_scalers.set(_open_scalers.get() | {weakref.ref(scaler)})


def close_iteration(scaler: object) -> None:
    _open_scalers.set(frozenset(each for each in _open_scalers.get() if each() not in (None, scaler)))


def is_under_scale() -> bool:
    """Give whether a backward pass that began now would be scaled, whatever its loss."""
    scalers = _open_scalers.get()
    return _is_scaled.get() or (bool(scalers) and any(each() is not None for each in scalers))


def passing_back(records: Sequence[tape.Record]) -> AbstractContextManager[object]:
    """A context for a backward pass through these records, which notes whether a loss among them is scaled.

    A pass that a derivative runs inside another is scaled too. So is any pass between a scaler's `scale` and
    its `update`, which may carry on from a scaled gradient, as `hidden.backward(detached.grad)` does.
    """
    is_scaled = is_under_scale() or _MARK.name in [each.name for each in records]
    return changing(_is_scaled, is_scaled)


def _clamps_at(format: Format, wide: Format) -> float | None:
    """The magnitude beyond which rounding from `wide` to `format` hides an overflow, if there is one."""
    own = real_part(wide)
    if format.is_block:
        return None if format.max >= own.max and format.has_nan else min(format.max, own.max)
    part = real_part(format)
    return None if part.has_infinity else min(part.max, own.max)


def checked(parts: Sequence[Tensor | None], gradient: Tensor, format: Format | None) -> list[Tensor | None]:
    """The `parts` that were computed from `gradient` rounded to `format`, or NaN if that hid an overflow."""
    limit = _clamps_at(format, gradient.dtype) if format and _is_scaled.get() else None
    if limit is None or not gradient.size:
        return list(parts)
    with tape.recording(False):
        fits = (reductions.max(gradient) <= limit) & (reductions.min(gradient) >= -limit)
    return [None if part is None else evaluate(_unless_overflowed, part, fits) for part in parts]


def _unless_overflowed(part: Tensor, fits: Tensor) -> Tensor:
    return where(fits, part.astype(arithmetic_format(part.dtype)), nan)


def gradient_format(format: Format) -> Format:
    """The format of a leaf's gradient. Under a loss scale, one that would clamp it is widened."""
    usual = formats.gradient_format(format)
    wide = arithmetic_format(usual)
    return wide if _is_scaled.get() and _clamps_at(usual, wide) is not None else usual

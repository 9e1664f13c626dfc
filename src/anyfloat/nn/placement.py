"""Which format a module keeps each tensor in, and how one gets to another format or device."""

from __future__ import annotations

from anyfloat.autograd.leaves import leaf_of
from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import Format, FormatLike, float32, gradient_format
from anyfloat.formats import dtype as resolve_format
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import Device


def format_for(format: FormatLike | None, rank: int, *, is_parameter: bool) -> Format:
    """The format that a module of some format keeps a float tensor in.

    A block format is for matrices. Buffers hold running statistics, which under 16 bits would never move.
    """
    interceptor = interception.current()
    chosen = ((interceptor and interceptor.default) or float32) if format is None else resolve_format(format)
    if chosen.kind not in "fc":
        raise FormatError(f"a module's format must be a float, complex or block format, got {chosen}")
    if chosen.is_block:
        return chosen if is_parameter and rank >= 2 else float32
    return chosen if is_parameter or chosen.bits >= 16 else float32


def moved(x: Tensor, format: Format, device: Device) -> Tensor:
    """`x` in a format and on a device.

    It is converted first, unless its own device cannot hold the new format.
    """
    if x.device._holds(format):
        return astype(x, format, copy=False).to_device(device)
    return astype(x.to_device(device), format, copy=False)


def converted(x: Tensor, format: Format, device: Device) -> Tensor:
    result = moved(x.detach(), format, device).detach()
    if leaf_of(x):
        tape.make_leaf(result)
        result.grad = None if x.grad is None else moved(x.grad, gradient_format(format), device)
    return result


def replace(old: Tensor, new: Tensor) -> None:
    """Turn a tensor into its converted copy. A gradient that is still on its way to it follows."""
    before = leaf_of(old)
    is_frozen = not old.requires_grad
    old._spec = new._spec
    old._storages = new._storages
    old._fields = new._fields
    old._record = new._record
    old._rewrites = None
    if not before or not new._record:
        return
    if not before.parents:
        device = new.device
        new._record.after_backward = before.after_backward
        before.gradient = before.wide_gradient = before.after_backward = None
        before.parents = (new._record,)
        new._record.number = before.number - 1  # records are passed in the order of their numbers
        before.function = lambda gradient: (gradient.to_device(device),)
    old.requires_grad_(not is_frozen)

"""Writing an op's results into tensors that exist."""

from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.core import capture, tape
from anyfloat.core.copies import copy
from anyfloat.core.dispatch import run
from anyfloat.core.primitives import KernelPrimitive, Vjp
from anyfloat.core.scalars import SCALAR_FORMATS
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, GradientError, OperandError
from anyfloat.runtime import batches


def check_writable(op: str, out: Any) -> None:
    if not isinstance(out, Tensor):
        raise OperandError(f"{op}: out must be a tensor, got {type(out).__name__}; see anyfloat.asarray")
    if not out._storages[0].writable:
        raise ArgumentError(
            f"{op}: the tensor is read-only, as the array or file under it is; write to a copy"
        )
    if out._spec.repeats:
        raise ArgumentError(f"{op}: cannot write to a broadcast view, whose elements repeat; write to a copy")
    if not out._spec.whole_blocks:
        block = "superblock" if out.dtype.levels > 2 else "block"
        raise ArgumentError(
            f"{op}: cannot write part of a block of {out.dtype}, since all of a {block} shares one scale "
            f"(and all of a tensor its tensor scale). Write whole {block}s, or convert with astype first"
        )


def is_tracked_write(op: str, operands: Sequence[Any], out: Tensor) -> bool:
    """Whether gradients flow through a write. It raises if they would and cannot."""
    own = tape.record_of(op, out)
    if out.dtype.kind not in "fc" or not (own or any(tape.record_of(op, operand) for operand in operands)):
        return False
    if out._rewrites is not None:
        raise GradientError(
            f"{op}: cannot track gradients through a write to a view; "
            "assign to the base, as in x[i] = x[i] + y, or write under no_grad()"
        )
    if own and not own.parents:
        raise GradientError(f"{op}: cannot change a tensor that requires a gradient, except under no_grad()")
    return True


def overlaps(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors may share memory. It goes by addresses, since two storages may wrap one array."""
    for one in first._storages:
        for other in second._storages:
            if one.address < other.address + other.nbytes and other.address < one.address + one.nbytes:
                if len(first._storages) > 1 or len(second._storages) > 1:
                    return True
                low, high = _bit_range(first)
                other_low, other_high = _bit_range(second)
                return low < other_high and other_low < high
    return False


def _bit_range(x: Tensor) -> tuple[int, int]:
    address, offset = x._fields
    low, high = x._spec.extent
    bits = x._spec.format.storage_bits
    return 8 * address + (offset + low) * bits, 8 * address + (offset + high + 1) * bits


def is_same_view(first: Tensor, second: Tensor) -> bool:
    return first._fields == second._fields and (
        first._spec is second._spec
        or (first._spec.layout == second._spec.layout and first.dtype is second.dtype)
    )


def mark_written(out: Tensor, *, tracked: bool) -> None:
    for storage in out._storages:
        storage.version += 1
    if tracked:
        forget_history(out)


def forget_history(out: Tensor) -> None:
    """After a write that gradients flow through, the old record and the old views no longer hold."""
    tape.remember(out, "_record")
    out._record = None
    for storage in out._storages:
        tape.remember(storage, "rewrites")
        storage.rewrites += 1
    if recorder := capture.current():
        recorder.rewrote(*batches.underlying(out))


def supersede_base(view: Tensor) -> None:
    """Refuse gradients through a view's base from now on, since the view has values that the base lacks."""
    for storage in view._storages:
        tape.remember(storage, "rewrites")
        storage.rewrites = -1 - abs(storage.rewrites)


def write_if_simple(primitive: KernelPrimitive, operands: Sequence[Any], out: Tensor) -> bool:
    """`write`, if nothing needs converting, copying, recording or refusing, as in most cases of `x += y`."""
    if type(out) is not Tensor or out._record is not None or not primitive.is_elementwise:
        return False
    spec = out._spec
    storage = out._storages[0]
    if (
        spec.format.is_block
        or spec.repeats
        or not storage.is_pooled
        or not storage.writable
        or storage.rewrites
    ):
        return False
    for operand in operands:
        if type(operand) is not Tensor:
            if type(operand) not in SCALAR_FORMATS:
                return False
        elif operand is not out:
            other = operand._storages[0]
            if other is storage or not other.is_pooled or other.rewrites or operand._record is not None:
                return False
            if len(operand._storages) > 1:
                return False
    run(primitive, operands, (out,))
    storage.version += 1
    return True


def write(primitive: KernelPrimitive, operands: Sequence[Any], outs: Sequence[Tensor]) -> None:
    """Run an op into plain tensors, with the result that it would have if it read everything first."""
    name = primitive.name
    tracked = False
    for out in outs:
        check_writable(name, out)
        tracked |= is_tracked_write(name, operands, out)
    safe = list(operands)
    for number, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            for out in outs:
                is_harmless = (
                    not tracked
                    and is_same_view(operand, out)
                    and primitive.reads_in_place(number, len(operands))
                )
                # The tape goes by storages, so for it any part of the same one is changed.
                is_changed = operand is out or (tracked and operand._storages[0] is out._storages[0])
                if not is_harmless and (is_changed or overlaps(operand, out)):
                    safe[number] = copy(operand)
                    break
    run(primitive, safe, outs)
    for out in outs:
        mark_written(out, tracked=tracked)
    if tracked:
        tape.record_kernel(primitive, safe, outs)


def overwrite(op: str, x: Tensor, values: Any, work: Callable[[], object], vjp: Vjp) -> None:
    """Let `work` write some values into a part of `x`, and record that if gradients flow.

    The VJP gives the gradients of `x` and of the values; see `tape.Overwrite`.
    """
    is_tracked = is_tracked_write(op, (values,), x)
    parents = [tape.record_of(op, each) for each in (x, values)]
    with tape.recording(False):
        work()
    if is_tracked:
        forget_history(x)
        tape.record(op, x, parents, vjp, tape.Overwrite)

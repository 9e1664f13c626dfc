"""Leaves of the tape: making and freezing them, and the gradients that they collect."""

from collections.abc import Iterable

from anyfloat.core import capture, copies, tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.expressions import DETACH
from anyfloat.core.formulas import evaluate
from anyfloat.core.symbols import Symbol
from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.errors import DeviceError, GradientError
from anyfloat.formats import gradient_format
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.precision import loss_scale


def check_device(op: str, x: Tensor, gradient: Tensor) -> None:
    if gradient.device is not x.device:
        raise DeviceError(
            f"{op}: got a gradient on {gradient.device} and a tensor on {x.device}; move it with to_device"
        )


def _tell_jit(leaf: Record, *, reads: bool, sets: bool) -> None:
    if recorder := capture.current():
        recorder.touches_gradient(leaf, reads=reads, sets=sets)


def accumulate(leaf: Record, summed: Tensor) -> None:
    """Add to a leaf's gradient.

    From the second pass on, a narrow gradient has a wide twin, so that many small ones add up.
    """
    _tell_jit(leaf, reads=True, sets=True)
    tape.remember(leaf, "gradient", "wide_gradient")
    format = loss_scale.gradient_format(leaf.spec.format)
    old = leaf.gradient
    if old is None:
        leaf.gradient = astype(summed, format)
        return
    if leaf.wide_gradient and leaf.wide_gradient[1] == old._storages[0].version:
        summed = evaluate(_added_to_twin, summed, leaf.wide_gradient[0], old)
    else:
        summed = summed + old
    if old.dtype.bits < format.bits:
        old = leaf.gradient = astype(summed, format)
    else:
        old[...] = summed
    leaf.wide_gradient = None if summed.dtype is old.dtype else (summed, old._storages[0].version)


def _added_to_twin(summed: Tensor, twin: Tensor, rounded: Tensor) -> Tensor:
    """Add to the twin, or to the gradient where the two disagree because another library wrote to it."""
    return summed + where(astype(twin, rounded.dtype) == rounded, twin, astype(rounded, twin.dtype))


def detach(x: Tensor) -> Tensor:
    """The same memory, with no gradient flowing through it.

    >>> import anyfloat as af
    >>> af.ones(1, requires_grad=True).detach().requires_grad
    False
    """
    if type(x) is Symbol:
        return x._trace.step(DETACH, (x,))
    return wrap(x._spec, x._storages, x._fields)


def duplicate(x: Tensor, memo: dict[int, object]) -> Tensor:
    """`copy.deepcopy`: a tensor of its own, which is a leaf if gradients flow through `x`."""
    result = copies.copy(detach(x))
    if hasattr(x, "_is_parameter"):
        result._is_parameter = True
    return tape.make_leaf(result) if x._record else result


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Make `x` a leaf that gradients are collected for, or stop that. It keeps its `.grad`, and gives `x`.

    >>> import anyfloat as af
    >>> af.ones(1).requires_grad_().requires_grad
    True
    """
    if x._record and x._record.parents:
        if not requires_grad:
            raise GradientError("requires_grad_: this tensor is not a leaf; use detach()")
        return x
    record = leaf_of(x)
    if record is None and requires_grad:
        record = tape.make_leaf(x)._record
    if record:
        record.is_frozen = not requires_grad
        x._frozen_record = record
        x._record = record if requires_grad else None
    return x


def leaf_of(x: Tensor) -> Record | None:
    """The record that holds a tensor's `.grad`, also while it requires none."""
    return x._record or getattr(x, "_frozen_record", None)


def get_grad(x: Tensor) -> Tensor | None:
    """What `backward` has added up for a leaf: in its format from 16 bits up, else in float32."""
    if (record := leaf_of(x)) is None:
        return None
    _tell_jit(record, reads=True, sets=False)
    return record.gradient


def set_grad(x: Tensor, gradient: Tensor | None) -> None:
    record = leaf_of(x)
    if gradient is not None:
        gradient = as_tensor("grad", gradient)
        if not record or record.parents or gradient.shape != x.shape:
            raise GradientError(
                f"grad: can be set only on a leaf that requires a gradient, and must have shape {x.shape}"
            )
        check_device("grad", x, gradient)
        gradient = astype(detach(gradient), gradient_format(x.dtype), copy=False)
        if gradient._spec.repeats or not gradient._storages[0].writable:  # `backward` will add to it
            gradient = copies.copy(gradient)
    if record:
        _tell_jit(record, reads=False, sets=True)
        tape.remember(record, "gradient", "wide_gradient")
        record.gradient = gradient
        record.wide_gradient = None


def clear_gradients(tensors: Iterable[Tensor], *, set_to_none: bool) -> None:
    """Drop the tensors' gradients, or else fill them with zeros."""
    for each in tensors:
        if set_to_none:
            each.grad = None
        elif each.grad is not None:
            each.grad[...] = 0

"""Running the tape backwards. Gradients stay in an arithmetic format until they reach a leaf."""

from collections.abc import Collection

from anyfloat.core import capture, copies, tape, watches
from anyfloat.core.apply import as_tensor
from anyfloat.core.patches import Patch
from anyfloat.core.symbols import DETACH, Symbol
from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.errors import DeviceError, GradientError, ShapeError
from anyfloat.formats import arithmetic_format, float32, gradient_format
from anyfloat.ops import mixed, reductions
from anyfloat.ops.casts import astype
from anyfloat.ops.creation import ones, zeros
from anyfloat.ops.shapes import permute_dims, reshape
from anyfloat.runtime.views import Spec


def history(root: Record, ends: Collection[Record] = ()) -> list[Record]:
    """The records that `root` depends on, each after its parents. Those behind `ends` are left out."""
    ordered: dict[Record, None] = {}
    pending = [root]
    while pending:
        parents = () if pending[-1] in ends else pending[-1].parents
        if missing := [parent for parent in parents if parent and parent not in ordered]:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return list(ordered)


@mixed.choosing(None)  # a derivative has its own formats
def gradients(
    ordered: list[Record], seed: Tensor, sources: Collection[Record], *, retain: bool
) -> dict[Record, Tensor]:
    """The gradient that reaches each of `sources` from the last of the records."""
    leads = set(sources)
    for record in ordered:
        if not leads.isdisjoint(record.parents):
            leads.add(record)
    totals = {ordered[-1]: _conformed(seed, ordered[-1].spec)}
    #: The totals that nothing else refers to, which may be added to in place.
    private = set[Record]()
    for record in reversed(ordered):
        if record in sources or record not in leads or record not in totals:
            continue
        for parent, part in zip(record.parents, record.pass_back(totals.pop(record)), strict=True):
            if parent is None or parent not in leads or part is None:
                continue
            if type(part) is Patch:
                totals[parent] = _patched(totals.get(parent), part, parent.spec, is_private=parent in private)
                private.add(parent)
            else:
                part = _conformed(part, parent.spec)
                totals[parent] = totals[parent] + part if parent in totals else part
        if not retain:
            record.free()
    return {record: total for record, total in totals.items() if record in sources}


def _patched(total: Tensor | None, patch: Patch, spec: Spec, *, is_private: bool) -> Tensor:
    if total is None or not is_private or total.requires_grad:
        # Laid out as the tensor is, so that it passes back through transposes and reshapes with no copy.
        order = sorted(range(len(spec.shape)), key=lambda axis: -abs(spec.layout[axis].stride))
        whole = zeros(
            [spec.shape[axis] for axis in order], arithmetic_format(spec.format), device=spec.device
        )
        whole = permute_dims(whole, [*map(order.index, range(len(order)))])
        whole[patch.index] = patch.part
        return whole if total is None else total + whole
    view = total[patch.index]
    view += patch.part
    return total


def _conformed(gradient: Tensor, spec: Spec) -> Tensor:
    """A gradient in the shape and the arithmetic format of the tensor that it is for."""
    if gradient._spec is spec and spec.format is float32:
        return gradient
    if spec.format.kind != "c":
        gradient = gradient.real
    wide, added = arithmetic_format(spec.format), gradient.ndim - len(spec.shape)
    if gradient.shape == spec.shape:
        return astype(gradient, wide, copy=False)
    axes = tuple(axis for axis in range(gradient.ndim) if axis < added or spec.shape[axis - added] == 1)
    return reshape(reductions.sum(gradient, axes, wide), spec.shape)


def seed_for(op: str, output: Tensor) -> Tensor:
    if output.size != 1 or output.dtype.kind != "f":
        raise GradientError(
            f"{op}: needs one real number to differentiate, got {output.dtype} of shape {output.shape}; "
            "reduce it first, with sum or mean"
        )
    return ones(output.shape, arithmetic_format(output.dtype), device=output.device)


def backward(x: Tensor, gradient: Tensor | None = None, *, retain_graph: bool = False) -> None:
    """Add the gradient of `x` to the `.grad` of every leaf that it was computed from.

    Unless `x` is one real number, `gradient` must say how the final result depends on it. The operands that
    were kept for this are let go, unless `retain_graph` is set.

    >>> import anyfloat as af
    >>> x = af.asarray([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    Tensor([2., 4.], dtype=float32)
    """
    with tape.recording(True):
        root = tape.record_of("backward", x)
    if root is None:
        raise GradientError(
            "backward: no gradient flows through this tensor; compute it from one made with "
            "requires_grad=True, outside no_grad()"
        )
    seed = seed_for("backward", x) if gradient is None else as_tensor("backward", gradient)
    _check_device("backward", x, seed)
    if seed.shape != x.shape:
        raise ShapeError(f"backward: the gradient has shape {seed.shape}, and the tensor {x.shape}")
    ordered = history(root)
    with tape.recording(False):
        leaves = {record for record in ordered if not record.parents}
        for record, total in gradients(ordered, seed, leaves, retain=retain_graph).items():
            _accumulate(record, total)
        for hook in dict.fromkeys(record.after_backward for record in ordered):
            if hook:
                hook()


def _check_device(op: str, x: Tensor, gradient: Tensor) -> None:
    if gradient.device is not x.device:
        raise DeviceError(
            f"{op}: got a gradient on {gradient.device} and a tensor on {x.device}; move it with to_device"
        )


def _tell_jit(leaf: Record, *, reads: bool, sets: bool) -> None:
    if recorder := capture.current():
        recorder.touches_gradient(leaf, reads=reads, sets=sets)


def _accumulate(leaf: Record, total: Tensor) -> None:
    """From the second pass on, a narrow gradient has a wide twin, so that many small ones add up."""
    _tell_jit(leaf, reads=True, sets=True)
    format, old = gradient_format(leaf.spec.format), leaf.gradient
    tape.remember(leaf, "gradient", "wide_gradient")
    if old is None:
        leaf.gradient = astype(total, format)
        return
    is_current = leaf.wide_gradient and leaf.wide_gradient[1] == old._storages[0].version
    total = total + (leaf.wide_gradient[0] if leaf.wide_gradient and is_current else old)
    old[...] = total
    leaf.wide_gradient = None if total.dtype is format else (total, old._storages[0].version)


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
    """Make `x` a leaf that gradients are collected for, or stop that. It gives `x`.

    >>> import anyfloat as af
    >>> af.ones(1).requires_grad_().requires_grad
    True
    """
    if not requires_grad and x._record and x._record.parents:
        raise GradientError("requires_grad_: this tensor is not a leaf; use detach()")
    x._record = (x._record or tape.make_leaf(x)._record) if requires_grad else None
    watches.changed()
    return x


def get_grad(x: Tensor) -> Tensor | None:
    """What `backward` has added up for a leaf: in its format from 16 bits up, else in float32."""
    if x._record:
        _tell_jit(x._record, reads=True, sets=False)
    return x._record.gradient if x._record else None


def set_grad(x: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        gradient = as_tensor("grad", gradient)
        if not x._record or x._record.parents or gradient.shape != x.shape:
            raise GradientError(
                f"grad: can be set only on a leaf that requires a gradient, and must have shape {x.shape}"
            )
        _check_device("grad", x, gradient)
        gradient = astype(detach(gradient), gradient_format(x.dtype), copy=False)
        if gradient._spec.repeats or not gradient._storages[0].writable:  # `backward` will add to it
            gradient = copies.copy(gradient)
    if x._record:
        _tell_jit(x._record, reads=False, sets=True)
        tape.remember(x._record, "gradient", "wide_gradient")
        x._record.gradient, x._record.wide_gradient = gradient, None

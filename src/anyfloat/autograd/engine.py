"""Running the tape backwards. Gradients stay in an arithmetic format until they reach a leaf."""

from collections.abc import Collection
from operator import attrgetter

from anyfloat.autograd import examples, leaves
from anyfloat.core import copies, faults, interception, tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.patches import Patch
from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import GradientError, MappingError, ShapeError
from anyfloat.formats import arithmetic_format, float32
from anyfloat.ops.creation import ones, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.indexing.basic import get_slice, set_slice
from anyfloat.ops.manipulation.views import permute_dims, reshape
from anyfloat.ops.precision import autocast, loss_scale
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime import batches
from anyfloat.runtime.views import Spec


def history(root: Record, ends: Collection[Record] = ()) -> list[Record]:
    """The records that `root` depends on, in the order of their making. Those behind `ends` are left out.

    Going back in that order, a gradient is held no longer than its tensor was needed going forwards.
    """
    ordered: dict[Record, None] = {}
    pending = [root]
    while pending:
        parents = () if pending[-1] in ends else pending[-1].parents
        if missing := [parent for parent in parents if parent and parent not in ordered]:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return sorted(ordered, key=attrgetter("number"))


class _Sum:
    """The gradients that have reached one record so far."""

    __slots__ = ("_is_private", "_patched_size", "_patches", "_spec", "_tensor")

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._tensor: Tensor | None = None
        #: Whether nothing else refers to the tensor, so that it may be changed in place.
        self._is_private = False
        #: Patches wait here for a whole gradient to be added to, while together they are smaller than one.
        self._patches: list[Patch] = []
        self._patched_size = 0

    def add(self, part: Tensor, *, is_private: bool = False) -> None:
        if type(part) is Patch:
            self._patches.append(part)
            self._patched_size += part.part.size
            if self._is_private or self._patched_size >= self._spec.size:
                self._add_patches()
        elif self._tensor is None:
            self._tensor = _conformed(part, self._spec)
            self._is_private = is_private
        else:
            self._tensor = self._tensor + _conformed(part, self._spec)
            self._is_private = True

    def value(self, *, is_private: bool = False) -> Tensor:
        if self._patches:
            self._add_patches()
        assert self._tensor is not None
        if is_private and not self._is_private:
            self._tensor = copies.copy(self._tensor)
            self._is_private = True
        return self._tensor

    def _add_patches(self) -> None:
        patches = self._patches
        self._patches = []
        self._patched_size = 0
        if self._tensor is None:
            self._tensor = _zeros_laid_out_as(self._spec)
            self._is_private = True
            set_slice(self._tensor, patches[0].index, patches[0].part)
            del patches[0]
        whole = self.value(is_private=True)
        for patch in patches:
            view = get_slice(whole, patch.index)
            if view.requires_grad or tape.record_of("index", patch.part):
                set_slice(whole, patch.index, view + patch.part)
            else:
                view += patch.part


def _zeros_laid_out_as(spec: Spec) -> Tensor:
    """Make wide zeros in a tensor's order of axes, which pass back through its views with no copy."""
    order = sorted(range(len(spec.shape)), key=lambda axis: -abs(spec.layout[axis].stride))
    whole = zeros([spec.shape[axis] for axis in order], arithmetic_format(spec.format), device=spec.device)
    return owning(permute_dims(whole, [*map(order.index, range(len(order)))]))


def gradients(
    ordered: list[Record], seed: Tensor, sources: Collection[Record], *, retain: bool
) -> dict[Record, Tensor]:
    """The gradient that reaches each of `sources` from the last of the records."""
    faults.settle()
    leads = set(sources)
    for record in ordered:
        if not leads.isdisjoint(record.parents):
            leads.add(record)
    sums = {ordered[-1]: _Sum(ordered[-1].spec)}
    closed = examples.closed_batches(ordered)
    # A derivative has its own formats.
    with autocast.suspended(), interception.suspended(), batches.opened(closed):
        sums[ordered[-1]].add(seed)
        for record in reversed(ordered):
            if record in sources or record not in leads or record not in sums:
                continue
            overwrites = type(record) is tape.Overwrite
            gradient = sums.pop(record).value(is_private=overwrites)
            parts = (
                examples.pass_back(record, gradient, closed) if record.batches else record.pass_back(gradient)
            )
            del gradient
            for parent, part in zip(record.parents, parts, strict=True):
                if part is not None and type(parent) is tape.Tap:
                    _pass_to_tap(parent, part)
                elif part is not None and parent in leads:
                    summed = sums.get(parent) or sums.setdefault(parent, _Sum(parent.spec))
                    summed.add(part, is_private=overwrites and part is parts[0])
            if not retain:
                record.free()
        return {record: summed.value() for record, summed in sums.items() if record in sources}


def _pass_to_tap(tap: tape.Tap, part: Tensor) -> None:
    whole = _Sum(tap.spec)
    whole.add(part)
    tap.take(whole.value())


def _conformed(gradient: Tensor, spec: Spec) -> Tensor:
    """A gradient in the shape and the arithmetic format of the tensor that it is for."""
    if gradient._spec is spec and spec.format is float32:
        return gradient
    if spec.format.kind != "c":
        gradient = gradient.real
    wide = arithmetic_format(spec.format)
    added = gradient.ndim - len(spec.shape)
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
    if root.batches or (isinstance(gradient, Tensor) and batches.of(gradient)):
        raise MappingError(
            "backward: a leaf has one .grad, and not one for each example of vmap; use af.grad"
        )
    seed = seed_for("backward", x) if gradient is None else as_tensor("backward", gradient)
    leaves.check_device("backward", x, seed)
    if seed.shape != x.shape:
        raise ShapeError(f"backward: the gradient has shape {seed.shape}, and the tensor {x.shape}")
    ordered = history(root)
    with tape.recording(False), loss_scale.passing_back(ordered), interception.suspended():
        sources = {record for record in ordered if not record.parents and not record.is_frozen}
        for record, summed in gradients(ordered, seed, sources, retain=retain_graph).items():
            leaves.accumulate(record, summed)
        for hook in dict.fromkeys(record.after_backward for record in ordered):
            if hook:
                hook()

"""The Tensor. Its members are declared here, and bound in `methods.py` and `frontends/numpy`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from anyfloat.core import capture
from anyfloat.errors import OperandError
from anyfloat.formats import Format, Level
from anyfloat.kernels.problems import POSITION
from anyfloat.layout import Layout, Shape, placement_of, plane_layout
from anyfloat.runtime import batches
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import Device
from anyfloat.runtime.views import Spec, View, dense_spec, spec_for

if TYPE_CHECKING:
    from anyfloat.core.tape import Record

TensorLike: TypeAlias = "Tensor | np.ndarray[Any, Any] | np.generic | complex"
_Unary: TypeAlias = "Callable[[Tensor], Tensor]"
_Binary: TypeAlias = "Callable[[Tensor, TensorLike], Tensor]"
_Method: TypeAlias = "Callable[..., Tensor]"


class Tensor(View):
    """An array of numbers in one format on one device. `asarray`, `zeros` and their kin make one.

    >>> import anyfloat as af
    >>> x = af.asarray([[0.3, 1.2], [2.6, 9.0]], dtype="e2m1")
    >>> x
    Tensor([[0.5, 1. ],
            [3. , 6. ]], dtype=float4_e2m1fn)
    >>> x.nbytes
    2
    """

    __slots__ = ("__weakref__", "_frozen_record", "_is_parameter", "_record", "_rewrites")
    #: How it was computed, if gradients flow through it.
    _record: Record | None
    #: For a view of another tensor, its storage's `rewrites` when the view was made. Otherwise None.
    _rewrites: int | None
    #: Set only by `requires_grad_`: a leaf's record, which keeps its `.grad` while it requires none.
    _frozen_record: Record
    #: Set only on an `nn.Parameter`.
    _is_parameter: bool
    #: Makes the operators of libraries that do not ask for `__array_ufunc__` defer to ours.
    __array_priority__ = 1000

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise OperandError("Tensor: make a tensor with anyfloat.asarray(data, dtype=...), zeros or their kin")

    @property
    def dtype(self) -> Format:
        return self._spec.format

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def device(self) -> Device:
        return self._spec.device

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def nbytes(self) -> int:
        """The bytes that its elements take when packed without gaps, a block tensor's scales included."""
        return sum(self._spec.plane_bytes)

    @property
    def codes(self) -> Tensor:
        """A block tensor's elements without their scales, as a view."""
        return _part(self, "codes")

    @property
    def scales(self) -> Tensor:
        """A block tensor's scales as a view: along a blocked axis, one for each block.

        Scales that are blocked are a block tensor themselves.
        """
        return _part(self, "scales")

    @property
    def offsets(self) -> Tensor | None:
        """What each block adds to its values, as a view of the shape of `scales`, if the format has that."""
        return _part(self, "offsets") if "offsets" in self.dtype.parts else None

    @property
    def zero_points(self) -> Tensor | None:
        """Each block's element for 0, as a view of the shape of `scales`, if the format has that."""
        return _part(self, "zero_points") if "zero_points" in self.dtype.parts else None

    @property
    def tensor_scale(self) -> Tensor | None:
        """The scale of a whole block tensor as a view with no axes, if its format has one."""
        return _part(self, "tensor_scale") if "tensor_scale" in self.dtype.parts else None

    def __len__(self) -> int:
        if not self.shape:
            raise OperandError("len: a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: TensorLike) -> bool:
        equal: Tensor | bool = self == value  # False for what is no operand
        return equal if isinstance(equal, bool) else bool(equal.any())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._real_item("int"))

    def __float__(self) -> float:
        return float(self._real_item("float"))

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise OperandError(f"an index must be one integer, got {self.dtype} of shape {self.shape}")
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._real_item("round"), digits)

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else str(self)

    def _real_item(self, name: str) -> Any:
        if self.dtype.kind == "c":
            raise OperandError(f"{name}: the tensor is {self.dtype}; take .real or abs() first")
        return self.item()

    __hash__ = object.__hash__

    if TYPE_CHECKING:
        __add__: ClassVar[_Binary]
        __radd__: ClassVar[_Binary]
        __sub__: ClassVar[_Binary]
        __rsub__: ClassVar[_Binary]
        __mul__: ClassVar[_Binary]
        __rmul__: ClassVar[_Binary]
        __truediv__: ClassVar[_Binary]
        __rtruediv__: ClassVar[_Binary]
        __floordiv__: ClassVar[_Binary]
        __rfloordiv__: ClassVar[_Binary]
        __mod__: ClassVar[_Binary]
        __rmod__: ClassVar[_Binary]
        __pow__: ClassVar[_Binary]
        __rpow__: ClassVar[_Binary]
        __matmul__: ClassVar[_Binary]
        __rmatmul__: ClassVar[_Binary]
        __and__: ClassVar[_Binary]
        __rand__: ClassVar[_Binary]
        __or__: ClassVar[_Binary]
        __ror__: ClassVar[_Binary]
        __xor__: ClassVar[_Binary]
        __rxor__: ClassVar[_Binary]
        __lshift__: ClassVar[_Binary]
        __rlshift__: ClassVar[_Binary]
        __rshift__: ClassVar[_Binary]
        __rrshift__: ClassVar[_Binary]
        __lt__: ClassVar[_Binary]
        __le__: ClassVar[_Binary]
        __gt__: ClassVar[_Binary]
        __ge__: ClassVar[_Binary]
        __eq__: ClassVar[_Binary]  # type: ignore[assignment]
        __ne__: ClassVar[_Binary]  # type: ignore[assignment]
        __divmod__: ClassVar[Callable[[Tensor, TensorLike], tuple[Tensor, Tensor]]]
        __rdivmod__: ClassVar[Callable[[Tensor, TensorLike], tuple[Tensor, Tensor]]]
        __neg__: ClassVar[_Unary]
        __pos__: ClassVar[_Unary]
        __abs__: ClassVar[_Unary]
        __invert__: ClassVar[_Unary]
        __getitem__: ClassVar[Callable[[Tensor, Any], Tensor]]
        __setitem__: ClassVar[Callable[[Tensor, Any, Any], None]]
        __array__: ClassVar[Callable[..., np.ndarray[Any, Any]]]
        __array_namespace__: ClassVar[Callable[..., Any]]
        __dlpack__: ClassVar[Callable[..., Any]]
        __dlpack_device__: ClassVar[Callable[[Tensor], tuple[int, int]]]
        numpy: ClassVar[Callable[[Tensor], np.ndarray[Any, Any]]]
        item: ClassVar[Callable[[Tensor], Any]]
        tolist: ClassVar[Callable[[Tensor], Any]]
        astype: ClassVar[_Method]
        copy: ClassVar[_Method]
        to_device: ClassVar[_Method]
        view: ClassVar[_Method]
        fill: ClassVar[Callable[[Tensor, TensorLike], None]]
        reshape: ClassVar[_Method]
        ravel: ClassVar[_Method]
        flatten: ClassVar[_Method]
        transpose: ClassVar[_Method]
        swapaxes: ClassVar[_Method]
        squeeze: ClassVar[_Method]
        conj: ClassVar[_Unary]
        conjugate: ClassVar[_Unary]
        sum: ClassVar[_Method]
        mean: ClassVar[_Method]
        max: ClassVar[_Method]
        min: ClassVar[_Method]
        argmax: ClassVar[_Method]
        argmin: ClassVar[_Method]
        any: ClassVar[_Method]
        all: ClassVar[_Method]
        dot: ClassVar[_Method]
        trace: ClassVar[_Method]
        diagonal: ClassVar[_Method]
        clip: ClassVar[_Method]
        round: ClassVar[_Method]
        prod: ClassVar[_Method]
        var: ClassVar[_Method]
        std: ClassVar[_Method]
        cumsum: ClassVar[_Method]
        cumprod: ClassVar[_Method]
        take: ClassVar[_Method]
        repeat: ClassVar[_Method]
        argsort: ClassVar[_Method]
        argpartition: ClassVar[_Method]
        choose: ClassVar[_Method]
        compress: ClassVar[_Method]
        sort: ClassVar[Callable[..., None]]
        partition: ClassVar[Callable[..., None]]
        put: ClassVar[Callable[..., None]]
        searchsorted: ClassVar[_Method]
        nonzero: ClassVar[Callable[[Tensor], tuple[Tensor, ...]]]
        detach: ClassVar[_Unary]
        requires_grad_: ClassVar[_Method]
        backward: ClassVar[Callable[..., None]]
        T: Tensor
        mT: Tensor
        real: Tensor
        imag: Tensor
        flat: Any
        itemsize: int
        requires_grad: bool

        @property
        def grad(self) -> Tensor | None: ...

        @grad.setter
        def grad(self, gradient: Tensor | None) -> None: ...


class NoBlocksError(OperandError, AttributeError):
    """So that `hasattr(x, "scales")` is an answer."""


_new = object.__new__
_NO_MEMORY = (Storage(0, 0, None, writable=False),)


def wrap(
    spec: Spec, storages: tuple[Storage, ...], fields: tuple[int, ...], rewrites: int | None = None
) -> Tensor:
    tensor = _new(Tensor)
    tensor._spec = spec
    tensor._storages = storages
    tensor._fields = fields
    tensor._record = None
    tensor._rewrites = rewrites
    return tensor


def view_of(
    format: Format,
    layout: Layout,
    device: Device,
    storages: tuple[Storage, ...],
    fields: tuple[int, ...],
    *,
    whole_blocks: bool = True,
) -> Tensor:
    """A view of storages that another tensor has. No gradient flows through it yet."""
    are_aligned = len(fields) == 2 or format.are_on_bytes(fields[3::2])
    placement = placement_of(fields[1], format.storage_bits, are_aligned)
    spec = spec_for(format, layout, device, placement, whole_blocks)
    return wrap(spec, storages, fields, storages[0].rewrites)


def _part(x: Tensor, name: str) -> Tensor:
    if not x.dtype.is_block:
        raise NoBlocksError(f"{name}: only a block tensor has them, and this is {x.dtype}; see view(dtype)")
    return _on_planes(x, *x.dtype.parts[name])


def _on_planes(x: Tensor, format: Format, level: int, numbers: range) -> Tensor:
    layout = plane_layout(x._spec.layout, level)
    if not format.is_block:
        layout = plane_layout(layout, Level.ELEMENT)
    storages = x._storages[numbers.start : numbers.stop]
    fields = x._fields[2 * numbers.start : 2 * numbers.stop]
    is_whole = x._spec.whole_blocks or not format.is_block
    view = view_of(format, layout, x.device, storages, fields, whole_blocks=is_whole)
    if recorder := capture.current():
        recorder.took_planes(x, numbers, view)
    return view


def planes(x: Tensor) -> list[Tensor]:
    """A tensor as plain tensors, one for each plane of its format."""
    if not x.dtype.is_block:
        return [x]
    return [_on_planes(x, each.format, each.level, range(n, n + 1)) for n, each in enumerate(x.dtype.planes)]


def owning(x: Tensor) -> Tensor:
    """A view of a new tensor that nothing else refers to, as a tensor in its own right."""
    x._rewrites = None
    return x


def allocate(spec: Spec) -> Tensor:
    """An uninitialised tensor for a spec that has no gaps."""
    if not spec.format.is_block:
        storage = spec.size_class.take()
        result = wrap(spec, (storage,), (storage.address, 0))
    else:
        storages = tuple(spec.device._allocator.size_class(nbytes).take() for nbytes in spec.plane_bytes)
        storages[0].whole = spec
        result = wrap(spec, storages, tuple(field for each in storages for field in (each.address, 0)))
    if recorder := capture.current():
        recorder.allocated(result)
    if batches.in_use:
        batches.note_allocation(result, is_blank=True)
    return result


def positions(shape: Shape, device: Device) -> Tensor:
    """0, 1, 2, ... in row-major order, as an operand that takes no memory."""
    return wrap(dense_spec(POSITION, shape, device), _NO_MEMORY, (0, 0))

"""Views, copies, and ops that join or rearrange tensors."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.aten.elementwise import from_parts
from anyfloat.frontends.torch.aten.operands import (
    Ints,
    axis_of,
    cast,
    key_along,
    pull_back,
    ranked,
    working_format,
)
from anyfloat.frontends.torch.aten.table import OPS, full_name, op, preserved
from anyfloat.nn import functional


@op("alias", "clone", "contiguous", "lift_fresh", "lift_fresh_copy", "resolve_conj", "resolve_neg")
def alias(self: Tensor) -> Tensor:
    """No op of a functional graph writes, and every kernel takes any strides, so no copy is needed."""
    return self


@op("detach")
def detach(self: Tensor) -> Tensor:
    return self.detach()


@op("_to_copy")
def to_copy(
    self: Tensor, *, dtype: Format | None = None, device: Any = None, non_blocking: bool = False
) -> Tensor:
    """A graph runs on one device, so only the format changes."""
    return cast(af.real(self) if self.dtype.kind == "c" and dtype and dtype.kind in "fiu" else self, dtype)


@op("prims::convert_element_type")
def convert_element_type(a: Tensor, dtype: Format) -> Tensor:
    return to_copy(a, dtype=dtype)


@op("copy")
def copy(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    return af.broadcast_to(to_copy(src, dtype=working_format(self)), self.shape)


@op("view")
@preserved("_unsafe_view")
def view(self: Tensor, size: Ints) -> Tensor:
    return af.reshape(self, tuple(size))


@op("reshape")
def reshape(self: Tensor, shape: Ints) -> Tensor:
    return af.reshape(self, tuple(shape))


@op("view.dtype")
def view_dtype(self: Tensor, dtype: Format) -> Tensor:
    return (self if self.dtype.bits == dtype.bits else af.ascontiguousarray(self)).view(dtype)


@op("permute")
def permute(self: Tensor, dims: Ints) -> Tensor:
    return af.permute_dims(self, tuple(dims))


@preserved("transpose.int")
def transpose(self: Tensor, dim0: int, dim1: int) -> Tensor:
    return af.swapaxes(self, dim0, dim1) if self.ndim else self


@preserved("t")
def t(self: Tensor) -> Tensor:
    return af.transpose(self)


@op("expand")
def expand(self: Tensor, size: Ints, *, implicit: bool = False) -> Tensor:
    shape = tuple(self.shape[axis] if each == -1 else each for axis, each in enumerate(size, -len(size)))
    return self if shape == self.shape else af.broadcast_to(self, shape)


@op("unsqueeze")
def unsqueeze(self: Tensor, dim: int) -> Tensor:
    return af.expand_dims(self, dim)


@op("squeeze.dim", "squeeze.dims")
def squeeze(self: Tensor, dim: int | Ints) -> Tensor:
    dims = [dim] if isinstance(dim, int) else dim
    return af.squeeze(self, tuple(each for each in dims if self.ndim and self.shape[each] == 1))


@op("squeeze")
def squeeze_all(self: Tensor) -> Tensor:
    return af.squeeze(self)


@op("select.int")
def select(self: Tensor, dim: int, index: int) -> Tensor:
    return self[key_along(self, dim, index)]


@op("slice.Tensor")
def sliced(
    self: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    length = self.shape[axis_of(self, dim)]
    bounds = slice(start, end, step).indices(length)
    return self if bounds == (0, length, 1) else self[key_along(self, dim, slice(*bounds))]


@op("split_with_sizes")
def split_with_sizes(self: Tensor, split_sizes: Ints, dim: int = 0) -> list[Tensor]:
    ends = accumulate(split_sizes)
    return [sliced(self, dim, end - size, end) for size, end in zip(split_sizes, ends, strict=True)]


@op("split.Tensor")
def split(self: Tensor, split_size: int, dim: int = 0) -> list[Tensor]:
    starts = range(0, max(self.shape[dim], 1), max(split_size, 1))
    return [sliced(self, dim, start, start + split_size) for start in starts]


@preserved("unbind.int")
def unbind(self: Tensor, dim: int = 0) -> list[Tensor]:
    return [select(self, dim, index) for index in range(self.shape[dim])]


@op("diagonal")
def diagonal(self: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return af.diagonal(self, offset, dim1, dim2)


@preserved("unfold")
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if not self.ndim:
        return ranked(self)[:size]
    if not size:
        shape = [*self.shape, 0]
        shape[axis_of(self, dimension)] = self.shape[dimension] // step + 1
        return af.zeros(shape, working_format(self), device=self.device)
    return af.sliding_window_view(self, size, axis_of(self, dimension), step=step)


@op("flip")
def flip(self: Tensor, dims: Ints) -> Tensor:
    return af.flip(self, tuple(dims)) if self.ndim else self


@preserved("roll")
def roll(self: Tensor, shifts: Ints, dims: Ints = ()) -> Tensor:
    return af.roll(self, tuple(shifts), tuple(dims)) if dims else af.roll(self, shifts[0])


@op("cat")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """ATen skips a tensor of shape (0,), whatever the shapes of the others."""
    parts = [each for each in tensors if each.shape != (0,)] or tensors[:1]
    return parts[0] if len(parts) == 1 else af.concat(parts, axis=dim)


@preserved("stack")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return af.stack(tensors, dim)


@op("repeat")
def repeat(self: Tensor, repeats: Ints) -> Tensor:
    return af.tile(self, tuple(repeats))


@preserved("tril")
def tril(self: Tensor, diagonal: int = 0) -> Tensor:
    return af.tril(self, diagonal)


@preserved("triu")
def triu(self: Tensor, diagonal: int = 0) -> Tensor:
    return af.triu(self, diagonal)


@preserved("pixel_shuffle")
def pixel_shuffle(self: Tensor, upscale_factor: int) -> Tensor:
    return functional.pixel_shuffle(self, upscale_factor)


@preserved("pixel_unshuffle")
def pixel_unshuffle(self: Tensor, downscale_factor: int) -> Tensor:
    return functional.pixel_unshuffle(self, downscale_factor)


@op("constant_pad_nd")
def constant_pad_nd(self: Tensor, pad: Ints, value: float = 0) -> Tensor:
    return functional.pad(self, tuple(pad), value=value) if any(pad) else self


@op("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(self: Tensor, padding: Ints) -> Tensor:
    return functional.pad(self, tuple(padding), "reflect")


@op("replication_pad2d", "replication_pad3d")
@preserved("replication_pad1d")
def replication_pad(self: Tensor, padding: Ints) -> Tensor:
    return functional.pad(self, tuple(padding), "replicate")


@op("replication_pad1d_backward", "replication_pad2d_backward", "replication_pad3d_backward")
def replication_pad_backward(grad_output: Tensor, self: Tensor, padding: Ints) -> Tensor:
    return pull_back(lambda x: replication_pad(x, padding), grad_output, self)[0]


@op("view_as_real")
def view_as_real(self: Tensor) -> Tensor:
    return af.stack([af.real(self), af.imag(self)], axis=-1)


@op("view_as_complex")
def view_as_complex(self: Tensor) -> Tensor:
    return from_parts(self[..., 0], self[..., 1])


@op("prims::broadcast_in_dim")
def broadcast_in_dim(a: Tensor, shape: Ints, broadcast_dimensions: Ints) -> Tensor:
    added = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return af.broadcast_to(af.expand_dims(a, added), tuple(shape))


# A functional graph cannot tell a copy from a view.
for _name in (
    *("alias", "detach", "diagonal", "expand", "permute", "squeeze", "t", "unfold", "unsqueeze", "view"),
    *("select.int", "slice.Tensor", "split_with_sizes", "squeeze.dim", "squeeze.dims", "transpose.int"),
    "unbind.int",
):
    _packet, _dot, _overload = _name.partition(".")
    op(f"{_packet}_copy{_dot}{_overload}")(OPS[full_name(_name)])

"""Broadcast, all-reduce, all-gather and reduce-scatter, for every format and device."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NoReturn

from anyfloat.core import copies
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integer, check_choice
from anyfloat.core.host_calls import host_call
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.core.transfers import moved
from anyfloat.distributed import parcels, sums
from anyfloat.distributed.job import World, init
from anyfloat.distributed.parcels import Form, Parcel, along, described
from anyfloat.errors import ArgumentError, GradientError, OperandError
from anyfloat.formats import Format, FormatLike, float32, is_inexact
from anyfloat.formats import dtype as resolve_format
from anyfloat.layout import normalize_axes
from anyfloat.ops.creation import asarray
from anyfloat.ops.results import plain_format


def operand(op: str, x: Any) -> Tensor:
    if type(x) is Symbol:
        raise OperandError(f"{op}: cannot be fused; call it outside the fused function")
    return asarray(x) if isinstance(x, int | float | complex) else as_tensor(op, x)


def checked_axis(op: str, axis: Any, rank: int) -> int:
    return normalize_axes(op, (as_integer(op, "axis", axis),), rank)[0]


def checked_root(op: str, world: World, root: Any) -> int:
    number = as_integer(op, "root", root)
    if not 0 <= number < world.size:
        raise ArgumentError(f"{op}: root must be a rank from 0 to {world.size - 1}, got {number}")
    return number


def collective(op: str, work: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Run `work(*operands)`, now and in each replay. A gradient that reaches it must not pass for zero."""

    def refuse(gradient: Tensor) -> NoReturn:
        raise GradientError(
            f"backward: no gradient flows through {op}; detach its result, and let DataParallel average "
            "gradients"
        )

    def rule(wanted: Wanted, *given: Tensor) -> tuple[Tensor, Vjp]:
        (result,) = host_call(op, lambda *tensors: [work(*tensors)], *given)
        return result, Vjp(refuse)

    return apply(Composite(op, rule), operands)


def _result_format(name: str, x: Tensor, op: str, dtype: FormatLike | None) -> Format:
    check_choice(name, "op", op, tuple(sums.OPERATIONS))
    default = float32 if op == "mean" and not is_inexact(x.dtype) else x.dtype
    format = default if dtype is None else resolve_format(dtype)
    x.device._check_holds(format)
    if x.dtype.kind == "c" and (op in ("max", "min") or format.kind != "c"):
        raise OperandError(f"{name}: {x.dtype} has no {op} in {format}; take .real or abs() first")
    return format


def all_reduce(x: Tensor, op: str = "sum", *, dtype: FormatLike | None = None) -> Tensor:
    """The sum of every rank's `x`, as a new tensor with the same bits on each.

    `op` may also be `"mean"`, `"max"` or `"min"`.

    Values travel packed, are added wide, and are rounded once: to `dtype`, by default their own format.

    >>> import anyfloat as af
    >>> af.distributed.all_reduce(af.asarray([0.5, 3.0], dtype="e2m1"))
    Tensor([0.5, 3. ], dtype=float4_e2m1fn)
    """
    world = init()
    name = "all_reduce"
    with world._checking(name):
        x = operand(name, x)
        format = _result_format(name, x, op, dtype)
    return collective(name, lambda x: sums.reduced(world, name, x, op, format), x)


def reduce_scatter(x: Tensor, op: str = "sum", *, axis: int = 0, dtype: FormatLike | None = None) -> Tensor:
    """This rank's share of `all_reduce(x)`, which is cut along an axis as `array_split` cuts it.

    >>> import anyfloat as af
    >>> af.distributed.reduce_scatter(af.arange(3)).tolist()
    [0, 1, 2]
    """
    world = init()
    name = "reduce_scatter"
    with world._checking(name):
        x = operand(name, x)
        format = _result_format(name, x, op, dtype)
        axis = checked_axis(name, axis, x.ndim)
    return collective(name, lambda x: sums.scattered(world, name, x, op, format, axis), x)


def from_root(world: World, op: str, tensors: Sequence[Tensor], root: int, note: str = "") -> list[Tensor]:
    """Broadcast several tensors in one message."""
    with world._checking(op):
        parcel = Parcel.of(tensors) if world.rank == root else Parcel.empty([*map(Form.of, tensors)])
    world._agree(op, f"from rank {root} with {note}{', '.join(map(described, tensors))}")
    parcels.broadcast(world, parcel, root)
    return [moved(piece, x.device) for piece, x in zip(parcel.pieces, tensors, strict=True)]


def broadcast(x: Tensor, root: int = 0) -> Tensor:
    """A copy of the root's `x`, bit for bit. The other ranks' give only the shape, the format and the device.

    >>> import anyfloat as af
    >>> af.distributed.broadcast(af.arange(3)).tolist()
    [0, 1, 2]
    """
    world = init()
    name = "broadcast"
    with world._checking(name):
        x = operand(name, x)
        root = checked_root(name, world, root)
    return collective(name, lambda x: from_root(world, name, [x], root)[0], x)


def joined(pieces: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate pieces on the host. Blocks stay packed if they are the result's blocks too."""
    ends = [0, *accumulate(each.shape[axis] for each in pieces)]
    filled = [(each, cut) for each, cut in zip(pieces, map(slice, ends, ends[1:]), strict=True) if each.size]
    if len(filled) == 1:
        return copies.copy(filled[0][0])
    template = filled[0][0] if filled else pieces[0]
    layout = tuple(
        each._replace(size=ends[-1]) if n == axis else each for n, each in enumerate(template._spec.layout)
    )
    format = template.dtype
    spec = Form(template.dtype, layout).spec
    result = sums.result_like(spec, format)
    if format.is_block and (
        "tensor_scale" in format.parts
        or any(Form.of(along(result, axis, cut)) != Form.of(each) for each, cut in filled)
    ):
        result = sums.result_like(spec, plain_format(format))
    for each, cut in filled:
        if result.dtype is format:
            copies.copy_planes(along(result, axis, cut), each)
        else:
            along(result, axis, cut)[...] = each
    return result


def gathered(world: World, op: str, x: Tensor, axis: int) -> Tensor:
    world._agree(op, f"along axis {axis} with {described(x, axis)}")
    forms = world._gathered(Form.of(x))
    with world._checking(op):
        parcel = Parcel.empty(forms)
        parcel.put(world.rank, x)
    world._agree(op)
    parcels.gather(world, parcel)
    return moved(joined(parcel.pieces, axis), x.device)


def all_gather(x: Tensor, axis: int = 0) -> Tensor:
    """Every rank's `x`, joined in rank order along an axis whose length may differ. Scalars make a vector.

    Block tensors stay packed unless their blocks or tensor scales cannot be kept, and then come back wide.

    >>> import anyfloat as af
    >>> af.distributed.all_gather(af.asarray(7)).tolist()
    [7]
    """
    world = init()
    name = "all_gather"
    with world._checking(name):
        x = operand(name, x)
        x = x if x.ndim else x[None]
        axis = checked_axis(name, axis, x.ndim)
    return collective(name, lambda x: gathered(world, name, x, axis), x)


def meet(world: World, op: str) -> None:
    """Wait for the other ranks, now and in each replay, and raise if one has failed."""

    def work() -> tuple[()]:
        world._agree(op)
        return ()

    host_call(op, work)


def barrier() -> None:
    """Wait until every rank has come here.

    >>> import anyfloat as af
    >>> af.distributed.barrier()
    """
    meet(init(), "barrier")

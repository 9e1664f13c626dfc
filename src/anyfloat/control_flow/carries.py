"""What a loop takes and gives, and the checks on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfloat.core import interception
from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, DeviceError, OperandError, ShapeError
from anyfloat.formats import ComplexFormat, float64, promote, real_part
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import dense_spec_like
from anyfloat.transforms.pytree import (
    describe,
    leaves,
    leaves_like,
    map_leaves,
    structure,
    tensors_in,
    with_leaves,
)

_NUMBERS = (int, float, complex)


def with_tensors(tree: Any, new: Sequence[Any]) -> Any:
    taken = iter(new)
    return map_leaves(lambda each: next(taken) if isinstance(each, Tensor) else each, tree, copies=True)


def has_numbers(tree: Any) -> bool:
    return any(isinstance(each, _NUMBERS) for each in leaves(tree))


def checked_tree(name: str, tree: Any) -> Any:
    """Give a tree of tensors, Python numbers and None."""

    def checked(given: Any) -> Any:
        if isinstance(given, np.ndarray | np.generic):
            return as_tensor("scan", given)
        if given is not None and not isinstance(given, (Tensor, *_NUMBERS)):
            raise OperandError(
                f"scan: {name} must be tensors, numbers or None, or lists, tuples and dicts of them; "
                f"got {type(given).__name__}"
            )
        return given

    return map_leaves(checked, tree, copies=True)


def settled(tree: Any, others: Any) -> Any:
    """Make tensors of a tree's Python numbers, in float64 if any float of some other tensors is."""
    tensors = tensors_in((tree, others))
    device = tensors[0].device if tensors else CPU
    is_double = any(real_part(x.dtype) is float64 for x in tensors)
    formats = {float: float64, complex: ComplexFormat(float64)} if is_double else {}
    return map_leaves(
        lambda x: asarray(x, formats.get(type(x)), device=device) if isinstance(x, _NUMBERS) else x, tree
    )


def decoded(x: Tensor) -> Tensor:
    return astype(x, promote([x.dtype])) if x.dtype.is_block else x


def checked_inputs(xs: Any, length: Any) -> tuple[Any, int]:
    """Give the tensors to scan over, with no blocks along their first axis, and the number of steps."""
    xs = checked_tree("xs", xs)
    if has_numbers(xs) or not all(x.ndim for x in tensors_in(xs)):
        raise ShapeError(
            "scan: xs must have a first axis to scan over; make a list of numbers a tensor with asarray"
        )
    lengths = [x.shape[0] for x in tensors_in(xs)]
    if length is not None:
        lengths.append(as_integer("scan", "length", length))
    if not lengths or lengths[-1] < 0:
        raise ArgumentError(f"scan: needs xs, or a length from 0 up; got {length}")
    if len(set(lengths)) > 1:
        raise ShapeError(
            f"scan: the first axes of xs and any length must be equal, got {', '.join(map(str, lengths))}"
        )
    rows = [
        decoded(x) if x._spec.layout[0].block or x._spec.layout[0].superblocks[1] else x
        for x in tensors_in(xs)
    ]
    return with_tensors(xs, rows), lengths[0]


def checked_results(returned: Any, carry: Any) -> tuple[Any, Any]:
    """Give a step's new carry, laid out as the old one is, and its output."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise OperandError(
            f"scan: the function must return the carry and an output or None, got {describe(returned)}"
        )
    new = checked_tree("the carry", returned[0])
    y = checked_tree("the output", returned[1])
    new = _alike(carry, settled(new, y))
    return new, settled(y, new)


def _alike(old: Any, new: Any) -> Any:
    """Give a new carry laid out as the old one is, whose shapes and formats it must have.

    A Python number has no format yet, and `af.precision` may choose another.
    """
    if structure(new) != structure(old):
        raise ShapeError(
            f"scan: the carry changes from {describe(old)} to {describe(new)}; keep it the same in every step"
        )
    ordered = list(leaves_like(old, new))
    for number, (before, after) in enumerate(zip(leaves(old), ordered, strict=True)):
        part = "the carry" if len(ordered) == 1 else f"part {number} of the carry"
        if after is not None and (shape := getattr(before, "shape", ())) != after.shape:
            raise ShapeError(
                f"scan: {part} changes its shape from {shape} to {after.shape}; every step must keep it, "
                "so begin with the final shape"
            )
        if isinstance(before, Tensor) and before.device is not after.device:
            raise DeviceError(f"scan: {part} moves from {before.device} to {after.device}; see to_device")
        if isinstance(before, Tensor) and before.dtype is not after.dtype and not interception.current():
            raise OperandError(
                f"scan: {part} changes its format from {before.dtype} to {after.dtype}; "
                "every step must keep it, so use astype on the first value or on the new one"
            )
    return with_leaves(old, ordered)


def outputs_like(model: Any, block: Any) -> list[Tensor]:
    """Give the tensors of some steps' outputs, in the order of others."""
    if structure(block) != structure(model):
        raise ShapeError(
            f"scan: the output changes from {describe(block)} to {describe(model)}; keep it the same"
        )
    found = [each for each in leaves_like(model, block) if each is not None]
    for x, like in zip(found, tensors_in(model), strict=True):
        if x.shape[1:] != like.shape[1:]:
            raise ShapeError(
                f"scan: an output changes its shape from {x.shape[1:]} to {like.shape[1:]}; keep it the same"
            )
    return found


def fits(buffer: Tensor, x: Tensor) -> bool:
    """Whether a row-major tensor can take another's bits."""
    own, other = (dense_spec_like(each.dtype, each._spec.layout, each.device) for each in (buffer, x))
    return (own.format, own.layout) == (other.format, other.layout)

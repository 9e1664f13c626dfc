"""NumPy's arguments as anyfloat's. An implementation names a parameter's conversion by its annotation."""

from typing import Annotated, Any, TypeAlias

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, real_part
from anyfloat.transforms.pytree import leaves, tensors_in

NUMBERS = (bool, int, float, complex)
_SEQUENCES = (list, tuple)
#: The arguments of a whole call. A list of numbers takes its format and its device from them.
Call: TypeAlias = Any


class Unsupported(Exception):
    """An option or an operand that only NumPy has. It is raised before anything is written."""


def is_inexact(x: Any) -> bool:
    return x.dtype.kind in "fc" if isinstance(x, Tensor) else isinstance(x, float | complex)


def float_format(*operands: Any) -> Format:
    """The format that a float function of some tensors and numbers gives."""
    return af.result_type(*operands, 1.0)


def widened(x: Any) -> Any:
    """A tensor in at least float32, for a composition that rounds only its result."""
    return (
        af.astype(x, af.result_type(float_format(x), af.float32), copy=False) if isinstance(x, Tensor) else x
    )


def as_format(given: Any, call: Call = ()) -> Format:
    """The format that NumPy means by a `dtype=`: `float` is float64, and "f8" counts bytes."""
    if isinstance(given, Format):
        return given
    try:
        known = np.dtype(given)
    except TypeError:
        return af.dtype(given)
    try:
        return af.dtype(known)
    except af.FormatError:
        raise Unsupported(f"dtype={known}") from None


def _from_array(array: Any) -> Tensor:
    as_format(array.dtype)
    return af.asarray(array)


def _from_numbers(numbers: Any, call: Call) -> Tensor:
    """Python's numbers never widen a float tensor, whether alone or in a list."""
    array = np.asarray(numbers)
    format = as_format(array.dtype)
    tensors = tensors_in(call)
    arrays = [each for each in leaves(call) if isinstance(each, np.ndarray) and each.dtype.kind in "fc"]
    floats = [each.dtype for each in tensors if is_inexact(each)] + [as_format(each.dtype) for each in arrays]
    device = tensors[0].device if tensors else None
    if format.kind not in "fc":
        return af.asarray(numbers, format, device=device)
    real = real_part(float_format(*floats))
    return af.asarray(numbers, af.result_type(real, 1j) if format.kind == "c" else real, device=device)


def as_tensor(given: Any, call: Call) -> Tensor:
    if isinstance(given, Tensor):
        return given
    if isinstance(given, np.ndarray):
        return _from_array(given)
    if isinstance(given, _SEQUENCES) and tensors_in(given):
        return af.stack([as_tensor(each, call) for each in given])
    if isinstance(given, _SEQUENCES) and any(isinstance(each, np.ndarray) for each in leaves(given)):
        return _from_array(np.asarray(given))
    if isinstance(given, (*NUMBERS, *_SEQUENCES, range, np.generic)):
        return _from_numbers(given, call)
    return _from_array(np.asarray(given))


def as_operand(given: Any, call: Call) -> Any:
    """A tensor, or a Python number, which an elementwise op takes without rounding it to a narrow format."""
    if type(given) is Tensor or type(given) in NUMBERS:
        return given
    if isinstance(given, np.generic):
        return {"b": bool, "f": float, "c": complex}.get(as_format(given.dtype).kind, int)(given)
    return as_tensor(given, call)


def as_exact(given: Any, call: Call) -> Any:
    """An operand of a comparison, where rounding a list would hide a difference."""
    if isinstance(given, _SEQUENCES) and not tensors_in(given):
        return af.asarray(given, as_format(np.asarray(given).dtype), device=tensors_in(call)[0].device)
    return as_operand(given, call)


def values_for(target: Tensor, given: Any) -> Tensor:
    """Values that are to be written into a tensor. Python's floats reach an integer one without rounding."""
    is_numbers = all(isinstance(each, NUMBERS) for each in leaves(given))
    if is_numbers and not is_inexact(target):
        return af.asarray(given, target.dtype, device=target.device)
    return as_tensor(given, (target, given))


def _as_tensors(given: Any, call: Call) -> list[Tensor]:
    return [as_tensor(each, call) for each in given]


def as_indices(given: Any, call: Call) -> Tensor:
    """Indices and masks are no values, so those in an array go to the tensors' device, as in `x[indices]`."""
    if tensors_in(given):
        return as_tensor(given, call)
    array = np.asarray(given)
    if not array.size and array is not given:
        array = array.astype(np.int64)
    return af.asarray(_from_array(array), device=tensors_in(call)[0].device)


def _as_mask(given: Any, call: Call) -> Tensor | None:
    return None if given is True else as_indices(given, call)


def _as_masks(given: Any, call: Call) -> list[Tensor]:
    return [as_indices(each, call) for each in given]


def _as_operands(given: Any, call: Call) -> list[Any]:
    return [as_operand(each, call) for each in given]


def _as_target(given: Any, call: Call) -> Tensor:
    if not isinstance(given, Tensor):
        raise Unsupported("an array to write into")
    return given


Array: TypeAlias = Annotated[Tensor, as_tensor]
OptionalArray: TypeAlias = Annotated[Tensor | None, as_tensor]
Arrays: TypeAlias = Annotated[list[Tensor], _as_tensors]
Operand: TypeAlias = Annotated[Any, as_operand]
Operands: TypeAlias = Annotated[list[Any], _as_operands]
Masks: TypeAlias = Annotated[list[Tensor], _as_masks]
Exact: TypeAlias = Annotated[Any, as_exact]
Indices: TypeAlias = Annotated[Tensor, as_indices]
Mask: TypeAlias = Annotated[Tensor | None, _as_mask]
Target: TypeAlias = Annotated[Tensor, _as_target]
DType: TypeAlias = Annotated[Format | None, as_format]

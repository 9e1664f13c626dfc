"""Giving a row's format to the float arrays that a program makes with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from anyfloat.core import interception
from anyfloat.core.foreign import from_numpy
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, dtype
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.concat_split import stack
from anyfloat.ops.precision.storing import stored
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.programs.treatments import Treatment
from anyfloat.transforms import pytree

_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray")
#: These take a `dtype=`, for which the program may give a tensor's format.
CREATORS = frozenset(_CONVERTERS).union(
    """
    arange empty empty_like eye fromfunction fromiter full full_like geomspace identity linspace logspace ones
    ones_like tri zeros zeros_like
    """.split()  # noqa: SIM905
)


def is_float_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "fc" and value.dtype.char not in "gG"


class Adopter:
    """Makes tensors of one run's arrays."""

    def __init__(self, treatment: Treatment, device: DeviceLike) -> None:
        self._treatment = treatment
        self._device = device
        self.code = treatment.code
        #: Whether the program has been given a tensor where it would have had an array.
        self.has_adopted = False

    def adopted(self, x: Tensor, site: str) -> Tensor:
        """Give a copy in the format of a line."""
        self.has_adopted = True
        self._treatment.acted()
        with interception.suspended():
            narrow = stored(
                x.copy(), self._treatment.format_at(site), self._treatment.note_at(site), self._treatment.mode
            )
            return narrow.to_device(self._device) if self._device else narrow

    def adopted_array(self, array: Any) -> Tensor:
        """Give a copy in the format of the line that is running."""
        return self.adopted(from_numpy(array), self.code.line())

    def created(self, name: str, original: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Do what one of NumPy's creation functions does, with a tensor for a float array."""
        arguments, keywords = pytree.map_leaves(_as_numpy_dtype, (arguments, keywords))
        given: Any = arguments[0] if arguments else None
        if name in _CONVERTERS and any(isinstance(each, Tensor) for each in _leaves(given)):
            return self._converted(name, given, *arguments[1:2], **keywords)
        if isinstance(given, Tensor) and name.endswith("_like"):
            if _is_float(keywords.get("dtype")):
                keywords = {key: value for key, value in keywords.items() if key != "dtype"}
            if given.dtype.kind in "fc" and "dtype" not in keywords:
                return original(*arguments, **keywords)
        # These call the program's own code, which must go on in the format.
        if name == "fromfunction" and len(arguments) == 2:
            grid = np.indices(arguments[1], dtype=keywords.pop("dtype", float))
            keywords.pop("like", None)
            return given(*(self.adopted_array(grid) if is_float_array(grid) else grid), **keywords)
        if name == "fromiter" and arguments:
            count = arguments[2] if len(arguments) > 2 else keywords.get("count", -1)
            arguments = (list(given if count < 0 else islice(given, count)), *arguments[1:])
        with interception.suspended():
            result = original(*arguments, **keywords)
        x = from_numpy(result) if is_float_array(result) else result
        if not isinstance(x, Tensor) or x.dtype.kind not in "fc":
            return result
        if name.startswith("empty"):  # what the memory held would give a block its scale
            x[...] = 0
        return self.adopted(x, self.code.line())

    def _converted(self, name: str, given: Any, dtype: Any = None, **options: Any) -> Tensor:
        self.has_adopted = True
        x = self._stacked(given)
        x = x.reshape((1,) * (options.get("ndmin", 0) - x.ndim) + x.shape) if options.get("ndmin") else x
        if dtype is not None and not _is_float(dtype):
            return astype(x, np.dtype(dtype))
        kind = x.dtype.kind if dtype is None else np.dtype(dtype).kind
        if kind != x.dtype.kind:
            x = astype(x, "complex128" if kind == "c" else "float64")
        elif isinstance(given, Tensor):
            return x.copy() if options.get("copy", name == "array") else x
        return self.adopted(x, self.code.line()) if kind in "fc" else x

    def _stacked(self, given: Any) -> Tensor:
        """A nest of tensors and numbers as one tensor, through which gradients flow."""
        if isinstance(given, Tensor):
            return given
        leaves = list(_leaves(given))
        device = next((each.device for each in leaves if isinstance(each, Tensor)), None)
        with interception.suspended():
            if any(isinstance(each, Tensor) and each.requires_grad for each in leaves):
                return stack([self._stacked(each).to_device(device) for each in given])
            numbers = pytree.map_leaves(
                lambda each: each.numpy() if isinstance(each, Tensor) else each, given
            )
            wide = pytree.map_leaves(_widened, numbers)
            return asarray(np.array(wide))


def _leaves(given: Any) -> Iterator[Any]:
    return pytree.leaves(given) if isinstance(given, list | tuple | Tensor) else iter(())


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, np.ndarray) and dtype(value.dtype).kind == "f"
    return value.astype(np.float64) if is_narrow else value


def _as_numpy_dtype(value: Any) -> Any:
    """Whatever float format is asked for, the result gets the row's."""
    if isinstance(value, Format) and value.kind in "fc":
        return np.complex128 if value.kind == "c" else np.float64
    return value


def _is_float(given: Any) -> bool:
    return given is not None and np.dtype(given).kind in "fc"

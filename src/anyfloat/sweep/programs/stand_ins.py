"""What the user's code sees in the place of NumPy, for the length of a run.

NumPy asks nobody when it makes a float array from nothing or from integers. So these pass each such array to
the run's adopter. NumPy itself is left alone, since compiled code takes what `np.empty` gives for an array
without looking. Outside a run, and for any code but the user's, they do what NumPy does.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from anyfloat.core import interception
from anyfloat.core.tensor import Tensor
from anyfloat.process.scopes import setting
from anyfloat.sweep.programs.arrays import CREATORS, Adopter, is_float_array

_adopter: ContextVar[Adopter | None] = ContextVar("adopter", default=None)
#: These modules of NumPy have stand-ins too.
_MODULES = ("numpy", "numpy.fft", "numpy.linalg", "numpy.random")
#: These take many steps in floats, whatever they are given.
_ALGORITHMS = frozenset(
    """
    cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_rank pinv qr slogdet solve svd svdvals
    fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn
    """.split()  # noqa: SIM905
)


def adopting(adopter: Adopter) -> setting:
    return setting({_adopter: adopter})


def _adopter_for_caller() -> Adopter | None:
    """Give the run's adopter, if the user's code has called the function that asks."""
    adopter = _adopter.get()
    return (
        adopter if adopter and interception.current() and adopter.code.has_frame(sys._getframe(2)) else None
    )


def _taken(adopter: Adopter, result: Any) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_taken(adopter, each) for each in result)
    if type(result) is np.random.Generator:
        return _Generator(result.bit_generator)
    if is_float_array(result):
        return adopter.adopted_array(result)
    return result.view(_Integers) if type(result) is np.ndarray and result.dtype.kind in "biu" else result


class _Integers(np.ndarray[Any, Any]):
    """An array of integers or bools, of which any floats that are computed become tensors."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        plain = np.asarray(array)
        if return_scalar:
            return plain[()]
        adopter = _adopter_for_caller()
        return _taken(adopter, plain) if adopter else plain

    def astype(self, *arguments: Any, **keywords: Any) -> Any:
        result = np.asarray(self).astype(*arguments, **keywords)
        adopter = _adopter_for_caller()
        return _taken(adopter, result) if adopter else result

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _as_tensor(adopter: Adopter, given: Any) -> Any:
    """NumPy would keep a list or an array of integers to itself, and compute in float64."""
    if type(given) not in (list, tuple, np.ndarray, _Integers):
        return given
    x = adopter.created("asarray", np.asarray, (given,), {})
    return adopter.adopted_array(x.astype(float)) if type(x) is np.ndarray and x.dtype.kind in "biu" else x


@functools.lru_cache(maxsize=1024)
def _wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
    name = getattr(original, "__name__", "")
    is_creator = name in CREATORS and original is getattr(np, name)

    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if (adopter := _adopter_for_caller()) is None:
            return original(*arguments, **keywords)
        if is_creator:
            return _taken(adopter, adopter.created(name, original, arguments, keywords))
        if name in _ALGORITHMS and arguments:
            arguments = (_as_tensor(adopter, arguments[0]), *arguments[1:])
        return _taken(adopter, original(*arguments, **keywords))

    return call


def _drawing(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def draw(*arguments: Any, **keywords: Any) -> Any:
        if (adopter := _adopter_for_caller()) is None:
            return method(*arguments, **keywords)
        with setting({_adopter: None}):  # one method may call another, from compiled code
            result = method(*arguments, **keywords)
        return _taken(adopter, result)

    return draw


_DRAWS = {
    name: _drawing(each)
    for name, each in vars(np.random.Generator).items()
    if callable(each) and not name.startswith("_")
}
_Generator: Any = type("Generator", (np.random.Generator,), _DRAWS)


def copied_generator(generator: np.random.Generator) -> Any:
    return _Generator(copy.deepcopy(generator.bit_generator))


class _TakingTensors(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            isinstance(instance, np.ndarray | Tensor)
            if cls is _Array
            else super().__instancecheck__(instance)
        )


#: The program tests its values against this.
_Array: Any = _TakingTensors("ndarray", (np.ndarray,), {})


def _is_function(value: Any) -> bool:
    """Ufuncs stay as they are: their operands say what they give."""
    return callable(value) and not isinstance(value, type | np.ufunc) and hasattr(value, "__name__")


def _member(module: ModuleType, name: str) -> Any:
    value = getattr(module, name)
    if _adopter.get() is None:
        return value
    return stand_in_for(value) or (_wrapped(value) if _is_function(value) else value)


@functools.cache
def _module(name: str) -> ModuleType:
    result = ModuleType(name)
    vars(result).clear()
    vars(result).update(__name__=name, __getattr__=functools.partial(_member, sys.modules[name]))
    return result


def stand_in_for(value: Any) -> Any:
    """Give what stands for one of NumPy's modules, functions or classes, or None for anything else."""
    if type(value) is ModuleType:
        is_numpys = value.__name__ in _MODULES and sys.modules[value.__name__] is value
        return _module(value.__name__) if is_numpys else None
    if value is np.ndarray:
        return _Array
    if (
        inspect.isroutine(value)
        and getattr(value, "__globals__", None) is not globals()
        and _is_function(value)
    ):
        for home in filter(None, map(sys.modules.get, _MODULES)):
            member = vars(home).get(value.__name__)
            if member is not None and inspect.unwrap(member) is inspect.unwrap(value):
                return _wrapped(member)
    return None

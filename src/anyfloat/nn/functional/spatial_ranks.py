"""Public functions such as `conv2d`, each made from one that serves any number of spatial axes."""

import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from anyfloat.errors import OperandError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def of_rank(
    rank: int, pattern: str, general: Callable[Concatenate[str, int, _Arguments], _Result], text: str
) -> Callable[_Arguments, _Result]:
    """`general(name, rank, ...)`, with a name, a signature and a docstring of its own.

    `pattern` is the name before its rank. The docstring `text` may use `{name}`, `{rank}` and `{axes}`, and
    for its example `{ones}`: the sizes that make a shape or a window of one spatial axis fit this rank.
    """
    name = f"{pattern}{rank}d"
    signature = inspect.signature(general)
    signature = signature.replace(parameters=list(signature.parameters.values())[2:])

    def function(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return general(name, rank, *arguments, **keywords)
        except TypeError:
            try:  # Python's own message would name the general function, and count its arguments.
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise OperandError(f"{name}: {error}") from None
            raise

    function.__name__ = function.__qualname__ = name
    function.__module__ = general.__module__
    vars(function)["__signature__"] = signature
    function.__doc__ = text.format(name=name, rank=rank, axes=_AXES[rank], ones="1, " * (rank - 1))
    return function

"""What anyfloat lacks runs in NumPy, on arrays, unless that would lose a gradient."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.transforms.pytree import tensors_in


def in_numpy(
    name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], written: Iterable[Any] = ()
) -> Any:
    """Call a function with arrays in the place of tensors. The `written` tensors get their arrays' values."""
    if any(tape.record_of(name, x) for x in tensors_in((args, kwargs))):
        raise af.GradientError(
            f"{name}: anyfloat lacks it, and no gradient flows through NumPy; "
            "detach the tensor, or write it with other functions"
        )
    targets = {id(x): x for x in written if isinstance(x, Tensor)}
    # A copy, since a write to shared memory would pass by the tensor's checks, and other formats share none.
    copies = {key: np.asarray(x).copy() for key, x in targets.items()}

    def converted(given: Any) -> Any:
        if isinstance(given, Tensor):
            return copies[id(given)] if id(given) in copies else np.asarray(given)
        if isinstance(given, list | tuple) and tensors_in(given):
            return (list if isinstance(given, list) else tuple)(map(converted, given))
        return given

    results = function(*converted(args), **{key: converted(each) for key, each in kwargs.items()})
    for key, x in targets.items():
        x[...] = copies[key]
    originals = {id(copies[key]): x for key, x in targets.items()}
    if type(results) is tuple:
        return tuple(originals.get(id(each), each) for each in results)
    return originals.get(id(results), results)

"""NumPy's functions on tensors, by NEP 13 (`__array_ufunc__`) and NEP 18 (`__array_function__`).

Only the hooks are made here. What they call is imported on first use, which keeps `import anyfloat` quick.
"""

from collections.abc import Callable
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.process.interrupts import imported


def _deferred(module: str, name: str) -> Callable[..., Any]:
    path = f"{__name__}.{module}"

    def method(*arguments: Any, **keywords: Any) -> Any:
        return getattr(imported(path), name)(*arguments, **keywords)

    method.__name__ = name
    return method


def bind() -> None:
    members = {
        "__array_ufunc__": _deferred("protocols", "array_ufunc"),
        "__array_function__": _deferred("protocols", "array_function"),
    }
    for name, member in members.items():
        setattr(Tensor, name, member)

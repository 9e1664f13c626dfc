"""NumPy's functions on tensors, by NEP 13 (`__array_ufunc__`) and NEP 18 (`__array_function__`).

Only the hooks are made here. What they call is imported on first use, which keeps `import anyfloat` quick.
"""

from collections.abc import Callable
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.members import members
from anyfloat.process.interrupts import imported


def _deferred(name: str) -> Callable[..., Any]:
    def hook(*arguments: Any, **keywords: Any) -> Any:
        return getattr(imported("anyfloat.frontends.numpy.protocols"), name)(*arguments, **keywords)

    return hook


def bind() -> None:
    hooks = {f"__{name}__": _deferred(name) for name in ("array_ufunc", "array_function")}
    for name, member in (members() | hooks).items():
        setattr(Tensor, name, member)

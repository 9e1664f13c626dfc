"""What autoray is told about anyfloat."""

from types import ModuleType

from anyfloat.frontends.autoray import namespace
from anyfloat.frontends.autoray.namespace import random

_BACKEND = "anyfloat"
#: autoray has generic versions of these, which it prefers to a module's.
_COMPOSED = {
    "from_numpy": namespace.from_numpy,
    "random.array": random.array,
    "to_device": namespace.to_device,
    "to_numpy": namespace.to_numpy,
}


def register(registry: ModuleType) -> None:
    if not hasattr(registry, "register_module_alias"):  # importing an old autoray must not fail
        return
    registry.register_module_alias(_BACKEND, namespace.__name__)
    for name, function in _COMPOSED.items():
        registry.register_function(_BACKEND, name, function)
    for name in ("empty", "eye", "full", "identity", "ones", "zeros"):
        registry.register_creation_routine(_BACKEND, name, inject_dtype=True, inject_device=True)
    for name in ("array", "asarray"):
        registry.register_creation_routine(_BACKEND, name, inject_dtype=False, inject_device=True)

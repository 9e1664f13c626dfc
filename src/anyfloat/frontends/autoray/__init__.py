"""Tensors as a backend of autoray, which quimb and cotengra are written with.

autoray finds a function by its name in the module of an array's class, and expects NumPy's arguments and
some conventions of its own. It has no entry points, so we register when it is imported, and never import it.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from anyfloat.process.interrupts import imported

#: The module that holds autoray's registries.
_REGISTRY = "autoray.autoray"


def _register(registry: ModuleType) -> None:
    imported(f"{__name__}.registration").register(registry)


class _RegisteringLoader:
    """Runs a module with its own loader, which it leaves in its place, and then registers."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__.loader = self._loader
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        _register(module)


class _Finder:
    """Leaves every search to Python's other finders, and wraps the loader of one module."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _REGISTRY or self._is_searching:  # another hook of this kind may ask us in turn
            return None
        self._is_searching = True
        try:
            specs = (
                each.find_spec(name, path, target) for each in sys.meta_path if hasattr(each, "find_spec")
            )
            spec = next(filter(None, specs), None)
        finally:
            self._is_searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
        return spec


def install() -> None:
    """Register now if autoray has been imported, and else when it is."""
    if sys.modules.get(_REGISTRY):
        _register(imported(_REGISTRY))
    else:
        sys.meta_path.insert(0, _Finder())

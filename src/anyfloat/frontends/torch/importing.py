"""`from_torch`. This file imports PyTorch only when it is called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from anyfloat.core import interception
from anyfloat.errors import Error
from anyfloat.process import interrupts

if TYPE_CHECKING:
    from anyfloat.frontends.torch.export.modules import ImportedModule


class MissingExtra(Error, ModuleNotFoundError):
    """PyTorch is not installed."""


def require_torch(user: str) -> None:
    if find_spec("torch") is None:
        raise MissingExtra(f"{user}: needs PyTorch: pip install 'anyfloat[torch]'", name="torch")


def from_torch(module: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ImportedModule:
    """A module or a function of PyTorch's as an `nn.Module` that runs on anyfloat's kernels.

    The other arguments are those of one call. The result has copies of the weights under the same state-dict
    keys, is called as the original is, and gives anyfloat tensors in the original's output structure. It is
    exported again for other shapes and modes. `.to(format)` packs its weights, and its attribute
    `activations` is the format of the values between ops.
    """
    return imported(module, args, kwargs, shares=False)


def imported(
    module: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], *, shares: bool
) -> ImportedModule:
    """Do as `from_torch` does. With `shares`, the weights are the original's memory and no copies."""
    require_torch("from_torch")
    modules = interrupts.imported("anyfloat.frontends.torch.export.modules")
    with interception.suspended():
        result: ImportedModule = modules.ImportedModule(module, args, kwargs, shares=shares)
    return result

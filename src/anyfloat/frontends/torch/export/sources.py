"""The module or function that is imported, in a form that can be exported again without its weights."""

import copy
import dis
import inspect
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from anyfloat.errors import ModelError, OperandError
from anyfloat.frontends.torch.tensors import place_of


def members(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Give the parameters and buffers by their names, of which a tied one has several."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    return {**parameters, **dict(module.named_buffers(remove_duplicate=False))}


def as_module(given: Any) -> torch.nn.Module:
    if isinstance(given, torch.jit.ScriptModule):
        raise ModelError("from_torch: TorchScript cannot be exported; pass the module that it was made from")
    if isinstance(given, torch.nn.Module):
        return given._orig_mod if isinstance(given, torch._dynamo.OptimizedModule) else given
    if not callable(given) or type(given).__module__.startswith("anyfloat."):
        raise OperandError(
            f"from_torch: expected a module or a function of PyTorch's, got {type(given).__name__}"
        )
    return Function(given)


class Function(torch.nn.Module):
    """A function as a module, whose members are the modules and tensors that its variables hold."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        for name, value in _variables(function).items():
            if isinstance(value, torch.nn.Module | torch.Tensor):
                self.adopt(name, value)

    def adopt(self, name: str, value: torch.nn.Module | torch.Tensor) -> None:
        """Make something that the function reaches a member. Its float tensors are its parameters."""
        while hasattr(self, name):
            name += "_"
        if isinstance(value, torch.nn.Module):
            self._modules[name] = value
        elif value.is_floating_point():
            self._parameters[name] = torch.nn.Parameter(value.detach(), value.requires_grad)
        else:
            self._buffers[name] = value.detach()

    def forward(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def _variables(function: Any) -> dict[str, Any]:
    """Give the globals that a function reads and the variables of its closure, by their names."""
    if isinstance(function, torch.nn.Module):
        return {"module": function}
    if isinstance(function, partial):
        return _variables(function.func)
    if inspect.ismethod(function):
        return {"module": function.__self__}
    if not inspect.isfunction(function):
        return {}
    code = function.__code__
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    found = {name: function.__globals__.get(name) for name in names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


class Source:
    """A module's code and attributes, with fake tensors for its members. A function is kept as it is."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.name = type(module).__name__
        self.fakes = FakeTensorMode(allow_non_fake_inputs=True)
        self.device = next((x.device for x in members(module).values()), torch.device("cpu"))
        self._originals = weakref.WeakValueDictionary(members(module))
        if isinstance(module, Function):
            self.name = getattr(module.function, "__name__", "the function")
            self._module: torch.nn.Module = module
            return
        try:
            self._module = self._skeleton(module, {})
        except Exception as error:
            raise ModelError(
                f"from_torch: {self.name} cannot be copied ({error}); pass a function that calls it"
            ) from None

    @property
    def is_function(self) -> bool:
        return isinstance(self._module, Function)

    def module(self, dtypes: Mapping[torch.dtype, torch.dtype]) -> torch.nn.Module:
        """Give a module to export, in which the members of some dtypes have others."""
        return self._module if self.is_function else self._skeleton(self._module, dtypes)

    def name_of(self, constant: torch.Tensor) -> str | None:
        """Give the member that a graph's constant is, which the code has reached through a closure."""
        known = members(self._module) if self.is_function else self._originals
        return next(
            (name for name, x in known.items() if x.numel() and place_of(x) == place_of(constant)), None
        )

    def _skeleton(
        self, module: torch.nn.Module, dtypes: Mapping[torch.dtype, torch.dtype]
    ) -> torch.nn.Module:
        copies: dict[int, Any] = {}
        # Such as the weight that `weight_norm` computes for each call. PyTorch refuses to copy it.
        derived = [x for each in module.modules() for x in vars(each).values() if getattr(x, "grad_fn", None)]
        with self.fakes:
            for x in members(module).values():
                fake = torch.empty(x.shape, dtype=dtypes.get(x.dtype, x.dtype), device=x.device)
                is_parameter = isinstance(x, torch.nn.Parameter)
                copies[id(x)] = torch.nn.Parameter(fake, x.requires_grad) if is_parameter else fake
        copies.update({id(x): x.detach() for x in derived})
        return copy.deepcopy(module, copies)

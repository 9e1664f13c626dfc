"""The tree of an imported module, which holds its weights under PyTorch's names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from anyfloat.autograd.leaves import leaf_of
from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import Format, gradient_format
from anyfloat.formats import dtype as resolve_format
from anyfloat.frontends.torch.quantizers import packed
from anyfloat.frontends.torch.tensors import borrowed, device_of
from anyfloat.nn import placement
from anyfloat.nn.module import Module
from anyfloat.nn.parameter import parameter
from anyfloat.runtime.devices import KINDS, Device, resolve


class Layer(Module):
    """A part of an imported module. It holds weights, and only the whole can be called."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        #: The name of the original's class.
        self._kind = kind

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise OperandError(f"this {self._kind} is a part of an imported module; to call it, import it alone")

    def __getitem__(self, key: int | str) -> Module:
        """Give a child by its place or its name, as PyTorch's containers do."""
        return self.get_submodule(key if isinstance(key, str) else list(self._modules)[key])

    def __iter__(self) -> Iterator[Module | None]:
        return iter(self._modules.values())

    def extra_repr(self) -> str:
        own = [f"{name}: {x.dtype}{list(x.shape)}" for name, x in self._parameters.items() if x is not None]
        return ", ".join([self._kind, *own])


def mirror(original: torch.nn.Module, layer: Layer, made: dict[int, Any], *, shares: bool) -> Layer:
    """Give a layer the members of an original. `made` has what stands for each object so far."""

    def tensor(x: torch.Tensor | None, *, is_parameter: bool) -> Tensor | None:
        if x is not None and id(x) not in made:
            own = borrowed(x) if shares else borrowed(x).copy()
            made[id(x)] = parameter(own, x.requires_grad) if is_parameter else own
        return made.get(id(x))

    layer._training = original.training
    for name, x in original._parameters.items():
        layer._register(layer._parameters, name, tensor(x, is_parameter=True))
    for name, buffer in original._buffers.items():
        layer._register(layer._buffers, name, tensor(buffer, is_parameter=False))
    layer._transient |= original._non_persistent_buffers_set
    for name, child in original._modules.items():
        if child is not None and id(child) not in made:
            made[id(child)] = mirror(child, Layer(type(child).__name__), made, shares=shares)
        layer._register(layer._modules, name, made.get(id(child)))
    return layer


def destination(arguments: Sequence[Any]) -> tuple[Format | None, Device | None]:
    """Give the format and the device that the arguments of `to` name, in either library's way."""
    format = None
    device = None
    for each in arguments:
        if isinstance(each, torch.device):
            device = device_of(each)
        elif isinstance(each, Device) or (isinstance(each, str) and each.partition(":")[0] in KINDS):
            device = resolve(each)
        elif isinstance(each, Tensor):
            format = each.dtype
            device = each.device
        elif each is not None:
            format = resolve_format(each)
    return format, device


def convert(module: Module, format: Format | None, device: Device | None, axes: Mapping[int, int]) -> None:
    """Do as `Module.to` does. `axes` has the axis for the blocks of some tensors, by their identities."""
    changes = []
    for tensors, is_parameter in ((module.parameters(), True), (module.buffers(), False)):
        for x in tensors:
            new = x.dtype
            if format is not None and x.dtype.kind in ("f", format.kind):
                new = placement.format_for(format, x.ndim, is_parameter=is_parameter)
            if new is not x.dtype or (device or x.device) is not x.device:
                changes.append((x, _converted(x, new, device or x.device, axes.get(id(x), -1))))
    for old, converted in changes:
        placement.replace(old, converted)


def _converted(x: Tensor, format: Format, device: Device, axis: int) -> Tensor:
    if not format.is_block or format is x.dtype:
        return placement.converted(x, format, device)
    result = packed(x.detach(), format, axis).to_device(device)
    if leaf_of(x):
        gradient = None if x.grad is None else placement.moved(x.grad, gradient_format(format), device)
        tape.make_leaf(result).grad = gradient
    return result

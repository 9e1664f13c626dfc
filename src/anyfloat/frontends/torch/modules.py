"""A module of PyTorch's as one of anyfloat's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from anyfloat.autograd.leaves import leaf_of
from anyfloat.core import capture, interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError, ModelError, OperandError, ShapeError
from anyfloat.formats import BlockFormat, FloatFormat, Format, FormatLike, float32
from anyfloat.formats import dtype as resolve_format
from anyfloat.frontends.torch.exporting import Export, Signature, exported
from anyfloat.frontends.torch.interpreter import Interpreter, Setting
from anyfloat.frontends.torch.sources import Function, Source, as_module, members
from anyfloat.frontends.torch.structures import taken_apart
from anyfloat.frontends.torch.tensors import DTYPES, borrowed, format_of
from anyfloat.nn import placement
from anyfloat.nn.module import Module
from anyfloat.nn.parameter import parameter
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.quantization.blocks import quantize
from anyfloat.process.locks import Lock
from anyfloat.runtime.devices import CPU, KINDS, Device, resolve

_MAX_EXPORTS = 16
#: The float formats that PyTorch computes in.
_TORCH_FLOATS = tuple(map(format_of, (torch.float16, torch.bfloat16, torch.float32, torch.float64)))


class Layer(Module):
    """A part of an imported module. It holds weights, and only the whole can be called."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        #: The name of the original's class.
        self._kind = kind
        #: The axis that the graph sums over in each of its matrices.
        self._summed_axes: dict[str, int] = {}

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


class _Exports:
    """The graphs of a source's latest signatures. Copies of a module share them."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = Lock()
        self._exports: dict[Signature, tuple[Export, dict[Setting, Interpreter]]] = {}

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def export(self, signature: Signature) -> Export:
        return self._entry(signature)[0]

    def prepared(self, signature: Signature, setting: Setting) -> tuple[Export, Interpreter]:
        export, interpreters = self._entry(signature)
        if setting not in interpreters:
            interpreters[setting] = Interpreter(export.program, setting)
        return export, interpreters[setting]

    def _entry(self, signature: Signature) -> tuple[Export, dict[Setting, Interpreter]]:
        with self._lock:
            entry = self._exports.pop(signature, None) or (exported(self._source, signature, {}), {})
            self._exports[signature] = entry
            if len(self._exports) > _MAX_EXPORTS:
                del self._exports[next(iter(self._exports))]
        return entry


class ImportedModule(Layer):
    """What `from_torch` gives. `activations` is the format of what the original computes in its own dtype."""

    def __init__(
        self, given: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], *, shares: bool
    ) -> None:
        original = as_module(given)
        super().__init__(type(original).__name__)
        structure, tensors = _arguments(arguments, keywords)
        self._own = _own_format(original, tensors)
        self._activations = self._own
        self._has_weights = any(x.is_floating_point() for x in members(original).values())
        training = tuple(path for path, each in original.named_modules() if each.training)
        signature = Signature(structure, self._kinds(tensors), training)
        for x in members(original).values():
            borrowed(x)
        self._exports = _Exports(Source(original))
        export = self._exports.export(signature)
        if isinstance(original, Function) and export.strangers:
            for number, x in enumerate(export.strangers):
                original.adopt(f"tensor_{number}", x)
            self._exports = _Exports(Source(original))
            export = self._exports.export(signature)
        self._shapes = {name: tuple(x.shape) for name, x in members(original).items()}
        self._device: Device | None = None
        _mirror(original, self, {}, shares=shares)
        self._axes = export.axes

    @property
    def activations(self) -> FloatFormat:
        return self._activations

    @activations.setter
    def activations(self, given: FormatLike) -> None:
        format = resolve_format(given)
        if not isinstance(format, FloatFormat):
            raise FormatError(f"activations: must be a plain float format, got {format}; see autocast")
        self._activations = format

    def summed_axis(self, name: str) -> int:
        """Give the axis of a parameter that the graph sums over, along which blocks should run."""
        x = self._member(name)
        return next((axis for other, axis in self._axes.items() if self._member(other) is x), x.ndim - 1)

    def to(self, *arguments: Any, **keywords: Any) -> Self:
        """Do as `Module.to` does, with blocks along the summed axes, and set `activations` to suit."""
        format, device = _destination(arguments, keywords)
        changes = []
        for tensors, is_parameter in ((self.named_parameters(), True), (self.named_buffers(), False)):
            for name, x in tensors:
                new = x.dtype
                if format is not None and x.dtype.kind in ("f", format.kind):
                    new = placement.format_for(format, x.ndim, is_parameter=is_parameter)
                if new is not x.dtype or (device or x.device) is not x.device:
                    changes.append((x, _converted(x, new, device or x.device, self.summed_axis(name))))
        for old, converted in changes:
            placement.replace(old, converted)
        if format is not None and format.kind == "f":
            self._activations = format if isinstance(format, FloatFormat) and format.bits >= 16 else float32
        self._device = device or self._device
        return self

    def forward(self, /, *arguments: Any, **keywords: Any) -> Any:
        with capture.paused(), interception.suspended():
            structure, given = _arguments(arguments, keywords)
            training = tuple(path for path, each in self.named_modules() if each.training)
            signature = Signature(structure, self._kinds(given), training)
            setting = Setting(self._device_for(given), self._own, self._activations)
            export, interpreter = self._exports.prepared(signature, setting)
        tensors = [x.to_device(setting.device) for x in given]
        if interception.current() is None:
            formats = [setting.format_for(format) for _, format in signature.tensors]
            tensors = [astype(x, format, copy=False) for x, format in zip(tensors, formats, strict=True)]
        inputs = [tensors[each] if isinstance(each, int) else self._member(each) for each in export.inputs]
        outputs = interpreter(*inputs)
        with tape.recording(False):
            for each, value in zip(export.written, outputs, strict=False):
                target = given[each] if isinstance(each, int) else self._member(each)
                target[...] = value.to_device(target.device)
        with capture.paused(), interception.suspended():
            result, changed = export.structure.around(outputs[len(export.written) :])
        for key, new in changed.items():
            capture.give_up("changes its arguments")
            _update(arguments[key] if isinstance(key, int) else keywords[key], new)
        return result

    def _member(self, name: str) -> Tensor:
        found: Any = self
        for part in name.split("."):
            found = vars(found).get(part) if isinstance(found, Module) else None
        if type(found) is not Tensor:
            raise ModelError(f"the imported {self._kind} has lost {name}, which its graph reads; put it back")
        if found.shape != self._shapes[name]:
            raise ShapeError(
                f"{self._kind}: {name} must keep the shape {self._shapes[name]}, got {found.shape}"
            )
        return found

    def _kinds(self, tensors: Sequence[Tensor]) -> tuple[tuple[tuple[int, ...], Format], ...]:
        return tuple((x.shape, self._exported_format(x.dtype)) for x in tensors)

    def _exported_format(self, format: Format) -> Format:
        """A float that can be an activation is exported as the model's own dtype."""
        if format.kind != "f":
            if format not in DTYPES:
                raise FormatError(f"from_torch: PyTorch has no dtype for an input of {format}; use astype")
            return format
        if format is self._activations or format not in _TORCH_FLOATS:
            return self._own
        is_held = isinstance(format, FloatFormat) and self._activations.holds(format)
        return self._own if is_held and self._has_weights else format

    def _device_for(self, tensors: Sequence[Tensor]) -> Device:
        if self._shapes:
            return self._member(next(iter(self._shapes))).device
        return self._device or next((x.device for x in tensors if x.device is not CPU), CPU)


def _converted(x: Tensor, format: Format, device: Device, axis: int) -> Tensor:
    if not isinstance(format, BlockFormat) or format is x.dtype:
        return placement.converted(x, format, device)
    result = quantize(x.detach(), format, axis=axis).to_device(device)
    if leaf_of(x):
        tape.make_leaf(result).grad = None if x.grad is None else placement.moved(x.grad, float32, device)
    return result


def _destination(
    arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Format | None, Device | None]:
    format = keywords.get("dtype")
    device = keywords.get("device")
    for each in arguments:
        if isinstance(each, Device) or (isinstance(each, str) and each.partition(":")[0] in KINDS):
            device = each
        elif isinstance(each, Tensor):
            format = each.dtype
            device = each.device
        elif each is not None:
            format = each
    return None if format is None else resolve_format(format), None if device is None else resolve(device)


def _arguments(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, list[Tensor]]:
    try:
        structure, leaves = taken_apart((tuple(arguments), dict(keywords)))
    except Exception as error:
        raise OperandError(
            f"from_torch: an argument is neither a tensor nor data that can be pickled ({error})"
        ) from None
    return structure, [borrowed(x) if isinstance(x, torch.Tensor) else asarray(x) for x in leaves]


def _own_format(module: torch.nn.Module, inputs: Sequence[Tensor]) -> FloatFormat:
    """Give the float format that most weights have, or else the first input that has one."""
    sizes = Counter[Format]()
    for x in members(module).values():
        sizes[format_of(x.dtype)] += x.numel()
    formats = (*(format for format, _ in sizes.most_common()), *(x.dtype for x in inputs))
    return next(
        (each for each in formats if isinstance(each, FloatFormat) and each in _TORCH_FLOATS), float32
    )


def _mirror(original: torch.nn.Module, layer: Layer, made: dict[int, Any], *, shares: bool) -> Layer:
    """Give a layer the members of an original. `made` has what stands for each object so far."""

    def tensor(x: torch.Tensor | None, *, is_parameter: bool) -> Tensor | None:
        if x is not None and id(x) not in made:
            own = borrowed(x) if shares else borrowed(x).copy()
            made[id(x)] = parameter(own, x.requires_grad) if is_parameter else own
        return made.get(id(x))

    layer.training = original.training  # type: ignore[misc]
    for name, x in original._parameters.items():
        layer._register(layer._parameters, name, tensor(x, is_parameter=True))
    for name, buffer in original._buffers.items():
        layer._register(layer._buffers, name, tensor(buffer, is_parameter=False))
    layer._transient |= original._non_persistent_buffers_set
    for name, child in original._modules.items():
        if child is not None and id(child) not in made:
            made[id(child)] = _mirror(child, Layer(type(child).__name__), made, shares=shares)
        layer._register(layer._modules, name, made.get(id(child)))
    return layer


def _update(old: Any, new: Any) -> None:
    """Change an argument as the original would have, such as a cache that grows."""
    if isinstance(old, list):
        old[:] = new
    elif isinstance(old, tuple):
        for each, after in zip(old, new, strict=True):
            _update(each, after)
    elif isinstance(old, dict):
        old.clear()
        old.update(new)
    elif hasattr(old, "__dict__") and not isinstance(old, torch.Tensor | np.ndarray) and old is not new:
        vars(old).update(vars(new))

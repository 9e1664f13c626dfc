"""A module of PyTorch's as one of anyfloat's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch

from anyfloat.core import capture, interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import Error, FormatError, ModelError, OperandError, ShapeError
from anyfloat.formats import Format, FormatLike, float32
from anyfloat.formats import dtype as resolve_format
from anyfloat.frontends.torch.export import layers
from anyfloat.frontends.torch.export.exporting import Export, Signature, exported
from anyfloat.frontends.torch.export.sources import Function, Source, as_module, members
from anyfloat.frontends.torch.export.structures import Structure, taken_apart
from anyfloat.frontends.torch.programs.interpreter import Interpreter, Setting
from anyfloat.frontends.torch.quantizers import packed
from anyfloat.frontends.torch.tensors import DTYPES, borrowed, format_of
from anyfloat.nn import state_dicts
from anyfloat.nn.module import Module
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.process.locks import Lock
from anyfloat.runtime.devices import CPU, Device, DeviceLike, resolve

_MAX_EXPORTS = 16
#: The float formats that PyTorch computes in, of which the first two have 16 bits.
_TORCH_FLOATS = tuple(map(format_of, (torch.float16, torch.bfloat16, torch.float32, torch.float64)))


class _Exports:
    """The graphs of a source's latest signatures. Copies of a module share them."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = Lock()
        self._exports: dict[Signature, tuple[Export, dict[Setting, Interpreter]]] = {}
        #: The formats that the source cannot be traced in, though it can in its own.
        self._refused: set[Format] = set()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise OperandError("an imported module cannot be pickled; save its state_dict, and import it again")

    def export(self, signature: Signature) -> Export:
        return self._entry(signature)[0]

    def prepared(self, signature: Signature, setting: Setting) -> tuple[Export, Interpreter]:
        """Give a call's graph, traced in the activations' format if that is one of PyTorch's of 16 bits.

        Only then does it show where the code asks for float32, as it does for norms and rotary angles.
        """
        narrow = setting.activations
        is_narrower = narrow in _TORCH_FLOATS[:2] and narrow is not setting.own
        if narrow is None or not is_narrower or narrow in self._refused or self._source.is_function:
            return self._interpreted(signature, setting)
        tensors = tuple((shape, narrow if each is setting.own else each) for shape, each in signature.tensors)
        try:
            changed = signature._replace(tensors=tensors, formats=(signature.formats[0], narrow))
            return self._interpreted(changed, setting._replace(own=narrow))
        except Error:
            result = self._interpreted(signature, setting)
            self._refused.add(narrow)
            return result

    def _interpreted(self, signature: Signature, setting: Setting) -> tuple[Export, Interpreter]:
        export, interpreters = self._entry(signature)
        if setting not in interpreters:
            interpreters[setting] = Interpreter(export.program, setting)
        return export, interpreters[setting]

    def _entry(self, signature: Signature) -> tuple[Export, dict[Setting, Interpreter]]:
        with self._lock:
            entry = self._exports.pop(signature, None) or (exported(self._source, signature), {})
            self._exports[signature] = entry
            if len(self._exports) > _MAX_EXPORTS:
                del self._exports[next(iter(self._exports))]
        return entry


class ImportedModule(layers.Layer):
    """What `from_torch` gives: a tree of weights, and a graph for each kind of call."""

    def __init__(
        self, given: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], *, shares: bool
    ) -> None:
        original = as_module(given)
        super().__init__(type(original).__name__)
        structure, tensors = _arguments(arguments, keywords)
        self._own = _own_format(original, tensors)
        self._activations = self._own
        self._has_weights = any(x.is_floating_point() for x in members(original).values())
        self._exports = _Exports(Source(original))
        export = self._exports.export(self._signature(original, structure, tensors))
        if isinstance(original, Function) and export.strangers:
            for number, x in enumerate(export.strangers):
                original.adopt(f"tensor_{number}", x)
            self._exports = _Exports(Source(original))
            export = self._exports.export(self._signature(original, structure, tensors))
        self._axes = export.axes
        self._shapes = {name: tuple(x.shape) for name, x in members(original).items()}
        #: Where `to` has moved it, which matters if it has no tensors.
        self._device: Device | None = None
        layers.mirror(original, self, {}, shares=shares)

    @property
    def activations(self) -> Format:
        """The format of the results that the original has in its own dtype."""
        return self._activations

    @activations.setter
    def activations(self, given: FormatLike) -> None:
        format = resolve_format(given)
        if not format.is_float:
            raise FormatError(f"activations: must be a plain float format, got {format}; see autocast")
        self._activations = format

    def summed_axis(self, name: str) -> int:
        """Give the axis of a parameter that the graph sums over, along which its blocks should run."""
        x = self._member(name)
        return self._summed_axes().get(id(x), x.ndim - 1)

    def to(
        self,
        *arguments: Any,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        non_blocking: bool = False,
    ) -> Self:
        """Do as `Module.to` does, with blocks along the summed axes.

        A plain format of 16 bits or more becomes that of the activations, and any other makes them float32.
        """
        place = resolve(device) if isinstance(device, str) else device
        format, target = layers.destination((dtype, place, *arguments))
        layers.convert(self, format, target, self._summed_axes())
        if format is not None and format.kind == "f":
            self._activations = format if format.is_float and format.bits >= 16 else float32
        self._device = target or self._device
        return self

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state_dicts.IncompatibleKeys:
        """Do as `Module.load_state_dict` does, rounding each matrix once, in blocks along its summed axis."""
        if assign or not isinstance(state_dict, Mapping):
            return super().load_state_dict(state_dict, strict, assign)
        given = dict(state_dict)
        axes = self._summed_axes()
        for name, x in self._state().items():
            if name in given and x.dtype.is_block:
                value = state_dicts.saved_value(given[name])
                if value.shape == x.shape and value.dtype is not x.dtype:
                    given[name] = packed(value, x.dtype, axes.get(id(x), -1))
        return super().load_state_dict(given, strict)

    def forward(self, /, *arguments: Any, **keywords: Any) -> Any:
        with capture.paused(), interception.suspended():
            structure, given = _arguments(arguments, keywords)
            signature = self._signature(self, structure, given)
            setting = Setting(self._device_for(given), self._own, self._activations)
            export, interpreter = self._exports.prepared(signature, setting)
        tensors = [x.to_device(setting.device) for x in given]
        if interception.current() is None:
            formats = [self._activations if each is self._own else each for _, each in signature.tensors]
            tensors = [astype(x, format, copy=False) for x, format in zip(tensors, formats, strict=True)]
        inputs = [tensors[each] if isinstance(each, int) else self._member(each) for each in export.inputs]
        if export.written and tape.is_recording():  # the backward pass may need the old values
            inputs = [
                x.copy() if each in export.written else x
                for x, each in zip(inputs, export.inputs, strict=True)
            ]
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
        if type(found) is not Tensor or name not in self._shapes:
            raise ModelError(f"{self._kind}: has no tensor {name}; an imported module must keep its tree")
        if found.shape != self._shapes[name]:
            raise ShapeError(
                f"{self._kind}: {name} must keep the shape {self._shapes[name]}, got {found.shape}"
            )
        return found

    def _summed_axes(self) -> dict[int, int]:
        return {id(self._member(name)): axis for name, axis in self._axes.items()}

    def _signature(self, module: Any, structure: Structure, tensors: Sequence[Tensor]) -> Signature:
        kinds = tuple((x.shape, self._exported_format(x.dtype)) for x in tensors)
        training = tuple(path for path, each in module.named_modules() if each.training)
        return Signature(structure, kinds, training, (self._own, self._own))

    def _exported_format(self, format: Format) -> Format:
        """A float that can be an activation is exported as the model's own dtype."""
        if format.kind != "f":
            if format not in DTYPES:
                raise FormatError(f"from_torch: PyTorch has no dtype for an input of {format}; use astype")
            return format
        if format is self._activations or format not in _TORCH_FLOATS:
            return self._own
        is_held = format.is_float and self._activations.holds(format)
        return self._own if is_held and self._has_weights else format

    def _device_for(self, tensors: Sequence[Tensor]) -> Device:
        if self._shapes:
            return self._member(next(iter(self._shapes))).device
        return self._device or next((x.device for x in tensors if x.device is not CPU), CPU)


def _arguments(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Structure, list[Tensor]]:
    try:
        structure, leaves = taken_apart((tuple(arguments), dict(keywords)))
    except Exception as error:
        raise OperandError(
            f"from_torch: an argument is neither a tensor nor data that can be pickled ({error})"
        ) from None
    return structure, [borrowed(x) if isinstance(x, torch.Tensor) else asarray(x) for x in leaves]


def _own_format(module: torch.nn.Module, inputs: Sequence[Tensor]) -> Format:
    """Give the float format that most weights have, or else that of the first input which has one."""
    sizes = Counter[Format]()
    for x in members(module).values():
        sizes[borrowed(x).dtype] += x.numel()
    formats = (*(format for format, _ in sizes.most_common()), *(x.dtype for x in inputs))
    return next((each for each in formats if each in _TORCH_FLOATS), float32)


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

"""A checkpoint, from which a model takes and converts its tensors one at a time."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import Format
from anyfloat.io import lazy, shards
from anyfloat.io.files import open_tensors
from anyfloat.io.lazy import Entry, LazyTensors
from anyfloat.models.checkpoints import damage
from anyfloat.models.checkpoints.activations import half_activations
from anyfloat.models.checkpoints.choices import Formats, Patterns
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.quantized import act_order, gptq, layouts
from anyfloat.models.checkpoints.quantized.parts import LinearWeight, format_and_shape
from anyfloat.models.checkpoints.quantized.scales import is_activation_scale
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source
from anyfloat.nn.parameter import parameter
from anyfloat.process.locks import cached_property
from anyfloat.runtime.devices import Device

FILE = "model.safetensors"
_Module = TypeVar("_Module", bound=nn.Module)


def converted(x: Tensor, format: Format, summed: int) -> Tensor:
    """Copy a weight into a format, with any blocks along its K axis, which is `summed`.

    A matrix is also laid out K-major, which is quickest.
    """
    if x.ndim == 2 and summed == 0:
        return converted(x.T, format, 1).T
    if x.dtype is format:
        return x.copy()
    return af.quantize(x, format, axis=1) if format.is_block else x.astype(format)


class Weights:
    """A checkpoint's tensors. Nothing is downloaded or opened until the first is asked for."""

    def __init__(
        self,
        source: Source,
        config: Config,
        formats: Formats,
        compute: Patterns,
        device: Device,
        *,
        file: Path | None = None,
        refuses_damage: bool = False,
        check: Callable[[Mapping[str, Entry]], None] | None = None,
        keeps_half: bool = False,
    ) -> None:
        """`file` has the tensors, if they are not in the source's usual one.

        `check` is shown their formats and shapes before they are read, and may raise. With `keeps_half`,
        narrow matrices on a GPU get the checkpoint's 16-bit activations in place of float32 ones.
        """
        self._check = check
        self._quantized_biases = set[str]()
        self._file = file
        self._refuses_damage = refuses_damage
        self._source = source
        self._config = config
        self._formats = formats
        self._keeps_half = keeps_half
        self._format = formats.activations
        #: The checkpoint's 16-bit format, if the device gains from it. It is known once the files are open.
        self.half: Format | None = None
        self.compute = compute
        self.device = device

    @cached_property
    def _tensors(self) -> LazyTensors:
        """The tensors that have not been taken yet."""
        if self._source.gguf:
            tensors = self._source.gguf.tensors()
        else:
            tensors = open_tensors(self._file or self._usual_file())
            tensors = layouts.assembled(tensors, self._config, self._source)
        if self._check:
            self._check(tensors.entries)
        self._choose_activations(tensors)
        return tensors

    def _choose_activations(self, tensors: LazyTensors) -> None:
        self.half = half_activations(self.device, self._config, tensors, is_gguf=bool(self._source.gguf))
        if self.half and self._keeps_half and self._format is af.float32:
            stored = (x.dtype for x in tensors.entries.values() if x.ndim == 2 and x.dtype.kind == "f")
            if self._formats.has_narrow_matrices(stored):
                self._format = self.half

    @property
    def format(self) -> Format:
        """The format of the activations."""
        return self.opened()._format

    def opened(self) -> Weights:
        """Open its files now, after which a save over them changes nothing here."""
        _ = self._tensors
        return self

    def _usual_file(self) -> Path:
        source = self._source
        path = source.file(FILE) or source.file(FILE + shards.SUFFIX)
        other = gptq.file_name(self._config.section("quantization_config"))
        if path is None and shards.is_shard_name(other) and (found := source.file(str(other))):
            return found
        if path is None:
            text = f"The model has no {FILE} or shards of it, and pickles (.bin) are never read"
            raise FileNotFoundError(errno.ENOENT, text, source.name)
        if path.name != FILE and isinstance(weight_map := read_json(path).get("weight_map"), dict):
            for name in {each for each in weight_map.values() if shards.is_shard_name(each)}:
                source.needed(name)
        return path

    def as_stored(self) -> dict[str, Tensor]:
        return act_order.with_outer_names(self._tensors.take_all(self.device))

    def rename(self, function: Callable[[str], str | None]) -> None:
        """Give the tensors the model's own names. A tensor for which `function` gives None is dropped."""
        renamed = LazyTensors({})
        for name, x in self._tensors.entries.items():
            if (new := function(name)) in renamed:
                raise ModelError(f"models.load: {self._source.name} has {new} under two names; remove one")
            if new:
                renamed[new] = x
        self._tensors = renamed

    def is_tied(self, head: str, embedding: str) -> bool:
        """Whether the head and the embedding share a matrix, given a config that ties them.

        A checkpoint may hold either or both, and in a few they differ.
        """
        entries = self._tensors.entries
        names = (f"{head}.weight", f"{embedding}.weight")
        stored = [name for name in names if name in entries]
        if len(stored) == 2:
            own, other = (self._tensors[name] for name in names)
            if own.shape != other.shape or not af.all(own == other):
                return False
        if stored:
            entries.update(dict.fromkeys(set(names) - set(stored), entries[stored[0]]))
        if any(name.startswith(f"{head}.") and is_activation_scale(name) for name in entries):
            return False  # its scales need a layer to be kept in
        entries.pop(names[0], None)
        return True

    def _take(self, name: str, shape: Sequence[int]) -> Tensor:
        self._stored_format(name, shape)
        return self._tensors.pop(name)

    def _stored_format(self, name: str, shape: Sequence[int]) -> Format:
        """A tensor's format in the checkpoint. It raises unless the checkpoint has such a tensor."""
        if (x := self._tensors.entries.get(name)) is None:
            raise ModelError(
                f"models.load: {self._source.name} lacks the tensor {name}, which its config calls for"
            )
        if x.shape != tuple(shape) or (x.dtype.kind != "f" and shape):
            raise ModelError(
                f"models.load: the config of {self._source.name} calls for floats of shape {tuple(shape)} as "
                f"{name}, which is {x.dtype} of shape {x.shape}"
            )
        return x.dtype

    def _placed(self, x: Tensor) -> Tensor:
        return parameter(x.to_device(self.device), requires_grad=False)

    def matrix(self, names: Sequence[str], shape: Sequence[int], summed: int = 1) -> Tensor:
        """Take a layer's weight, in the format chosen for it. A tied layer has several names."""
        name = f"{names[0]}.weight"
        entries = self._tensors.entries
        if isinstance(entry := entries.get(name), LinearWeight) and entry.ndim == 2:
            self._quantized_biases.add(f"{names[0]}.bias")
            entries[name] = entry if summed else lazy.transposed(entry, (1, 0))
        stored = self._stored_format(name, shape)
        format = self._formats.of_layer(names) or stored
        if format is stored and summed:  # it is read straight into the model's memory
            return self._placed(af.ascontiguousarray(self._tensors.take(name, self.device)))
        x = self._tensors.pop(name)
        is_transposed = x.ndim == 2 and summed == 0  # it must move to its device as it lies
        x = x.T if is_transposed else x
        x = self._converted(name, x, format, partial(converted, x, summed=1))
        is_dequantized = format is not stored and act_order.dequantizes(format)
        if is_dequantized and (order := self._take_order(names[0], x.shape[1])) is not None:
            x = act_order.in_usual_order(x, order)
        result = self._placed(x)
        return parameter(result.T, requires_grad=False) if is_transposed else result

    def input_order(self, layer: str, in_features: int) -> Tensor | None:
        """The input that each column of a layer's matrix multiplies, if they are not in the usual order."""
        order = self._take_order(layer, in_features)
        return None if order is None else order.to_device(self.device)

    def _take_order(self, layer: str, in_features: int) -> Tensor | None:
        name = f"{layer}.{act_order.INPUT_ORDER}"
        order = self._tensors.pop(name, None)
        if order is not None and not act_order.is_permutation(order, in_features):
            raise ModelError(
                f"models.load: {self._source.name}: {name} must list each of the layer's {in_features} "
                f"inputs once, and this one of {format_and_shape(order)} does not; convert the checkpoint "
                "again"
            )
        return order

    def _converted(self, name: str, x: Tensor, format: Format, convert: Callable[[Format], Tensor]) -> Tensor:
        return damage.checked(name, x, format, convert) if self._refuses_damage else convert(format)

    def _take_plain(self, name: str, shape: Sequence[int], format: Format) -> Tensor:
        x = self._take(name, shape)
        if self._refuses_damage and format.kind == x.dtype.kind == "f":
            return damage.checked(name, x, format, x.astype, is_matrix=False)
        return x.astype(format)

    def plain(self, name: str, *shape: int) -> Tensor:
        """Take a tensor that is no weight matrix, such as a bias, in the format of the activations."""
        return self._placed(self._take_plain(name, shape, self.format))

    def fill(
        self, name: str, make: Callable[..., _Module], *arguments: object, **keywords: object
    ) -> _Module:
        """Make a layer that has no matrix, such as a norm, and fill it from the checkpoint."""
        module = make(*arguments, **keywords, dtype=self.format, device=self.device).requires_grad_(False)
        state = module.state_dict()
        needed = [key for key, x in state.items() if x.ndim or f"{name}.{key}" in self._tensors]
        module.load_state_dict(
            {key: self._take_plain(f"{name}.{key}", state[key].shape, state[key].dtype) for key in needed},
            strict=False,
        )
        return module

    def keep_activation_scales(self, model: nn.Module) -> None:
        """Keep the activations' scales as buffers under their own names, so that they are saved too."""
        modules = dict(model.named_modules())
        for name in list(filter(is_activation_scale, self._tensors)):
            path, _, own_name = name.rpartition(".")
            parent, _, last = path.rpartition(".")
            is_free = parent in modules and last.isidentifier() and not hasattr(modules[parent], last)
            if is_free:  # servers have a module for the attention itself
                modules[path] = nn.Module()
                modules[parent].add_module(last, modules[path])
            if path in modules:
                modules[path].register_buffer(own_name, self._tensors.take(name, self.device))

    def check_all_used(self) -> None:
        for name in self._quantized_biases & self._tensors.keys():
            if not af.any(self._tensors[name] != 0):  # older GPTQ gives every layer a bias
                del self._tensors[name]
        if self._tensors:
            raise ModelError(
                f"models.load: {self._source.name} has {len(self._tensors)} tensors that its config gives no "
                f"place, such as {min(self._tensors)}"
            )
        self._formats.check_all_used()
        self.compute.check_all_used()

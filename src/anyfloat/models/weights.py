"""A checkpoint, from which a model takes and converts its tensors one at a time."""

from __future__ import annotations

import errno
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import BlockFormat, Format
from anyfloat.io import shards
from anyfloat.io.files import open_tensors
from anyfloat.io.lazy import LazyTensors
from anyfloat.models import layouts
from anyfloat.models.choices import Formats
from anyfloat.models.configs import Config
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source
from anyfloat.nn.parameter import parameter
from anyfloat.runtime.devices import Device

FILE = "model.safetensors"
_Module = TypeVar("_Module", bound=nn.Module)


def converted(x: Tensor, format: Format, summed: int) -> Tensor:
    """A copy with any blocks along the summed axis. A matrix lies along that axis too, which is quickest."""
    if x.ndim == 2 and summed == 0:
        return converted(x.T, format, 1).T
    if x.dtype is format or not isinstance(format, BlockFormat):
        return x.copy() if x.dtype is format else x.astype(format)
    return af.quantize(x, format, axis=1)


class Weights:
    """Nothing is downloaded or opened until the first tensor is asked for."""

    def __init__(
        self, source: Source, config: Config, formats: Formats, compute: Format | None, device: Device
    ) -> None:
        self._source, self._config, self._formats = source, config, formats
        self.format, self.compute, self.device = formats.activations, compute, device

    @cached_property
    def _tensors(self) -> LazyTensors:
        """Those that have not been taken yet."""
        source = self._source
        path = source.file(FILE) or source.file(FILE + shards.SUFFIX)
        if path is None:
            text = f"The model has no {FILE} or shards of it, and pickles (.bin) are never read"
            raise FileNotFoundError(errno.ENOENT, text, source.name)
        if path.name != FILE and isinstance(places := read_json(path).get("weight_map"), dict):
            for name in {each for each in places.values() if shards.is_shard_name(each)}:
                source.needed(name)
        return layouts.assembled(open_tensors(path), self._config, source)

    def as_stored(self) -> dict[str, Tensor]:
        return self._tensors.take_all(self.device)

    def rename(self, function: Callable[[str], str | None]) -> None:
        """To the model's own names. None drops a tensor."""
        entries = self._tensors.entries
        self._tensors = LazyTensors({new: x for name, x in entries.items() if (new := function(name))})

    def is_tied(self, head: str, embedding: str) -> bool:
        """For a config that ties them. Some checkpoints hold the head all the same, and a few another one."""
        if (own := self._tensors.get(f"{head}.weight")) is None:
            return True
        other = self._tensors.get(f"{embedding}.weight")
        if other is None or own.shape != other.shape or not af.all(own == other):
            return False
        del self._tensors[f"{head}.weight"]
        return True

    def _take(self, name: str, shape: Sequence[int]) -> Tensor:
        self._stored_format(name, shape)
        return self._tensors.pop(name)

    def _stored_format(self, name: str, shape: Sequence[int]) -> Format:
        """It raises unless the checkpoint has such a tensor."""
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
        name = f"{names[0]}.weight"
        stored = self._stored_format(name, shape)
        format = self._formats.of_layer(names) or stored
        if format is stored and summed:  # it is read straight into the model's memory
            return self._placed(af.ascontiguousarray(self._tensors.take(name, self.device)))
        x = self._tensors.pop(name)
        if x.ndim == 2 and summed == 0:  # it must move to its device as it lies
            return parameter(self._placed(converted(x.T, format, 1)).T, requires_grad=False)
        return self._placed(converted(x, format, summed))

    def plain(self, name: str, *shape: int) -> Tensor:
        """In the format of the activations."""
        return self._placed(self._take(name, shape).astype(self.format))

    def fill(
        self, name: str, make: Callable[..., _Module], *arguments: object, **keywords: object
    ) -> _Module:
        """A layer that has no matrix."""
        module = make(*arguments, **keywords, dtype=self.format, device=self.device).requires_grad_(False)
        state = module.state_dict()
        needed = [key for key, x in state.items() if x.ndim or f"{name}.{key}" in self._tensors]
        module.load_state_dict(
            {key: self._take(f"{name}.{key}", state[key].shape) for key in needed}, strict=False
        )
        return module

    def check_all_used(self) -> None:
        if self._tensors:
            raise ModelError(
                f"models.load: {self._source.name} has {len(self._tensors)} tensors that its config gives no "
                f"place, such as {min(self._tensors)}"
            )
        self._formats.check_all_used()

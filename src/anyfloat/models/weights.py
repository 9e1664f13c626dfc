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
from anyfloat.io import safetensors, shards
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
        self._release: Callable[[], None] = lambda: None

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        """Those that have not been taken yet."""
        source = self._source
        path = source.file(FILE) or source.file(FILE + shards.SUFFIX)
        if path is None:
            text = f"The model has no {FILE} or shards of it, and pickles (.bin) are never read"
            raise FileNotFoundError(errno.ENOENT, text, source.name)
        if path.name != FILE and isinstance(places := read_json(path).get("weight_map"), dict):
            for name in {each for each in places.values() if shards.is_shard_name(each)}:
                source.needed(name)
        tensors = af.load(path)
        self._release = safetensors.releaser(tensors.values())
        return layouts.assembled(tensors, self._config, source, self._release)

    def as_stored(self) -> dict[str, Tensor]:
        return {name: x.to_device(self.device) for name, x in self._tensors.items()}

    def rename(self, function: Callable[[str], str | None]) -> None:
        """To the model's own names. None drops a tensor."""
        self._tensors = {new: x for name, x in self._tensors.items() if (new := function(name))}

    def is_tied(self, head: str, embedding: str) -> bool:
        """For a config that ties them. Some checkpoints hold the head all the same, and a few another one."""
        own, other = (self._tensors.get(f"{each}.weight") for each in (head, embedding))
        if own is not None and (other is None or own.shape != other.shape or not af.all(own == other)):
            return False
        self._tensors.pop(f"{head}.weight", None)
        return True

    def _take(self, name: str, shape: Sequence[int]) -> Tensor:
        if (x := self._tensors.pop(name, None)) is None:
            raise ModelError(
                f"models.load: {self._source.name} lacks the tensor {name}, which its config calls for"
            )
        if x.shape != tuple(shape) or (x.dtype.kind != "f" and shape):
            raise ModelError(
                f"models.load: the config of {self._source.name} calls for floats of shape {tuple(shape)} as "
                f"{name}, which is {x.dtype} of shape {x.shape}"
            )
        return x

    def _placed(self, x: Tensor) -> Tensor:
        self._release()
        return parameter(x.to_device(self.device), requires_grad=False)

    def matrix(self, names: Sequence[str], shape: Sequence[int], summed: int = 1) -> Tensor:
        x = self._take(f"{names[0]}.weight", shape)
        format = self._formats.of_layer(names) or x.dtype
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

"""The tensors that one quantized layer has in a checkpoint, and the block tensor that they make."""

from __future__ import annotations

from dataclasses import dataclass

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import BlockFormat
from anyfloat.io.lazy import Entry, LazyTensor, LazyTensors
from anyfloat.models.sources import Source

REMEDY = "use the model from before it was quantized, with dtype="


class LinearWeight(LazyTensor):
    """A weight of (out_features, in_features), even if its layer had the transpose, as GPT-2's have."""


@dataclass
class Layer:
    """A quantized layer of a checkpoint, whose parts are taken out of `tensors` as they are joined."""

    name: str
    tensors: LazyTensors
    source: Source

    def has(self, part: str) -> bool:
        return f"{self.name}.{part}" in self.tensors

    def take(self, part: str) -> Tensor | None:
        return self.tensors.pop(f"{self.name}.{part}", None)

    def split_off(self, *parts: str) -> LazyTensors:
        """Take parts that the layer must have, without reading them."""
        for part in parts:
            if not self.has(part):
                raise self.refusal(f"lacks its {part}")
        return LazyTensors({part: self.tensors.entries.pop(f"{self.name}.{part}") for part in parts})

    def refusal(self, text: str, remedy: str = REMEDY) -> ModelError:
        return ModelError(f"models.load: {self.source.name}: the layer {self.name} {text}; {remedy}")

    def misfit(self, has_several_readings: bool, **parts: Entry | None) -> ModelError:
        listed = [
            f"{name.replace('zero_', 'zero ')} of {format_and_shape(x)}"
            for name, x in parts.items()
            if x is not None
        ]
        return self.refusal(
            f"has {', '.join(listed[:-1])} and {listed[-1]}, and its tensors fit "
            f"{'several' if has_several_readings else 'none'} of the schemes in the quantization_config"
        )


def format_and_shape(x: Entry) -> str:
    return f"{x.dtype} {x.shape}"


def joined(format: BlockFormat, codes: Tensor, **others: Tensor | None) -> Tensor:
    """The block tensor of these parts, which have the names of its attributes."""
    x = af.empty(codes.shape, format, device=codes.device)
    x.codes[...] = codes
    for name, values in others.items():
        if values is not None:
            part = getattr(x, name)
            part[...] = values.reshape(part.shape)
    return x

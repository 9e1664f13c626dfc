"""A model whose matrices change format in place, which is far quicker than loading it again."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import Format, float32
from anyfloat.io.lazy import Entry
from anyfloat.models import LanguageModel
from anyfloat.models.checkpoints.loading import read_model
from anyfloat.models.checkpoints.weights import converted
from anyfloat.models.sources import Source
from anyfloat.nn.parameter import parameter
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.trials import same_seed


def loaded(
    name: str | os.PathLike[str],
    formats: Mapping[str, Format] | None,
    device: DeviceLike,
    check: Callable[[Mapping[str, Entry]], None] | None = None,
    *,
    file: Path | None = None,
    refuses_damage: bool = False,
) -> LanguageModel:
    """Load a language model with its matrices in these formats or as stored, and the rest in float32.

    `check` is shown the checkpoint's shapes before any weights are read.
    """
    with same_seed():  # a format may round stochastically
        model = read_model(
            Source(name),
            formats or {},
            None,
            device,
            check=check,
            file=file,
            refuses_damage=refuses_damage,
        )
    if not isinstance(model, LanguageModel):
        raise ModelError(
            f"sweep: {name} is no language model, so it reads no text; sweep its weights instead"
        )
    return model


def narrow_activations(model: LanguageModel, format: Format | None) -> None:
    """Give a float32 model's norms and biases a format, and so its activations, as `load` does on a GPU."""
    if format is None or model.dtype is not float32:
        return
    matrices = set(model._matrix_layers().values())
    for module in model.modules():
        for name, x in list(module._parameters.items()):
            if x is not None and not (name == "weight" and module in matrices):
                setattr(module, name, parameter(x.astype(format), requires_grad=False))


class Variant:
    """A model, with the original matrices that its layers can go back to."""

    def __init__(self, model: LanguageModel, names: Collection[str] | None = None) -> None:
        """Only the layers in `names`, by default all, may change."""
        self.model = model
        self.layers = {
            name: layer for name, layer in model._matrix_layers().items() if names is None or name in names
        }
        self.originals = {name: layer.weight for name, layer in self.layers.items()}
        self._given = set[str]()

    def matrix_in(self, name: str, format: Format) -> Tensor:
        original = self.originals[name]
        if original.dtype is format:
            return original
        with same_seed():
            return parameter(converted(original, format, self.layers[name].summed), requires_grad=False)

    def become(self, formats: Mapping[str, Format], weights: Mapping[str, Tensor] = {}) -> None:
        """Give layers these matrices, or else these formats, and the others their original matrices back."""
        for name, layer in self.layers.items():
            format = formats.get(name, self.originals[name].dtype)
            if name in weights:
                layer.weight = weights[name]
            elif layer.weight.dtype is not format or name in self._given:
                layer.weight = self.matrix_in(name, format)
        self._given = set(weights)

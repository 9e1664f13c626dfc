"""A model whose matrices change format in place, which is far quicker than loading it again."""

from __future__ import annotations

import os
from collections.abc import Mapping

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import Format, float32
from anyfloat.models import LanguageModel, load
from anyfloat.models.checkpoints.weights import converted
from anyfloat.nn.parameter import parameter
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.trials import same_seed


def loaded(
    name: str | os.PathLike[str], format: Format | None, compute: Format | None, device: DeviceLike
) -> LanguageModel:
    """Load a language model.

    With no format, the matrices stay as they are stored and all else is float32, which loses nothing.
    """
    with same_seed():  # a format may round stochastically
        model = load(name, dtype=format, compute=compute, device=device)
    if not isinstance(model, LanguageModel):
        raise ModelError(
            f"sweep: {name} is no language model, so it reads no text; sweep its weights instead"
        )
    if format is None and model.dtype is not float32:
        return loaded(name, float32, compute, device)
    for layer in model._matrix_layers().values():
        layer.compute = compute  # a saved model brings its own
    return model


class Variant:
    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.layers = model._matrix_layers()
        self.originals = {name: layer.weight for name, layer in self.layers.items()}

    def matrix_in(self, name: str, format: Format) -> Tensor:
        original = self.originals[name]
        if original.dtype is format:
            return original
        with same_seed():
            return parameter(converted(original, format, self.layers[name].summed), requires_grad=False)

    def become(self, formats: Mapping[str, Format]) -> None:
        """Give the named layers these formats, and the others their original matrices back."""
        for name, layer in self.layers.items():
            format = formats.get(name, self.originals[name].dtype)
            if layer.weight.dtype is not format:
                layer.weight = self.matrix_in(name, format)

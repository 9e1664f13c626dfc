"""What every pretrained model has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from anyfloat import nn
from anyfloat.formats import Format
from anyfloat.models.layers import MatrixLayer
from anyfloat.models.sources import Source
from anyfloat.runtime.devices import Device


class Model(nn.Module, ABC):
    """What `load` gives. Its state dict has the checkpoint's names, and `config` is the checkpoint's too."""

    config: dict[str, Any]
    _source: Source
    #: The files that go with it wherever it is saved.
    _companions: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _norm(self) -> nn.Module:
        """Any norm. Its weight has the format of the activations, also after `to`."""

    @property
    def dtype(self) -> Format:
        """The format of the activations and the logits."""
        return next(self._norm().parameters()).dtype

    @property
    def device(self) -> Device:
        return next(self._norm().parameters()).device

    @property
    def nbytes(self) -> int:
        """Of all its tensors, as they are packed."""
        return sum(each.nbytes for each in self.state_dict().values())

    @property
    def formats(self) -> dict[str, Format]:
        """Each weight matrix's, by its layer's name. `load` takes such a mapping as `dtype`."""
        return {name: layer.weight.dtype for name, layer in self._matrix_layers().items()}

    def _matrix_layers(self) -> dict[str, MatrixLayer]:
        return {name: each for name, each in self.named_modules() if isinstance(each, MatrixLayer)}

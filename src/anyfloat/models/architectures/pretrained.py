"""The base class of pretrained models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from itertools import chain
from typing import Any, ClassVar

from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.models.architectures.layers import MatrixLayer
from anyfloat.models.checkpoints.folders import Companions
from anyfloat.models.sources import Source
from anyfloat.process.locks import cached_property
from anyfloat.runtime.devices import Device

_NORMS = (nn.RMSNorm, nn.LayerNorm, nn.BatchNorm2d)
#: These layers have a weight matrix: the model's own, and those that a user may have put in their place.
_MATRICES = (MatrixLayer, nn.Linear, nn.Embedding, nn.Conv2d)


class Model(nn.Module, ABC):
    """A pretrained model, as `load` gives it.

    The names in its state dict and `config` are the checkpoint's.
    """

    config: dict[str, Any]
    _source: Source
    #: These files go with the model wherever it is saved.
    _companions: ClassVar[tuple[str, ...]]
    #: This is true if transformers would find the model's tensors under the names that they are saved with.
    _has_names_of_transformers: ClassVar[bool] = True

    @cached_property
    def _files(self) -> Companions:
        """The model's companion files. `load` sets them, but a stored pickle may have none."""
        return Companions(self._source, self._companions)

    @abstractmethod
    def _norm(self) -> nn.Module | None:
        """Any one of the model's norms. Its weight has the format of the activations, also after `to`."""

    def _like_activations(self) -> Tensor:
        """A norm's weight. If that norm has been wrapped or taken out, it is that of another."""
        norm = self._norm()
        weight = norm._parameters.get("weight") if isinstance(norm, _NORMS) else None
        if weight is not None:
            return weight
        weights = (each._parameters.get("weight") for each in self.modules() if isinstance(each, _NORMS))
        return next(each for each in chain(weights, self.parameters()) if each is not None)

    @property
    def dtype(self) -> Format:
        """The format of the activations and the logits."""
        return self._like_activations().dtype

    @property
    def device(self) -> Device:
        return self._like_activations().device

    @property
    def nbytes(self) -> int:
        """The bytes that all the model's tensors take, as they are packed."""
        return sum({id(each): each.nbytes for each in self._state().values()}.values())

    @property
    def formats(self) -> dict[str, Format]:
        """Each weight matrix's format, by its layer's name. `load` takes such a mapping as `dtype`."""
        return {name: each.weight.dtype for name, each in self.named_modules() if isinstance(each, _MATRICES)}

    def _matrix_layers(self) -> dict[str, MatrixLayer]:
        return {name: each for name, each in self.named_modules() if isinstance(each, MatrixLayer)}

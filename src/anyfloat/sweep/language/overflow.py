"""Where a model overflows: the largest magnitudes that its layers meet, in the order in which they run."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, float64
from anyfloat.models import LanguageModel
from anyfloat.models.architectures.layers import Embedding, MatrixLayer
from anyfloat.models.checkpoints.weights import converted
from anyfloat.ops.creation import asarray
from anyfloat.sweep.measures import losses

Part = Literal["weights", "input", "output", "KV cache"]


class Place(NamedTuple):
    layer: str
    part: Part

    def __str__(self) -> str:
        return f"the {self.part} of {self.layer}"


class Extremes(NamedTuple):
    """The least and the largest of some values. Both are infinite if any value is NaN."""

    least: float = 0.0
    largest: float = 0.0

    @property
    def magnitude(self) -> float:
        return max(-self.least, self.largest)

    def including(self, x: Tensor) -> Extremes:
        least = x.min().item()
        if math.isnan(least):
            return Extremes(-math.inf, math.inf)
        return Extremes(min(self.least, least), max(self.largest, x.max().item()))

    def overflow(self, format: Format) -> bool:
        """Whether they are infinite, or beyond what rounds to a format's range."""
        if self.magnitude <= min(format.max, -format.min or math.inf):
            return False
        if self.magnitude == math.inf:
            return True
        wanted = asarray([[self.least, self.largest]], float64)
        if format.is_integer:
            return bool(losses(wanted, wanted.astype(format, rounding="nearest_even")).overflow)
        return bool(losses(wanted, converted(wanted, format, 1)).overflow)


class Watch:
    """The extremes at each place of a model, and the format that values are rounded to there."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._extremes: dict[Place, Extremes] = {}
        self._formats: dict[Place, Format] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note what passes through the model's matrices inside this context."""
        hooks: list[tuple[MatrixLayer, str, Any]] = []
        for name, layer in self._model._matrix_layers().items():
            hooks.append((layer, "forward", partial(self._run, name, layer, "forward")))
            if isinstance(layer, Embedding):  # only as the output head does it have an input
                hooks.append((layer, "logits", partial(self._run, "lm_head", layer, "logits")))
            owner = "lm_head" if isinstance(layer, Embedding) else name
            hooks.append((layer, "rounded", partial(self._round, owner, layer)))
        for layer, method, hook in hooks:
            vars(layer)[method] = hook
        try:
            yield
        finally:
            for layer, method, _ in hooks:
                del vars(layer)[method]

    def caches(self, capacity: int, format: Format) -> list[nn.KVCache]:
        """The model's own KV caches, but that what goes into them is noted."""
        caches = self._model._new_caches(capacity, format)
        for name, cache in zip(self._model._decoder_layers(), caches, strict=True):
            vars(cache)["append"] = partial(self._append, Place(name, "KV cache"), format, cache.append)
        return caches

    def _note(self, place: Place, x: Tensor, format: Format) -> None:
        self._extremes[place] = self._extremes.get(place, Extremes()).including(x)
        self._formats[place] = format

    def _run(self, name: str, layer: MatrixLayer, method: str, *arguments: Any) -> Tensor:
        self._extremes.setdefault(Place(name, "weights"), Extremes())
        result: Tensor = getattr(type(layer), method)(layer, *arguments)
        self._note(Place(name, "output"), result, result.dtype)
        return result

    def _round(self, name: str, layer: MatrixLayer, x: Tensor, axis: int = -1) -> Tensor:
        if layer.static_scale:
            self._note(Place(name, "input"), layer.static_scale.codes(x), layer.static_scale.format)
        elif x.dtype is not layer.compute:  # or it has been rounded, and noted, already
            self._note(Place(name, "input"), x, layer.compute or x.dtype)
        return type(layer).rounded(layer, x, axis)

    def _append(self, place: Place, format: Format, append: Any, key: Tensor, value: Tensor) -> Any:
        self._note(place, key, format)
        self._note(place, value, format)
        return append(key, value)

    def first_overflow(self, overflowed_weights: Collection[str] = ()) -> Place | None:
        """The first place where values overflowed, given the layers whose weights did."""
        for place, extremes in self._extremes.items():
            if place.part == "weights":
                if place.layer in overflowed_weights:
                    return place
            elif extremes.overflow(self._formats[place]):
                return place
        return None

    def beyond(self, format: Format) -> dict[str, float]:
        """The layers whose input or output a format could not hold, each with its largest magnitude."""
        layers: dict[str, float] = {}
        for place, extremes in self._extremes.items():
            if extremes.overflow(format):
                layers[place.layer] = max(layers.get(place.layer, 0.0), extremes.magnitude)
        return layers

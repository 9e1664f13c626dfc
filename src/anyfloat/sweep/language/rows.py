"""The rows of a model's sweep: what is measured of each copy."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from anyfloat import memory
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import arithmetic_format, float32
from anyfloat.models import LanguageModel
from anyfloat.models.checkpoints.serving import serving_of
from anyfloat.process.locks import cached_property
from anyfloat.quantization.calibration import Calibrator
from anyfloat.runtime.devices import CPU
from anyfloat.sweep.entries import STORED, Entry, name_of
from anyfloat.sweep.language.checkpoint import Checkpoint
from anyfloat.sweep.language.overflow import Extremes, Watch
from anyfloat.sweep.language.report import ModelRow
from anyfloat.sweep.language.request import Request
from anyfloat.sweep.language.scoring import Reference, Score, decode_seconds, hidden_states
from anyfloat.sweep.language.texts import Window
from anyfloat.sweep.language.variants import loaded
from anyfloat.sweep.measures import losses
from anyfloat.sweep.trials import reason


class WatchedReference(Reference):
    """A reference that knows how large its activations are."""

    def __init__(self, name: str, model: LanguageModel, windows: Sequence[Window]) -> None:
        self.watch = Watch(model)
        with self.watch.watching():
            super().__init__(model, windows)
            is_finite = self.own_score.kl == 0
        if not is_finite:
            place = self.watch.first_overflow()
            raise ModelError(
                f"sweep: {name} gives infinite or NaN logits even in float32, from {place} on, so there is "
                "nothing to compare with; check its weights"
            )


class Rows:
    """Measures copies of a checkpoint, and other files of its model, against a reference."""

    def __init__(self, checkpoint: Checkpoint, request: Request) -> None:
        self._checkpoint = checkpoint
        self._model = checkpoint.model
        self._request = request

    def reference(self, windows: Sequence[Window]) -> WatchedReference:
        return WatchedReference(self._checkpoint.name, self._model, windows)

    def row_of_file(self, path: str, reference: WatchedReference) -> ModelRow:
        """Measure another file of this model, as it is served."""
        memory.empty_cache(self._model.device)
        row = ModelRow(Path(path).name or path, None, None, is_stored=True, file=path)
        try:
            model = loaded(path, None, self._model.device)
            _check_same_model(self._model, model)
            self._checkpoint.round_activations(model, Entry(None, name=STORED), serving_of(model))
            return self.measured(row, model, reference)
        except Exception as error:
            return replace(row, failure=reason(error))

    def row(self, entry: Entry, reference: WatchedReference, calibrator: Calibrator | None) -> ModelRow:
        """Load a row's model and measure it. If that fails, the row says why."""
        for device in {CPU, self._model.device}:  # the last row's blocks would not suit this one's tensors
            memory.empty_cache(device)
        row = ModelRow(entry.label, entry.single_format, entry.compute, formats=entry.formats)
        row = replace(row, is_stored=entry.name == STORED)
        try:
            return self.measured(row, self._checkpoint.model_in(entry, calibrator), reference)
        except Exception as error:
            return replace(row, failure=reason(error))

    def score(self, model: LanguageModel, reference: Reference, watch: Watch | None = None) -> Score:
        """Score a copy, through the KV cache if that has a format."""
        format = self._request.cache_dtype
        new_caches = watch.caches if watch else model._new_caches

        def states(number: int) -> Tensor:
            window = reference.windows[number]
            capacity = len(window.opening) + len(window.tokens)
            return hidden_states(model, window, new_caches(capacity, format) if format else None)

        return reference.score(model, states)

    def measured(self, row: ModelRow, model: LanguageModel, reference: WatchedReference) -> ModelRow:
        overflow = {} if row.file else self._overflowed_weights(model)
        watch = Watch(model)
        if self._is_reference(row):
            score = reference.own_score
        else:
            with watch.watching():
                score = self.score(model, reference, watch)
        place = watch.first_overflow(overflow)
        row = replace(row, bytes=model.nbytes, overflow=sum(overflow.values()))
        row = self._with_rounding(replace(row, first_overflow=place and place.layer), model)
        if score.kl == math.inf:
            return replace(row, failure=f"overflow in {place}: the logits are infinite or NaN")
        if place and place.part != "weights":
            row = replace(row, notes=(*row.notes, f"values are clamped, first in {place}"))
        seconds = decode_seconds(model, reference.windows[0], self._request.cache_dtype)
        return _with_whole_model(replace(row, **score._asdict(), seconds=seconds), reference.watch)

    def _is_reference(self, row: ModelRow) -> bool:
        """Whether a row only widens the stored matrices to float32, which changes no value."""
        is_exact = all(arithmetic_format(each) is float32 for each in self._model.formats.values())
        rounds = row.compute or self._request.cache_dtype or self._checkpoint.activations
        return is_exact and row.format is float32 and not rounds

    @cached_property
    def _extremes(self) -> dict[str, Extremes]:
        return {
            name: Extremes().including(each.weight) for name, each in self._model._matrix_layers().items()
        }

    def _overflowed_weights(self, model: LanguageModel) -> dict[str, int]:
        """Count them in each layer that has any. A format with no infinity clamps without a sign of it."""
        originals = self._model._matrix_layers()
        counts = {
            name: losses(originals[name].weight, each.weight).overflow
            for name, each in model._matrix_layers().items()
            if self._extremes[name].overflow(each.weight.dtype)
        }
        return {name: count for name, count in counts.items() if count}

    def _with_rounding(self, row: ModelRow, model: LanguageModel) -> ModelRow:
        """Add what the row's name does not say of its activations."""
        layers = model._matrix_layers().values()
        notes = []
        if row.is_stored and not row.compute:
            counts = Counter(each.compute for each in layers if each.compute).most_common()
            inputs = " and ".join(f"{name_of(format)} for {count}" for format, count in counts)
            activations = (
                f"inputs in {inputs} of its {len(layers)} matrices" if counts else "no rounded input"
            )
            subject = "this file" if row.file else "the checkpoint"
            notes.append(f"{subject} as it is served, with {activations}")
            row = replace(row, compute=counts[0][0] if counts else None)
        scaled: dict[str, Collection[object]] = {
            "input": [each for each in layers if each.static_scale],
            "KV cache": list(filter(None, model._cache_scales())),
        }
        if uses := [f"the {part} of {_layers_text(each)}" for part, each in scaled.items() if each]:
            notes.append(f"the checkpoint's own scales are used for {' and '.join(uses)}")
        if model.dtype not in (float32, self._checkpoint.activations):
            notes.append(f"the activations are {model.dtype}, since its weights need that arithmetic")
        return replace(row, uses_scales=bool(uses), notes=tuple(notes))


def _check_same_model(reference: LanguageModel, other: LanguageModel) -> None:
    """A head may be tied in only one of them."""
    theirs = other._matrix_layers()
    if len(reference._blocks()) != len(other._blocks()) or any(
        name != "lm_head" and (name not in theirs or theirs[name].weight.shape != layer.weight.shape)
        for name, layer in reference._matrix_layers().items()
    ):
        raise ModelError(
            f"it is another model: its layers or their shapes are not those of {reference._source.name}"
        )


def _layers_text(layers: Collection[object]) -> str:
    return "1 layer" if len(layers) == 1 else f"{len(layers)} layers"


def _with_whole_model(row: ModelRow, reference: Watch) -> ModelRow:
    """`models.load` gives a plain format of 16 bits or more to the activations too, which a row does not."""
    if not (row.format and row.format.is_float) or row.format.bits < 16:
        return row
    if not (layers := reference.beyond(row.format)):
        return row
    first = next(iter(layers))
    note = (
        f"as a whole model it would overflow in {first}, where activations reach {layers[first]:.3g} "
        f"({_layers_text(layers)} in all)"
    )
    return replace(row, first_overflow=row.first_overflow or first, notes=(*row.notes, note))

"""The rows of a model's sweep: each one's model, and what is measured of it."""

from __future__ import annotations

import copy
import math
import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from anyfloat import memory
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FormatError, ModelError
from anyfloat.formats import Format, arithmetic_format, float32
from anyfloat.models import LanguageModel
from anyfloat.models.checkpoints.choices import Formats, real_format
from anyfloat.models.checkpoints.serving import serving_of
from anyfloat.nn.parameter import parameter
from anyfloat.process.locks import cached_property
from anyfloat.runtime.devices import CPU, DeviceLike
from anyfloat.sweep.entries import STORED, Entry, name_of
from anyfloat.sweep.language.footprint import check_sweep_fits
from anyfloat.sweep.language.overflow import Extremes, Watch
from anyfloat.sweep.language.report import ModelRow
from anyfloat.sweep.language.request import Request
from anyfloat.sweep.language.scoring import Reference, Score, decode_seconds, hidden_states
from anyfloat.sweep.language.texts import Window
from anyfloat.sweep.language.variants import Variant, loaded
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


class Checkpoint:
    """A model as it is stored, and the treatment that every copy of it gets in one sweep."""

    def __init__(self, name: str | os.PathLike[str], request: Request, device: DeviceLike) -> None:
        self.name = os.fspath(name)
        self._request = request
        self._device = device
        # Kernels widen the matrices as they read them, so this is the float32 model in less memory.
        self.model = loaded(name, None, None, device, partial(check_sweep_fits, self.name, request, device))
        self.serving = serving_of(self.model)
        kept = self.model._head_layers() if request.keep_head else []
        #: These are the layers that a row's formats reach.
        self.reached = [name for name in self.model._matrix_layers() if name not in kept]

    @property
    def is_quantised(self) -> bool:
        formats = self.model.formats.values()
        is_narrow = any(each.bits < 16 or each.is_block for each in formats)
        return is_narrow or bool(self.serving.compute)

    def reference(self, windows: Sequence[Window]) -> WatchedReference:
        return WatchedReference(self.name, self.model, windows)

    def variant(self) -> Variant:
        """A copy on the same memory, in which the matrices that are reached can change their formats."""
        for device in {CPU, self.model.device}:
            memory.empty_cache(device)
        aliases = {id(x): parameter(x, requires_grad=False) for x in self.model.parameters()}
        return Variant(copy.deepcopy(self.model, aliases), self.reached)

    def _formats(self, entry: Entry) -> dict[str, Format]:
        """The format of each matrix that an entry changes."""
        if entry.format is not None and entry.format.kind in "iu":
            raise FormatError(
                f"{entry.format} has no scales, and weights need some; use q8_0 or q4_0, or a recipe such as "
                "w8a8 or w4a16"
            )
        patterns = Formats(entry.formats)
        head = self.model._head_layers()
        tied = [] if "lm_head" in head else head
        chosen = {
            name: patterns.of_layer([name, "lm_head"] if name in tied else [name]) for name in self.reached
        }
        try:
            patterns.check_all_used()
        except ArgumentError as error:
            hint = ". The embedding and the head are kept as they are" if self._request.keep_head else ""
            raise ArgumentError(f"{str(error).removeprefix('models.load: ')}{hint}") from None
        return {name: format for name, format in chosen.items() if format is not None}

    def round_activations(self, model: LanguageModel, entry: Entry) -> None:
        """Give a copy an entry's compute format, and the checkpoint's scales where they match."""
        compute = self.serving.compute if entry.name == STORED else {}
        if entry.compute:
            compute = dict.fromkeys(self.reached, real_format("compute", entry.compute))
        elif entry.name == STORED and self.serving.refusal:
            raise ModelError(f"its activations cannot be rounded as it says: {self.serving.refusal}")
        layers = model._matrix_layers()
        for name in self.reached:
            layers[name].compute = compute.get(name)
        self.serving.use_input_scales(model)
        if self._request.cache_dtype is self.serving.scaled_cache:
            self.serving.use_cache_scales(model)

    def row(self, entry: Entry, reference: WatchedReference) -> ModelRow:
        """Load a row's model and measure it. If that fails, the row says why."""
        for device in {CPU, self.model.device}:  # the last row's blocks would not suit this one's tensors
            memory.empty_cache(device)
        row = ModelRow(entry.label, entry.single_format, entry.compute, formats=entry.formats)
        row = replace(row, is_stored=entry.name == STORED)
        try:
            model = loaded(self.name, self._formats(entry), None, self._device)
            self.round_activations(model, entry)
            return self.measured(row, model, reference)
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
        overflow = self._overflowed_weights(model)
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
        is_exact = all(arithmetic_format(each) is float32 for each in self.model.formats.values())
        return is_exact and row.format is float32 and not row.compute and not self._request.cache_dtype

    @cached_property
    def _extremes(self) -> dict[str, Extremes]:
        return {name: Extremes().including(each.weight) for name, each in self.model._matrix_layers().items()}

    def _overflowed_weights(self, model: LanguageModel) -> dict[str, int]:
        """Count them in each layer that has any. A format with no infinity clamps without a sign of it."""
        originals = self.model._matrix_layers()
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
            notes.append(f"the checkpoint as it is served, with {activations}")
            row = replace(row, compute=counts[0][0] if counts else None)
        scaled: dict[str, Collection[object]] = {
            "input": [each for each in layers if each.static_scale],
            "KV cache": list(filter(None, model._cache_scales())),
        }
        if uses := [f"the {part} of {_layers_text(each)}" for part, each in scaled.items() if each]:
            notes.append(f"the checkpoint's own scales are used for {' and '.join(uses)}")
        if model.dtype is not float32:
            notes.append(f"the activations are {model.dtype}, since its weights need that arithmetic")
        return replace(row, uses_scales=bool(uses), notes=tuple(notes))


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

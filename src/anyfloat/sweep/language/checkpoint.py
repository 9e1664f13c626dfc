"""A model as it is stored, and its copies in other formats."""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from anyfloat import memory
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FormatError, ModelError
from anyfloat.formats import Format, arithmetic_format
from anyfloat.models import LanguageModel
from anyfloat.models.checkpoints.choices import Formats, is_narrow, real_format
from anyfloat.models.checkpoints.serving import Serving, serving_of
from anyfloat.models.checkpoints.weights import converted
from anyfloat.models.export.targets import TARGETS
from anyfloat.nn.parameter import parameter
from anyfloat.quantization.calibration import Calibrator, gains_from_calibration
from anyfloat.quantization.grids import fitted
from anyfloat.runtime.devices import CPU, DeviceLike
from anyfloat.sweep.entries import STORED, Entry
from anyfloat.sweep.language.calibration import calibrated
from anyfloat.sweep.language.footprint import check_sweep_fits
from anyfloat.sweep.language.request import Request
from anyfloat.sweep.language.variants import Variant, loaded, narrow_activations


class Checkpoint:
    """A model as it is stored, and the treatment that every copy of it gets in one sweep."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        request: Request,
        device: DeviceLike,
        file: Path | None = None,
        *,
        keeps_half: bool = False,
    ) -> None:
        """`file` has the tensors, if they are not in the model's usual one.

        With `keeps_half`, copies on a GPU have the checkpoint's 16-bit activations.
        """
        self._file = file
        self.name = os.fspath(name)
        self._request = request
        self._device = device
        # Kernels widen the matrices as they read them, so this is the float32 model in less memory.
        self.model = loaded(
            name, None, device, partial(check_sweep_fits, self.name, request, device), file=file
        )
        #: The format of the activations in every row, if that is not float32.
        self.activations = self.model._half if keeps_half else None
        self.serving = serving_of(self.model)
        self.target = TARGETS[request.to](self.model) if request.to else None
        stored = self.model.formats
        head = self.model._head_layers() if request.keep_head else []
        #: These layers have one format in every row.
        self.kept = {name: stored[name] for name in head} | (self.target.kept if self.target else {})
        #: These are the layers that a row's formats reach.
        self.reached = [name for name in self.model._matrix_layers() if name not in self.kept]

    @property
    def is_quantized(self) -> bool:
        return any(map(is_narrow, self.model.formats.values())) or bool(self.serving.compute)

    @property
    def vector_bytes(self) -> int:
        """What all but the matrices take in a row."""
        model = self.model
        if self.activations:
            model = self.variant().model
            narrow_activations(model, self.activations)
        return model.nbytes - sum(each.weight.nbytes for each in model._matrix_layers().values())

    def variant(self, names: Collection[str] | None = None) -> Variant:
        """A copy on the same memory, in which some matrices, by default all, can change their formats."""
        for device in {CPU, self.model.device}:
            memory.empty_cache(device)
        aliases = {id(x): parameter(x, requires_grad=False) for x in self.model.parameters()}
        return Variant(copy.deepcopy(self.model, aliases), names)

    def formats_of(self, entry: Entry) -> dict[str, Format]:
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
            hint = f". {self._request.to} cannot quantize {', '.join(self.kept)}" if self.kept else ""
            if self._request.keep_head:
                hint = ". The embedding and the head are kept as they are"
            raise ArgumentError(f"{str(error).removeprefix('models.load: ')}{hint}") from None
        return {name: format for name, format in chosen.items() if format is not None}

    def check_held(self, formats: Mapping[str, Format], compute: Format | None) -> None:
        for name, format in formats.items():
            inputs = compute if name in self.reached else None
            if self.target and (cause := self.target.refusal(name, format, inputs)):
                row = Entry(format, inputs).label
                raise ModelError(f"sweep: {self.target.name} cannot hold {name} in {row}: {cause}")

    def tensor_scales(self, formats: Mapping[str, Format]) -> dict[str, Tensor]:
        """The tensor scales that the target needs several layers to share. Each is the largest of theirs."""
        layers = self.model._matrix_layers()
        shared: dict[str, Tensor] = {}
        for names in self.target.fused if self.target else ():
            if all(name in formats and "tensor_scale" in formats[name].parts for name in names):
                scales = [converted(layers[name].weight, formats[name], 1).tensor_scale for name in names]
                shared |= dict.fromkeys(
                    names, max((each.copy() for each in scales if each is not None), key=float)
                )
        return shared

    def model_in(
        self, entry: Entry, calibrator: Calibrator | None, *, refuses_damage: bool = False
    ) -> LanguageModel:
        """A copy in an entry's formats, which the target can hold."""
        stored = self.model.formats
        formats = {name: each for name, each in self.kept.items() if each is not stored[name]}
        formats |= self.formats_of(entry)
        self.check_held(stored | formats, entry.compute)
        model = loaded(self.name, formats, self._device, file=self._file, refuses_damage=refuses_damage)
        self.round_activations(model, entry)
        weights = self.weights_in(model, formats, calibrator)
        for name, layer in model._matrix_layers().items():
            layer.weight = weights.get(name, layer.weight)
        return model

    def weights_in(
        self, model: LanguageModel, formats: Mapping[str, Format], calibrator: Calibrator | None
    ) -> dict[str, Tensor]:
        """Give the matrices of a copy that are calibrated or share a scale, and so are not just cast."""
        layers = self.model._matrix_layers()
        scales = self.tensor_scales(formats)
        if calibrator:
            stored = self.model.formats
            gaining = {
                name: each for name, each in formats.items() if gains_from_calibration(stored[name], each)
            }
            return calibrated(calibrator, model, gaining, scales)
        weights = {}
        for name, scale in scales.items():
            format = formats[name].as_block
            wide = layers[name].weight.astype(arithmetic_format(model.dtype))
            matrix = fitted(wide, format, format.scale_rule, scale)
            weights[name] = parameter(matrix, requires_grad=False)
        return weights

    def round_activations(self, model: LanguageModel, entry: Entry, serving: Serving | None = None) -> None:
        """Give a copy the rows' activations, an entry's compute format, and any scales that match."""
        narrow_activations(model, self.activations)
        reached = list(model._matrix_layers()) if serving else self.reached
        serving = serving or self.serving
        compute = serving.compute if entry.name == STORED else {}
        if entry.compute:
            compute = dict.fromkeys(self.reached, real_format("compute", entry.compute, "sweep"))
        elif entry.name == STORED and serving.refusal:
            raise ModelError(f"its activations cannot be rounded as it says: {serving.refusal}")
        layers = model._matrix_layers()
        for name in reached:
            layers[name].compute = compute.get(name)
        serving.use_input_scales(model)
        if self._request.cache_dtype is serving.scaled_cache:
            serving.use_cache_scales(model)

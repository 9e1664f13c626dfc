"""The model that `anyfloat convert` writes: in given formats, or in those that a search finds."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from anyfloat.errors import ArgumentError, ModelError
from anyfloat.formats import Format
from anyfloat.models import LanguageModel, Model
from anyfloat.models.checkpoints.choices import real_format
from anyfloat.models.checkpoints.loading import architecture_of, read_model
from anyfloat.models.export.folder import FolderTarget
from anyfloat.models.export.target import Target
from anyfloat.models.reading import TextFile, read_json
from anyfloat.models.sources import Source
from anyfloat.quantization.calibration import gains_from_calibration
from anyfloat.sweep.entries import RECIPES, Entry, name_of, read_format
from anyfloat.sweep.language.checkpoint import Checkpoint
from anyfloat.sweep.language.report import kl_text, mix_members
from anyfloat.sweep.language.request import checked_calibration, checked_request
from anyfloat.sweep.language.running import Sweep
from anyfloat.sweep.language.texts import predictions
from anyfloat.sweep.tables import bytes_text
from anyfloat.sweep.trials import Progress, errors_named


class Conversion:
    """One model's conversion. The options are checked when it is made."""

    @errors_named("convert")
    def __init__(
        self,
        name: str,
        file: Path | None,
        target: type[Target],
        dtype: str | dict[str, str] | None,
        options: Namespace,
    ) -> None:
        self._name = name
        self._file = file
        self._target = target
        self._dtype = dtype
        recipe = RECIPES.get(dtype.lower()) if isinstance(dtype, str) else None
        self._compute = options.compute or (recipe[1] if recipe else None)
        searches = options.max_size is not None or options.max_kl is not None
        if options.formats is not None and not searches:
            raise ArgumentError(
                "convert: --formats is for --max-size or --max-kl; for one format give --dtype"
            )
        is_repackaged = target is not FolderTarget or name.lower().endswith(".gguf")
        if dtype is None and not searches and (options.calibrate or not is_repackaged):
            raise ArgumentError("convert: give --dtype, as in --dtype q4_0, or --max-size or --max-kl")
        text = None if options.text is None else TextFile(Path(options.text).expanduser())
        calibration = checked_calibration(
            options.calibrate or None, text, options.text, options.tokens, searches=searches
        )
        self._request = checked_request(
            text,
            options.formats,
            self._compute,
            None,
            False,
            options.max_kl,
            options.text,
            max_bytes=options.max_size,
            calibration=calibration,
            to=target.name,
        )
        if not searches:
            self._request = self._request._replace(entries=[])

    @errors_named("convert")
    def run(self, progress: Progress) -> tuple[Model, list[str]]:
        """Give the model, and what there is to say of it."""
        progress(0, 1, "loading")
        if self._target is FolderTarget and not self._request.calibration:
            return self._cast(), []
        self._check_is_language_model()
        checkpoint = Checkpoint(self._name, self._request, None, self._file)
        entry = self._entry(checkpoint)
        formats = checkpoint.formats_of(entry)
        checkpoint.check_held(formats, entry.compute)
        stored = checkpoint.model.formats
        if self._request.limits:
            self._check_candidates(checkpoint)
            return self._searched(Sweep(checkpoint, self._request, progress), formats, stored)
        if not self._request.calibration:
            return checkpoint.model_in(entry, None, refuses_damage=True), []
        if not any(gains_from_calibration(stored[name], each) for name, each in formats.items()):
            model = (
                self._cast()
                if self._target is FolderTarget
                else checkpoint.model_in(entry, None, refuses_damage=True)
            )
            return model, ["Nothing was calibrated, since no matrix gets a new format of under 16 bits."]
        sweep = Sweep(checkpoint, self._request, progress)
        reference = sweep.reference()
        calibrated = checkpoint.model_in(entry, sweep.calibrator, refuses_damage=True)
        progress(0, 1, "measuring")
        kl = kl_text(reference.score(calibrated).kl)
        return calibrated, [
            f"It is calibrated on {sweep.calibration}.",
            f"Its KL from float32 is {kl} on {predictions(reference.windows):,} unused tokens of "
            f"{self._request.text_name}.",
        ]

    def _cast(self) -> Model:
        dtype = self._dtype
        if isinstance(dtype, str) and dtype.lower() in RECIPES:
            dtype = RECIPES[dtype.lower()][0]
        return read_model(Source(self._name), dtype, self._compute, file=self._file, refuses_damage=True)

    def _check_is_language_model(self) -> None:
        name, known = architecture_of(read_json(Source(self._name).needed("config.json")))
        if known and not issubclass(known, LanguageModel):
            job = "calibrated on text" if self._request.calibration else f"written to {self._target.name}"
            raise ModelError(f"convert: only a language model can be {job}, and {self._name} is a {name}")

    def _entry(self, checkpoint: Checkpoint) -> Entry:
        def format_of(name: str) -> Format:
            own = checkpoint.target.format_named(name.lower()) if checkpoint.target else None
            return own or real_format("dtype", read_format(RECIPES.get(name.lower(), (name,))[0]), "convert")

        given = {"*": self._dtype} if isinstance(self._dtype, str) else self._dtype or {}
        formats = {pattern: format_of(name) for pattern, name in given.items()}
        return Entry(formats.pop("*", None), self._request.compute, tuple(formats.items()))

    def _check_candidates(self, checkpoint: Checkpoint) -> None:
        target = checkpoint.target
        if target is None or self._request.has_usual_entries:
            return
        for format, compute, *_ in self._request.entries:
            causes = [format and target.refusal(name, format, compute) for name in checkpoint.reached]
            if format and all(causes):
                raise ModelError(f"convert: {target.name} holds no layer in {name_of(format)}: {causes[-1]}")

    def _searched(
        self, sweep: Sweep, pinned: dict[str, Format], stored: dict[str, Format]
    ) -> tuple[Model, list[str]]:
        mix = sweep.mix(sweep.choices(pinned=pinned))
        measured = f"{kl_text(mix.error)} on a part of {self._request.text_name} that nothing had used"
        if not mix.verified:
            raise ModelError(
                f"convert: the best mix that was found takes up to {bytes_text(mix.bytes)}, and its KL is "
                f"{measured}. Nothing was written; allow more, or name other --formats"
            )
        calibration = f"It is calibrated on {sweep.calibration}."
        if not any(gains_from_calibration(stored[name], each) for name, each in mix.formats.items()):
            calibration = "No narrower format was within the limit, or needed for it."
        return mix.model, [
            *mix_members(mix.model),
            calibration,
            f"Verified: its KL from float32 is {measured}.",
        ]

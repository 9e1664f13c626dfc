"""What a model's sweep found, as data and as tables."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyfloat.formats import Format
from anyfloat.models import LanguageModel
from anyfloat.models.checkpoints.choices import is_narrow
from anyfloat.sweep.entries import STORED, name_of
from anyfloat.sweep.layers import Layer, layer_tables
from anyfloat.sweep.mixes import members, mix_to_dict, verdict
from anyfloat.sweep.report import Record, described
from anyfloat.sweep.search import Check, Mix
from anyfloat.sweep.tables import WIDTH, bytes_text, count_text, finite, table
from anyfloat.transforms.pytree import map_leaves


@dataclass(frozen=True)
class ModelRow(Record):
    """How a model did in one format.

    - `label`: the name in the table. `format` is None for a mix, and for the checkpoint as it `is_stored`
    - `formats`: the formats of its weights by pattern, as `models.load` takes them
    - `kl`: the mean divergence of its predictions from float32's, in nats. `error` is the same
    - `kl_error`: the standard error of `kl`, by batch means
    - `top1`: the share of predictions whose likeliest token is float32's
    - `bytes`: the size of all its tensors
    - `seconds`: the time to generate one token
    - `overflow`: the weights that lie beyond the range of their format
    - `first_overflow`: the first layer that overflows, or that would if the activations had its format too
    - `uses_scales`: whether activations or the KV cache are rounded under the checkpoint's own scales
    - `notes`: what the table says of it below
    - `escapes`: the source lines where values left the format, of which a language model has none
    - `file`: the path of another file of the model, if the row is that
    - `failure`: why it has no measurements, which are then NaN
    """

    label: str
    format: Format | None
    compute: Format | None
    perplexity: float = math.nan
    kl: float = math.nan
    top1: float = math.nan
    bytes: int = 0
    seconds: float = math.nan
    overflow: int = 0
    failure: str | None = None
    kl_error: float = math.nan
    first_overflow: str | None = None
    formats: Mapping[str, Format] = field(default_factory=dict, hash=False)
    is_stored: bool = False
    uses_scales: bool = False
    notes: tuple[str, ...] = ()
    escapes: tuple[str, ...] = ()
    file: str | None = None

    @property
    def error(self) -> float:
        return self.kl

    @property
    def tokens_per_second(self) -> float:
        return 1 / self.seconds


@dataclass(frozen=True, repr=False)
class ModelReport(Record):
    """A row for each format, measured on `tokens` of the text's `text_tokens`. It prints as tables."""

    model: str
    device: str
    text: str
    tokens: int
    #: This is None for a long text, which is not read to its end.
    text_tokens: int | None
    window: int
    reference_perplexity: float
    rows: list[ModelRow]
    layers: list[Layer] = field(default_factory=list)
    layer_tokens: int = 0
    mix: Mix | None = None
    #: If this is true, the embedding and the output head are as they are stored, with unrounded inputs.
    keep_head: bool = False
    cache_dtype: Format | None = None
    #: The checkpoint has scales for a KV cache in this format.
    scaled_cache: Format | None = None
    #: What the mix is calibrated on, or with no search the rows. None if all is rounded to nearest.
    calibration: str | None = None
    #: The kind of file that rows and the mix must fit, and the layers that have one format in all of them.
    target: str | None = None
    kept: tuple[str, ...] = ()
    #: The format of every row's activations, if that is not the reference's float32.
    activations: Format | None = None

    @property
    def reference_row(self) -> ModelRow | None:
        """The row that is the reference itself. With a format for the KV cache or activations, no row is."""
        rows = (row for row in self.rows if row.label == "float32" and not row.failure)
        return None if self.cache_dtype or self.activations else next(rows, None)

    @property
    def treatment(self) -> str:
        """What the rows' formats apply to."""
        return "weights and activations" if any(row.compute for row in self.rows) else "weights"

    @property
    def title(self) -> str:
        whole = "" if self.text_tokens is None else f" of the {self.text_tokens:,}"
        cache = f", KV cache in {name_of(self.cache_dtype)}" if self.cache_dtype else ""
        otherwise = "otherwise " if any(row.compute for row in self.rows) else ""
        activations = f", {otherwise}{name_of(self.activations)} activations" if self.activations else ""
        rounding = ""
        if self.calibration:
            rounding = ", rounded to nearest but for the mix" if self.mix else ", calibrated"
        subject = f"{self.model} on {self.device}, {described(self.treatment)}{rounding}{activations}{cache}"
        return f"{subject}: {self.tokens:,}{whole} tokens of {self.text}"

    def to_dict(self) -> dict[str, Any]:
        """The report as data for strict JSON, in which an infinity or a NaN is None."""
        rows = [
            vars(row)
            | {"format": row.format or (STORED if row.is_stored else "mix")}
            | {"error": row.error, "tokens_per_second": row.tokens_per_second}
            | {"calibrated": self._is_calibrated(row)}
            | {"notes": list(row.notes), "escapes": list(row.escapes)}
            for row in self.rows
        ]
        mix = self.mix and {
            **mix_to_dict(self.mix),
            "max_kl": self.mix.max_error,
            **_as_kl(self.mix.checks[-1]),
            "checks": [_as_kl(each) for each in self.mix.checks],
            "formats": self.mix.model.formats,
            "compute": {name: each.compute for name, each in self.mix.model._matrix_layers().items()},
        }
        layers = [each.to_dict() | {"kl": each.kl} for each in self.layers]
        parts = {"rows": rows, "layers": layers, "mix": mix}
        heading = {"title": self.title, "treatment": self.treatment}
        data: dict[str, Any] = map_leaves(_plain, heading | vars(self) | parts | {"kept": list(self.kept)})
        return data

    def _is_calibrated(self, row: ModelRow) -> bool:
        """With a search only the mix is. Plain formats of 16 bits or more are only cast."""
        if not self.calibration or row.is_stored or (self.mix and row is not self.rows[-1]):
            return False
        return any(map(is_narrow, row.formats.values()))

    def __repr__(self) -> str:
        is_apart = bool(self.mix and self.calibration)
        parts = [
            textwrap.wrap(self.title, WIDTH),
            _rows(self.rows[:-1] if is_apart else self.rows),
            self._notes(),
        ]
        heading = f"With one matrix at a time in {{}}, measured on {self.layer_tokens:,} tokens:"
        parts += layer_tables(self.layers, heading, "KL", kl_text)
        if is_apart:
            parts += [textwrap.wrap(f"Calibrated on {self.calibration}:", WIDTH), _rows(self.rows[-1:])]
        if self.mix:
            parts += [
                mix_members(self.mix.model),
                verdict(self.mix, "KL", kl_text, f"{self.tokens:,} tokens"),
            ]
        return "\n\n".join("\n".join(lines) for lines in parts)

    def _notes(self) -> list[str]:
        notes = [
            "KL: the mean divergence from float32's predictions, in nats",
            "+/-: its standard error, from the means of batches of neighbouring tokens",
            "top-1: how often the likeliest token is float32's",
        ]
        if self.reference_row is None:
            notes.append(f"float32 has a perplexity of {_perplexity_text(self.reference_perplexity)}")
        notes += self._treatment_notes()
        for row in self.rows:
            if row.overflow:
                first = f" (first overflow: {row.first_overflow})" if row.first_overflow else ""
                notes.append(f"{row.label}: overflow in {count_text(row.overflow)} of the weights{first}")
        shared: dict[str, list[str]] = {}
        for row in self.rows:
            for note in row.notes:
                shared.setdefault(note, []).append(row.label)
        notes += [f"{', '.join(labels)}: {note}" for note, labels in shared.items()]
        wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        return [line for note in notes for line in wrapper.wrap(note)]

    def _treatment_notes(self) -> list[str]:
        rows = [row for row in self.rows if not row.file]
        notes = []
        if len(rows) < len(self.rows):
            notes.append(
                "The row of a file has that file's own weights and activations, whatever the options"
            )
        if not rows:
            return notes + self._cache_notes()
        rounds = any(row.compute for row in rows)
        has_stored = any(row.is_stored and row.compute for row in rows)
        activations = name_of(self.activations) if self.activations else "float32"
        if rounds:
            exception = f", but for {STORED}" if has_stored else ""
            notes.append("a@b: weights in a, times activations rounded to b (compute=b)")
            notes.append(f"A row with no @ has {activations} activations{exception}")
        else:
            notes.append(f"Activations are {activations}")
        if self.activations:
            wide = "reference and the ranking have" if self.layers else "reference has"
            notes.append(f"That is how a quantized model runs on this device. The {wide} float32 activations")
        if self.calibration and not self.mix:
            notes.append(f"Weights are calibrated on {self.calibration}")
        if self.target and self.mix:
            notes.append(f"The search counts the size of all that is written to {self.target}")
        if self.keep_head:
            notes.append("The embedding and the output head are left out: as stored, with unrounded inputs")
        elif self.kept:
            notes.append(
                f"These are left out, since {self.target} cannot quantize them: {', '.join(self.kept)}"
            )
        else:
            inputs = ", the head's input too" if rounds else ""
            notes.append(
                f"The embedding and the output head are included{inputs}; --keep-head leaves them out"
            )
        if any(not (row.is_stored or "*" in row.formats) and "=" in row.label for row in self.rows):
            notes.append("A matrix that no pattern of a mix matches stays as it is stored")
        return notes + self._cache_notes()

    def _cache_notes(self) -> list[str]:
        notes = []
        if self.cache_dtype:
            notes.append(f"Every row has its KV cache in {name_of(self.cache_dtype)}; the reference has none")
        if self.scaled_cache and self.scaled_cache is not self.cache_dtype:
            notes.append(
                f"The checkpoint has scales for a KV cache; --kv-cache {self.scaled_cache} uses them"
            )
        return notes


def _plain(value: Any) -> Any:
    if isinstance(value, Format):
        return value.name
    return finite(value) if isinstance(value, float) else value


def kl_text(kl: float) -> str:
    if kl == math.inf:
        return "overflow"
    if not kl:
        return "0"
    return f"{kl:.5f}" if 5e-5 <= kl < 1000 else f"{kl:.1e}"


def _perplexity_text(perplexity: float) -> str:
    return f"{perplexity:.2f}" if perplexity < 1e6 else f"{perplexity:.2e}"


def _rows(rows: Sequence[ModelRow]) -> list[str]:
    columns = {
        "perplexity": [_perplexity_text(row.perplexity) for row in rows],
        "KL": [kl_text(row.kl) for row in rows],
        "+/-": [kl_text(row.kl_error) for row in rows],
        "top-1": [f"{row.top1:.1%}" for row in rows],
        "size": [bytes_text(row.bytes) for row in rows],
        "tokens/s": [f"{row.tokens_per_second:.1f}" for row in rows],
    }
    return table("format", [row.label for row in rows], columns, [row.failure for row in rows])


def mix_members(model: LanguageModel) -> list[str]:
    sizes = {name: each.weight.nbytes for name, each in model._matrix_layers().items()}
    return members({name: each.weight.dtype for name, each in model._matrix_layers().items()}, sizes)


def _as_kl(check: Check) -> dict[str, float]:
    return {"bytes": check.bytes, "search_kl": check.search_error, "kl": check.error}

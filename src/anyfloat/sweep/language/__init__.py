"""A language model in each format. `anyfloat.models` is imported only when one is swept."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from anyfloat.formats import FormatLike
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.entries import Entries

if TYPE_CHECKING:
    from anyfloat.sweep.language.report import ModelReport


def sweep_model(
    name_or_folder: str | os.PathLike[str],
    text: str | None = None,
    *,
    formats: Entries = None,
    compute: FormatLike | None = None,
    keep_head: bool = False,
    cache_dtype: FormatLike | None = None,
    tokens: int | None = None,
    layers: bool = False,
    max_kl: float | None = None,
    max_bytes: int | str | None = None,
    calibrate: bool | None = None,
    calibration_text: str | None = None,
    calibration_tokens: int | None = None,
    to: str | None = None,
    device: DeviceLike = None,
) -> ModelReport:
    """Run a language model in each format, and compare its predictions of a text with those in float32.

    This is `anyfloat sweep MODEL`, with the text itself in place of a file. The report prints as a table. Its
    `rows` have `format`, `compute`, `perplexity`, `kl`, `top1`, `bytes` and `tokens_per_second`. With
    `layers`, its `layers` rank the matrices. With `max_kl`, its `mix.model` is the smallest model found,
    and with `max_bytes` the most faithful one of that size.

    A row puts the weight matrices in its format, and leaves all else in float32. Among `formats`, a mapping
    of patterns to formats is a mix, `"w8a8"` and its like are recipes, and `"stored"` is the checkpoint as it
    is served. `keep_head` leaves the embedding and the output head out. `cache_dtype` is the format of every
    row's KV cache. The path of a GGUF file or a folder is a row for that version of the model.

    With `calibrate`, weights are rounded with error feedback, on a `calibration_text` or a built-in one.
    A search does that unless `calibrate` is False. `to` keeps to what `"gguf"` or `"compressed-tensors"`
    can hold.

        report = sweep_model("HuggingFaceTB/SmolLM2-135M-Instruct", formats=["q8_0", "mxfp4@q8_0"])
    """
    from anyfloat.sweep.language.request import checked_calibration, checked_request
    from anyfloat.sweep.language.running import run

    searches = max_kl is not None or max_bytes is not None
    calibration = checked_calibration(
        calibrate, calibration_text, None, calibration_tokens, searches=searches
    )
    request = checked_request(
        text,
        formats,
        compute,
        tokens,
        layers,
        max_kl,
        keep_head=keep_head,
        cache_dtype=cache_dtype,
        max_bytes=max_bytes,
        calibration=calibration,
        to=to,
    )
    return run(name_or_folder, request, device)

"""The sweep of a model of transformers, from its name to the report."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from anyfloat.errors import ArgumentError, ModelError
from anyfloat.models.reading import TextFile
from anyfloat.models.text.prefixes import beginning
from anyfloat.sweep.jobs import SEARCH_PARTS, Job, check_tokens
from anyfloat.sweep.language.calibration import built_in_text
from anyfloat.sweep.language.request import Calibration
from anyfloat.sweep.metrics import Metric
from anyfloat.sweep.modules.running import sweep_module
from anyfloat.sweep.pretrained.decoding import with_decoder_inputs
from anyfloat.sweep.pretrained.examples import Examples, counted_noun
from anyfloat.sweep.pretrained.inputs import Given, examples_for
from anyfloat.sweep.pretrained.loading import Pretrained, explaining
from anyfloat.sweep.pretrained.metrics import Divergence
from anyfloat.sweep.pretrained.readouts import attach, by_name, readout_for
from anyfloat.sweep.pretrained.texts import Text, text_examples
from anyfloat.sweep.report import Report
from anyfloat.sweep.request import Batch, Request
from anyfloat.sweep.room import check_fits

#: Two texts that begin with this many equal characters are taken for one.
_ALIKE = 1024
#: The reference's logits are kept, so by default a large vocabulary gets no more tokens than give this many.
_MOST_LOGITS = 1 << 27
#: A sweep holds the model as it is stored, and a copy that may be twice as wide.
_COPIES = 3
_OF_TEXT = {"input_ids", "attention_mask", "token_type_ids", "decoder_input_ids", "decoder_attention_mask"}


def sweep_pretrained(
    name: str,
    request: Request,
    *,
    text: TextFile | None,
    text_name: str | None,
    tokens: int | None,
    images: Sequence[Path],
    inputs: Path | None,
    keep_head: bool,
    wants_kl: bool,
    calibration: Calibration | None,
) -> Report:
    """Sweep a model on the given text, images or file of inputs, by the metric that fits its outputs.

    `wants_kl` says that the request's largest error is meant as a KL divergence.
    """
    check_tokens(tokens)
    if text and calibration and calibration.text and _begin_alike(text, calibration.text):
        raise ArgumentError(f"sweep: {text_name} is the text that is measured; calibrate on another")
    request.progress(0, 1, "loading")
    pretrained = Pretrained(name)
    check_fits(_COPIES * pretrained.nbytes, name, remedy="name its weights' file to sweep those alone")
    passage = Text(text, text_name or "the built-in text", tokens or _usual_tokens(pretrained, request))
    fewest = (SEARCH_PARTS if request.limits else 1) * (2 if calibration else 1)
    examples = examples_for(pretrained, Given(passage, tokens is not None, images, inputs), fewest)
    pretrained.load()
    kept = pretrained.ends() if keep_head else []
    if keep_head and not kept:
        raise ArgumentError(
            f"sweep: {pretrained.kind} has no embedding or head to keep; leave --keep-head out"
        )
    request.progress(0, 1, "inputs")
    what = f"{pretrained.kind} cannot run on {examples.description} ({_shapes(examples)})"
    with explaining(what, "pass inputs that fit with --inputs", ArgumentError), torch.no_grad():
        examples = with_decoder_inputs(pretrained, _in_dtype(examples, pretrained.model.dtype))
        batches = _batches(pretrained, examples, fewest)
        calibrated_on = ""
        if calibration:
            has_text_alone = set(examples.tensors) <= _OF_TEXT and not inputs and not examples.is_synthetic
            if has_text_alone:
                calls, calibrated_on = _on_text(pretrained, calibration)
            else:
                calls, batches = _halves(batches, calibration)
                calibrated_on = "every other batch, and measured on the rest"
            request = replace(request, calibrate=calls)
        metric = _attach_readout(pretrained, batches)
    if wants_kl and not isinstance(metric, Divergence):
        raise ArgumentError(
            f"sweep: --max-kl is for a softmax, and {name} is measured by '{metric.name}'; use --max-error"
        )
    # The run in PyTorch has made transformers' checks of the inputs, and not all of them can be exported.
    with mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"):
        report = sweep_module(
            name, pretrained.model, batches, request, metric, examples.description, kept, calibrated_on
        )
    size = len(batches[0][1]["counted"])
    notes = [
        *report.notes,
        f"time: for a batch of {counted_noun(size, 'example')}",
        *examples.notes,
        *pretrained.notes,
    ]
    if report.mix and report.mix.is_held_out:
        notes.append("The batches were dealt into parts: the search had one, and the table is of the next")
    return replace(report, notes=notes)


def _begin_alike(first: str | TextFile, second: str | TextFile) -> bool:
    """One text may be under two names, or in two encodings of up to four bytes for a character."""
    ours, theirs = (beginning(each, 4 * _ALIKE)[0][:_ALIKE] for each in (first, second))
    return ours == theirs


def _on_text(pretrained: Pretrained, calibration: Calibration) -> tuple[list[Batch], str]:
    text = Text(calibration.text or built_in_text(), calibration.name, calibration.tokens)
    examples = with_decoder_inputs(pretrained, text_examples(pretrained, text, 1))
    return _batches(pretrained, examples, 1), examples.description


def _halves(batches: list[Batch], calibration: Calibration) -> tuple[list[Batch], list[Batch]]:
    if calibration != Calibration():
        raise ArgumentError(
            "sweep: this model is calibrated on half of its inputs; leave the calibration text out"
        )
    if len(batches) < 2:
        raise ArgumentError("sweep: calibration takes half of the inputs, and there is only one; give more")
    return batches[::2], batches[1::2]


def _gives_tokens(pretrained: Pretrained) -> bool:
    return bool(pretrained.vocab_size) and pretrained.model.get_output_embeddings() is not None


def _usual_tokens(pretrained: Pretrained, request: Request) -> int:
    usual = Job(bool(request.limits), request.layers).usual_tokens
    return min(usual, _MOST_LOGITS // (pretrained.vocab_size or 1)) if _gives_tokens(pretrained) else usual


def _shapes(examples: Examples) -> str:
    return ", ".join(f"{name}{list(x.shape)}" for name, x in examples.tensors.items())


def _in_dtype(examples: Examples, dtype: torch.dtype) -> Examples:
    tensors = {name: x.to(dtype) if x.is_floating_point() else x for name, x in examples.tensors.items()}
    return examples._replace(tensors=tensors)


def _batches(pretrained: Pretrained, examples: Examples, fewest: int) -> list[Batch]:
    options: dict[str, Any] = {"use_cache": False} if "use_cache" in pretrained.arguments else {}
    # A decoder with a classifier finds each text's last token by the padding.
    if getattr(pretrained.text_config, "pad_token_id", 0) is None and "input_ids" in examples.tensors:
        pretrained.config.get_text_config().pad_token_id = getattr(pretrained.tokenizer, "pad_token_id", 0)
    batches = [(tensors, counted) for tensors, counted in examples.batches(fewest) if counted.any()]
    return [((), tensors | options | {"counted": counted}) for tensors, counted in batches]


def _attach_readout(pretrained: Pretrained, batches: Sequence[Batch]) -> Metric:
    """Run one batch in PyTorch, which shows what the model gives and whether the inputs fit."""
    keywords = dict(batches[0][1])
    counted = keywords.pop("counted")
    outputs = pretrained.model(**keywords)
    readout, metric = readout_for(pretrained, outputs, len(counted))
    values = readout(by_name(outputs), counted)
    if any(x.isnan().any() for x in values):
        raise ModelError(f"sweep: {pretrained.name} gives NaN as it is stored; check its weights and inputs")
    needed = 4 * sum(x.numel() for x in values) * (len(batches) + 4) + (_COPIES - 1) * pretrained.nbytes
    check_fits(needed, f"{pretrained.name} with its outputs", remedy="give fewer inputs or --tokens")
    attach(pretrained.model, readout)
    return metric

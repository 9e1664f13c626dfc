"""Calibrating a language model on a text."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import resources

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import Format
from anyfloat.models import LanguageModel
from anyfloat.models.architectures.layers import MatrixLayer
from anyfloat.nn.parameter import parameter
from anyfloat.quantization.calibration import Calibrator
from anyfloat.quantization.workload import Progress, Workload
from anyfloat.random import default_rng
from anyfloat.sweep.language.request import FEWEST_CALIBRATION_TOKENS
from anyfloat.sweep.language.scoring import hidden_states
from anyfloat.sweep.language.texts import Text, Window, predictions
from anyfloat.sweep.metrics import softmax_projection

#: Windows are short, since a backward pass holds all of one's activations.
_WINDOW = 256
#: Of the built-in text's windows, one in so many is the answer in a chat, if the model has a template.
_CHATS = 4
#: A model with a very short context gets only this many of them.
_MOST_WINDOWS = 128


def built_in_text() -> str:
    return resources.files("anyfloat.quantization").joinpath("text.txt").read_text(encoding="utf-8")


def k_major(layer: MatrixLayer, x: Tensor) -> Tensor:
    """A layer's matrix with its summed axis last, or the reverse."""
    return x if layer.summed else x.T


def logits_of(model: LanguageModel, window: Window) -> Tensor:
    return model._logits(hidden_states(model, window))


def probe_for(windows: Sequence[Window]) -> Callable[[Tensor], Tensor]:
    """A KL is half the squared change of this projection of the logits, as a mean over the windows."""
    generator = default_rng(0)
    factor = math.sqrt(len(windows) / (2 * predictions(windows)))
    return lambda logits: softmax_projection(logits, generator) * factor


def calibrator_for(model: LanguageModel, windows: Sequence[Window], progress: Progress) -> Calibrator:
    """Give a calibrator for a model's matrices. The model itself stays as it is."""
    weights = {name: k_major(layer, layer.weight) for name, layer in model._matrix_layers().items()}
    calls = [partial(logits_of, model, each) for each in windows]
    workload = Workload(weights, dict.fromkeys(weights, 1), calls, probe_for(windows), model.dtype)
    return Calibrator(workload, progress)


def calibrated(
    calibrator: Calibrator,
    model: LanguageModel,
    formats: Mapping[str, Format],
    tensor_scales: Mapping[str, Tensor] = {},
) -> dict[str, Tensor]:
    """Weights in these formats for a copy of the calibrator's model, which has its own `compute`."""
    layers = model._matrix_layers()
    compute = {name: layer.compute for name, layer in layers.items() if layer.compute}
    weights = calibrator.rounded(formats, compute, tensor_scales).weights
    return {name: parameter(k_major(layers[name], x), requires_grad=False) for name, x in weights.items()}


def calibration_windows(text: Text, count: int, skipped: int, *, is_built_in: bool) -> list[Window]:
    """Windows of up to `count` tokens, after some that are kept for measuring."""
    tokens = text.first(skipped + count + 1)[skipped:]
    if not is_built_in:
        check_is_enough(text.name, tokens, skipped)
        return text.cut(tokens, _WINDOW)
    windows = text.cut(tokens, _WINDOW)[:_MOST_WINDOWS]
    if opening := text.chat_opening(_WINDOW):
        windows[1::_CHATS] = [each._replace(opening=opening) for each in windows[1::_CHATS]]
    return windows


def check_is_enough(name: str, tokens: Sequence[int], skipped: int) -> None:
    phrases = set(zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False))
    is_short = len(tokens) < FEWEST_CALIBRATION_TOKENS
    if is_short or len(phrases) < FEWEST_CALIBRATION_TOKENS // 2:
        kept = f", after {skipped} that are kept for measuring" if skipped else ""
        raise ArgumentError(
            f"sweep: {name} is too little to calibrate on: it has {len(tokens)} tokens"
            f"{'' if is_short else ' that mostly repeat'}{kept}. Give {FEWEST_CALIBRATION_TOKENS} varied "
            "ones at least, or use the built-in text"
        )

"""Every matrix's share of the divergence in every format, estimated from backward passes.

To second order, the divergence is half the squared change of the weights in the metric of the Fisher
information. Rounding errors are nearly independent, so its diagonal is enough. That is the mean square of the
gradient, when the gradient of the logits is noise with the covariance of the softmax.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, float32
from anyfloat.formats.catalogue import bfloat16
from anyfloat.nn.functional import softmax
from anyfloat.nn.parameter import parameter
from anyfloat.ops.elementwise.casts import astype
from anyfloat.random import default_rng
from anyfloat.sweep.language.scoring import hidden_states
from anyfloat.sweep.language.texts import Window, predictions
from anyfloat.sweep.language.variants import Variant
from anyfloat.sweep.trials import Progress
from anyfloat.transforms.fuse import fuse

#: A few tokens dominate some gradients, so one draw of the noise says little. Windows are read again until
#: there are this many backward passes.
_FEWEST_PASSES = 8


class Option(NamedTuple):
    """A format for one matrix."""

    format: Format
    bytes: int
    estimate: float


@fuse
def _square(x: Tensor) -> Tensor:
    return astype(x, float32) * astype(x, float32)


@fuse
def _weighted_errors(information: Tensor, wanted: Tensor, got: Tensor) -> Tensor:
    error = astype(wanted, float32) - astype(got, float32)
    return information * error * error


def _fisher_diagonal(variant: Variant, windows: Sequence[Window], progress: Progress) -> dict[str, Tensor]:
    """The diagonal of each matrix's Fisher information, summed over the predictions."""
    model = variant.model
    generator = default_rng(0)
    fisher: dict[str, Tensor] = {}
    for name, x in variant.originals.items():
        # A gradient has its tensor's format, and needs the range of float32.
        variant.layers[name].weight = parameter(x if x.dtype in (bfloat16, float32) else x.astype(float32))
    for done, window in enumerate(windows):
        progress(done, len(windows), "gradients")
        with tape.recording(True):
            logits = model._logits(hidden_states(model, window))
            probabilities = softmax(logits.detach(), -1)
            noise = probabilities**0.5 * generator.standard_normal(logits.shape, device=logits.device)
            (logits * (noise - probabilities * noise.sum(axis=-1, keepdims=True))).sum().backward()
        for name, layer in variant.layers.items():
            assert layer.weight.grad is not None
            square = _square(layer.weight.grad)
            layer.weight.grad = None
            fisher[name] = fisher[name] + square if name in fisher else square
    for name, x in variant.originals.items():
        variant.layers[name].weight = x
    return fisher


def estimated_options(
    variant: Variant, windows: Sequence[Window], formats: Sequence[Format], progress: Progress
) -> dict[str, list[Option]]:
    """Each matrix's options, beginning with the format that it is stored in, which costs nothing."""
    windows = list(windows) * -(-_FEWEST_PASSES // len(windows))
    fisher = _fisher_diagonal(variant, windows, progress)
    options = {}
    for done, (name, x) in enumerate(variant.originals.items()):
        progress(done, len(variant.originals), name)
        information = fisher.pop(name)
        options[name] = [Option(x.dtype, x.nbytes, 0.0)]
        for format in formats:
            narrow = variant.matrix_in(name, format)
            estimate = _weighted_errors(information, x, narrow).sum().item() / (2 * predictions(windows))
            if math.isfinite(estimate):
                options[name].append(Option(format, narrow.nbytes, estimate))
    return options

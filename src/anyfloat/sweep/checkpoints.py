"""A checkpoint's weight matrices in each format, one matrix at a time."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import Format, float64, is_inexact
from anyfloat.io import lazy
from anyfloat.io.lazy import LazyTensors
from anyfloat.ops.elementwise.casts import ascontiguousarray
from anyfloat.random import default_rng
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.ladder import Formats, cast, chosen_formats
from anyfloat.sweep.measures import Distance, Losses, distance, losses, widened
from anyfloat.sweep.report import Report, Row
from anyfloat.sweep.tables import count_text
from anyfloat.sweep.trials import Progress, best_time, no_progress, reason, same_seed, timed

#: The error is measured on a GEMM with this many tokens, and the time on a GEMV with one.
_TOKENS = 16
_WORST_KEPT = 5
#: Masks, tables of positions and the scales of quantized weights have two axes too, but multiply nothing.
_BUFFER = re.compile(
    r"(^|[._/])(bias|mask|(cos|sin)_cached|freqs_cis|scales?|scale_inv|zero_point|q?scale_(act|input))$"
)
_GPT2_LAYER = re.compile(r"(^|\.)(c_attn|q_attn|c_proj|c_fc)\.weight$")
_GPT2_WIDENING = re.compile(r"(^|\.)(c_attn|c_fc)\.weight$")
_FLAX_LAYER = re.compile(r"(^|[./])kernel$")


def weight_matrices(tensors: Mapping[str, Tensor]) -> LazyTensors:
    """Views of the weights, each with its outputs along the first axis and its inputs along the rest."""
    entries = LazyTensors(tensors).entries
    floats = {name: x for name, x in entries.items() if x.ndim >= 2 and is_inexact(x.dtype)}
    # GPT-2 stores [in, out]. Other models use its names for [out, in], and the layers that widen tell which.
    is_gpt2 = any(_GPT2_WIDENING.search(name) and x.shape[0] < x.shape[1] for name, x in floats.items())
    matrices = {}
    for name, x in floats.items():
        if _FLAX_LAYER.search(name) or (is_gpt2 and _GPT2_LAYER.search(name)):
            x = lazy.transposed(x, (x.ndim - 1, *range(x.ndim - 1)))
        if not _BUFFER.search(name) and min(x.shape[0], math.prod(x.shape[1:])) > 1:
            matrices[name] = x
    return LazyTensors(matrices)


@dataclass
class _Tally:
    """One format's sums over the matrices so far."""

    format: Format
    distance_sum: Distance = field(default_factory=Distance)
    lost: Losses = field(default_factory=Losses)
    bytes: int = 0
    seconds: float = 0.0
    errors: dict[str, float] = field(default_factory=dict)
    failure: str | None = None

    def add(self, name: str, weights: Tensor, activations: Tensor, reference: Tensor) -> None:
        with same_seed():  # a format may round stochastically
            stored = cast(weights, self.format, activations.device)
        self.lost += losses(weights, stored)
        self.bytes += stored.nbytes
        token = activations[0]
        transposed = stored.T
        own_distance = distance(reference, widened(activations @ transposed))
        self.distance_sum += own_distance
        self.errors[name] = own_distance.error
        token @ transposed  # compiles
        self.seconds += best_time(lambda: timed(lambda: token @ transposed))

    def row(self) -> Row:
        if self.failure:
            return Row(self.format, failure=self.failure)
        worst = sorted(self.errors.items(), key=lambda item: -item[1])[:_WORST_KEPT]
        counts = self.lost.overflow, self.lost.clipped, self.lost.underflow
        return Row(self.format, self.distance_sum.error, self.bytes, self.seconds, *counts, tuple(worst))


def sweep_checkpoint(
    source: str,
    tensors: Mapping[str, Tensor],
    formats: Formats,
    device: DeviceLike = None,
    progress: Progress = no_progress,
) -> Report:
    """Multiply by each weight matrix in each format.

    Only the weights are in the format: activations and results are float32, or wider if the format is.
    """
    matrices = weight_matrices(tensors)
    if not matrices:
        raise ArgumentError(
            f"sweep: {source} has no weight matrix among its {len(tensors)} tensors; that is a float tensor "
            "with at least two rows and two columns, and not a bias or a mask"
        )
    has_complex = any(x.dtype.kind == "c" for x in matrices.entries.values())
    tallies = [_Tally(format) for format in chosen_formats(formats, for_complex=has_complex)]
    count = sum(math.prod(x.shape) for x in matrices.entries.values())
    done = 0
    for name, matrix in matrices.entries.items():
        weights = ascontiguousarray(matrices[name]).reshape(matrix.shape[0], -1)
        activations = default_rng(0).standard_normal((_TOKENS, weights.shape[1]))
        reference = widened(activations.astype(float64) @ weights.T)
        activations = activations.to_device(device)
        for tally in tallies:
            progress(done, count * len(tallies), name)
            done += weights.size
            try:
                if not tally.failure:
                    tally.add(name, weights, activations, reference)
            except Exception as error:
                tally.failure = f"{name}: {reason(error)}"
        del weights  # before the next is read
    noun = "matrix" if len(matrices) == 1 else "matrices"
    title = (
        f"{source}: {len(matrices)} weight {noun} ({count_text(count)} values), with the weights in "
        "each format, times float32 activations. The time is for one token."
    )
    return Report(title, [tally.row() for tally in tallies])

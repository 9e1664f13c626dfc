"""What each weight loses in each format, estimated for all of them from a few backward passes.

To second order, the error is the squared change of the weights in the metric of the Gauss-Newton matrix,
which for a divergence is the Fisher information. Rounding errors are nearly independent, so its diagonal is
enough: the mean square of the gradient of a random projection of the result. That is kept as its sums over
rows and over columns, and each gradient is reduced to them as soon as it is made. So it takes no memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from anyfloat.autograd.engine import backward
from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, float32
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.sweep.search import Option
from anyfloat.sweep.trials import Progress
from anyfloat.transforms.fuse import fuse

#: A few outputs dominate some gradients, so one projection says little. There are at least this many.
_FEWEST_PASSES = 8
#: A weight's errors are computed in slices of about this many values.
_SLICE = 1 << 22


class _Curvature:
    """The sums of a weight's squared gradients over each row and each column."""

    def __init__(self) -> None:
        self.rows: Tensor | None = None
        self.columns: Tensor | None = None

    def take(self, gradient: Tensor) -> None:
        matrix = gradient.reshape(len(gradient), -1)
        rows = einsum("ij,ij->i", matrix, matrix, dtype=float32)
        columns = einsum("ij,ij->j", matrix, matrix, dtype=float32)
        self.rows = rows if self.rows is None else self.rows + rows
        self.columns = columns if self.columns is None else self.columns + columns

    def weighted_error(self, wanted: Tensor, got: Tensor) -> float:
        assert self.rows is not None and self.columns is not None
        columns = self.columns / (self.columns.sum().item() or 1.0)
        step = max(_SLICE * len(wanted) // max(wanted.size, 1), 1)
        error = 0.0
        for start in range(0, len(wanted), step):
            part = slice(start, start + step)
            squares = _squared_errors(wanted[part], got[part])
            error += (self.rows[part] @ (squares.reshape(len(squares), -1) @ columns)).item()
        return error


@fuse
def _squared_errors(wanted: Tensor, got: Tensor) -> Tensor:
    error = astype(wanted, float32) - astype(got, float32)
    return error * error


def estimated_options(
    weights: Mapping[str, Tensor],
    probes: Sequence[Callable[[], Tensor | None]],
    convert: Callable[[str, Format], Tensor],
    formats: Mapping[str, Sequence[Format]],
    progress: Progress,
) -> dict[str, list[Option]]:
    """Give the options of each weight that a gradient reaches, beginning with the format that it has.

    Each probe runs the model, which holds `weights`, and gives a projection. `convert` makes a narrow weight.
    """
    probes = list(probes) * math.ceil(_FEWEST_PASSES / len(probes))
    curvatures = {name: _Curvature() for name in weights}
    try:
        for name, x in weights.items():
            x._record = tape.Tap(x._spec, curvatures[name].take)
        for done, probe in enumerate(probes):
            progress(done, len(probes), "gradients")
            with tape.recording(True):
                if (projection := probe()) is not None and projection.requires_grad:
                    backward(projection)
    finally:
        for x in weights.values():
            x._record = None
    options = {}
    for done, (name, x) in enumerate(weights.items()):
        progress(done, len(weights), name)
        if curvatures[name].rows is None:
            continue
        options[name] = [Option(x.dtype, x.nbytes, 0.0)]
        for format in formats[name]:
            narrow = convert(name, format)
            estimate = curvatures[name].weighted_error(x, narrow) / len(probes)
            if math.isfinite(estimate):
                options[name].append(Option(format, narrow.nbytes, estimate))
    return options

"""`quantize`, which rounds each value by itself, or all of a row together if it is given a Hessian."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike
from anyfloat.ops.quantization import blocks
from anyfloat.process.interrupts import loaded

if TYPE_CHECKING:
    from anyfloat.core.tensor import TensorLike


def quantize(
    x: Tensor,
    dtype: FormatLike,
    *,
    axis: int | tuple[int, ...] = -1,
    scale_rule: str | None = None,
    rounding: str | None = None,
    hessian: TensorLike | None = None,
) -> Tensor:
    """`x` in a block format, with blocks along `axis`. The last block may be short.

    A format with tiles takes one axis for each of a tile's, or the last of as many in a row. `scale_rule`
    and `rounding` default to the format's own. With m a block's largest magnitude and E the largest element:

    - `"floor"`: 2^(floor(log2 m) - floor(log2 E)), the OCP rule, under which m itself may be clipped
    - `"ceil"`: 2^(ceil(log2 m) - floor(log2 E))
    - `"rceil"`: 2^ceil(log2(m / E)), the least power of two that clips nothing
    - `"even"`: as `"floor"`, after m is rounded to the element's precision
    - `"nearest"`: m / E, rounded to the scale's format
    - `"search"`: of many candidates, the scale and any offset or zero point with the least squared error
    - `"absmax"`: as `"nearest"`, but elements are multiplied by the unrounded scale's reciprocal (q8_0)
    - `"signed"`: as `"absmax"`, where the first value of magnitude m becomes the least element (q4_0)
    - `"minmax"`: as `"absmax"`, for the block's range, whose low end becomes the offset (q4_1)

    With an offset or a zero point, the rules up to `"nearest"` take the ranges of the block and of the
    elements for m and E.

    Finite values stay finite in the format's arithmetic type. A block with an infinity or a NaN gets a NaN
    scale. Gradients pass straight through.

    A `hessian` H, such as `inputs.T @ inputs` for a layer's weight, makes `e @ H @ e` small for the errors e
    along `axis`, in place of each error by itself. Each rounding error is then made up for by the values that
    are not yet rounded, as in GPTQ, and scales are searched for unless a `scale_rule` is given. Any real
    format will do, with or without blocks, and H may be singular.

    >>> import anyfloat as af
    >>> w = af.quantize(af.asarray([7.0, 1.0, -0.3]), af.mxfp4)
    >>> w.tolist(), w.codes.tolist(), w.scales.tolist()
    ([6.0, 1.0, -0.5], [6.0, 1.0, -0.5], [1.0])
    >>> af.quantize(af.asarray([7.0, 1.0, -0.3]), af.mxfp4, scale_rule="rceil").tolist()
    [8.0, 1.0, -0.0]
    >>> af.quantize(af.asarray([1.2, 1.2]), af.float4_e2m1fn, hessian=af.ones((2, 2))).tolist()
    [1.0, 1.5]
    """
    if hessian is None:
        return blocks.quantize(x, dtype, axis=axis, scale_rule=scale_rule, rounding=rounding)
    result: Tensor = loaded(_under_hessian)(x, dtype, axis, scale_rule, rounding, hessian)
    return result


def _under_hessian() -> Callable[..., Tensor]:
    """Import the work when it is first needed, which keeps `import anyfloat` quick."""
    from anyfloat.quantization.matrices import under_hessian

    return under_hessian

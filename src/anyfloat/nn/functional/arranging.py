"""Padding, shuffling pixels and one-hot vectors."""

from collections.abc import Sequence

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer, as_integers, check_choice
from anyfloat.core.interception import movement
from anyfloat.core.tensor import Tensor, positions
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format, FormatLike, int64
from anyfloat.formats import dtype as resolve_format
from anyfloat.nn.functional.checks import check_labels
from anyfloat.nn.functional.formulas import formula
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation import padding
from anyfloat.ops.manipulation.views import moveaxis, reshape
from anyfloat.ops.results import plain_format

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@movement
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`input` with borders. `pad` has the widths before and after the last axis, then the last but one, and
    so on.

    A negative width cuts. The modes are `"constant"`, `"reflect"`, `"replicate"` and `"circular"`.

    >>> import anyfloat as af
    >>> af.nn.functional.pad(af.arange(3), (2, -1), value=9).tolist()
    [9, 9, 0, 1]
    """
    x = as_tensor("pad", input)
    widths = as_integers("pad", "pad", pad)
    check_choice("pad", "mode", mode, tuple(_MODES))
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ShapeError(f"pad: needs two widths for each of up to {x.ndim} axes, got {widths}")
    if value and mode != "constant":
        raise ArgumentError(f"pad: value is for mode 'constant', got mode {mode!r}; leave it out")
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    if any(size + sum(pair) < 0 for size, pair in zip(x.shape, pairs, strict=True)):
        raise ShapeError(f"pad: the widths {widths} cut more than there is of shape {x.shape}")
    cuts = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
    borders = [(max(before, 0), max(after, 0)) for before, after in pairs]
    is_cut = min(widths, default=0) < 0
    if mode == "circular" and is_cut:  # it goes round what is left, while a mirror shows what was cut too
        return padding.pad(x[cuts], borders, "wrap")
    result = padding.pad(x, borders, _MODES[mode], constant_values=value or None)
    return result[cuts] if is_cut else result


def _is_at(label: Tensor, class_index: Tensor, format: Format) -> Tensor:
    return astype(label == class_index, format)


def one_hot(tensor: Tensor, num_classes: int = -1, *, dtype: FormatLike = int64) -> Tensor:
    """A new last axis, with 1 at each label and 0 elsewhere. By default the largest label is read to size it.

    >>> import anyfloat as af
    >>> af.nn.functional.one_hot(af.asarray([2, 0])).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    labels = as_tensor("one_hot", tensor)
    count = as_integer("one_hot", "num_classes", num_classes)
    if count < -1 or (count == -1 and not labels.size):
        raise ArgumentError(f"one_hot: give the number of classes; got {count} for shape {labels.shape}")
    if count == -1 and labels.dtype.kind in "iu":
        count = max(int(labels.max()), 0) + 1
    check_labels("one_hot", "a label", labels, count)
    format = resolve_format(dtype)
    result = formula(_is_at, (labels[..., None], positions((count,), labels.device)), plain_format(format))
    return astype(result, format, copy=False)


def _image(op: str, input: Tensor, given: int) -> tuple[Tensor, int]:
    x = as_tensor(op, input)
    factor = as_integer(op, "the factor", given)
    if factor < 1:
        raise ArgumentError(f"{op}: the factor must be 1 or more, got {factor}")
    if x.ndim < 3:
        raise ShapeError(f"{op}: needs shape (..., channels, height, width), got {x.shape}")
    return x, factor


@movement
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Groups of `upscale_factor ** 2` channels become squares of pixels.

    >>> import anyfloat as af
    >>> af.nn.functional.pixel_shuffle(af.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    x, factor = _image("pixel_shuffle", input, upscale_factor)
    *batch, channels, height, width = x.shape
    groups, rest = divmod(channels, factor**2)
    if rest:
        raise ShapeError(
            f"pixel_shuffle: the channels must be a multiple of {factor**2}, got shape {x.shape}"
        )
    squares = moveaxis(reshape(x, (*batch, groups, factor, factor, height, width)), (-4, -3), (-3, -1))
    return reshape(squares, (*batch, groups, height * factor, width * factor), copy=True)


@movement
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`.

    >>> import anyfloat as af
    >>> af.nn.functional.pixel_unshuffle(af.ones((3, 4, 6)), 2).shape
    (12, 2, 3)
    """
    x, factor = _image("pixel_unshuffle", input, downscale_factor)
    *batch, channels, height, width = x.shape
    if height % factor or width % factor:
        raise ShapeError(
            f"pixel_unshuffle: height and width must be multiples of {factor}, got shape {x.shape}"
        )
    rows = height // factor
    columns = width // factor
    squares = moveaxis(reshape(x, (*batch, channels, rows, factor, columns, factor)), (-3, -1), (-4, -3))
    return reshape(squares, (*batch, channels * factor**2, rows, columns), copy=True)

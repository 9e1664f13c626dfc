"""Which tensors of a checkpoint are scales, and which are codes that mean nothing without theirs."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import permutations

import anyfloat as af
from anyfloat.formats import Format
from anyfloat.io.lazy import Entry, LazyTensors
from anyfloat.layout import Shape

#: A weight cannot be read without these tensors, under the schemes whose names are known.
_PART = re.compile(
    r"(.*[._])?(weight_(scale(_inv|_2)?|packed|global_scale|zero_point)|scale_inv|g_idx|qweight|qzeros"
    r"|pre_quant_scale|q?scale_weight|SCB|absmax)"
)
_OF_ACTIVATIONS = re.compile(
    r".*\.((input|output|act|activation|prob|[qkv]|kv)(_cache)?_(scale|global_scale|zero_point)"
    r"|q?scale_(act|input)|[kv]_proj\.[kv]_bias)"
)
_SCALE_WORD = re.compile(r"scal(e|ing)|amax|absmax|zero", re.IGNORECASE)
_JUST_SCALE = re.compile(r"_?q?scales?", re.IGNORECASE)
_WEIGHT_SUFFIX = re.compile(r"(^|[._/])(weight|kernel)$")
_NO_SCALE = re.compile(r"bias|logit_scale")
#: Trained weights stay under this, so a tensor that reaches it has been divided by a scale.
_LARGEST_WEIGHT = 32
#: A scale shrinks codes to the size of weights. Counts, gains and variances are mostly larger than this.
_SMALL = 0.5
#: The least and the largest of a tensor's values.
_Extremes = tuple[float, float]


def is_part_of_weight(name: str) -> bool:
    return _PART.fullmatch(name) is not None


def is_activation_scale(name: str) -> bool:
    """Whether servers round activations or the KV cache with this scale or offset. No weight needs it."""
    return _OF_ACTIVATIONS.fullmatch(name) is not None


def may_be_codes(name: str, x: Entry) -> bool:
    """Whether a tensor is a matrix in a format that quantized weights are stored in."""
    if x.ndim < 2 or x.dtype.is_block or is_activation_scale(name):
        return False
    if x.dtype.kind == "f":
        return x.dtype.bits < 16
    return x.dtype.kind in "iu" and (x.dtype.bits <= 32 or is_weight(name, x))


def is_weight(name: str, x: Entry) -> bool:
    """Integers are weights only by their name, since masks and tables of indices are integers too."""
    return x.dtype.kind == "f" or name.endswith(("weight", "blocks"))


def find_stray_scale(tensors: LazyTensors) -> tuple[str, str] | None:
    """The names of some codes, and of a tensor that may be their scale, whatever the two are called."""
    extremes = cache(lambda name: _extremes(tensors[name]))
    layers: dict[str, str] = {}
    children = defaultdict[str, list[str]](list)
    for name, x in tensors.entries.items():
        if not may_be_codes(name, x):
            continue
        for scale in (name.removesuffix("weight") + each for each in ("scale", "scales")):
            if is_weight(name, x) and scale in tensors:
                return name, scale
        layers[_layer_of(name)] = name
        children[_parent_of(name)].append(name)
    for name in tensors if layers else ():
        parent = _parent_of(name)
        # The top level of a file is no layer, so a name there does not tie a tensor to the others.
        near = dict.fromkeys(children[parent], bool(parent))
        near |= {layers[each]: True for each in _possible_layers(name, tensors) if each in layers}
        for codes, shares_layer in near.items():
            if _may_scale(name, codes, tensors, extremes, shares_layer):
                return codes, name
    return None


def _parent_of(name: str) -> str:
    return name.replace("/", ".").rpartition(".")[0]


def _layer_of(name: str) -> str:
    return _WEIGHT_SUFFIX.sub("", name)


def _possible_layers(name: str, tensors: LazyTensors) -> Iterator[str]:
    """The layers that a tensor would belong to if it were a scale."""
    for part in re.finditer(r"[^./]+", name):  # as in wq.scale.weight
        if _JUST_SCALE.fullmatch(part[0]):
            yield _layer_of((name[: part.start()] + name[part.end() + 1 :]).rstrip("./"))
    first, *others = re.split(r"[./]", name)
    if others and (_SCALE_WORD.search(first) or others[-1] not in ("weight", "kernel", "bias")):
        yield _layer_of(name[len(first) + 1 :])  # as in quant_state.wq
    if others and others[-1] in ("weight", "kernel"):
        return
    # The search ends at the nearest layer that has a weight, so a norm keeps its own statistics.
    for separator in reversed(list(re.finditer(r"[._/]", name))):
        layer = name[: separator.start()]
        yield layer
        if f"{layer}.weight" in tensors:
            return


def _may_scale(
    name: str, codes_name: str, tensors: LazyTensors, extremes: Callable[[str], _Extremes], shares_layer: bool
) -> bool:
    """Whether a tensor could be the scale of some codes, and shows two signs of being it.

    It could be if its format has more range, its shape tiles the codes, and it is positive or is named as a
    scale. The signs are that it is in the codes' layer, that it is named as a scale, that its values are
    small, that it has several axes, and that the codes are too large for weights or fill their format.
    """
    scale = tensors.entries[name]
    codes = tensors.entries[codes_name]
    if not _can_scale(scale.dtype, codes.dtype) or not _tiles(scale.shape, codes.shape):
        return False
    layer = _layer_of(codes_name)
    own_name = name.removeprefix(layer if shares_layer and name.startswith(layer) else _parent_of(codes_name))
    says_scale = scale.dtype is af.float8_e8m0fnu or _SCALE_WORD.search(own_name) is not None
    if is_activation_scale(name) or _NO_SCALE.search(own_name):
        return False
    is_small = False
    if scale.dtype.kind == "f":
        least, largest = extremes(name)
        if not says_scale and (least < 0 or largest == 0):
            return False
        is_small = largest <= _SMALL
    # Images, tokens and masks are integers too, and stand beside labels and constants.
    may_be_data = not is_weight(codes_name, codes) and codes.dtype is not af.int8
    if may_be_data and (scale.ndim < 2 or not (says_scale or scale.dtype.kind == "f")):
        return False
    signs = sum((shares_layer, says_scale, is_small, scale.ndim >= 2))
    return signs >= 2 or (signs == 1 and not may_be_data and _fills(codes.dtype, extremes(codes_name)))


def _can_scale(scale: Format, codes: Format) -> bool:
    """A scale is a float with more range than its codes, or an exponent in a byte."""
    if scale.kind == "f" and not scale.is_block:
        return codes.kind != "f" or scale.bits > codes.bits or scale is af.float8_e8m0fnu
    return scale in (af.uint8, af.int8)


def _tiles(scales: Shape, codes: Shape) -> bool:
    """Whether each scale could have a tile of the codes, with the axes in any order or run together."""
    count = math.prod(scales)
    if not 0 < count < math.prod(codes):
        return False
    counts = [each for each in scales if each > 1]
    if len(scales) == 1 and math.prod(codes) % count == 0:
        return True
    return len(counts) <= 4 and any(
        all(map(_divides, counts, sizes)) for sizes in permutations(codes, len(counts))
    )


def _divides(count: int, size: int) -> bool:
    """Whether an axis has so many blocks. The last may be short, if their length is a usual one."""
    return size % count == 0 or any(math.ceil(size / 2**power) == count for power in range(4, 11))


def _extremes(x: af.Tensor) -> _Extremes:
    return x.min().item(), x.max().item()


def _fills(format: Format, extremes: _Extremes) -> bool:
    largest = af.finfo(format).max if format.kind == "f" else af.iinfo(format).max
    return max(map(abs, extremes)) >= min(0.75 * largest, _LARGEST_WEIGHT)


def looks_like_codes(name: str, tensors: LazyTensors) -> bool:
    """Whether a narrow weight's values are larger than weights are, or near their format's largest."""
    x = tensors.entries[name]
    is_narrow = may_be_codes(name, x) and is_weight(name, x) and 0 not in x.shape
    return is_narrow and _fills(x.dtype, _extremes(tensors[name]))

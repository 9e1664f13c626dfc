"""Which tensors of a checkpoint are scales, and which are codes that mean nothing without theirs."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import anyfloat as af
from anyfloat.formats import BlockFormat, FloatFormat
from anyfloat.io.lazy import Entry, LazyTensors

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
#: No trained weight comes near this, so a tensor that does so was scaled to fill its format.
_LARGEST_WEIGHT = 200


def is_part_of_weight(name: str) -> bool:
    return _PART.fullmatch(name) is not None


def is_activation_scale(name: str) -> bool:
    """Whether servers round activations or the KV cache with this scale or offset. No weight needs it."""
    return _OF_ACTIVATIONS.fullmatch(name) is not None


def may_be_codes(name: str, x: Entry) -> bool:
    """Whether a tensor is a matrix in a format that quantised weights are stored in."""
    if x.ndim < 2 or isinstance(x.dtype, BlockFormat) or is_activation_scale(name):
        return False
    if x.dtype.kind == "f":
        return x.dtype.bits < 16
    return x.dtype.kind in "iu" and (x.dtype.bits <= 32 or is_weight(name, x))


def is_weight(name: str, x: Entry) -> bool:
    """Integers are weights only by their name, since masks and tables of indices are integers too."""
    return x.dtype.kind == "f" or name.endswith(("weight", "blocks"))


def find_stray_scale(tensors: LazyTensors) -> tuple[str, str] | None:
    """The names of some codes, and of a tensor that may be their scale, whatever that is called."""
    layers: dict[str, str] = {}
    parents: dict[str, str] = {}
    # Where several have one parent, the largest stands for them.
    for name, x in sorted(tensors.entries.items(), key=lambda item: math.prod(item[1].shape)):
        if may_be_codes(name, x):
            layers[_layer_of(name)] = name
            parents[name.rpartition(".")[0]] = name
    for name, x in tensors.entries.items() if layers else ():
        parent, _, last = name.rpartition(".")
        owners = [layers[each] for each in _possible_layers(name, tensors) if each in layers]
        if parent in parents and (_JUST_SCALE.fullmatch(last) or (x.ndim >= 2 and _says_scale(last, x))):
            owners.append(parents[parent])
        for codes in owners:
            if _may_scale(name, codes, tensors):
                return codes, name
    return None


def _says_scale(name: str, x: Entry) -> bool:
    return x.dtype is af.float8_e8m0fnu or _SCALE_WORD.search(name) is not None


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
    if not others:
        yield ""


def _may_scale(name: str, codes: str, tensors: LazyTensors) -> bool:
    """Whether a tensor may be the scale of some codes, given that its name ties it to their layer."""
    size, codes_size = (math.prod(tensors.entries[each].shape) for each in (name, codes))
    if not 0 < size < codes_size or is_activation_scale(name):
        return False
    layer = _layer_of(codes)
    if _says_scale(name.removeprefix(layer), tensors.entries[name]):
        return True
    if "bias" in name.removeprefix(layer) or not is_weight(codes, tensors.entries[codes]):
        return False
    # A plain layer has a weight and a bias alone. Under other names, a bias is told by its negative values.
    return codes == f"{name.rpartition('.')[0]}.weight" or _is_positive(tensors[name])


def _is_positive(x: af.Tensor) -> bool:
    return x.dtype.kind in "fiu" and bool(af.all(x >= 0)) and bool(af.any(x > 0))


def fills_its_format(name: str, tensors: LazyTensors) -> bool:
    """Whether the values are spread up to the format's largest, as dividing by a scale leaves them."""
    entry = tensors.entries[name]
    format = entry.dtype
    if not isinstance(format, FloatFormat) or format.max < _LARGEST_WEIGHT or 0 in entry.shape:
        return False
    x = tensors[name]
    if max(x.max().item(), -x.min().item()) != format.max:
        return False
    return bool(af.mean(abs(x), dtype=af.float32) > 1)

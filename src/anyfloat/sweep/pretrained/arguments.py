"""A file of a model's keyword arguments."""

from __future__ import annotations

from pathlib import Path

import torch

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import arithmetic_format, int64
from anyfloat.frontends.torch.tensors import lent
from anyfloat.io.files import load
from anyfloat.sweep.pretrained.examples import BATCH_TOKENS, Examples, all_counted, counted_noun
from anyfloat.sweep.pretrained.loading import Pretrained

_BATCH = 2


def file_examples(pretrained: Pretrained, path: Path) -> Examples:
    """Give all the examples in a file. The one tensor of a .npy file is the model's main input."""
    loaded = load(path)
    main = pretrained.model.main_input_name
    given = {main: loaded} if isinstance(loaded, Tensor) else loaded
    if unknown := [name for name in given if name not in pretrained.arguments]:
        raise ArgumentError(
            f"sweep: {path} has {unknown[0]!r}, which {pretrained.kind} does not take; name the tensors as "
            f"its arguments: {', '.join(pretrained.arguments[:6])}"
        )
    counts = {x.shape[0] if x.ndim and x.size else 0 for x in given.values()}
    if len(counts) != 1 or 0 in counts:
        shapes = ", ".join(f"{name}{list(x.shape)}" for name, x in given.items()) or "no tensor"
        raise ArgumentError(f"sweep: {path} has {shapes}; give tensors that share a leading batch axis")
    tensors = {name: _checked(name, x, path) for name, x in given.items()}
    (count,) = counts
    ids = tensors.get("input_ids")
    size = _BATCH if ids is None else max(BATCH_TOKENS // ids[0].numel(), 1)
    mask = tensors.get("decoder_attention_mask" if "decoder_input_ids" in tensors else "attention_mask")
    counted = mask.bool() if mask is not None and mask.ndim == 2 else all_counted(count)
    return Examples(tensors, counted, size, f"{counted_noun(count, 'example')} in {path.name}")


def _checked(name: str, x: Tensor, path: Path) -> torch.Tensor:
    is_ids = name.endswith("_ids")
    is_signal = name.endswith(("_values", "_features", "_embeds"))
    if (is_ids and x.dtype.kind not in "iu") or (is_signal and x.dtype.kind != "f"):
        wanted = "integers" if is_ids else "floats, as the model's processor gives them"
        raise ArgumentError(f"sweep: {name} in {path} is {x.dtype}; give {wanted}")
    if (is_ids or is_signal) and x.ndim < 2:
        raise ArgumentError(f"sweep: {name} in {path} has the shape {x.shape}; add a leading batch axis")
    format = int64 if x.dtype.kind in "iu" else arithmetic_format(x.dtype) if x.dtype.kind == "f" else x.dtype
    values = lent(x.astype(format), torch.device("cpu"))
    if is_signal and not values.isfinite().all():
        raise ArgumentError(f"sweep: {name} in {path} has an infinity or a NaN; give finite values")
    return values

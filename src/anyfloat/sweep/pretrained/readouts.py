"""What is judged of a model's outputs, and by which metric."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from anyfloat.errors import ModelError
from anyfloat.sweep.metrics import Metric
from anyfloat.sweep.pretrained.loading import Pretrained
from anyfloat.sweep.pretrained.metrics import CosineDistance, Divergence, OutputError
from anyfloat.transforms import pytree

Outputs = Mapping[str, Any]
#: It takes a batch's outputs and its mask, and gives tensors that have the classes or features last.
Readout = Callable[[Outputs, torch.Tensor], list[torch.Tensor]]

_LOGITS = ("logits", "prediction_logits", "logits_per_image", "logits_per_audio")
_SPANS = ("start_logits", "end_logits")
_EMBEDDINGS = ("image_embeds", "text_embeds", "audio_embeds", "embeddings")
#: A logit that rules a position out. It is finite in every format of activations.
_RULED_OUT = -1e4


def readout_for(pretrained: Pretrained, outputs: Any, count: int) -> tuple[Readout, Metric]:
    """Choose by the outputs for a batch of `count` examples."""
    outputs = by_name(outputs)
    names = [name for name, x in outputs.items() if _floats(x, count)]
    if not names:
        raise ModelError(f"sweep: {pretrained.kind} gives no floats for each example; sweep a function of it")
    if all(name in names for name in _SPANS):
        return _spans, Divergence("the answer's start and end")
    if logits := next((name for name in _LOGITS if name in names), None):
        return _logits_readout(pretrained, logits, outputs)
    if embeddings := [name for name in _EMBEDDINGS if name in names]:
        return partial(_named, embeddings), CosineDistance(" and ".join(embeddings))
    # A text encoder's pooler is seldom trained for use, and one that the checkpoint lacks is random.
    is_random = any("pooler" in name for name in pretrained.missing)
    prefers_tokens = is_random or "input_ids" in pretrained.arguments
    if "last_hidden_state" in names and (prefers_tokens or "pooler_output" not in names):
        modes = pretrained.pooling or ["mean"]
        if unknown := [each for each in modes if each not in _POOLINGS]:
            raise ModelError(
                f"sweep: the pooling {unknown[0]!r} is unknown; use one of {', '.join(_POOLINGS)}"
            )
        if set(names) <= {"last_hidden_state", "pooler_output"} or all(map(_is_state, names)):
            return partial(_pooled, modes), CosineDistance(f"the embeddings ({' and '.join(modes)} pooling)")
    elif "pooler_output" in names:
        return _pooler_output, CosineDistance("the embeddings (pooler_output)")
    names = [name for name in names if not _is_state(name)] or names
    return partial(_named, names), OutputError(", ".join(names))


def _is_state(name: str) -> bool:
    return any(part in name for part in ("hidden_state", "attentions", "extract_features", "pooler"))


def _logits_readout(pretrained: Pretrained, name: str, outputs: Outputs) -> tuple[Readout, Metric]:
    logits = outputs[name]
    problem = getattr(pretrained.config, "problem_type", None)
    reads_images = "pixel_values" in pretrained.arguments
    is_segmentation = reads_images and logits.ndim == 4
    # A masked autoencoder's "logits" are pixels.
    is_regression = problem == "regression" or "ids_restore" in outputs
    if is_regression or logits.ndim == 1 or logits.shape[1 if is_segmentation else -1] == 1:
        return partial(_named, [name]), OutputError(f"the {name}, which are scores")
    if problem == "multi_label_classification":
        return _labels, Divergence("each label's probability")
    if is_segmentation:
        return _pixels, Divergence("each pixel's classes")
    return partial(_named, [name]), Divergence("the predictions")


def by_name(outputs: Any) -> Outputs:
    return outputs if isinstance(outputs, Mapping) else {"the output": outputs}


def _floats(output: Any, count: int) -> list[torch.Tensor]:
    tensors = [x for x in pytree.leaves(output) if isinstance(x, torch.Tensor)]
    return [x for x in tensors if x.is_floating_point() and x.shape[:1] == (count,) and x.numel()]


def _named(names: Sequence[str], outputs: Outputs, counted: torch.Tensor) -> list[torch.Tensor]:
    return [x for name in names for x in _floats(outputs[name], len(counted))]


def _spans(outputs: Outputs, counted: torch.Tensor) -> list[torch.Tensor]:
    logits = [outputs[name] for name in _SPANS]
    return [x.masked_fill(~_stretched(counted, x.shape[1]), _RULED_OUT) for x in logits]


def _labels(outputs: Outputs, counted: torch.Tensor) -> list[torch.Tensor]:
    """A sigmoid is the softmax of its logit and 0."""
    return [torch.stack([outputs["logits"], torch.zeros_like(outputs["logits"])], dim=-1)[:, None]]


def _pixels(outputs: Outputs, counted: torch.Tensor) -> list[torch.Tensor]:
    return [outputs["logits"].movedim(1, -1)]


def _pooler_output(outputs: Outputs, counted: torch.Tensor) -> list[torch.Tensor]:
    return [outputs["pooler_output"].flatten(1)]


def _sum(states: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (states * weights[..., None]).sum(1)


def _mean(states: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return _sum(states, weights) / weights.sum(1, keepdim=True).clamp(min=1)


#: sentence-transformers' ways to pool the tokens' states under a mask.
_POOLINGS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "mean": _mean,
    "max": lambda states, mask: states.masked_fill(~mask[..., None], _RULED_OUT).amax(1),
    "mean_sqrt_len": lambda states, mask: _mean(states, mask) * mask.sum(1, keepdim=True).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _sum(states, mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))),
}
_POOLINGS["mean_sqrt_len_tokens"] = _POOLINGS["mean_sqrt_len"]


def _pooled(modes: Sequence[str], outputs: Outputs, counted: torch.Tensor) -> list[torch.Tensor]:
    states = outputs["last_hidden_state"]
    states = states.flatten(2).mT if states.ndim > 3 else states.reshape(len(states), -1, states.shape[-1])
    mask = _stretched(counted, states.shape[1])
    return [torch.cat([_POOLINGS[mode](states, mask) for mode in modes], dim=-1)]


def _stretched(counted: torch.Tensor, length: int) -> torch.Tensor:
    """Give a mask for another number of positions, as for the frames that a model makes of samples."""
    if length == 1:
        return counted.any(1, keepdim=True)
    return counted[:, torch.arange(length) * counted.shape[1] // length]


def _forward(
    model: Any, readout: Readout, /, *, counted: torch.Tensor, **inputs: Any
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    result = []
    for x in readout(by_name(type(model).forward(model, **inputs)), counted):
        positions = x.shape[1] if x.ndim > 2 else 1
        values = x.reshape(len(x), -1, x.shape[-1] if x.ndim > 1 else 1)
        result.append(
            (values, _stretched(counted, positions).repeat_interleave(values.shape[1] // positions, 1))
        )
    return result


def attach(model: torch.nn.Module, readout: Readout) -> None:
    """Make a model take the mask `counted` too, and give what the metrics compare.

    A module around it would put a prefix on the names of its layers.
    """
    vars(model)["forward"] = partial(_forward, model, readout)

"""What the decoder of a seq2seq model is given."""

from __future__ import annotations

from typing import Any

import torch
from transformers import GenerationMixin

from anyfloat.sweep.pretrained.examples import Examples, all_counted
from anyfloat.sweep.pretrained.loading import Pretrained

#: The decoder predicts at most this many tokens of each example.
_STEPS = 32
_BATCH = 8


def with_decoder_inputs(pretrained: Pretrained, examples: Examples) -> Examples:
    """Add the reference's own greedy output, so that every format predicts the same tokens."""
    tensors = examples.tensors
    if "decoder_input_ids" not in pretrained.arguments or "decoder_input_ids" in tensors:
        return examples
    if "labels" in tensors:  # the model shifts them
        return examples._replace(counted=tensors["labels"] >= 0)
    if not pretrained.model.can_generate():
        return _without_head(pretrained, examples)
    outputs = []
    for start in range(0, len(examples.counted), _BATCH):
        batch = {name: x[start : start + _BATCH] for name, x in tensors.items()}
        outputs += _greedy(pretrained, batch, never_ends=examples.is_synthetic)
    ids = torch.nn.utils.rnn.pad_sequence([each[:-1] for each in outputs], batch_first=True)
    counted = torch.arange(ids.shape[1]) < torch.tensor([len(each) - 1 for each in outputs])[:, None]
    note = f"The decoder is given the reference's own greedy output: {int(counted.sum()):,} tokens"
    return examples._replace(
        tensors=tensors | {"decoder_input_ids": ids}, counted=counted, notes=(*examples.notes, note)
    )


def _greedy(pretrained: Pretrained, batch: dict[str, Any], *, never_ends: bool) -> list[torch.Tensor]:
    """Give each example's tokens from the first to the last. After noise, they would end at once."""
    model = pretrained.model
    steps = min(_STEPS, pretrained.context_length)
    options = model.generation_config
    # The decoder predicts its task too, which would otherwise be forced on it and then suppressed.
    tasks = (getattr(options, "task_to_id", None) or {}).values()
    # A model's own `generate`, as Whisper's, may leave out the tokens that the decoder began with.
    sequences: Any = GenerationMixin.generate(
        model,
        **batch,
        max_new_tokens=steps,
        min_new_tokens=steps if never_ends else 0,
        do_sample=False,
        num_beams=1,
        num_return_sequences=1,
        return_dict_in_generate=False,
        use_cache=True,
        suppress_tokens=[each for each in options.suppress_tokens or () if each not in tasks] or None,
    )
    ends = options.eos_token_id
    is_end = torch.isin(sequences[:, 1:], torch.tensor([] if ends is None else ends))
    lengths = (is_end.cumsum(1) == 0).sum(1) + 2
    return [each[:length] for each, length in zip(sequences, lengths, strict=True)]


def _without_head(pretrained: Pretrained, examples: Examples) -> Examples:
    """A model that cannot generate is given its own text, one token behind, or else only the first token."""
    count = len(examples.counted)
    config = pretrained.config
    first = torch.full((count, 1), getattr(config, "decoder_start_token_id", None) or 0)
    if (ids := examples.tensors.get("input_ids")) is None:
        return examples._replace(
            tensors=examples.tensors | {"decoder_input_ids": first}, counted=all_counted(count)
        )
    shifted = torch.cat([first, ids[:, :-1]], dim=1)
    return examples._replace(tensors=examples.tensors | {"decoder_input_ids": shifted})

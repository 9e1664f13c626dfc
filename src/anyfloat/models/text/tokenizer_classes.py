"""Building the tokenizer that transformers would, from tokenizer.json and its config.

The options of three of its classes say where spaces are put. A byte-level file's own way of splitting text
is kept, since the model was trained with it; transformers 5 drops a step that the class lacks.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from anyfloat.errors import FileFormatError
from anyfloat.models.reading import read_model_text
from anyfloat.models.text.tokenizer_config import TokenizerConfig


def built(path: Path, config: TokenizerConfig) -> Any:
    """A `tokenizers.Tokenizer` that neither pads nor truncates."""
    import tokenizers

    text = read_model_text(path)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # it raises nothing narrower
        raise FileFormatError(
            f"models.load_tokenizer: {path} is no tokenizer ({error}); download it again"
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # A class that does not fit the vocabulary is a mistake in the config, and the file is kept as it is.
    if isinstance(tokenizer.model, tokenizers.models.BPE):
        is_byte_level = has_step(tokenizer.pre_tokenizer, "ByteLevel")
        if config.class_name in ("GPT2Tokenizer", "Qwen2Tokenizer") and is_byte_level:
            _set_prefix_space(tokenizer, config.flag("add_prefix_space"))
        elif config.class_name == "LlamaTokenizer" and tokenizer.token_to_id("▁"):
            _as_sentencepiece(tokenizer, config)
    own = {number: each.__getstate__() for number, each in tokenizer.get_added_tokens_decoder().items()}
    tokenizer.add_tokens([tokenizers.AddedToken(**each) for each in config.tokens_to_add(own)])
    tokenizer.encode_special_tokens = config.flag("split_special_tokens")
    return tokenizer


def has_step(stage: Any, kind: str) -> bool:
    """Whether a pre-tokenizer or a decoder is of this kind, or is a sequence with one that is."""

    def has(state: dict[str, Any]) -> bool:
        steps = state.get("pretokenizers") or state.get("decoders") or ()
        return state["type"] == kind or any(map(has, steps))

    return stage is not None and has(json.loads(stage.__getstate__()))


def _set_prefix_space(tokenizer: Any, is_added: bool) -> None:
    from tokenizers import pre_tokenizers

    splitter = tokenizer.pre_tokenizer
    steps: Any = splitter if isinstance(splitter, pre_tokenizers.Sequence) else [splitter]
    for step in steps:
        if isinstance(step, pre_tokenizers.ByteLevel):
            step.add_prefix_space = is_added


def _as_sentencepiece(tokenizer: Any, config: TokenizerConfig) -> None:
    from tokenizers import decoders, pre_tokenizers

    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    scheme = "never"
    if config.flag("add_prefix_space", True):
        scheme = "always" if config.flag("legacy") else "first"
        steps.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace("▁", prepend_scheme=scheme, split=False)
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.model.byte_fallback = True
    tokenizer.model.ignore_merges = False
    tokenizer.model.dropout = None

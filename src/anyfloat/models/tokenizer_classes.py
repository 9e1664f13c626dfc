"""Building the tokenizer that transformers would, from tokenizer.json and its config.

For three of its classes transformers keeps only the file's vocabulary, merges and post-processor, and sets
how text is split from the class and its options.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from anyfloat.errors import FileFormatError
from anyfloat.models.reading import read_model_text
from anyfloat.models.tokenizer_config import TokenizerConfig

_QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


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
            _as_byte_level(tokenizer, config)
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


def _as_byte_level(tokenizer: Any, config: TokenizerConfig) -> None:
    from tokenizers import Regex, decoders, normalizers, pre_tokenizers

    is_qwen = config.class_name == "Qwen2Tokenizer"
    steps = [pre_tokenizers.Split(Regex(_QWEN2_WORDS), "isolated")] if is_qwen else []
    to_bytes = pre_tokenizers.ByteLevel(config.flag("add_prefix_space"), use_regex=not is_qwen)
    tokenizer.normalizer = normalizers.NFC() if is_qwen else None
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    _set_merging(tokenizer.model, byte_fallback=False)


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
    _set_merging(tokenizer.model, byte_fallback=True)


def _set_merging(model: Any, *, byte_fallback: bool) -> None:
    model.byte_fallback = byte_fallback
    model.ignore_merges = False
    model.dropout = None

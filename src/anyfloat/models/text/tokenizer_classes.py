"""Building the tokenizer that transformers would, from tokenizer.json and its config.

Some of its classes say where spaces are put, and which tokens go around a text. A byte-level file's own way
of splitting text is kept, since the model was trained with it; transformers 5 drops a step that the class
lacks. Like transformers, this ignores `add_bos_token` and `add_eos_token` where there is a tokenizer.json.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from anyfloat.errors import FileFormatError
from anyfloat.models.reading import read_model_text
from anyfloat.models.text.tokenizer_config import TokenizerConfig

_BYTE_LEVEL_CLASSES = {
    f"{name}Tokenizer" for name in ("CodeGen", "Cohere", "GPT2", "GPTNeoX", "Qwen2", "Qwen3_5", "Roberta")
}
_SENTENCEPIECE_CLASSES = {"CodeLlamaTokenizer", "LlamaTokenizer"}
#: These classes replace the file's post-processor. Each has the roles of the tokens before and after a text.
_AROUND_A_TEXT: dict[str, tuple[list[str], list[str]]] = {
    "CodeLlamaTokenizer": (["bos_token"], []),
    "GPTNeoXTokenizer": ([], []),
    "RobertaTokenizer": (["cls_token"], ["sep_token"]),
}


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
    fits_class = isinstance(tokenizer.model, tokenizers.models.BPE)
    if (
        fits_class
        and config.class_name in _BYTE_LEVEL_CLASSES
        and has_step(tokenizer.pre_tokenizer, "ByteLevel")
    ):
        _set_prefix_space(tokenizer, config.flag("add_prefix_space"))
    elif fits_class and config.class_name in _SENTENCEPIECE_CLASSES and tokenizer.token_to_id("▁"):
        _as_sentencepiece(tokenizer, config)
    else:
        fits_class = False
    own = {number: each.__getstate__() for number, each in tokenizer.get_added_tokens_decoder().items()}
    tokenizer.add_tokens([tokenizers.AddedToken(**each) for each in config.tokens_to_add(own)])
    tokenizer.encode_special_tokens = config.flag("split_special_tokens")
    if fits_class and config.class_name in _AROUND_A_TEXT:
        _set_post_processor(tokenizer, config)
    return tokenizer


def has_step(stage: Any, kind: str) -> bool:
    """Whether a pre-tokenizer or a decoder is of this kind, or is a sequence with one that is."""

    def has(state: dict[str, Any]) -> bool:
        steps = state.get("pretokenizers") or state.get("decoders") or ()
        return state["type"] == kind or any(map(has, steps))

    return stage is not None and has(json.loads(stage.__getstate__()))


def _set_prefix_space(tokenizer: Any, is_added: bool) -> None:
    from tokenizers import pre_tokenizers

    pre_tokenizer = tokenizer.pre_tokenizer
    steps: Any = pre_tokenizer if isinstance(pre_tokenizer, pre_tokenizers.Sequence) else [pre_tokenizer]
    for step in steps:
        if isinstance(step, pre_tokenizers.ByteLevel):
            step.add_prefix_space = is_added


def _set_post_processor(tokenizer: Any, config: TokenizerConfig) -> None:
    from tokenizers import processors

    before, after = (
        [role for role in roles if role in config.named] for roles in _AROUND_A_TEXT[config.class_name]
    )
    ids = [(role, tokenizer.token_to_id(config.named[role]["content"])) for role in before + after]
    tokenizer.post_processor = processors.TemplateProcessing([*before, "$A", *after], special_tokens=ids)


def _as_sentencepiece(tokenizer: Any, config: TokenizerConfig) -> None:
    from tokenizers import decoders, pre_tokenizers

    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    scheme = "never"
    is_code_llama = config.class_name == "CodeLlamaTokenizer"
    if config.flag("add_prefix_space", True):
        scheme = "always" if config.flag("legacy") and not is_code_llama else "first"
    if scheme != "never" or is_code_llama:
        steps.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace("▁", prepend_scheme=scheme, split=False)
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.model.byte_fallback = True
    tokenizer.model.ignore_merges = False
    tokenizer.model.dropout = None

"""The pre-tokenizers of byte-level BPE that llama.cpp has built in, as `tokenizer.ggml.pre` names them."""

from __future__ import annotations

from typing import NamedTuple

#: What `ByteLevel` splits by, and `Digits` with `individual_digits`.
WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
DIGIT = r"\p{N}"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_QWEN2 = _LLAMA3.replace("{1,3}", "")
_TEKKEN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)


class PreTokenizer(NamedTuple):
    #: All the names that it has. The first is written.
    names: tuple[str, ...]
    #: Each of these splits the pieces that the one before has left.
    patterns: tuple[str, ...]
    #: Whether a word that is a token is taken whole. llama.cpp then also adds a start token by default.
    ignores_merges: bool = False


PRE_TOKENIZERS = (
    PreTokenizer(
        ("gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "trillion", "granite-docling"), (WORDS,)
    ),
    PreTokenizer(
        ("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"), (DIGIT, WORDS)
    ),
    PreTokenizer(("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"), (_QWEN2,)),
    PreTokenizer(("llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral"), (_LLAMA3,), ignores_merges=True),
    PreTokenizer(("smaug-bpe", "dbrx"), (_LLAMA3,)),
    PreTokenizer(("tekken",), (_TEKKEN,), ignores_merges=True),
    PreTokenizer(("deepseek-coder",), ("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+", DIGIT)),
)

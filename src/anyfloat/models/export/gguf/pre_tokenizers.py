"""Matching the normalizer and the pre-tokenizer of a tokenizer.json with llama.cpp's built-in ones."""

from __future__ import annotations

from typing import Any, TypeAlias

from anyfloat.io.checks import shown
from anyfloat.models.gguf.pre_tokenizers import DIGIT, PRE_TOKENIZERS, WORDS, PreTokenizer
from anyfloat.models.gguf.vocabulary import SPACE

#: A normalizer or a pre-tokenizer, as JSON.
Stage: TypeAlias = dict[str, Any] | None
_PREPEND = {"type": "Prepend", "prepend": SPACE}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}


class Unknown(Exception):
    """llama.cpp has no such normalizer or pre-tokenizer. The message describes it."""


def _steps(stage: Stage) -> list[dict[str, Any]]:
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    members = stage["normalizers" if "normalizers" in stage else "pretokenizers"]
    return [step for each in members for step in _steps(each)]


def _unknown(what: str, steps: list[dict[str, Any]]) -> Unknown:
    described = [shown(each.get("pattern", {}).get("Regex", each["type"])) for each in steps]
    return Unknown(f"no {what} of llama.cpp is known to equal its own ({', '.join(described) or 'none'})")


def is_byte_level(pre_tokenizer: Stage) -> bool:
    return any(step["type"] == "ByteLevel" for step in _steps(pre_tokenizer))


def built_in_for(normalizer: Stage, pre_tokenizer: Stage, bpe: dict[str, Any]) -> PreTokenizer:
    """The pre-tokenizer of llama.cpp that equals these stages of a byte-level BPE.

    Qwen's NFC is let through, since it leaves nearly all text as it is.
    """
    if any(step["type"] != "NFC" for step in _steps(normalizer)):
        raise _unknown("normalizer", _steps(normalizer))
    steps = _steps(pre_tokenizer)
    *splits, last = steps
    if last.get("add_prefix_space"):
        raise Unknown("its tokenizer has add_prefix_space, which llama.cpp lacks for byte-level BPE")
    patterns = (*map(_pattern, splits), *([WORDS] if last.get("use_regex") else []))
    if last["type"] == "ByteLevel" and None not in patterns:
        if not bpe["merges"] and not bpe["ignore_merges"]:  # each byte is a token, wherever words end
            return PRE_TOKENIZERS[0]
        for known in PRE_TOKENIZERS:
            if (known.patterns, known.ignores_merges) == (patterns, bpe["ignore_merges"]):
                return known
    raise _unknown("pre-tokenizer with ignore_merges" if bpe["ignore_merges"] else "pre-tokenizer", steps)


def _pattern(step: dict[str, Any]) -> str | None:
    """A regular expression whose matches a step sets apart, if that is all that it does."""
    if step["type"] == "Digits" and step["individual_digits"]:
        return DIGIT
    if step["type"] != "Split":
        return None
    pattern: str | None = step["pattern"].get("Regex")
    matches_all = pattern is not None and pattern.endswith(r"|\s+")  # of those that are known
    keeps_matches = step["behavior"] == "Removed" and step["invert"]
    return pattern if step["behavior"] == "Isolated" or (keeps_matches and matches_all) else None


def space_prefix_of(normalizer: Stage, pre_tokenizer: Stage) -> tuple[bool, str | None]:
    """Whether SentencePiece's BPE puts a space before a text, and where llama.cpp would then differ."""
    normalizers = _steps(normalizer)
    steps = _steps(pre_tokenizer)
    if not steps:
        if normalizers not in ([_REPLACE], [_PREPEND, _REPLACE]):
            raise _unknown("normalizer", normalizers)
        return _PREPEND in normalizers, None
    if normalizers:
        raise _unknown("normalizer", normalizers)
    step = steps[0]
    if len(steps) > 1 or step["type"] != "Metaspace" or step["replacement"] != SPACE or step["split"]:
        raise _unknown("pre-tokenizer", steps)
    if step["prepend_scheme"] == "never":
        return False, None
    where = "before a text that begins with one"
    if step["prepend_scheme"] == "first":
        where = f"after each special token, and {where}"
    return True, f"llama.cpp will put a space {where}, which the model's own tokenizer does not"

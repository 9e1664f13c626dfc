"""The tokenizer's files that a GGUF file's metadata amounts to. They tokenize as llama.cpp does."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from anyfloat.io.checks import LONGEST_JSON, shown
from anyfloat.models.gguf.metadata import Metadata
from anyfloat.models.gguf.pre_tokenizers import PRE_TOKENIZERS, WORDS, PreTokenizer

PREFIX = "tokenizer.ggml."
TEMPLATE = "tokenizer.chat_template"
#: The key of each of transformers' roles, after `PREFIX`. One is misspelt in every file.
ROLES = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "sep_token": "seperator_token_id",
    "pad_token": "padding_token_id",
}
END_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id")
#: llama.cpp stops at these tokens, whatever the metadata says.
END_TEXTS = frozenset(
    {
        "</s>",
        "<EOT>",
        "<eos>",
        "<end_of_turn>",
        "<|end|>",
        "<|endoftext|>",
        "<|end_of_text|>",
        "<|eom_id|>",
        "<|eot_id|>",
        "<|im_end|>",
        "<\uff5cend▁of▁sentence\uff5c>",
    }
)
SPACE = "▁"
_SENTENCEPIECE_IDS = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_ADDED = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)


def has_vocabulary(metadata: Metadata) -> bool:
    return f"{PREFIX}tokens" in metadata


class Vocabulary:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._kind = metadata.get(f"{PREFIX}model", str)
        tokens = metadata.texts(f"{PREFIX}tokens")
        self._tokens = [text or f"[EMPTY_{number}]" for number, text in enumerate(tokens)]
        self._types = metadata.numbers(f"{PREFIX}token_type", len(tokens), TokenType.NORMAL)

    def id_of(self, key: str) -> int | None:
        """The id of a token such as `bos_token_id`. As in llama.cpp, one that is out of range is none."""
        count = len(self._tokens)
        default = _SENTENCEPIECE_IDS.get(key, count) if self._kind == "llama" else count
        number = self._metadata.get(PREFIX + key, int, default)
        return number if number < count else None

    def end_tokens(self) -> list[int]:
        ends = [number for key in END_KEYS if (number := self.id_of(key)) is not None]
        ends += [n for n, text in enumerate(self._tokens) if text in END_TEXTS and self._types[n] in _ADDED]
        return list(dict.fromkeys(ends))

    def config(self) -> dict[str, Any]:
        """Make tokenizer_config.json. It lists every role, or transformers could fill in a default."""
        config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
        for role, key in ROLES.items():
            number = self.id_of(key)
            is_named = number is not None and self._types[number] in _ADDED
            config[role] = self._tokens[number or 0] if is_named else None
        metadata = self._metadata
        templates = {
            key.removeprefix(TEMPLATE)[1:] or "default": metadata.get(key, str)
            for key in metadata.values
            if key == TEMPLATE or key.startswith(f"{TEMPLATE}.")
        }
        if list(templates) == ["default"]:
            config["chat_template"] = templates["default"]
        elif templates:
            config["chat_template"] = [{"name": name, "template": text} for name, text in templates.items()]
        return config

    def tokenizer(self) -> dict[str, Any]:
        """Make tokenizer.json. It leaves out the unused ids that pad the vocabulary."""
        if self._kind not in ("gpt2", "llama"):
            raise self._metadata.refusal(
                f"its tokenizer is of the kind {shown(self._kind)}, and only 'gpt2' and 'llama' are known; "
                "use the tokenizer of the model that it was converted from"
            )
        count = len(self._tokens)
        while count and self._types[count - 1] == TokenType.UNUSED:
            count -= 1
        ids = {text: number for number, text in enumerate(self._tokens[:count])}
        if len(ids) < count or not count:
            raise self._metadata.damaged("its vocabulary has a token twice, or has none")
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {
                "id": number,
                "content": self._tokens[number],
                **flags,
                "special": type != TokenType.USER_DEFINED,
            }
            for number, type in enumerate(self._types)
            if type in _ADDED
        ]
        stages = self._byte_level(ids) if self._kind == "gpt2" else self._sentencepiece(ids)
        return {"version": "1.0", "added_tokens": added, **stages}

    def _pre_tokenizer(self) -> PreTokenizer:
        name = self._metadata.get(f"{PREFIX}pre", str, "default")
        for pre_tokenizer in PRE_TOKENIZERS:
            if name in pre_tokenizer.names:
                return pre_tokenizer
        raise self._metadata.refusal(
            f"its pre-tokenizer {shown(name)} is unknown; use the tokenizer of the model that it was "
            "converted from"
        )

    def _byte_level(self, ids: dict[str, int]) -> dict[str, Any]:
        pre_tokenizer = self._pre_tokenizer()
        merges = [each.split(" ") for each in self._metadata.texts(f"{PREFIX}merges")]
        for pair in merges:
            if len(pair) != 2 or not (pair[0] in ids and pair[1] in ids and pair[0] + pair[1] in ids):
                raise self._metadata.damaged(f"the merge {shown(' '.join(pair))} is not of two of its tokens")
        steps: list[dict[str, Any]] = [
            {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
            for each in pre_tokenizer.patterns
            if each != WORDS
        ]
        steps.append(_BYTE_LEVEL | {"use_regex": WORDS in pre_tokenizer.patterns})
        return {
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "post_processor": self._post_processor(starts_by_default=pre_tokenizer.ignores_merges),
            "decoder": _BYTE_LEVEL,
            "model": {
                "type": "BPE",
                "ignore_merges": pre_tokenizer.ignores_merges,
                "vocab": ids,
                "merges": merges,
            },
        }

    def _sentencepiece(self, ids: dict[str, int]) -> dict[str, Any]:
        normalizers: list[dict[str, Any]] = [
            {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
        ]
        decoders: list[dict[str, Any]] = [
            {"type": "Replace", "pattern": {"String": SPACE}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]
        if self._metadata.get(f"{PREFIX}add_space_prefix", bool, True):
            normalizers.insert(0, {"type": "Prepend", "prepend": SPACE})
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        unknown = self.id_of("unknown_token_id")
        model = {"type": "BPE", "byte_fallback": True, "fuse_unk": True, "vocab": ids}
        if unknown is not None and unknown < len(ids):
            model["unk_token"] = self._tokens[unknown]
        return {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "post_processor": self._post_processor(starts_by_default=True),
            "decoder": {"type": "Sequence", "decoders": decoders},
            "model": model | {"merges": self._merges_by_score(ids)},
        }

    def _merges_by_score(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        """SentencePiece joins any two pieces that make a token: that with the best score, and the leftmost.

        The converter gives all tokens one score if it finds no tokenizer.model. Their order then stands in.
        """
        scores = self._metadata.numbers(f"{PREFIX}scores", len(ids), 0)
        pieces = {text: n for text, n in ids.items() if self._types[n] == TokenType.NORMAL}
        if sum(len(text) ** 2 for text in pieces) > LONGEST_JSON:
            raise self._metadata.damaged("its tokens are too long to be SentencePiece's")
        has_scores = len({scores[number] for number in pieces.values()}) > 1
        ranked = sorted(
            (-scores[number] if has_scores else number, -cut, -len(text), text)
            for text, number in pieces.items()
            for cut in range(1, len(text))
            if text[:cut] in pieces and text[cut:] in pieces
        )
        return [(text[:-negated_cut], text[-negated_cut:]) for _, negated_cut, _, text in ranked]

    def _post_processor(self, *, starts_by_default: bool) -> dict[str, Any]:
        parts: dict[str, list[dict[str, Any]]] = {"bos": [], "eos": []}
        tokens = {}
        for role, default in (("bos", starts_by_default), ("eos", False)):
            if self._metadata.get(f"{PREFIX}add_{role}_token", bool, default):
                if (number := self.id_of(f"{role}_token_id")) is None:
                    raise self._metadata.damaged(f"it adds a token to each text, and has no {role}_token_id")
                text = self._tokens[number]
                parts[role].append({"SpecialToken": {"id": text, "type_id": 0}})
                tokens[text] = {"id": text, "ids": [number], "tokens": [text]}
        first, second = (
            [*parts["bos"], {"Sequence": {"id": name, "type_id": 0}}, *parts["eos"]] for name in "AB"
        )
        return {
            "type": "TemplateProcessing",
            "single": first,
            "pair": first + second,
            "special_tokens": tokens,
        }

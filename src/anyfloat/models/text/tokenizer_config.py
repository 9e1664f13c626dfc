"""What a model's other files say about its tokenizer.json. They are read as transformers reads them."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from anyfloat.errors import ModelError
from anyfloat.models.reading import read_json, read_model_text
from anyfloat.models.sources import Source
from anyfloat.process.locks import cached_property

#: The arguments of a `tokenizers.AddedToken`.
Token = dict[str, Any]

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
#: Those of these tokens that the vocabulary lacks get their ids in this order.
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_CLASS_OF_MODEL = {"gpt2": "GPT2Tokenizer", "qwen2": "Qwen2Tokenizer", "qwen3": "Qwen2Tokenizer"}
_GPT2_TOKENS = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
_QWEN_TOKENS = dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>")
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_COHERE_TOKENS = ("<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>", "<UNK>", "<SEP>", "<PAD>", "<CLS>", "<MASK_TOKEN>")
_ROBERTA_TOKENS = ("<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>")
_DEFAULT_TOKENS: dict[str, dict[str, str]] = {
    "CodeGenTokenizer": _GPT2_TOKENS,
    "CodeLlamaTokenizer": _LLAMA_TOKENS,
    "CohereTokenizer": dict(zip(_ROLES, _COHERE_TOKENS, strict=True)),
    "GPT2Tokenizer": _GPT2_TOKENS,
    "GPTNeoXTokenizer": _GPT2_TOKENS | {"pad_token": "<|padding|>"},
    "LlamaTokenizer": _LLAMA_TOKENS,
    "Qwen2Tokenizer": _QWEN_TOKENS,
    "Qwen3_5Tokenizer": _QWEN_TOKENS,
    "RobertaTokenizer": dict(zip(_ROLES, _ROBERTA_TOKENS, strict=True)),
}


class TokenizerConfig:
    """tokenizer_config.json, with the older special_tokens_map.json and added_tokens.json."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.model_config = self._json("config.json")
        #: These are the keys of tokenizer_config.json itself.
        self.options = self._json("tokenizer_config.json")
        #: The class that transformers would give the tokenizer, or "" for one that takes the file as it is.
        self.class_name = self._class_name()
        given = dict(self.options)
        extra = given.get("extra_special_tokens") or given.get("additional_special_tokens") or []
        #: If the config lists the added tokens, the older files are not read.
        self.lists_tokens = "added_tokens_decoder" in self.options
        if not self.lists_tokens:
            older = self._json("special_tokens_map.json")
            given |= {name: _as_special(each) for name, each in older.items()}
            extra = _joined(extra, older)
        if not isinstance(extra, list | dict):
            raise self.refusal(f"the extra special tokens must be a list, and are {extra!r:.100}")
        defaults = _DEFAULT_TOKENS.get(self.class_name, {})
        named = {role: given.get(role, defaults.get(role)) for role in _ROLES}
        named |= {name: each for name, each in given.items() if name.endswith("_token") and _is_token(each)}
        named |= extra if isinstance(extra, dict) else {}
        #: This maps roles, such as "eos_token", to their tokens.
        self.named = {name: self._token(name, each) for name, each in named.items() if each is not None}
        #: The tokens that the files name as the end of a text or of a turn.
        self.ends = [
            self.named[x]["content"] for x in ("eos_token", "eot_token") if x in given and x in self.named
        ]
        self._extra = [self._token("a special token", each) for each in extra if isinstance(extra, list)]

    @cached_property
    def numbered(self) -> dict[int, Token]:
        """Added tokens by the ids that the files give them."""
        return self._listed() if self.lists_tokens else self._older_listed()

    def refusal(self, text: str) -> ModelError:
        return ModelError(f"models.load_tokenizer: the tokenizer config of {self._source.name}: {text}")

    def flag(self, name: str, default: bool = False) -> bool:
        return default if self.options.get(name) is None else bool(self.options[name])

    def tokens_to_add(self, own: dict[int, Token]) -> list[Token]:
        """The tokens to add, in order, to a tokenizer.json whose added tokens are `own`."""
        numbered = self.numbered if self.lists_tokens else self.numbered | own
        named = {each["content"] for each in self.named.values()}
        tokens = [
            each | {"special": True} if each["content"] in named else each
            for number, each in sorted(numbered.items())
            if each != own.get(number)
        ]
        known = {each["content"] for each in (*own.values(), *tokens)}
        tokens += [each | {"special": True} for each in self.named.values() if each["content"] not in known]
        return tokens + [each for each in self._extra if each["content"] not in known]

    def _file(self, name: str) -> Path | None:
        paths, unknown = self._source.files([name])
        if unknown and name != "config.json":  # a tokenizer may come with no model
            warnings.warn(
                f"models.load_tokenizer: the hub cannot be reached, so any {name} of {self._source.name} is "
                "left out; load it once with a network",
                stacklevel=2,
            )
        return paths.get(name)

    def _json(self, name: str) -> dict[str, Any]:
        return read_json(path) if (path := self._file(name)) else {}

    def _class_name(self) -> str:
        model_type = str(self.model_config.get("model_type"))
        declared = self.options.get("tokenizer_class") or self.model_config.get("tokenizer_class")
        if model_type in ("qwen2", "mistral") or not declared:  # For these two, transformers trusts none.
            return _CLASS_OF_MODEL.get(model_type, "")
        name = str(declared).removesuffix("Fast")
        if name == "LlamaTokenizer":  # Many byte-level models of Llama 3's kind name Llama 2's class.
            is_byte_level = '"ByteLevel"' in read_model_text(self._source.needed("tokenizer.json"))
            return "" if is_byte_level else name
        return name

    def _token(self, name: str, given: Any) -> Token:
        if isinstance(given, str):
            return {"content": given, "special": True}
        if not _is_token(given) or not all(isinstance(given.get(flag, False), bool) for flag in _FLAGS):
            raise self.refusal(f"{name} must be a text, or an object with a content; it is {given!r:.100}")
        return {key: given[key] for key in ("content", *_FLAGS) if key in given}

    def _listed(self) -> dict[int, Token]:
        listed = self.options["added_tokens_decoder"] or {}
        if not isinstance(listed, dict) or not all(key.isdecimal() and len(key) < 11 for key in listed):
            raise self.refusal("added_tokens_decoder must map ids to tokens")
        return {int(key): self._token(f"the added token {key}", each) for key, each in listed.items()}

    def _older_listed(self) -> dict[int, Token]:
        listed = self._json("added_tokens.json")
        if not all(type(number) is int for number in listed.values()):
            raise self.refusal("added_tokens.json must map tokens to ids")
        special = {each["content"] for each in (*self.named.values(), *self._extra)}
        return {number: {"content": text, "special": text in special} for text, number in listed.items()}


def _is_token(given: Any) -> bool:
    return isinstance(given.get("content") if isinstance(given, dict) else given, str)


def _as_special(given: Any) -> Any:
    return given | {"special": True} if isinstance(given, dict) and _is_token(given) else given


def _joined(extra: Any, older: dict[str, Any]) -> Any:
    """The extra special tokens of tokenizer_config.json, and those of special_tokens_map.json."""
    more = older.get("extra_special_tokens")
    if isinstance(extra, list) and isinstance(more, list):
        return extra + [_as_special(each) for each in more]
    more = more or extra or older.get("additional_special_tokens") or []
    return [_as_special(each) for each in more] if isinstance(more, list) else more

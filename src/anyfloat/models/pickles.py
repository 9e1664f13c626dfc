"""Migrations of the state in pickles of 0.1.0. `anyfloat.pickles` leads the old class names here.

Each stand-in takes the old state and then becomes the class of today.
"""

from __future__ import annotations

from typing import Any

from anyfloat import nn
from anyfloat.models.architectures.gpt2 import GPT2, _Positions
from anyfloat.models.sources import Source
from anyfloat.models.text.tokenizer import Tokenizer
from anyfloat.models.text.tokenizer_config import TokenizerConfig


class StoredGPT2(GPT2):
    """Its position embedding was a bare module."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if type(self.transformer.wpe) is nn.Module:
            self.transformer.wpe.__class__ = _Positions
        object.__setattr__(self, "__class__", GPT2)


class StoredTokenizer(Tokenizer):
    """It had no config, and kept the special tokens and the vocabulary's size once it had read them."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        config = LazyConfig(state["_source"])
        if "_special_tokens" in state:
            config.named = {name: {"content": text} for name, text in state.pop("_special_tokens").items()}
        if "_padded_size" in state:
            config.model_config = {"vocab_size": state.pop("_padded_size")}
        vars(self).update(state, _config=config)
        object.__setattr__(self, "__class__", Tokenizer)


class LazyConfig(TokenizerConfig):
    """It reads its files on first use, because a pickle must open where they are out of reach."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name == "model_config":  # Decoding needs no more than this.
            self.model_config = self._json("config.json")
        elif not name.startswith("_"):
            vars(self).update(vars(TokenizerConfig(self._source)) | vars(self))
        return object.__getattribute__(self, name)

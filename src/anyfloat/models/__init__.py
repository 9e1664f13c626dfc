"""Pretrained models in any format: the Llama family, GPT-2 and ResNet."""

from anyfloat.models.language import LanguageModel
from anyfloat.models.loading import load, load_weights
from anyfloat.models.pretrained import Model
from anyfloat.models.saving import save
from anyfloat.models.text import Tokenizer, load_tokenizer

__all__ = ["LanguageModel", "Model", "Tokenizer", "load", "load_tokenizer", "load_weights", "save"]

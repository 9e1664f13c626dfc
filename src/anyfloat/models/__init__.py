"""Pretrained models in any format: the Llama family, GPT-2 and ResNet."""

from anyfloat import pickles as _pickles
from anyfloat.models.architectures.language import LanguageModel
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.loading import load, load_weights
from anyfloat.models.export.targets import save
from anyfloat.models.text.tokenizer import Tokenizer, load_tokenizer

__all__ = ["LanguageModel", "Model", "Tokenizer", "load", "load_tokenizer", "load_weights", "save"]

_pickles.install()

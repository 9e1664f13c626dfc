"""Layers and models, in PyTorch's spelling."""

from anyfloat.nn import functional
from anyfloat.nn.module import Module
from anyfloat.nn.parameter import Parameter

__all__ = ["Module", "Parameter", "functional"]

"""Reverse-mode differentiation: the engine, `grad`, custom derivatives and checkpointing."""

from anyfloat.autograd.function import Context, Function

__all__ = ["Context", "Function"]

"""Clipping gradients without waiting for the device, and running a module on other tensors."""

from anyfloat.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from anyfloat.nn.utils.stateless import functional_call

__all__ = ["clip_grad_norm_", "clip_grad_value_", "functional_call"]

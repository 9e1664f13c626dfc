"""Optimizers and schedules, in PyTorch's spelling."""

from anyfloat.optim import lr_scheduler
from anyfloat.optim.algorithms import SGD, Adam, AdamW, RMSprop
from anyfloat.optim.averaging import EMA
from anyfloat.optim.batching import batches
from anyfloat.optim.optimizer import Optimizer
from anyfloat.optim.saving import flatten_state, unflatten_state
from anyfloat.optim.scaler import LossScaler

__all__ = [
    "EMA",
    "SGD",
    "Adam",
    "AdamW",
    "LossScaler",
    "Optimizer",
    "RMSprop",
    "batches",
    "flatten_state",
    "lr_scheduler",
    "unflatten_state",
]

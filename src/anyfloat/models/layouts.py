"""Checkpoints that other programs have quantised."""

from anyfloat.core.tensor import Tensor
from anyfloat.models.configs import Config


def assembled(tensors: dict[str, Tensor], config: Config) -> dict[str, Tensor]:
    """With each weight's codes and scales as one block tensor."""
    if config.values.get("quantization_config"):
        raise config.refusal("its quantization_config is not supported")
    return tensors

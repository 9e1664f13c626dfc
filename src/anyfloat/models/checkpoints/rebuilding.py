"""Whether `load` would give a model back: it is built again on its own tensors, and the two are compared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.io.lazy import LazyTensors
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.choices import Formats, Patterns
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.serving import saved_compute, saved_serving
from anyfloat.models.checkpoints.weights import Weights
from anyfloat.nn.parameter import parameter

#: Every module has these attributes, so they are no options of a layer.
_BOOKKEEPING = frozenset(vars(nn.Module()))


class _OwnWeights(Weights):
    """A model's state dict as a checkpoint. No matrix is copied."""

    def __init__(self, model: Model, config: Config) -> None:
        compute = Patterns("compute", saved_compute(config.section("anyfloat")))
        super().__init__(model._source, config, Formats(None, model.dtype), compute, model.device)
        self._tensors = LazyTensors(model.state_dict())

    def matrix(self, names: Sequence[str], shape: Sequence[int], summed: int = 1) -> Tensor:
        return parameter(self._take(f"{names[0]}.weight", shape), requires_grad=False)


def check_loads_back(model: Model, values: dict[str, Any]) -> None:
    """Raise unless `load` would give the model back. `values` is the config that is saved with it."""
    config = Config(values, "its config")
    weights = _OwnWeights(model, config)
    try:
        rebuilt = type(model)(config, weights)  # type: ignore[call-arg]
        weights.keep_activation_scales(rebuilt)
        weights.check_all_used()
        serving = saved_serving(rebuilt, config.section("anyfloat"))
        serving.use_input_scales(rebuilt)
        serving.use_cache_scales(rebuilt)
    except ModelError as error:
        cause: str | None = (
            str(error).removeprefix("models.load: ").replace(model._source.name + " ", "it ", 1)
        )
    else:
        cause = _module_difference(model, rebuilt) or _tensor_difference(model, rebuilt)
    if cause:
        raise ModelError(
            f"models.save: load would not give this model back, since it has been changed: {cause}. Put the "
            "layers back as model.config describes them, with any adapter merged into their weights, or save "
            "model.state_dict() with anyfloat.save"
        )


def _module_difference(model: Model, rebuilt: Model) -> str | None:
    own = dict(model.named_modules(remove_duplicate=False))
    expected = dict(rebuilt.named_modules())
    for name in sorted(own.keys() | expected.keys()):
        if name not in own:
            return f"it lacks {name}"
        module = own[name]
        wanted = expected.get(name)
        if wanted is None:
            return f"its config has no place for {name}"
        if type(module) is not type(wanted) or "forward" in vars(module):
            return f"{name or 'the model'} does not compute as a {type(wanted).__name__} does"
        if module is not model and (option := _differing_option(module, wanted)):
            found = getattr(module, option, None)
            return f"{name}.{option} is {found}, and would be {getattr(wanted, option)}"
    return None


def _differing_option(module: nn.Module, wanted: nn.Module) -> str | None:
    for name, value in vars(wanted).items():
        is_option = name not in _BOOKKEEPING and not isinstance(value, Tensor | nn.Module)
        if is_option and getattr(module, name, None) != value:
            return name
    return None


def _tensor_difference(model: Model, rebuilt: Model) -> str | None:
    """Describe a tensor that loading would change, if there is one.

    All but the matrices are converted to one format, and some are computed from the config.
    """
    own = dict(model.named_buffers()) | model.state_dict()
    matrices = {f"{name}.weight" for name in rebuilt._matrix_layers()}
    for name, wanted in (dict(rebuilt.named_buffers()) | rebuilt.state_dict()).items():
        x = own.get(name)
        if name in matrices or x is None:
            continue
        x = x.to_device(wanted.device)
        if x.shape != wanted.shape or not af.all((x == wanted) | ((x != x) & (wanted != wanted))):
            return f"{name}, which is {x.dtype}, would have other values, as {wanted.dtype}"
    return None

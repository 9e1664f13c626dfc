"""`functional_call`: running a module on other tensors than its own."""

import copy
from collections.abc import Mapping
from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.nn.module import Module


def functional_call(
    module: Module, tensors: Mapping[str, Tensor], args: Any = (), kwargs: Mapping[str, Any] | None = None
) -> Any:
    """Call a module with `tensors` in the place of the parameters and buffers of those names.

    The module stays as it is, so `grad`, `jacobian` and `vmap` can take its parameters as arguments.
    Only what `forward` writes into a tensor shows outside, as a batch norm's statistics do in training.
    `args` is a tuple, or else the one argument.

    >>> import anyfloat as af
    >>> layer = af.nn.Linear(2, 1, bias=False)
    >>> af.nn.utils.functional_call(layer, {"weight": af.ones((1, 2))}, af.asarray([2.0, 3.0])).tolist()
    [5.0]
    """
    if not isinstance(module, Module) or not isinstance(tensors, Mapping):
        raise OperandError(
            "functional_call: expected a module and a dict of tensors, "
            f"got {type(module).__name__} and {type(tensors).__name__}"
        )
    own = dict([*module.named_parameters(), *module.named_buffers()])
    if unknown := [name for name in tensors if name not in own]:
        raise ArgumentError(
            f"functional_call: {type(module).__name__} has no {unknown[0]!r}; "
            "the names are those of named_parameters() and named_buffers()"
        )
    # A copy, unlike a swap, is still right when a checkpoint or a scan runs it again for the backward pass.
    replaced = {id(x): as_tensor("functional_call", tensors.get(name, x)) for name, x in own.items()}
    return copy.deepcopy(module, replaced)(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))

"""Parameters: tensors that a module trains."""

from typing import Any

from anyfloat.core import tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError


class _Marked(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return type(instance) is Tensor and hasattr(instance, "_is_parameter")


class Parameter(metaclass=_Marked):
    """A tensor on the memory of `data`, which a module registers when it is set as an attribute.

    It is a plain `Tensor` in all else, and `isinstance` tells it from others.

    >>> import anyfloat as af
    >>> weight = af.nn.Parameter(af.ones(2, dtype="bf16"))
    >>> isinstance(weight, af.nn.Parameter), isinstance(weight * 2, af.nn.Parameter), weight.requires_grad
    (True, False, True)
    """

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Tensor:  # type: ignore[misc]
        if tape.is_differentiating() and tape.record_of("Parameter", data):
            raise GradientError(
                "Parameter: no gradient would flow to a tensor that is being differentiated; "
                "run a module on it with nn.utils.functional_call, or detach it"
            )
        return parameter(data, requires_grad)


def parameter(data: Tensor, requires_grad: bool = True) -> Tensor:
    """Make a `Parameter`, with a result that type checkers know to be a tensor."""
    result = as_tensor("Parameter", data).detach()
    result._is_parameter = True
    return tape.make_leaf(result) if requires_grad else result

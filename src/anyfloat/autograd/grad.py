"""Gradients of functions."""

import functools
from collections.abc import Callable
from typing import Any

from anyfloat.autograd import engine
from anyfloat.autograd.linearization import Linearization, argument_numbers
from anyfloat.core import tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError
from anyfloat.process.scopes import Values
from anyfloat.transforms.scopes import DecoratingScope


class no_grad(DecoratingScope):
    """Record nothing for gradients, in a `with` block or a decorated function, in this thread or task.

    >>> import anyfloat as af
    >>> with af.no_grad():
    ...     (af.ones(1, requires_grad=True) * 2).requires_grad
    False
    """

    def _values(self) -> Values:
        return tape.NOT_RECORDING


def value_and_grad(
    fn: Callable[..., Tensor], argnums: int | tuple[int, ...] = 0
) -> Callable[..., tuple[Tensor, Any]]:
    """A function that gives the value of `fn`, which is one real number, and its gradient.

    `argnums` says which arguments to differentiate by. Each is a tensor, or lists, tuples and dicts of
    tensors, and its gradient has the same form. No tensor's `.grad` is touched.

    >>> import anyfloat as af
    >>> value, gradient = af.value_and_grad(lambda x: (x * x).sum())(af.asarray([1.0, 2.0]))
    >>> value.item(), gradient.tolist()
    (5.0, [2.0, 4.0])
    """
    numbers = argument_numbers("grad", fn, argnums)

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> tuple[Tensor, Any]:
        linear = Linearization("grad", fn, arguments, keywords, numbers)
        value = linear.value
        if not isinstance(value, Tensor):
            raise GradientError(f"grad: the function must return a tensor, got {type(value).__name__}")
        results = linear.gradients([engine.seed_for("grad", value)])
        return value, results if isinstance(argnums, tuple | list) else results[0]

    return call


def grad(fn: Callable[..., Tensor], argnums: int | tuple[int, ...] = 0) -> Callable[..., Any]:
    """A function that gives the gradient of `fn`; see `value_and_grad`. It can be differentiated again.

    >>> import anyfloat as af
    >>> af.grad(af.grad(lambda x: x**3))(af.asarray(2.0)).item()
    12.0
    """
    both = value_and_grad(fn, argnums)

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return both(*arguments, **keywords)[1]

    return call

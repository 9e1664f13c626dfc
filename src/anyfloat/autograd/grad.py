"""Gradients of functions."""

import functools
from collections.abc import Callable
from typing import Any

from anyfloat.autograd import engine
from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.arguments import as_integers
from anyfloat.core.copies import straight_through
from anyfloat.core.primitives import Composite, Vjp
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, GradientError, OperandError
from anyfloat.ops.creation import asarray, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision import loss_scale
from anyfloat.process.scopes import Values
from anyfloat.transforms.pytree import map_leaves
from anyfloat.transforms.scopes import DecoratingScope

_ALIAS = Composite("grad", lambda wanted, x: (x.detach(), Vjp(straight_through)))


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
    if not callable(fn):
        raise OperandError(f"grad: expected a function, got {type(fn).__name__}; for a tensor, see backward")
    numbers = as_integers("grad", "argnums", argnums)

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> tuple[Tensor, Any]:
        if not all(-len(arguments) <= number < len(arguments) for number in numbers):
            raise ArgumentError(
                f"grad: argnums is {argnums}, and the call has {len(arguments)} positional arguments"
            )
        records: dict[int, tape.Record] = {}  # kept apart, since a write gives a tensor another record

        device = next((each.device for each in arguments if isinstance(each, Tensor)), None)

        def source(given: Any) -> Tensor:
            x = asarray(given, device=device if isinstance(given, int | float | complex) else None)
            alias = apply(_ALIAS, (x,))
            alias = alias if alias._record else tape.make_leaf(alias, "grad")
            assert alias._record
            records[id(alias)] = alias._record
            return alias

        inputs = list(arguments)
        for number in {number % len(inputs) for number in numbers}:
            inputs[number] = map_leaves(source, inputs[number])
        sources = set(records.values())
        with tape.differentiating():
            value = fn(*inputs, **keywords)
            if not isinstance(value, Tensor):
                raise GradientError(f"grad: the function must return a tensor, got {type(value).__name__}")
            root = tape.record_of("grad", value)
            seed = engine.seed_for("grad", value)
        ordered = engine.history(root, sources) if root else []
        # If the value depends on tensors that are tracked outside, so does the gradient.
        is_nested = tape.is_recording() and any((each in sources) == bool(each.parents) for each in ordered)
        with tape.recording(is_nested), loss_scale.passing_back(ordered):
            found = engine.gradients(ordered, seed, sources, retain=True) if root else {}

            def gradient(x: Tensor) -> Tensor:
                format = loss_scale.gradient_format(x.dtype)
                summed = found.get(records[id(x)])
                return zeros(x.shape, format, device=x.device) if summed is None else astype(summed, format)

            results = tuple(map_leaves(gradient, inputs[number]) for number in numbers)
        value = value if is_nested else value.detach()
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

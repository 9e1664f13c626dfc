"""Ops with a derivative of your own, in PyTorch's spelling."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from anyfloat.core import tape
from anyfloat.core.apply import apply_many, as_tensor
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError
from anyfloat.formats import arithmetic_format
from anyfloat.ops.creation import zeros
from anyfloat.process.scopes import changing
from anyfloat.runtime.views import Spec

_is_transposing: ContextVar[bool] = ContextVar("is_transposing", default=False)
#: A block whose backward pass is recorded only to be passed back through itself, as in `jvp`.
transposing = partial(changing, _is_transposing, True)


class Context:
    """What `forward` leaves for `backward`. Other things than tensors are set as attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """They come back as `saved_tensors`. `backward` raises if one has been changed meanwhile."""
        self.saved_tensors = tensors


class Function:
    """Subclass it with static methods `forward(ctx, *inputs)` and `backward(ctx, *gradients)`, and call
    `apply`.

    Nothing is recorded inside `forward`. `backward` gets a wide gradient for each result, and gives a
    gradient or None for each input. If it is written with ops on the saved inputs and results, it can be
    differentiated too.

    >>> import anyfloat as af
    >>> class Round(af.autograd.Function):
    ...     forward = staticmethod(lambda ctx, x: af.round(x))
    ...     backward = staticmethod(lambda ctx, gradient: gradient)
    >>> af.grad(lambda x: 3 * Round.apply(x))(af.asarray(0.4)).item()
    3.0
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        raise GradientError("Function: a subclass must define forward(ctx, *inputs)")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise GradientError(
            "Function: a subclass that gradients flow through must define backward(ctx, *gradients)"
        )

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        outputs: list[Any] = []
        apply_many(Composite(cls.__name__, partial(cls._rule, inputs, outputs)), inputs)
        return outputs[0]

    @classmethod
    def _rule(
        cls, inputs: Sequence[Any], outputs: list[Any], wanted: Wanted, *_: Any
    ) -> tuple[list[Tensor], Vjp]:
        """Run `forward` on the inputs as they were given, and add what `apply` returns to `outputs`."""
        context = Context(tuple(wanted))
        with tape.recording(False):
            returned = cls.forward(context, *inputs)
        given = returned if isinstance(returned, tuple) else (returned,)
        results = [_detached(each, inputs) if isinstance(each, Tensor) else each for each in given]
        outputs.append(tuple(results) if isinstance(returned, tuple) else results[0])
        backward = _Backward(cls, context, wanted, inputs, given)
        saved = context.saved_tensors
        context.saved_tensors = ()
        return [each for each in results if isinstance(each, Tensor)], Vjp(backward.pass_back, saved)


def _detached(result: Tensor, inputs: Sequence[Any]) -> Tensor:
    """Give a new tensor on a result's memory, which counts as a view if that memory is an input's."""
    x = result.detach()
    if any(isinstance(each, Tensor) and each._storages == result._storages for each in inputs):
        x._rewrites = x._storages[0].rewrites
    return x


class _Backward:
    """The VJP of one call of a `Function`. It keeps neither the inputs nor the results alive."""

    def __init__(
        self,
        function: type[Function],
        context: Context,
        wanted: Wanted,
        inputs: Sequence[Any],
        results: Sequence[Any],
    ) -> None:
        self._function = function
        self._name = function.__name__
        self._context = context
        self._wanted = wanted
        self._shapes = [getattr(each, "shape", None) for each in inputs]
        self._parents = [tape.record_of(self._name, each) for each in inputs]
        #: The spec of each result, or None for one that is no tensor.
        self._specs = [each._spec if isinstance(each, Tensor) else None for each in results]
        tensors = [each for each in results if isinstance(each, Tensor)]
        self._tensor_count = len(tensors)
        #: For each saved tensor, its number among the results that are tensors, or None if it is no result.
        self._result_numbers = [
            next((number for number, each in enumerate(tensors) if each is x), None)
            for x in context.saved_tensors
        ]

    def pass_back(self, gradients: Sequence[Tensor | None], *saved: Any) -> Sequence[Tensor | None]:
        found = iter(gradients)
        filled = [None if spec is None else _or_zeros(next(found), spec) for spec in self._specs]
        self._context.saved_tensors = tuple(
            x if number is None or not tape.is_recording() else self._recorded(x, number, saved)
            for x, number in zip(saved, self._result_numbers, strict=True)
        )
        try:
            parts = _checked(self._name, self._function.backward(self._context, *filled), self._shapes)
        finally:
            self._context.saved_tensors = ()
        if _is_transposing.get() and any(tape.record_of(self._name, each) for each in gradients):
            _check_transposable(self._name, parts, self._wanted)
        return parts

    def _recorded(self, result: Tensor, number: int, saved: Sequence[Any]) -> Tensor:
        """Put a saved result back on the tape, for a higher derivative.

        It is saved without its record, since the two would make a cycle.
        """
        x = result.detach()
        tape.record(self._name, x, self._parents, Vjp(partial(self._pass_back_one, number), saved))
        return x

    def _pass_back_one(self, number: int, gradient: Tensor, *saved: Any) -> Sequence[Tensor | None]:
        return self.pass_back([gradient if n == number else None for n in range(self._tensor_count)], *saved)


def _or_zeros(gradient: Tensor | None, spec: Spec) -> Tensor:
    if gradient is None:
        return zeros(spec.shape, arithmetic_format(spec.format), device=spec.device)
    return gradient


def _check_transposable(name: str, parts: Sequence[Tensor | None], wanted: Wanted) -> None:
    if any(
        own and x is not None and not tape.record_of(name, x) for x, own in zip(parts, wanted, strict=True)
    ):
        raise GradientError(
            f"jvp: {name}.backward must compute from its gradient with anyfloat's ops, or give None"
        )


def _checked(name: str, returned: Any, shapes: Sequence[Any]) -> list[Tensor | None]:
    given = returned if isinstance(returned, tuple) else (returned,)
    if len(given) != len(shapes):
        raise GradientError(
            f"{name}.backward: gave {len(given)} gradients for {len(shapes)} inputs; give None for those "
            "that have none"
        )
    gradients = [None if each is None else as_tensor(f"{name}.backward", each) for each in given]
    for number, (gradient, shape) in enumerate(zip(gradients, shapes, strict=True)):
        if gradient is None or shape is None:
            continue
        if gradient.ndim < len(shape) or any(
            size not in (1, own) for size, own in zip(shape[::-1], gradient.shape[::-1], strict=False)
        ):
            raise GradientError(
                f"{name}.backward: the gradient of input {number} has shape {gradient.shape}, and the input "
                f"{shape}"
            )
    return gradients

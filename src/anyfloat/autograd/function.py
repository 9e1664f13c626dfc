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
        parts: list[Any] = []
        apply_many(Composite(cls.__name__, partial(cls._rule, inputs, parts)), inputs)
        return parts[0]

    @classmethod
    def _rule(
        cls, inputs: Sequence[Any], parts: list[Any], wanted: Wanted, *_: Any
    ) -> tuple[list[Tensor], Vjp]:
        """`forward` gets the inputs as they were given. What `apply` returns is added to `parts`."""
        name = cls.__name__
        context = Context(tuple(wanted))
        with tape.recording(False):
            returned = cls.forward(context, *inputs)
        given = returned if isinstance(returned, tuple) else (returned,)
        results = [each.detach() if isinstance(each, Tensor) else each for each in given]
        for each, original in zip(results, given, strict=True):
            if isinstance(each, Tensor) and any(
                isinstance(x, Tensor) and x._storages == original._storages for x in inputs
            ):
                each._rewrites = each._storages[0].rewrites  # it is a view of an input
        tensors = [each for each in results if isinstance(each, Tensor)]
        specs = [each._spec if isinstance(each, Tensor) else None for each in results]
        shapes = [getattr(each, "shape", None) for each in inputs]
        # A saved result gets its record back only in the backward pass, so that the two make no cycle.
        places = [
            next((n for n, each in enumerate(given) if each is x and x is not None), None)
            for x in context.saved_tensors
        ]
        saved = context.saved_tensors
        context.saved_tensors = ()

        def function(gradients: Sequence[Tensor | None], *restored: Any) -> Sequence[Tensor | None]:
            found = iter(gradients)
            filled = [
                spec
                and (
                    zeros(spec.shape, arithmetic_format(spec.format), device=spec.device)
                    if (each := next(found)) is None
                    else each
                )
                for spec in specs
            ]
            context.saved_tensors = tuple(
                x if place is None or not tape.is_recording() else relinked(place, x, restored)
                for x, place in zip(restored, places, strict=True)
            )
            try:
                parts = _checked(name, cls.backward(context, *filled), shapes)
            finally:
                context.saved_tensors = ()
            if _is_transposing.get() and any(tape.record_of(name, each) for each in gradients):
                _check_transposable(name, parts, wanted)
            return parts

        parents = [tape.record_of(name, each) for each in inputs]

        def relinked(place: int, x: Tensor, restored: Sequence[Any]) -> Tensor:
            count = sum(map(bool, specs))
            number = sum(map(bool, specs[:place]))
            x = x.detach()

            def alone(gradient: Tensor, *saved: Any) -> Sequence[Tensor | None]:
                return function([gradient if n == number else None for n in range(count)], *saved)

            tape.record(name, x, parents, Vjp(alone, restored))
            return x

        parts.append(tuple(results) if isinstance(returned, tuple) else results[0])
        return tensors, Vjp(function, saved)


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

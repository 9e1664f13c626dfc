"""Keeping what `torch.export` drops of a model's gradients: `no_grad`, and a custom `backward`."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import FunctionCtx, _is_setup_context_defined, _SingleLevelFunction
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction

from anyfloat.core import capture
from anyfloat.core.apply import apply_many
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.formats import promote
from anyfloat.frontends.torch import library
from anyfloat.frontends.torch.export.structures import taken_apart
from anyfloat.frontends.torch.importing import imported
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.casts import astype

_IN_PLACE = re.compile(r"\w*[^_]_|__setitem__|__i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift)__")


class Detaching(TorchFunctionMode):
    """Detaches what an op reads under `no_grad`, so that the graph says where gradients stop."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if not torch.is_grad_enabled() and name not in ("__get__", "__set__"):
            kept = int(is_in_place(name))
            args = (*args[:kept], *pytree.tree_map(_detached, args[kept:]))
            kwargs = pytree.tree_map(_detached, kwargs)
        return func(*args, **(kwargs or {}))


def is_in_place(name: str) -> bool:
    """Whether a function of PyTorch's writes to its first argument."""
    return bool(_IN_PLACE.fullmatch(name))


def _is_float(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def _detached(x: Any) -> Any:
    return x.detach() if _is_float(x) else x


class _Context(FunctionCtx):
    to_save: tuple[Any, ...] = ()
    non_differentiable: tuple[Any, ...] = ()
    needs_input_grad: tuple[bool, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)


class Derivative:
    """One call of an `autograd.Function`. Its `backward` is imported when a gradient first reaches it."""

    def __init__(self, kind: Any, context: _Context, results: Sequence[Any]) -> None:
        self._kind = kind
        #: Whether a gradient flows through each result.
        self.flows = [_is_float(x) and not any(x is y for y in context.non_differentiable) for x in results]
        self._structure, self.saved = taken_apart(context)
        self._backward: Any = None

    def attach(self, results: list[Tensor], inputs: list[Tensor], saved: list[Any], number: int) -> Any:
        """Give the results with the function's own derivative."""
        specs = [x._spec for x in results]

        def derivative(gradients: Sequence[Tensor | None], *restored: Any) -> Sequence[Tensor | None]:
            filled = [
                zeros(spec.shape, promote([spec.format]), device=spec.device)
                if gradient is None
                else astype(gradient, promote([spec.format]), copy=False)
                for gradient, spec in zip(gradients, specs, strict=True)
            ]
            if self._backward is None:
                with capture.paused():
                    self._backward = imported(self._input_gradients, (filled, restored), {}, shares=True)
            return list(self._backward(filled, restored))

        def rule(wanted: Wanted, *operands: Tensor) -> tuple[list[Tensor], Vjp]:
            return [x.detach() for x in results], Vjp(derivative, tuple(saved))

        return apply_many(Composite(self._kind.__name__, rule), inputs)

    def _input_gradients(self, gradients: Sequence[torch.Tensor], saved: Sequence[Any]) -> list[Any]:
        context = self._structure.around(saved)
        given = iter(gradients)
        returned = self._kind.backward(context, *[next(given) if each else None for each in self.flows])
        found = returned if isinstance(returned, tuple) else (returned,)
        return [x for x, is_float in zip(found, context.needs_input_grad, strict=False) if is_float]


@contextmanager
def marking_functions(derivatives: list[Derivative]) -> Iterator[None]:
    """Have each `autograd.Function` that this thread applies add its derivative, and mark its results."""
    thread = threading.get_ident()

    def apply(kind: Any, *inputs: Any, **keywords: Any) -> Any:
        if threading.get_ident() != thread or kind.__module__.startswith("torch._"):
            return super(_SingleLevelFunction, kind).apply(*inputs, **keywords)
        if kind is CheckpointFunction:  # it only saves memory
            return inputs[0](*inputs[2:])
        return _marked(kind, inputs, keywords, derivatives)

    _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del _SingleLevelFunction.apply  # type: ignore[attr-defined]


def _marked(
    kind: Any, inputs: tuple[Any, ...], keywords: dict[str, Any], derivatives: list[Derivative]
) -> Any:
    context = _Context()
    context.needs_input_grad = tuple(map(_is_float, inputs))
    with torch.no_grad():
        if _is_setup_context_defined(kind.setup_context):  # type: ignore[no-untyped-call]
            returned = kind.forward(*inputs, **keywords)
            kind.setup_context(context, inputs, returned)
        else:
            returned = kind.forward(context, *inputs, **keywords)
    results = returned if isinstance(returned, tuple) else (returned,)
    derivative = Derivative(kind, context, results)
    if not torch.is_grad_enabled() or not any(derivative.flows):
        return returned
    flowing = [x for x, flows in zip(results, derivative.flows, strict=True) if flows]
    marked = iter(
        library.with_derivative(flowing, [*filter(_is_float, inputs)], derivative.saved, len(derivatives))
    )
    derivative.saved = []
    derivatives.append(derivative)
    results = tuple(next(marked) if flows else x for x, flows in zip(results, derivative.flows, strict=True))
    return results if isinstance(returned, tuple) else results[0]

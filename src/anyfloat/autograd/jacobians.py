"""Products with a function's Jacobian from either side, and whole Jacobians."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.autograd import function
from anyfloat.autograd.linearization import (
    Linearization,
    argument_numbers,
    pulled_back,
    retire,
    rounded_like,
    source,
)
from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, DeviceError, GradientError, OperandError, ShapeError
from anyfloat.formats import arithmetic_format
from anyfloat.ops.creation import asarray, eye, ones, zeros_like
from anyfloat.ops.manipulation.views import reshape
from anyfloat.transforms.pytree import describe, leaves, leaves_like, map_leaves, structure, with_leaves
from anyfloat.transforms.vmap.function import vmap


def vjp(fn: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Give `fn(*primals)`, and a function from a cotangent of that to a tuple of the primals' gradients.

    Primals and results are tensors, or lists, tuples and dicts of them. That function can be called often.

    >>> import anyfloat as af
    >>> value, pullback = af.vjp(lambda x: x * x, af.asarray([1.0, 2.0]))
    >>> pullback(af.asarray([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    argument_numbers("vjp", fn, 0)
    call = _linearized("vjp", fn, primals, {}, range(len(primals)))
    value = call.value
    model = map_leaves(lambda x: x, value, copies=True)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        return call.gradients(_matched("vjp", "cotangent", cotangent, model))

    return value, pullback


def jvp(fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Give `fn(*primals)`, and its derivative in the direction of the tangents, which are laid out alike.

    >>> import anyfloat as af
    >>> value, slope = af.jvp(lambda x: x * x, (af.asarray([1.0, 2.0]),), (af.asarray([1.0, 10.0]),))
    >>> slope.tolist()
    [2.0, 40.0]
    """
    argument_numbers("jvp", fn, 0)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise OperandError(
            "jvp: primals and tangents have an entry for each argument, as in jvp(fn, (x,), (v,)); "
            f"got {type(primals).__name__} and {type(tangents).__name__}"
        )
    call = _linearized("jvp", fn, primals, {}, range(len(primals)))
    directions = _matched("jvp", "tangent", tangents, call.inputs)
    # A VJP is linear in its cotangent, so its own VJP is the product with the Jacobian.
    with tape.recording(True), interception.suspended(), function.transposing():
        pairs = [
            source(ones(x.shape, arithmetic_format(x.dtype), device=x.device)) if root else (None, None)
            for x, root in zip(call.outputs, call.roots, strict=True)
        ]
        gradients = call.wide_gradients([x for x, _ in pairs])
        roots = [tape.record_of("jvp", each) for each in gradients]
    retire(record for _, record in pairs)
    with call.recording(directions):
        found = pulled_back(roots, directions, {record for _, record in pairs if record})
        slopes = [
            _slope(x, found.get(record) if record else None)
            for x, (_, record) in zip(call.outputs, pairs, strict=True)
        ]
    return call.value, with_leaves(call.value, slopes)


def _slope(x: Tensor | None, found: Tensor | None) -> Tensor | None:
    if x is None:
        return None
    return rounded_like(x, found) if x.dtype.kind in "fc" else zeros_like(x)


def jacobian(fn: Callable[..., Any], argnums: int | tuple[int, ...] = 0) -> Callable[..., Any]:
    """Give a function that gives the derivative of each element of a real result by each of an argument.

    That has the axes of the result, and then those of the argument. For trees, it is the result's tree with
    the argument's at each leaf. It takes one backward pass, under `vmap`, for each tensor of the result.

    >>> import anyfloat as af
    >>> af.jacobian(lambda x: x * x[0])(af.asarray([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    numbers = argument_numbers("jacobian", fn, argnums)

    @functools.wraps(fn, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        linear = _linearized("jacobian", fn, arguments, keywords, numbers)
        blocks = [_rows(linear, number) for number in range(len(linear.outputs))]
        is_many = isinstance(argnums, tuple | list)
        return with_leaves(linear.value, [each if is_many or each is None else each[0] for each in blocks])

    return call


def _rows(call: Linearization, number: int) -> Any:
    """Give the derivatives of one leaf of the result."""
    y = call.outputs[number]
    if y is None:
        return None
    if y.dtype.kind != "f":
        raise GradientError(f"jacobian: needs real floats to differentiate, got {y.dtype}; see jvp and vjp")

    def gradients(row: Tensor) -> tuple[Any, ...]:
        return call.gradients([row if n == number else None for n in range(len(call.outputs))])

    with interception.suspended():
        basis = reshape(eye(y.size, dtype=arithmetic_format(y.dtype), device=y.device), (y.size, *y.shape))
    found = vmap(gradients)(basis)
    with interception.suspended():
        return map_leaves(lambda x: reshape(x, (*y.shape, *x.shape[1:])), found)


def hessian(fn: Callable[..., Any], argnums: int | tuple[int, ...] = 0) -> Callable[..., Any]:
    """Give a function that gives the second derivatives of `fn`: the `jacobian` of its `jacobian`.

    >>> import anyfloat as af
    >>> af.hessian(lambda x: x[0] ** 2 * x[1])(af.asarray([2.0, 3.0])).tolist()
    [[6.0, 4.0], [4.0, 0.0]]
    """
    argument_numbers("hessian", fn, argnums)
    return jacobian(jacobian(fn, argnums), argnums)


def _linearized(
    op: str,
    fn: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    numbers: Sequence[int],
) -> Linearization:
    def as_result(given: Any) -> Any:
        if isinstance(given, int | float | complex):
            return asarray(given)
        if given is not None and not isinstance(given, Tensor):
            raise GradientError(
                f"{op}: the function must return tensors, or lists, tuples and dicts of them; "
                f"got {type(given).__name__}"
            )
        return given

    def checked(*given: Any, **named: Any) -> Any:
        return map_leaves(as_result, fn(*given, **named))

    return Linearization(op, checked, arguments, keywords, numbers)


def _matched(op: str, name: str, given: Any, model: Any) -> list[Tensor | None]:
    """Give the leaves of a tree of tangents or cotangents, one for each of a model. Integers have none."""
    if structure(given) != structure(model):
        raise ArgumentError(f"{op}: the {name}s must be laid out as {describe(model)}, got {describe(given)}")
    matched: list[Tensor | None] = []
    for own, x in zip(leaves_like(model, given), leaves(model), strict=True):
        if x is None or x.dtype.kind not in "fc":
            matched.append(None)
            continue
        if not isinstance(own, Tensor):
            own = asarray(own, arithmetic_format(x.dtype), device=x.device)
        if own.shape != x.shape:
            raise ShapeError(f"{op}: a {name} has shape {own.shape}, and its tensor {x.shape}")
        if own.device is not x.device:
            raise DeviceError(
                f"{op}: a {name} is on {own.device}, and its tensor on {x.device}; see to_device"
            )
        if own.dtype.kind == "c" and x.dtype.kind != "c":
            raise OperandError(f"{op}: a {name} is {own.dtype}, and its tensor is real")
        matched.append(own)
    return matched

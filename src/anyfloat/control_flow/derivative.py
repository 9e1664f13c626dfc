"""The VJP of a loop: it runs again to find every carry, and a loop backwards passes through each step."""

from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.autograd.linearization import pulled_back, retire, source
from anyfloat.control_flow import carries
from anyfloat.control_flow.carries import with_tensors
from anyfloat.control_flow.closures import frozen
from anyfloat.control_flow.steps import Looped, StepFunction, records_before
from anyfloat.core import copies, interception, tape
from anyfloat.core.fingerprints import Fingerprint
from anyfloat.core.primitives import Vjp
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError
from anyfloat.formats import arithmetic_format
from anyfloat.ops import streams
from anyfloat.ops.creation import zeros
from anyfloat.ops.precision import autocast
from anyfloat.runtime.views import Spec
from anyfloat.transforms.pytree import map_leaves, tensors_in

Tensors = list[Tensor]
Gradients = list[Tensor | None]


def record(
    scan: Callable[..., Any], fn: StepFunction, carry: Any, xs: Any, length: int, looped: Looped
) -> None:
    """Put a loop's results on the tape."""
    assert looped.closure is not None
    given = tensors_in((carry, xs))
    results = tensors_in((looped.carry, looped.ys))
    parents = [tape.record_of("scan", x) for x in given]
    derivative = _Derivative(scan, fn, (carry, xs), length, looped, [each is not None for each in parents])
    tape.record_jointly(
        "scan", results, [*parents, *looped.closure], Vjp(derivative.vjp, [*given, *looped.keys])
    )


class _Derivative:
    """What the VJP of one loop needs in order to run the steps again."""

    #: A capture of one of its steps must find the user's function.
    _jit_reads = ("function",)

    def __init__(
        self,
        scan: Callable[..., Any],
        fn: StepFunction,
        given: tuple[Any, Any],
        length: int,
        looped: Looped,
        wanted: list[bool],
    ) -> None:
        self.function = frozen(fn)
        self._scan = scan
        self._length = length
        self._carry_count = len(tensors_in(given[0]))
        self._wanted = wanted
        #: The trees of the carry and the inputs, with a number in the place of each tensor.
        self._trees = with_tensors(given, range(len(wanted)))
        self._closure = looped.closure or []
        self._mixed = autocast.chosen()
        self._interceptor = interception.current()
        self._fingerprints = [*map(Fingerprint, tensors_in((looped.carry, looped.ys)))]

    def _step(self, carry: Tensors, x: Tensors, keys: Tensors) -> tuple[Tensors, Tensors]:
        given = [copies.copy(each) for each in (*carry, *x)]  # it may write to them
        trees = map_leaves(lambda number: None if number is None else given[number], self._trees, copies=True)
        old = with_tensors(trees[0], carry)
        first_record = tape.next_number()
        with (
            autocast.choosing(self._mixed),
            interception.intercepting(self._interceptor),
            streams.repeating(keys, again=True),
        ):
            new, y = carries.checked_results(self.function(*trees), old)
        roots = [each for x in tensors_in((new, y)) if (each := tape.record_of("scan", x))]
        if not set(self._closure) <= set(records_before(first_record, roots)):
            raise _differed()
        return tensors_in(new), tensors_in(y)

    def _forward(self, carry: Tensors, inputs: tuple[Tensors, Tensors]) -> Any:
        new, y = self._step(carry, *inputs)
        return new, (y, carry)

    def _backward(self, gradients: tuple[Gradients, Tensors], inputs: Any) -> Any:
        of_carry, of_closure = gradients
        carry, x, keys, of_y = inputs
        count = self._carry_count
        are_wanted = [*(each.dtype.kind in "fc" for each in carry), *self._wanted[count:]]
        with tape.recording(True):
            pairs = [
                source(each) if is_wanted else (each, None)
                for each, is_wanted in zip((*carry, *x), are_wanted, strict=True)
            ]
            given = [each for each, _ in pairs]
            new, y = self._step(given[:count], given[count:], keys)
            roots = [tape.record_of("scan", each) for each in (*new, *y)]
        records = [each for _, each in pairs]
        retire(records)
        found = pulled_back(roots, [*of_carry, *of_y], {*filter(None, records), *self._closure})
        own = [each and (found[each] if each in found else _zeros(each.spec)) for each in records]
        sums = [
            so_far + found[each] if each in found else so_far
            for each, so_far in zip(self._closure, of_closure, strict=True)
        ]
        return (own[:count], sums), own[count:]

    def vjp(self, gradients: Sequence[Tensor | None], *saved: Tensor) -> Gradients:
        count = self._carry_count
        carry = list(saved[:count])
        xs = list(saved[count : len(self._wanted)])
        keys = list(saved[len(self._wanted) :])
        with tape.recording(True):
            last, (ys, history) = self._scan(self._forward, carry, (xs, keys), self._length)
        with tape.recording(False):
            again = [*map(copies.copy, last), *ys]
        if len(again) != len(self._fingerprints) or not all(
            map(Fingerprint.matches, self._fingerprints, again)
        ):
            raise _differed()
        of_carry = [
            _zeros(x._spec) if gradient is None and x.dtype.kind in "fc" else gradient
            for x, gradient in zip(carry, gradients, strict=False)
        ]
        start = (of_carry, [_zeros(each.spec) for each in self._closure])
        inputs = (history, xs, keys, list(gradients[count:]))
        (of_carry, of_closure), of_xs = self._scan(self._backward, start, inputs, self._length, reverse=True)
        return [*of_carry, *of_xs, *of_closure]


def _zeros(spec: Spec) -> Tensor:
    return zeros(spec.shape, arithmetic_format(spec.format), device=spec.device)


def _differed() -> GradientError:
    return GradientError(
        "scan: the function computed other values in the backward pass than at first, so something that it "
        "reads has changed meanwhile; change that after backward"
    )

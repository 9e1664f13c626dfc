"""`scan`: its arguments, the choice between Python and a captured loop, and the stacking of its outputs."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from anyfloat.control_flow import carries, derivative, steps
from anyfloat.control_flow.carries import with_tensors
from anyfloat.control_flow.steps import Looped, StepFunction
from anyfloat.core import capture, interception
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.process.weak import WeakMap
from anyfloat.transforms.jit.function import replayed
from anyfloat.transforms.pytree import tensors_in
from anyfloat.transforms.undoing import Journal

#: Fewer steps than this are quicker in Python.
_FEWEST_CAPTURED = 4
#: The first capture may fail only because the function makes something that it then keeps.
_MOST_FAILURES = 2
#: Outputs are joined so many at a time, so that the copies share their plans.
_JOINED = 16
_seen = WeakMap[FunctionType, bool]()


def scan(
    fn: StepFunction, init: Any, xs: Any = None, length: int | None = None, *, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` for each `x` along the first axis of `xs`, or `length` times with None.

    It gives the last carry, and the outputs stacked along a new first axis. Each of these may be a tensor,
    None, or a list, tuple or dict of them. The carry begins as `init`, and must keep its shapes and formats.
    The results are those of a Python loop, but one step is captured as by `jit` and repeated natively.

    >>> import anyfloat as af
    >>> total, sums = af.scan(lambda total, x: (total + x, total), af.zeros(()), af.asarray([1.0, 2.0, 3.0]))
    >>> total.item(), sums.tolist()
    (6.0, [0.0, 1.0, 3.0])
    """
    if not callable(fn):
        raise OperandError(f"scan: expected a function, got {type(fn).__name__}")
    with interception.suspended():
        init = carries.checked_tree("init", init)
        xs, length = carries.checked_inputs(xs, length)
    run = _Replays.of(fn) if length >= _FEWEST_CAPTURED else None
    return (run or partial(_scan, fn))(init, xs, length, bool(reverse))


class _Replays:
    """A function's scans under `jit`, which saves capturing its step in each call.

    They refer to the function, so they are kept on it and go with it.
    """

    def __init__(self, fn: FunctionType) -> None:
        self._function = fn
        self._run = replayed(partial(_scan, fn), is_strict=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    @staticmethod
    def of(fn: StepFunction) -> Callable[..., tuple[Any, Any]] | None:
        """Give the jitted scan of a function, or None if the function may be made anew for each call."""
        if type(fn) is not FunctionType or capture.current():
            return None
        if "<" in fn.__qualname__ and fn not in _seen:
            _seen[fn] = True
            return None
        found = vars(fn).get("_anyfloat_scans")
        if found is None or found._function is not fn:  # `functools.wraps` copies attributes
            found = _Replays(fn)
            vars(fn)["_anyfloat_scans"] = found
        return found._run


def _scan(fn: StepFunction, carry: Any, xs: Any, length: int, reverse: bool) -> tuple[Any, Any]:
    if not length:
        return _without_steps(fn, carry, xs)
    xs = _sliced(xs, slice(None, None, -1)) if reverse else xs
    #: Trees of outputs, each for some steps.
    blocks: list[Any] = []
    failures = 0
    for done in range(length):
        rest = _sliced(xs, slice(done, None)) if done else xs
        is_worth_it = length - done >= _FEWEST_CAPTURED and failures < _MOST_FAILURES
        if is_worth_it and not carries.has_numbers(carry) and steps.can_capture():
            outcome = steps.step_or_loop(fn, carry, rest, length - done)
        else:
            outcome = steps.step(fn, carry, rest)
        if isinstance(outcome, Looped):
            if outcome.closure is not None:
                derivative.record(scan, fn, carry, rest, length - done, outcome)
            carry = outcome.carry
            blocks.append(outcome.ys)
            break
        carry = outcome.carry
        blocks.append(_sliced(outcome.y, None))
        failures += outcome.has_failed
    with interception.suspended():
        ys = blocks[0] if len(blocks) == 1 and length > 1 else _concatenated(blocks)
    return carry, _sliced(ys, slice(None, None, -1)) if reverse else ys


def _concatenated(blocks: Sequence[Any]) -> Any:
    """The first step's outputs may have come from Python numbers, and take the format of the others."""
    model = blocks[-1]
    columns = zip(*(carries.outputs_like(model, each) for each in blocks), strict=True)
    return with_tensors(model, [_joined([*map(carries.decoded, each)]) for each in columns])


def _joined(parts: list[Tensor]) -> Tensor:
    parts[0] = astype(parts[0], parts[-1].dtype, copy=False)
    while len(parts) > _JOINED:
        parts = [concat(parts[first : first + _JOINED]) for first in range(0, len(parts), _JOINED)]
    return concat(parts)


def _without_steps(fn: StepFunction, carry: Any, xs: Any) -> tuple[Any, Any]:
    """Only a step on zeros can show what the outputs would be, so one is run and its writes are undone."""
    blank = with_tensors(xs, [zeros((1, *x.shape[1:]), x.dtype, device=x.device) for x in tensors_in(xs)])
    journal = Journal()
    try:
        new, y, _ = journal.run(lambda: steps.step(fn, carry, blank))
    finally:
        journal.undo()
    with interception.suspended():
        empty = [carries.decoded(x)[None][:0] for x in tensors_in(y)]
    return carries.settled(carry, new), with_tensors(y, empty)


def _sliced(tree: Any, key: Any) -> Any:
    with interception.suspended():
        return with_tensors(tree, [x[key] for x in tensors_in(tree)])

"""Running a loop's steps: in Python until one has been captured, and then all the rest at once."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from anyfloat.control_flow import carries
from anyfloat.control_flow.capturing import StepCapture
from anyfloat.control_flow.carries import with_tensors
from anyfloat.core import copies, interception, tape, writes
from anyfloat.core.saving import deferring
from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor, allocate, planes
from anyfloat.formats import int64, promote
from anyfloat.ops import streams
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.arithmetic import minimum
from anyfloat.ops.indexing.gather_scatter import gather, put_distinct
from anyfloat.runtime import batches
from anyfloat.runtime.devices import Device
from anyfloat.runtime.views import dense_spec
from anyfloat.transforms.jit.state import profiling
from anyfloat.transforms.pytree import tensors_in

StepFunction = Callable[[Any, Any], Any]
_log = logging.getLogger("anyfloat.jit")


class Stepped(NamedTuple):
    """The results of one step."""

    carry: Any
    y: Any
    #: Whether it was a capture that failed for a reason which may last.
    has_failed: bool = False


class Looped(NamedTuple):
    """The results of all remaining steps, through which no gradient flows yet."""

    carry: Any
    ys: Any
    #: The keys of each draw, if they were noted.
    keys: list[Tensor]
    #: The records that the function finds outside itself, or None if no gradient flows through it.
    closure: list[Record] | None


def can_capture() -> bool:
    """A sweep must see every op, and a profiler of the user's keeps the interpreter's hook."""
    interceptor = interception.current()
    return (not interceptor or interceptor.key is not None) and (
        profiling.is_available() or profiling.is_ours()
    )


def _private(carry: Any, xs: Any) -> tuple[Any, Any]:
    """Give copies of the carry and of the first inputs, which the function may change."""
    with interception.suspended():
        own = [*map(copies.copy, tensors_in(carry))]
        return with_tensors(carry, own), with_tensors(xs, [copies.copy(x[0, ...]) for x in tensors_in(xs)])


def step(fn: StepFunction, carry: Any, xs: Any) -> Stepped:
    """Run the step on the first of the inputs."""
    return Stepped(*carries.checked_results(fn(*_private(carry, xs)), carry))


def step_or_loop(fn: StepFunction, carry: Any, xs: Any, length: int) -> Stepped | Looped:
    """Run the first step, and all the others too if they will do the same."""
    own, row = _private(carry, xs)
    buffers = tensors_in((own, row))
    given = {tape.record_of("scan", x) for x in buffers}
    is_repeating = streams.is_repeating()
    notes_keys = is_repeating or any(given)
    keys: list[Tensor] = []
    capture = StepCapture(buffers)
    first_record = tape.next_number()
    # A checkpoint must not look for what this step saves, since the later ones overwrite that.
    with streams.repeating(keys, again=False) if notes_keys else nullcontext(), deferring(None):
        returned = capture.call(fn, own, row)
    with capture.recording:
        new, y = carries.checked_results(returned, carry)
    roots = [each for x in tensors_in((new, y)) if (each := tape.record_of("scan", x))]
    obstacle = capture.obstacle
    if roots and capture.has_effects:
        obstacle = obstacle or "writes to a tensor from outside, which its gradient's second run would repeat"
    if (keys and is_repeating) or (roots and capture.draws and not notes_keys):
        obstacle = obstacle or "draws random numbers that a second run needs"
    if obstacle:
        _log.info(
            "scan runs %s in Python, since it %s", getattr(fn, "__qualname__", "its function"), obstacle
        )
        return Stepped(new, y, has_failed=True)
    if not all(map(_is_steady, buffers, tensors_in(new))):
        return Stepped(new, y)
    keys = keys if roots else []
    with tape.recording(False), interception.suspended():
        buffers = [x.detach() for x in buffers]
        outputs = [*tensors_in(y), *keys]
        results = [allocate(dense_spec(promote([x.dtype]), (length, *x.shape), x.device)) for x in outputs]
        with capture.ahead():
            devices = dict.fromkeys(x.device for x in (*outputs, *tensors_in(xs)))
            counters = {each: zeros((), int64, device=each) for each in devices}
        with capture.recording:
            _store(results, outputs, counters)
            _advance(buffers, tensors_in(new), tensors_in(xs), counters, length)
        capture.repeat(length - 1, [*results, *counters.values()])
    ys = with_tensors(y, results)
    closure = [each for each in records_before(first_record, roots) if each not in given] if roots else None
    return Looped(with_tensors(carry, buffers), ys, results[len(results) - len(keys) :], closure)


def _is_steady(buffer: Tensor, new: Tensor) -> bool:
    """Whether the next step would get a carry of the same kind. Under `vmap`, it may only now be batched."""
    return carries.fits(buffer, new) and batches.all_of(new) <= batches.all_of(buffer)


def _store(results: Sequence[Tensor], outputs: Sequence[Tensor], counters: dict[Device, Tensor]) -> None:
    for rows, x in zip(results, outputs, strict=True):
        put_distinct("scan", rows, [counters[x.device]], carries.decoded(x))


def _advance(
    buffers: Sequence[Tensor],
    new: Sequence[Tensor],
    xs: Sequence[Tensor],
    counters: dict[Device, Tensor],
    length: int,
) -> None:
    """Put the new carry and the next inputs in the place of the last."""
    storages = {each for x in buffers for each in x._storages}
    pairs = [
        (buffer, x) for buffer, x in zip(buffers, new, strict=False) if not writes.is_same_view(buffer, x)
    ]
    # A new part of the carry may be an old one, as in a swap, so those are copied before any is overwritten.
    pairs = [(buffer, x if storages.isdisjoint(x._storages) else copies.copy(x)) for buffer, x in pairs]
    for buffer, x in pairs:
        copies.copy_planes(buffer, x)
    for counter in counters.values():
        counter[...] = minimum(counter + 1, length - 1)
    for buffer, rows in zip(buffers[len(new) :], xs, strict=True):
        for target, plane in zip(planes(buffer), planes(rows), strict=True):
            copies.copy_planes(
                target, gather("scan", plane, [counters[rows.device]]) if plane.ndim else plane
            )


def records_before(number: int, roots: Sequence[Record]) -> list[Record]:
    """Give the records at which the history of some others first reaches back beyond a number."""
    seen: dict[Record, None] = {}
    pending = list(roots)
    while pending:
        if (record := pending.pop()) not in seen:
            seen[record] = None
            pending += [each for each in record.parents if each and record.number > number]
    return [each for each in seen if each.number < number]

"""A program's results in float64, and the check that they are those of the program as it was given."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

from anyfloat.core.tensor import Tensor
from anyfloat.errors import AllocationError, ArgumentError, DeviceError, Error, ModelError
from anyfloat.formats import float32, float64, real_part
from anyfloat.frontends.torch.importing import imported
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import CPU, resolve
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.libraries import as_tensor, is_swept, leaves_of, numbers_in
from anyfloat.sweep.metrics import RelativeError
from anyfloat.sweep.programs.calls import Call
from anyfloat.sweep.programs.escapes import Escapes
from anyfloat.sweep.programs.treatments import AsChosen, EveryOp
from anyfloat.sweep.trials import reason
from anyfloat.transforms import pytree

#: Two float64 results that are this close differ by rounding alone.
_SAME = 1e-9
#: The plain function may differ by this many times what a sweep's row in its own format does.
_NOISE_FACTOR = 16


class Reference(NamedTuple):
    results: Any
    ledger: Ledger
    #: Whether any op ran on a tensor.
    has_ops: bool


def checked_reference(call: Call, treatment: type[EveryOp]) -> Reference:
    """Run the reference and check it. What the function raises is passed on: nothing could be compared."""
    if call.library == "torch":
        import_graph(call)
    try:
        return _checked(call, treatment)
    except _IsTorch:
        call.library = "torch"
        import_graph(call)
        return _checked(call, treatment)
    except Exception as first:
        if type(first) is TypeError and not call.inputs and not call.takes_format and not call.has_adopted:
            raise _nothing_to_sweep(f"and the function raised {reason(first)}") from first
        if treatment is AsChosen or call.library == "torch" or not call.has_adopted:
            raise
        # The program needs its own arrays to be NumPy's, so the rows will say where it makes them.
        call.adopts = False
        try:
            return _checked(call, treatment)
        except Exception:
            raise first from None


def _nothing_to_sweep(remark: str) -> ArgumentError:
    return ArgumentError(
        f"sweep: no argument is a float tensor or array, {remark}; pass the inputs, as in sweep(fn, x, y), "
        "or let it take the format, as in `def work(dtype)`"
    )


class _IsTorch(Exception):
    """The function has made PyTorch's tensors from nothing that showed it."""


def import_graph(call: Call) -> None:
    """Have a function of PyTorch's tensors run as its exported graph."""
    arguments, keywords = call.arguments
    module = imported(call.function, arguments, keywords, shares=False).requires_grad_(False)
    originals = [as_tensor(each).dtype for each in pytree.leaves(call.arguments) if is_swept(each)]
    if call.device:
        module.to(device=call.device)

    def graph(*arguments: Any, **keywords: Any) -> Any:
        """The graph was exported for the original dtypes, and its ops round what they read."""
        formats = iter(originals)

        def widened(x: Any) -> Any:
            return astype(x, next(formats), copy=False) if is_swept(x) else x

        arguments, keywords = pytree.map_leaves(widened, (arguments, keywords))
        return module(*arguments, **keywords)

    call.runs = graph


def _checked(call: Call, treatment: type[EveryOp]) -> Reference:
    try:
        reference = _in_float64(call, treatment)
    except (DeviceError, AllocationError) as first:
        if call.device in (None, CPU) and isinstance(first, AllocationError):
            raise
        try:
            with call.on_cpu():
                reference = _in_float64(call, treatment)
        except DeviceError:
            raise DeviceError(
                f"sweep: the reference in float64 failed ({first}), and cannot run on the CPU; pass every "
                "tensor as an argument, and leave devices to the caller"
            ) from None
    if call.has_made_torch and call.library != "torch":
        raise _IsTorch
    if not call.has_swept_arguments and not call.takes_format and not reference.has_ops:
        raise _nothing_to_sweep("and the function computes with none of its own")
    if call.inputs or not call.takes_format:
        with nullcontext() if resolve(call.device)._holds(float64) else call.on_cpu():
            _check_against_original(call, treatment, reference.results)
    return reference


def _in_float64(call: Call, treatment: type[EveryOp]) -> Reference:
    ledger = Ledger()
    own = treatment(float64, call.code, ledger.add)
    results = call.results(own, Escapes(call.code), is_reference=True)
    return Reference(results, ledger, own.has_acted)


def _deviation(result: Any, reference: Any) -> float:
    try:
        return RelativeError().compare(result, reference).error
    except Error:  # their shapes differ
        return math.inf


def _check_against_original(call: Call, treatment: type[EveryOp], reference: Any) -> None:
    try:
        plain = call.plain(float64, as_tensors=False)
    except Exception:
        if call.library == "torch":
            raise
        plain = call.plain(float64, as_tensors=True)  # it was written for tensors, and given arrays
    if not any(isinstance(each, Tensor | float | int | complex) for each in leaves_of(reference)):
        return
    deviation = _deviation(plain, reference)
    if deviation <= _SAME:
        return
    is_repeatable = _deviation(call.results(treatment(float64, call.code)), reference) <= _SAME
    if is_repeatable and call.draws_in_torch:
        return
    # The plain function may work in a narrower format, and may magnify any rounding.
    used = [real_part(x.dtype) for x in (*numbers_in(plain), *(x for _, x in call.inputs.values()))]
    own = min((each for each in used if each.kind == "f"), key=lambda each: each.bits, default=float64)
    probe = own if own.bits < 32 else float32
    try:
        noise = _deviation(call.results(treatment(probe, call.code)), reference)
    except Exception:
        noise = 0.0
    rounding = min(2.0 ** (10 - own.precision), 0.05) if own.is_float else 0.05
    if not is_repeatable or deviation > max(_NOISE_FACTOR * noise, rounding):
        how = "in its shapes or infinities" if deviation == math.inf else f"by {deviation:.1e}"
        raise ModelError(
            f"sweep: the function's result in float64 differs {how} from the one on its original inputs, so "
            "no row could be trusted. It may change something that outlasts the call, such as a global list "
            "or a file, use a clock, or depend on the types of its inputs"
        )

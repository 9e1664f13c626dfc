"""`apply`: the door that every op passes, and the way onto the tape."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from anyfloat.core import tape
from anyfloat.core.dispatch import make_plan, plans, run
from anyfloat.core.foreign import from_numpy
from anyfloat.core.primitives import Composite, KernelPrimitive, Primitive, View, Vjp
from anyfloat.core.scalars import SCALAR_FORMATS
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.errors import OperandError
from anyfloat.formats import dtype
from anyfloat.process.scopes import setting
from anyfloat.runtime import batches
from anyfloat.runtime.plans import current_listener, launch

#: An observer is given a view or a composite, its operands, and a call that gives its results.
Observer = Callable[[Primitive, Sequence[Any], Callable[[], Any]], Any]
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
_current_observer = _observer.get
_new = object.__new__
_stand_ins = batches.in_use
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class UnknownOperand(OperandError):
    """An operator answers NotImplemented instead, so that the other operand's type can try."""


def observing(observer: Observer | None) -> setting:
    return setting({_observer: observer})


def apply(primitive: Any, operands: Sequence[Any], options: Sequence[Any] = ()) -> Tensor:
    """Run a primitive that has one result.

    Every eager call pays for each line here, so a view, a kernel and its launch are not factored out.
    """
    if not primitive.is_kernel:
        if _current_observer() is not None or type(primitive) is not View:
            result: Tensor = _evaluated(primitive, operands, options)
            return result
        x = operands[0]
        rewrites = x._storages[0].rewrites
        result = _new(Tensor)
        result._spec = options[0]
        result._storages = x._storages
        result._fields = options[1]
        result._record = None
        result._rewrites = rewrites
        if x._record is not None or (x._rewrites is not None and x._rewrites != rewrites):
            _record_view(primitive, x, result, options[2])
        return result
    key: list[Any] = [primitive]
    fields: tuple[Any, ...] = ()
    scalars: tuple[Any, ...] = ()
    may_record = False
    for operand in operands:
        kind = type(operand)
        if kind is Tensor:
            key.append(operand._spec)
            fields += operand._fields
            if operand._record is not None or (
                operand._rewrites is not None and operand._rewrites != operand._storages[0].rewrites
            ):
                may_record = True
        elif kind in SCALAR_FORMATS:
            key.append(kind)
            scalars += (operand,)
        else:
            return _applied_to_others(primitive, operands)
    plan = plans.get(tuple(key)) or make_plan(tuple(key), len(operands))
    result = _new(Tensor)
    spec = result._spec = plan.results[0]
    storage = spec.size_class.take()
    result._storages = (storage,)
    own: tuple[Any, ...] = (storage.address, 0)
    result._fields = own
    result._record = result._rewrites = None
    if plan.only_step is None or current_listener() is not None or _stand_ins:
        launch(plan, [*[each for each in operands if type(each) is Tensor], result], scalars)
    else:
        if scalars:
            for convert, scalar in zip(plan.converters, scalars):  # noqa: B905 (strict is slow)
                own += convert(scalar)
        start, pack, pick, _, _ = plan.only_step
        start(pack(*pick(fields + own + plan.constants)))
    if may_record:
        tape.record_kernel(primitive, operands, (result,))
    return result


def _applied_to_others(primitive: KernelPrimitive, operands: Sequence[Any]) -> Tensor:
    """Apply a kernel primitive to operands of which some are arrays, NumPy's numbers or symbols."""
    known = [as_operand(primitive.name, each) for each in operands]
    return primitive.traced(known) if Symbol in map(type, known) else apply(primitive, known)


def apply_many(
    primitive: KernelPrimitive | Composite, operands: Sequence[Any], options: Sequence[Any] = ()
) -> Sequence[Tensor]:
    """Run a primitive that has a sequence of results."""
    if isinstance(primitive, Composite):
        results: Sequence[Tensor] = _evaluated(primitive, operands, options)
    else:
        results = run(primitive, operands)
        tape.record_kernel(primitive, operands, results)
    return results


def _record_view(primitive: View, x: Tensor, result: Tensor, option: Any) -> None:
    if parent := tape.record_of(primitive.name, x):
        tape.record(
            primitive.name, result, (parent,), Vjp(lambda gradient: (primitive.vjp(gradient, option),))
        )


def _observed(observer: Observer, primitive: Any, operands: Sequence[Any], options: Sequence[Any]) -> Any:
    with observing(None):
        return observer(primitive, operands, lambda: apply(primitive, operands, options))


def _evaluated(primitive: Any, operands: Sequence[Any], options: Sequence[Any]) -> Any:
    """Run a composite, or anything that is observed."""
    if observer := _current_observer():
        return _observed(observer, primitive, operands, options)
    for x in operands:
        if type(x) is Tensor and (x._record is not None or x._storages[0].rewrites) and tape.is_recording():
            return _recorded(primitive, operands, options)
    return primitive.rule((False,) * len(operands), *operands, *options)[0]


def _recorded(primitive: Composite, operands: Sequence[Any], options: Sequence[Any]) -> Any:
    parents = [tape.record_of(primitive.name, each) for each in operands]
    wanted = [each is not None for each in parents]
    plain = [
        wrap(x._spec, x._storages, x._fields) if is_wanted else x
        for x, is_wanted in zip(operands, wanted, strict=True)
    ]
    results, vjps = primitive.rule(wanted, *plain, *options)
    if True not in wanted:
        return results
    originals = dict(zip(map(id, plain), operands, strict=True))

    def tracked(vjp: Vjp) -> Vjp:
        """Put the operands themselves in the place of the aliases that the rule has saved."""
        return Vjp(vjp.function, [originals.get(id(each), each) for each in vjp.saved]) if vjp.saved else vjp

    if isinstance(results, Tensor):
        tape.record(primitive.name, results, parents, tracked(vjps))
    elif isinstance(vjps, Vjp):
        tape.record_jointly(primitive.name, results, parents, tracked(vjps))
    else:
        for result, vjp in zip(results, vjps, strict=True):
            if vjp:
                tape.record(primitive.name, result, parents, tracked(vjp))
    return results


def as_operand(op: str, given: Any) -> Any:
    """A tensor, a symbol or a plain Python number. A NumPy scalar counts as a Python number."""
    if isinstance(given, Tensor) or type(given) in SCALAR_FORMATS:
        return given
    if isinstance(given, np.ndarray):
        return from_numpy(given)
    if isinstance(given, np.generic) and not isinstance(given, np.character | np.datetime64 | np.timedelta64):
        return _PYTHON_TYPES[dtype(given.dtype).kind](given)
    for python_type in (int, float, complex):
        if isinstance(given, python_type):
            return python_type(given)  # type: ignore[arg-type]
    raise UnknownOperand(
        f"{op}: expected a tensor, a NumPy array or a number, got {type(given).__name__}; see asarray"
    )


def as_tensor(op: str, given: Any) -> Tensor:
    """Give a tensor, for an op that has no meaning on a Python number."""
    if isinstance(given, Tensor):
        return given
    if not isinstance(given, np.ndarray | np.generic):
        raise UnknownOperand(f"{op}: expected a tensor, got {type(given).__name__}; see anyfloat.asarray")
    tensor: Tensor = as_operand(op, np.asarray(given))
    return tensor

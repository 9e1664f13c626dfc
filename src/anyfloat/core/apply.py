"""`apply`: from an op and its operands to a cached plan, a launch and a record on the tape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfloat.core import tape
from anyfloat.core.operations import Kind, Operation
from anyfloat.core.scalars import SCALAR_FORMATS
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import DeviceError, OperandError
from anyfloat.formats import dtype
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.plans import Plan, launch
from anyfloat.runtime.views import Spec

_plans: BoundedCache[tuple[Any, ...], Plan] = BoundedCache(8192)
_new = object.__new__
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class UnknownOperand(OperandError):
    """An operator answers NotImplemented instead, so that the other operand's type can try."""


def apply(operation: Operation, operands: Sequence[Any]) -> Tensor:
    """Run an op that has one result. Every eager call pays for each line here, so nothing is factored out."""
    key: list[Any] = [operation]
    tensors = []
    scalars = []
    may_record = False
    for operand in operands:
        kind = type(operand)
        if kind is Tensor:
            key.append(operand._spec)
            tensors.append(operand)
            if operand._record is not None or (
                operand._rewrites is not None and operand._rewrites != operand._storages[0].rewrites
            ):
                may_record = True
        elif kind in SCALAR_FORMATS:
            key.append(kind)
            scalars.append(operand)
        else:
            known = [as_operand(operation.name, each) for each in operands]
            return operation.traced(known) if Symbol in map(type, known) else apply(operation, known)
    plan = _plans.get(tuple(key)) or _make_plan(tuple(key), len(operands))
    result = _new(Tensor)
    spec = result._spec = plan.results[0]
    storage = spec.size_class.take()
    result._storages = (storage,)
    result._fields = (storage.address, 0)
    result._record = result._rewrites = None
    tensors.append(result)
    launch(plan, tensors, scalars)
    if may_record:
        tape.record(operation, operands, (result,))
    return result


def run(operation: Operation, operands: Sequence[Any], outs: Sequence[Tensor] = ()) -> Sequence[Tensor]:
    """Run an op with any number of results, or into `outs`. It checks no overlap and records nothing."""
    key: list[Any] = [operation]
    tensors = []
    scalars = []
    for operand in operands:
        if isinstance(operand, Tensor):
            key.append(operand._spec)
            tensors.append(operand)
        else:
            key.append(type(operand))
            scalars.append(operand)
    key.append(None)
    for out in outs:
        key.append(out._spec)
    plan = _plans.get(tuple(key)) or _make_plan(tuple(key), len(operands))
    results = outs or [*map(allocate, plan.results)]
    tensors += results
    try:
        launch(plan, tensors, scalars)
    except BaseException:  # Ctrl-C is answered after the write, and the caller will not count it
        for out in outs:
            for storage in out._storages:
                storage.version += 1
        raise
    return results


def prepare(operation: Operation, operands: Sequence[Any], outs: Sequence[Tensor]) -> None:
    """Plan and compile now what `run` into `outs` would, or without any what `apply` would."""
    kinds = [operand._spec if isinstance(operand, Tensor) else type(operand) for operand in operands]
    plan_for(operation, kinds, [out._spec for out in outs])


def plan_for(operation: Operation, kinds: Sequence[Kind], outs: Sequence[Spec]) -> Plan:
    key = (operation, *kinds, None, *outs) if outs else (operation, *kinds)
    return _plans.get(key) or _make_plan(key, len(kinds))


def _make_plan(key: tuple[Any, ...], count: int) -> Plan:
    operation = key[0]
    kinds = key[1 : count + 1]
    outs = key[count + 2 :]
    inputs = [kind for kind in kinds if isinstance(kind, Spec)]
    if len(devices := {spec.device.name for spec in (*inputs, *outs)}) > 1:
        raise DeviceError(
            f"{operation.name}: got tensors on {' and '.join(sorted(devices))}; move them with to_device"
        )
    plan = Plan(operation.name, inputs, outs)
    plan.operation = operation
    plan.kinds = kinds
    operation.plan(plan, kinds)
    return _plans.add(key, plan.compile())


def as_operand(op: str, given: Any) -> Any:
    """A tensor, a symbol or a plain Python number. A NumPy scalar counts as a Python number."""
    if isinstance(given, Tensor) or type(given) in SCALAR_FORMATS:
        return given
    if isinstance(given, np.ndarray):
        from anyfloat.core.arrays import from_numpy  # which packs with `apply`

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
    """For an op that has no meaning on a Python number."""
    if isinstance(given, Tensor):
        return given
    if not isinstance(given, np.ndarray | np.generic):
        raise UnknownOperand(f"{op}: expected a tensor, got {type(given).__name__}; see anyfloat.asarray")
    tensor: Tensor = as_operand(op, np.asarray(given))
    return tensor

"""The trace function of a run, which keeps the border between the user's code and NumPy's arrays.

A float array from anywhere becomes a tensor as soon as a line of the user's binds it. A tensor becomes an
array when such a line gives it to an installed library, whose own arrays no sweep would see.
"""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import numpy as np

from anyfloat.core import interception, tape
from anyfloat.core.foreign import from_numpy
from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, float64
from anyfloat.ops.elementwise.casts import astype
from anyfloat.sweep.programs.arrays import Adopter, is_float_array
from anyfloat.sweep.programs.escapes import Escapes
from anyfloat.sweep.programs.lines import enter
from anyfloat.sweep.programs.stand_ins import stand_in_for
from anyfloat.sweep.programs.treatments import Treatment
from anyfloat.transforms import pytree

#: A line is looked at after this many of its runs, and after all of them while it binds arrays.
_LOOKS = 2
#: It looks this deep into containers and objects, and at this many of their last items.
_DEPTH = 3
_ITEMS = 256
#: These compute with the ops of whatever they are given, so values stay in their format there.
_POLYMORPHIC = frozenset(
    ("anyfloat", "numpy", "array_api_compat", "array_api_extra", "autoray", "einops", "opt_einsum", "xarray")
)
#: These modules of the standard library write numbers as text, and take no tensors.
_WRITERS = ("json",)
#: These functions of these packages hand work to another thread or process, which has no format.
_WORKERS = ("concurrent", "dask", "joblib", "multiprocessing", "queue", "threading")
_HANDING_OUT = frozenset(
    "__call__ apply apply_async compute imap imap_unordered map map_async put starmap start submit".split()  # noqa: SIM905
)


class Tracer:
    """Traces one run. With no `adopter`, arrays stay NumPy's, and the lines that bind them are escapes."""

    def __init__(self, treatment: Treatment, adopter: Adopter | None, escapes: Escapes | None) -> None:
        self._treatment = treatment
        self._code = treatment.code
        self._adopter = adopter
        self._escapes = escapes
        self._visits = Counter[tuple[CodeType, int]]()
        self._noted: dict[int, Any] = {}
        #: What it has replaced in containers that may outlast the run, with the key, the old and the new.
        self._changes: dict[tuple[int, Any], tuple[Any, Any, Any, Any]] = {}
        #: Whether the run would have gone otherwise without it.
        self.has_acted = False

    @contextmanager
    def tracing(self) -> Iterator[None]:
        before = sys.gettrace()
        try:
            sys.settrace(self._on_call)
            yield
        finally:
            sys.settrace(before)
            for members, key, old, new in self._changes.values():
                with suppress(LookupError):
                    if members[key] is new:
                        members[key] = old

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if interception.current() is not self._treatment:
            return None
        if self._code.has_frame(frame):
            return self._watch_lines(frame)
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _POLYMORPHIC or not (frame.f_back and self._code.has_frame(frame.f_back)):
            return None
        if package in _WORKERS and frame.f_code.co_name in _HANDING_OUT:
            self.has_acted = True
            interception.note_escape(None, "another thread or process")
        is_library = package not in sys.stdlib_module_names or package in _WRITERS
        return self._hand_over(frame) if is_library else None

    def _watch_lines(self, frame: FrameType) -> Any:
        last = frame.f_lineno  # the arguments count as bound by the function's first line

        def after_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last
            key = frame.f_code, last
            if self._visits[key] < _LOOKS and event != "exception":
                has_arrays = self._look(frame, f"{frame.f_code.co_filename}:{last}")
                if not has_arrays:
                    self._visits[key] += 1
            last = frame.f_lineno
            if event == "return" and not self._is_called_by_user(frame):
                self._note_returned(argument, f"{frame.f_code.co_filename}:{last}")
            return after_line

        return after_line

    def _is_called_by_user(self, frame: FrameType) -> bool:
        caller = frame.f_back
        while caller and caller.f_code is not enter.__code__ and not self._code.has_frame(caller):
            caller = caller.f_back
        return caller is not None and caller.f_code is not enter.__code__

    def _note_returned(self, returned: Any, site: str) -> None:
        """A result that is still NumPy's was computed there, and no other escape may have said so."""
        if self._escapes and not self._escapes.takers and any(map(is_float_array, pytree.leaves(returned))):
            self._escapes.add(site, "NumPy")
            self.has_acted = True

    def _hand_over(self, frame: FrameType) -> Any:
        """Give a library's function arrays for its arguments, and afterwards take over what it wrote."""
        lent: dict[int, tuple[Tensor, Any, Any]] = {}

        def as_array(x: Any) -> Any:
            if type(x) is not Tensor or tape.record_of("sweep", x):
                return x
            if id(x) not in lent:
                interception.note_escape(x, "NumPy")
                with interception.suspended():
                    wide = {"f": float64, "c": ComplexFormat(float64)}.get(x.dtype.kind, x.dtype)
                    array = astype(x, wide).numpy()
                lent[id(x)] = x, array, array.copy()
            return lent[id(x)][1] if x.ndim else lent[id(x)][1][()]

        names = frame.f_locals
        for name in list(names):
            if _is_small(value := names[name]) and (new := pytree.map_leaves(as_array, value)) is not value:
                names[name] = new
        self.has_acted |= bool(lent)
        frame.f_trace_lines = False

        def on_return(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "return":
                for x, array, before in lent.values():
                    if array.shape == x.shape and not np.array_equal(array, before, equal_nan=True):
                        x[...] = array
            return on_return

        return on_return if lent else None

    def _look(self, frame: FrameType, site: str) -> bool:
        """Deal with the arrays that a frame can reach, and give whether there were any."""
        found: dict[int, tuple[Any, Any]] = {}
        seen = set[int]()

        def replaced(value: Any, depth: int) -> Any:
            if self._adopter and (stand_in := stand_in_for(value)):
                found[id(value)] = value, stand_in
            elif is_float_array(value) and id(value) not in found and id(value) not in self._noted:
                found[id(value)] = value, self._taken(value, site)
            elif depth and type(value) is tuple and len(value) <= _ITEMS:
                new = tuple(replaced(each, depth - 1) for each in value)
                return value if all(a is b for a, b in zip(new, value, strict=True)) else new
            elif depth and id(value) not in seen and (members := self._members(value)) is not None:
                seen.add(id(value))
                keys = list(members) if isinstance(members, dict) else range(len(members))
                update(members, keys[-_ITEMS:], depth - 1)
            return found[id(value)][1] if id(value) in found else value

        def update(members: Any, keys: Sequence[Any], depth: int) -> None:
            for key in keys:
                if (new := replaced(old := members[key], depth)) is not old:
                    members[key] = new
                    if members is not names or members is frame.f_globals:
                        self._changes[id(members), key] = members, key, old, new

        names = frame.f_locals
        update(names, [each for each in names if each != "__builtins__"], _DEPTH)
        update(frame.f_globals, [each for each in frame.f_code.co_names if each in frame.f_globals], _DEPTH)
        self.has_acted |= bool(found)
        return bool(found)

    def _taken(self, array: Any, site: str) -> Any:
        if self._adopter:
            return self._adopter.adopted(from_numpy(array), site)
        if self._escapes:
            self._escapes.add(site, "NumPy")
            self._noted[id(array)] = array
        return array

    def _members(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, dict, deque):
            return value
        is_users = kind is SimpleNamespace or self._code.has_module(kind.__module__)
        return getattr(value, "__dict__", None) if is_users and not isinstance(value, type) else None


def _is_small(value: Any) -> bool:
    """Whether it is a tensor, or a plain container that is quickly looked through."""
    return type(value) is Tensor or (type(value) in (list, tuple, dict) and len(value) <= _ITEMS)

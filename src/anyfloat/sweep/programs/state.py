"""The tensors and arrays that a function can reach besides its arguments.

They are in its globals, closure and defaults, and in the attributes of objects. Each run works on copies of
them, and leaves all as it was.
"""

from __future__ import annotations

import dis
import functools
import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import setitem
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import anyfloat
from anyfloat.core.tensor import Tensor
from anyfloat.sweep.libraries import is_torch
from anyfloat.sweep.programs import restoring
from anyfloat.sweep.programs.lines import UserCode
from anyfloat.sweep.programs.stand_ins import stand_in_for

Put = Callable[[Any], object]


def is_generator(value: Any) -> bool:
    kinds = (np.random.Generator, np.random.RandomState, random.Random, anyfloat.random.Generator)
    return isinstance(value, kinds)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes(each)


class State:
    """All that a walk from some roots has found. A value `is_owned` if an object's attribute holds it."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        self._seen: dict[int, Any] = {}
        self._slots: list[tuple[Put, Any]] = []
        self._containers: list[Any] = []
        self._caches: list[Any] = []
        self._assigned: list[tuple[dict[str, Any], str]] = []
        self._names = set[str]()
        self._modules: list[ModuleType] = []
        #: Each array and each tensor by its identity, with the name that it was found under.
        self.arrays: dict[int, tuple[str, Any]] = {}
        self.tensors: dict[int, tuple[str, Tensor]] = {}
        #: The identities of the tensors that keep their formats: an optimizer's state.
        self.spared = set[int]()
        #: The tensors and modules of PyTorch's.
        self.of_torch: list[Any] = []

    def add(self, name: str, root: Any) -> None:
        self._visit(name, root, is_owned=False)
        while self._modules:  # the names that any function uses may be attributes of these
            members = vars(self._modules.pop())
            self._caches.append(members)
            for each in self._names & members.keys():
                self._slot(each, partial(setitem, members, each), members[each])

    def _slot(self, name: str, put: Put, value: Any, *, is_owned: bool = False) -> None:
        if self._visit(name, value, is_owned=is_owned):
            self._slots.append((put, value))

    def _visit(self, name: str, value: Any, *, is_owned: bool) -> bool:
        """Look into a value, and give whether a run needs another in its place."""
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return False
        if isinstance(value, np.ndarray):
            self.arrays.setdefault(id(value), (name, value))
            return True
        if isinstance(value, tuple):
            names = getattr(value, "_fields", None)
            parts = (
                [f"{name}.{each}" for each in names] if names else [f"{name}[{n}]" for n in range(len(value))]
            )
            needs = [self._visit(*pair, is_owned=is_owned) for pair in zip(parts, value, strict=True)]
            return any(needs)
        if _is_memoized(value):
            self._visit(name, value.__wrapped__, is_owned=False)
            return True
        if is_generator(value) or stand_in_for(value):
            return True
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._enter(name, value, is_owned=is_owned)
        return False

    def _enter(self, name: str, value: Any, *, is_owned: bool) -> None:
        if isinstance(value, Tensor):
            self.tensors[id(value)] = name, value
        elif is_torch(value):
            self.of_torch.append(value)
        elif isinstance(value, set):
            if is_owned:
                self._containers.append(value)
        elif isinstance(value, list | dict | deque):
            if is_owned or isinstance(value, deque):
                self._containers.append(value)
            elif isinstance(value, dict):
                self._caches.append(value)
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._slot(f"{name}[{key!r}]", partial(setitem, value, key), value[key], is_owned=is_owned)
        elif isinstance(value, FunctionType):
            self._enter_function(value)
        elif isinstance(value, MethodType):
            self._visit("self", value.__self__, is_owned=False)
            self._visit(name, value.__func__, is_owned=False)
        elif isinstance(value, functools.partial):
            self._visit(name, (value.func, value.keywords), is_owned=False)
        elif isinstance(value, staticmethod | classmethod | property):
            self._visit(name, value.fget if isinstance(value, property) else value.__func__, is_owned=False)
        elif isinstance(value, ModuleType):
            if self._code.has_module(value.__name__):
                self._modules.append(value)
        elif isinstance(value, type):
            self._enter_class(value)
        else:
            self._enter_object(name, value)

    def _enter_function(self, function: FunctionType) -> None:
        self._visit("", vars(function).get("__wrapped__"), is_owned=False)
        code = function.__code__
        if not self._code.has_module(function.__globals__.get("__name__"), code.co_filename):
            return
        self._visit(code.co_name, vars(function), is_owned=False)
        members = function.__globals__
        for each in (step for own in _codes(code) for step in dis.get_instructions(own)):
            if each.opname == "STORE_GLOBAL":
                self._assigned.append((members, each.argval))
            elif each.opname == "LOAD_GLOBAL" and each.argval in members:
                self._slot(each.argval, partial(setitem, members, each.argval), members[each.argval])
        self._names.update(name for own in _codes(code) for name in own.co_names)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                self._slot(name, partial(setattr, cell, "cell_contents"), cell.cell_contents)
        self._slot(
            f"defaults of {code.co_name}", partial(setattr, function, "__defaults__"), function.__defaults__
        )
        self._visit(f"defaults of {code.co_name}", function.__kwdefaults__, is_owned=False)

    def _enter_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if self._code.has_module(base.__module__):
                self._caches.append(base)
                for name, member in list(vars(base).items()):
                    if not name.startswith("__") or callable(member):
                        self._slot(f"{base.__name__}.{name}", partial(setattr, base, name), member)

    def _enter_object(self, name: str, value: Any) -> None:
        kind = type(value)
        is_optimizer = isinstance(value, anyfloat.optim.Optimizer | anyfloat.optim.LossScaler)
        is_ours = is_optimizer or isinstance(value, anyfloat.nn.Module)
        if not (is_ours or kind is SimpleNamespace or self._code.has_module(kind.__module__)):
            return
        self._visit(name, kind, is_owned=False)
        before = set(self.tensors)
        if (members := getattr(value, "__dict__", None)) is not None:
            self._containers.append(members)
            for key in sorted(members, key=lambda key: key.startswith("_")):
                self._slot(f"{name}.{key}", partial(setitem, members, key), members[key], is_owned=True)
        for key in (key for base in kind.__mro__ for key in vars(base).get("__slots__", ())):
            if not key.startswith("__") and hasattr(value, key):
                self._visit(f"{name}.{key}", getattr(value, key), is_owned=True)
                self._slots.append((partial(object.__setattr__, value, key), getattr(value, key)))
        if is_optimizer:
            self.spared |= {
                key for key in self.tensors.keys() - before if not self.tensors[key][1].requires_grad
            }

    @contextmanager
    def replaced(
        self, copy_of: Callable[[Any], Any], *, has_stand_ins: bool, runs_torch: bool
    ) -> Iterator[None]:
        """Put a copy in the place of each value. A tensor stays the same object, with a copy's memory."""

        caches: dict[int, Any] = {}

        def new(value: Any) -> Any:
            if isinstance(value, tuple):
                return getattr(value, "_make", tuple)(map(new, value))
            if _is_memoized(value):  # each run begins with an empty cache of its own
                empty = functools.lru_cache(**value.cache_parameters())(value.__wrapped__)
                return caches.setdefault(id(value), empty)
            if isinstance(value, Tensor) or is_torch(value):
                return value
            return (has_stand_ins and stand_in_for(value)) or copy_of(value)

        with ExitStack() as undo:
            for owner in self._caches:
                restoring.keep_out_arrays(undo, owner)
            for container in self._containers:
                restoring.keep_contents(undo, container)
            for members, name in self._assigned:
                restoring.keep_entry(undo, members, name)
            for _, x in self.tensors.values():
                restoring.lend_memory(undo, x, copy_of(x))
            for each in self.of_torch if runs_torch else ():
                restoring.protect_torch(undo, each)
            for put, value in self._slots:
                undo.callback(_put_if_there, put, value)
                _put_if_there(put, new(value))
            yield


def _is_memoized(value: Any) -> bool:
    return isinstance(value, functools._lru_cache_wrapper)


def _put_if_there(put: Put, value: Any) -> None:
    with suppress(IndexError):  # the run has shortened a list
        put(value)

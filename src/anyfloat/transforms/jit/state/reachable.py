"""The state that some functions can reach, which is found before they run and put into a snapshot.

Containers count whole. Of other objects, only the attributes count that some code which has run names.
"""

import builtins
import logging
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from functools import cache, cached_property, partial  # noqa: TID251
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.runtime.devices import Device
from anyfloat.transforms.jit.keys import PLAIN
from anyfloat.transforms.jit.state import trust
from anyfloat.transforms.jit.state.bytecode import Path, nested, uses_of
from anyfloat.transforms.jit.state.snapshot import Snapshot

#: More state than this takes longer to compare than a replay could save.
_MAX_ITEMS = 100_000
_MAX_ARRAY_BYTES = 1 << 20
#: It stands for a variable or an attribute that does not exist.
_ABSENT = object()

#: Nothing that a result could depend on changes in these.
_INERT = (
    Device,
    Format,
    np.dtype,
    np.ufunc,
    range,
    type(...),
    type(NotImplemented),
    types.ClassMethodDescriptorType,
    types.GenericAlias,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.UnionType,
    types.WrapperDescriptorType,
)
#: These classes are written in C, and keep all their state in the attributes beside them.
_FIELDS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((*PLAIN, object, types.SimpleNamespace), ()),
    **dict.fromkeys((tuple, frozenset, list, set, deque, dict, OrderedDict), ()),
    classmethod: ("__func__",),
    defaultdict: ("default_factory",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
    staticmethod: ("__func__",),
    types.MethodType: ("__self__", "__func__"),
    types.MethodWrapperType: ("__self__",),
}
_CONTAINERS = (tuple, frozenset, list, set, deque, dict)
_METHODS = (FunctionType, classmethod, staticmethod, property, cached_property)


def _module_of(given: Any) -> str:
    if isinstance(given, FunctionType):
        return str(given.__globals__.get("__name__"))
    module = str(getattr(given, "__module__", None))
    if isinstance(given, type) and trust.is_pure(module) and not trust.is_native(given):
        # A class that a library makes for its caller has that library's name.
        return (
            module if getattr(sys.modules.get(module), given.__name__, None) is given else "a user's module"
        )
    return module


class Reachable:
    def __init__(self, give_up: Callable[[str], None]) -> None:
        self.snapshot = Snapshot()
        #: Whether any of the code may catch an exception.
        self.has_handlers = False
        #: Whether any of it has a statement or names a method that changes state.
        self.may_write = False
        #: The identities of the tensors that were found, and of their storages.
        self.tensors: set[int] = set()
        self.storages: set[int] = set()
        self._give_up = give_up
        self._pending: list[Any] = []
        self._visited: dict[int, Any] = {}
        self._item_count = 0
        self._names: set[str] = set()
        self._has_logger = False
        #: Whether the code can get at attributes that it does not name.
        self._is_reflective = False
        #: The functions that were found and have not run yet, and the code that has, by the code's identity.
        self._idle = defaultdict[int, list[FunctionType]](list)
        self._functions: dict[int, FunctionType] = {}
        self._running: dict[int, CodeType] = {}
        #: How to follow each attribute that was found, as soon as its name is used.
        self._unnamed = defaultdict[str, list[Callable[[], None]]](list)
        #: Each has the names that were found in it, and those that trusted code looks for, or None for all.
        self._namespaces: list[tuple[dict[str, Any], frozenset[str], Collection[str] | None]] = []
        self._variables: dict[tuple[int, str], Any] = {}

    def add(self, *roots: Any) -> None:
        self._pending += roots
        self._visit_safely(())

    def has(self, given: Any) -> bool:
        return id(given) in self._visited

    def is_running(self, code: CodeType) -> bool:
        return id(code) in self._running

    def starts(self, code: CodeType) -> bool:
        """Add what some code can reach, before it runs. Give whether its function has been found at all."""
        if functions := self._idle.pop(id(code), None):
            self._running.update({id(each): each for each in nested(code)})
            self._visit_safely(functions)
        return id(code) in self._running

    def start_all(self) -> None:
        """Take every function to run that has been found, but for methods that nothing names."""
        while codes := [
            each[0].__code__
            for each in self._idle.values()
            if each[0].__name__ in self._names or self.has(each[0])
        ]:
            for code in codes:
                self.starts(code)

    def finish(self) -> None:
        """Add that the attributes which were missing stay so, since they would hide others."""
        self._unnamed.clear()  # which refers back to this object
        if self._has_logger and not self._names.isdisjoint(("level", "disabled", "handlers")):
            self._give_up("may use a logger's settings")
        missing = cache(lambda found, always: frozenset(self._names.union(always) - found))
        for namespace, found, always in self._namespaces:
            if self._is_reflective or always is None:
                reader = partial(found.issuperset, namespace)
            else:
                reader = partial(missing(found, tuple(always)).isdisjoint, namespace)
            if not self.snapshot.read(reader):
                self._give_up("adds an attribute to an object")

    def _visit_safely(self, started: Iterable[FunctionType]) -> None:
        try:
            for each in started:
                self._visit_running(each)
            self._visit_pending()
        except Exception as error:  # the function itself may never get to the object that raised
            self._give_up(f"reaches state that cannot be read ({error!r})")

    def _visit_pending(self) -> None:
        while self._pending:
            given = self._pending.pop()
            if type(given) not in PLAIN and given is not _ABSENT and id(given) not in self._visited:
                self._visited[id(given)] = given
                self._visit(given)

    def _visit(self, given: Any) -> None:
        kind = type(given)
        if kind is Tensor:
            self.snapshot.add_tensor(given)
            self.tensors.add(id(given))
            self.storages.update(map(id, given._storages))
        elif kind is FunctionType:
            self._visit_function(given)
        elif kind is types.BuiltinFunctionType and not isinstance(given.__self__, ModuleType | None):
            self._pending.append(given.__self__)
        elif kind is types.BuiltinFunctionType:
            self._vouch_for(given)
        elif kind is np.ndarray and given.nbytes <= _MAX_ARRAY_BYTES and not given.dtype.hasobject:
            self.snapshot.add_array(given)
        elif issubclass(kind, logging.Logger):
            self._has_logger = True
        elif kind is cached_property:
            self._pending.append(given.func)
        elif issubclass(kind, ModuleType):
            if trust.has_hidden_members(given.__name__):
                self._give_up(f"uses the module {given.__name__} as a value")
        elif issubclass(kind, type):
            self._visit_class(given)
        elif not issubclass(kind, _INERT) and given is not sys.stdout and given is not sys.stderr:
            self._visit_instance(given)

    def _vouch_for(self, given: Any) -> None:
        """Take a function or a class on trust, without looking inside."""
        module = _module_of(given)
        name = given.__name__
        if not trust.is_trusted(module) or trust.is_impure(module, name):
            self._give_up(f"may call {module}.{name}, whose effects a replay would leave out")
        elif trust.is_reflective(module, name):
            self._become_reflective()
        self.has_handlers |= name == "suppress"

    def _visit_function(self, function: FunctionType) -> None:
        if trust.is_trusted(_module_of(function)):
            self._vouch_for(function)
            self._visit_trusted(function)
            return
        self._add_function(function)
        self._add_namespace(vars(function), always=())

    def _visit_trusted(self, function: FunctionType) -> None:
        """A decorator may have made it of a user's function, with state of its own."""
        if "__wrapped__" in vars(function):
            self._add_namespace(vars(function), always=("__wrapped__",))
        # The cells of anyfloat's own ops and wrappers hold nothing else that changes.
        is_closure = "<locals>" in function.__qualname__ and "__wrapped__" not in vars(function)
        if is_closure or not trust.is_own(_module_of(function)):
            cells = function.__closure__ or ()
            self._pending += [self.snapshot.read(partial(getattr, each, "cell_contents")) for each in cells]

    def _add_function(self, function: FunctionType) -> None:
        if id(function) in self._functions:
            return
        self._functions[id(function)] = function
        if id(function.__code__) in self._running:
            self._visit_running(function)
        else:
            self._idle[id(function.__code__)].append(function)

    def _visit_running(self, function: FunctionType) -> None:
        code = self.snapshot.read(partial(getattr, function, "__code__"))
        uses = uses_of(code)
        self.has_handlers |= uses.has_handlers
        self.may_write |= uses.may_write
        self._add_names(uses.names)
        if uses.has_patterns:
            self._become_reflective()
        for module in uses.imports:
            if not module or trust.has_hidden_members(module) or module.startswith("numpy"):
                self._give_up(f"imports {module or 'a module'} as it runs")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._pending.append(self.snapshot.read(partial(getattr, function, name)))
        scope = function.__globals__
        for path in uses.globals:
            value = self._variable(scope, path[0], partial(scope.get, path[0], _ABSENT))
            self._follow(vars(builtins).get(path[0]) if value is _ABSENT else value, path)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            value = self._variable(cell, "", partial(getattr, cell, "cell_contents"))
            # One that is only assigned to counts too, since it may hold what the call puts there.
            for path in [each for each in uses.cells if each[0] == name] or [(name,)]:
                self._follow(value, path)

    def _variable(self, owner: Any, name: str, reader: Callable[[], Any]) -> Any:
        key = (id(owner), name)
        if key not in self._variables:
            self._variables[key] = self.snapshot.read(reader)
        return self._variables[key]

    def _follow(self, value: Any, path: Path) -> None:
        """Of a module, only the member counts that a path leads to."""
        for name in path[1:]:
            if not issubclass(type(value), ModuleType):
                break
            value = self._variable(value, name, partial(getattr, value, name, _ABSENT))
        self._pending.append(value)

    def _add_names(self, names: set[str]) -> None:
        new = names - self._names
        self._names |= new
        for name in new & trust.ESCAPING_NAMES:
            self._give_up(f"uses {name}, whose effects a replay would leave out")
        if new & trust.REFLECTIVE_NAMES:
            self._become_reflective()
        for name in new:
            for follow in self._unnamed.pop(name, ()):
                follow()

    def _become_reflective(self) -> None:
        self._is_reflective = True
        while self._unnamed:
            for follow in self._unnamed.popitem()[1]:
                follow()

    def _when_named(self, name: str, follow: Callable[[], None]) -> None:
        if name in self._names or self._is_reflective:
            follow()
        else:
            self._unnamed[name].append(follow)

    def _visit_class(self, kind: type) -> None:
        if trust.is_trusted(_module_of(kind)) or trust.is_native(kind):
            self._vouch_for(kind)
            if hasattr(kind, "_jit_reads"):  # a user may replace a method of one of anyfloat's layers
                self.snapshot.items(vars(kind).values())
                self._pending += kind.__bases__
            return
        self._pending += (type(kind), *kind.__bases__)
        members = vars(kind)
        for name, member in zip(members, self.snapshot.items(members.values()), strict=True):
            if isinstance(member, FunctionType) and not vars(member) and member.__name__ == name:
                self._add_function(member)
            elif isinstance(member, _METHODS) or (name.startswith("__") and callable(member)):
                self._pending.append(member)  # Python or anyfloat may call it, though no code names it
            elif not name.startswith(("__", "_abc_")) and not hasattr(member, "__objclass__"):
                self._when_named(name, partial(self._pending.append, member))
        self.snapshot.items(members.keys())

    def _visit_instance(self, given: Any) -> None:
        is_proxy = type(given) in weakref.ProxyTypes
        attribute = getattr if is_proxy else object.__getattribute__
        kind = attribute(given, "__class__") if is_proxy else type(given)
        natives = [each for each in kind.__mro__ if trust.is_native(each)]
        if opaque := [each for each in natives if each not in _FIELDS]:
            if callable(given) and hasattr(given, "__name__"):
                self._vouch_for(given)  # such as one of NumPy's functions
            elif not issubclass(kind, np.number | np.bool_) and kind.__name__ != "_tuplegetter":
                self._give_up(f"reaches a {opaque[0].__qualname__}, whose state it cannot compare")
            return
        if issubclass(kind, _CONTAINERS):
            self._visit_container(given, natives[0])
        self._pending += [attribute(given, name) for each in natives for name in _FIELDS[each]]
        if kind is natives[0] and kind is not types.SimpleNamespace:
            return
        always = _always_read(kind)
        is_own = trust.is_own(_module_of(kind))
        if is_own and always is None:
            self._visit_layer(kind, attribute(given, "__dict__"))
            return
        self._pending.append(self.snapshot.read(partial(attribute, given, "__class__")))
        is_private = is_own and always == ()
        if kind.__dictoffset__:
            namespace = self.snapshot.read(partial(attribute, given, "__dict__"))
            self._add_namespace(namespace, always, is_private=is_private)
        for each in kind.__mro__[: -len(natives)]:
            for name, slot in vars(each).items():
                if isinstance(slot, types.MemberDescriptorType) and not (is_private and name[0] == "_"):
                    self._add_attribute(name, partial(getattr, given, name, _ABSENT), always)

    def _visit_layer(self, kind: type, namespace: dict[str, Any]) -> None:
        """A model has hundreds of anyfloat's own layers, so each takes as few comparisons as it can."""
        self._pending.append(kind)
        mirrors = getattr(kind, "_jit_mirrors", ())
        for name, value in zip(namespace, self.snapshot.items(namespace.values()), strict=True):
            if name not in mirrors:
                self._add_usable(name, value)

    def _visit_container(self, given: Any, kind: Any) -> None:
        """Go by the methods of the class in C, which are all that the snapshot will call."""
        self._item_count += kind.__len__(given)
        if self._item_count > _MAX_ITEMS:
            self._give_up(f"reaches containers with over {_MAX_ITEMS:,} items")
        elif issubclass(kind, dict):
            self._pending += self.snapshot.items(kind.keys(given))
            self._pending += self.snapshot.items(kind.values(given))
        elif issubclass(kind, tuple | frozenset):
            self._pending += kind.__iter__(given)
        elif type(given).__iter__ is kind.__iter__ and type(given).__len__ is kind.__len__:
            self._pending += self.snapshot.items(given)
        else:
            self._give_up(f"reaches a {type(given).__qualname__}, whose items it cannot compare")

    def _add_namespace(
        self, namespace: dict[str, Any], always: Collection[str] | None, *, is_private: bool = False
    ) -> None:
        names = [name for name in namespace if not (is_private and name.startswith("_"))]
        if not is_private:
            self._namespaces.append((namespace, frozenset(names), always))
        for name in names:
            self._add_attribute(name, partial(namespace.get, name, _ABSENT), always)

    def _add_attribute(self, name: str, reader: Callable[[], Any], always: Collection[str] | None) -> None:
        """`always` has the attributes that trusted code reads, and is None for all of them."""
        if always is not None and name not in always:
            value = reader()  # anyfloat's own code may change it before any names it
            self._when_named(name, lambda: self._pending.append(self.snapshot.expect(reader, value)))
            return
        self._add_usable(name, self.snapshot.read(reader))

    def _add_usable(self, name: str, value: Any) -> None:
        if _is_usable(value):
            self._pending.append(value)
        else:
            self._when_named(name, partial(self._pending.append, value))


def _always_read(kind: type) -> Collection[str] | None:
    """Give the attributes of an instance that code reads which is not looked into, or None for all."""
    modules: Iterable[str] = map(_module_of, kind.__mro__)
    if any(trust.is_pure(each) and each not in trust.MARKER_MODULES for each in modules):
        return None
    names: Collection[str] | None = getattr(kind, "_jit_reads", ())
    return names


def _is_usable(value: Any) -> bool:
    """Whether trusted code could do anything with an attribute, which a user may have put there instead."""
    return callable(value) or isinstance(value, _CONTAINERS) or trust.is_trusted(_module_of(type(value)))

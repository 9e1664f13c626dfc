"""Modules that hold other modules or parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import IndexingError, OperandError
from anyfloat.nn.module import Module
from anyfloat.nn.parameter import Parameter, parameter
from anyfloat.process.weak import WeakMap


class _Container(Module):
    """A container whose members are modules, unless a subclass says otherwise."""

    @property
    def _members(self) -> dict[str, Any]:
        return self._modules

    def _checked(self, member: Any) -> Any:
        if member is not None and not isinstance(member, Module):
            raise OperandError(
                f"{type(self).__name__}: holds modules, got {type(member).__name__}; wrap it in an nn.Module"
            )
        return member

    def __len__(self) -> int:
        return len(self._members)


class _OfParameters(_Container):
    @property
    def _members(self) -> dict[str, Any]:
        return self._parameters

    def _checked(self, member: Any) -> Any:
        if member is not None and not isinstance(member, Tensor):
            raise OperandError(
                f"{type(self).__name__}: holds tensors, got {type(member).__name__}; see asarray"
            )
        return member if member is None or isinstance(member, Parameter) else parameter(member)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {each.dtype}{list(each.shape)}" for name, each in self.named_parameters())


#: Each list's names in order, after the count of changes that they were listed at. As an attribute, this
#: would look to `jit` like state that indexing changes.
_listed = WeakMap[Module, tuple[int, list[str]]]()


class _List(_Container):
    def _name(self, index: int) -> str:
        if not -len(self) <= as_integer(type(self).__name__, "an index", index) < len(self):
            raise IndexingError(
                f"{type(self).__name__}: index {index} is out of range for {len(self)} members"
            )
        changes, names = _listed.get(self) or (-1, [])
        if changes != self._changes or len(names) != len(self):
            names = list(self._members)
            _listed[self] = (self._changes, names)
        return names[index]

    def _renumber(self, members: list[Any]) -> None:
        for name in list(self._members):
            delattr(self, name)
        self.extend(members)

    def _part(self, members: dict[str, Any]) -> Self:
        return type(self)().extend(members.values())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(dict(list(self._members.items())[index]))
        return self._members[self._name(index)]

    def __setitem__(self, index: int, member: Any) -> None:
        self._register(self._members, self._name(index), self._checked(member))

    def __delitem__(self, index: int | slice) -> None:
        gone = list(self._members)[index] if isinstance(index, slice) else [self._name(index)]
        self._renumber([each for name, each in self._members.items() if name not in gone])

    def __iadd__(self, members: Iterable[Any]) -> Self:
        return self.extend(members)

    def append(self, member: Any) -> Self:
        return self.extend([member])

    def extend(self, members: Iterable[Any]) -> Self:
        number = len(self)
        for each in [self._checked(each) for each in members]:
            while str(number) in self._members:  # a slice of a Sequential keeps its names
                number += 1
            self._register(self._members, str(number), each)
        return self

    def insert(self, index: int, member: Any) -> Self:
        members = list(self)
        members.insert(index, self._checked(member))
        self._renumber(members)
        return self

    def pop(self, index: int = -1) -> Any:
        member = self[index]
        del self[index]
        return member


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def __getitem__(self, key: str) -> Any:
        return self._members[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._add(self._members, key, self._checked(member))

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> Iterable[str]:
        return self._members.keys()

    def values(self) -> Iterable[Any]:
        return self._members.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members.items()

    def update(self, members: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for key, each in dict(members).items():
            self[key] = each

    def pop(self, key: str) -> Any:
        member = self[key]
        delattr(self, key)
        return member

    def clear(self) -> None:
        for key in list(self):
            delattr(self, key)


class Sequential(_List):
    """Modules that are called in turn, each on the result of the one before. One dict gives them names.

    >>> import anyfloat as af
    >>> model = af.nn.Sequential(af.nn.Linear(4, 8), af.nn.ReLU(), af.nn.Linear(8, 2, bias=False))
    >>> model(af.ones(4)).shape, list(model.state_dict())
    ((2,), ['0.weight', '0.bias', '2.weight'])
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, each in modules[0].items():
                self.add_module(name, each)
        else:
            self.extend(modules)

    def _part(self, members: dict[str, Any]) -> Any:
        return Sequential(members)

    def forward(self, input: Any) -> Any:
        for each in self:
            input = each(input)
        return input


class Residual(Sequential):
    """The input plus what a `Sequential` of the same modules makes of it.

    >>> import anyfloat as af
    >>> af.nn.Residual(af.nn.ReLU())(af.asarray([-1.0, 2.0])).tolist()
    [-1.0, 4.0]
    """

    def forward(self, input: Any) -> Any:
        return input + super().forward(input)


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterList(_OfParameters, _List):
    """A list whose tensors are registered as parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict):
    """A dict whose tensors are registered as parameters."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})

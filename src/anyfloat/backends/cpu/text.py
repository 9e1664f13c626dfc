"""The spelling of LLVM IR: types, constants, and a function body that grows line by line."""

import struct
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from anyfloat.ir import Type


@cache
def spell(type: Type) -> str:
    scalar = {32: "float", 64: "double"}[type.bits] if type.is_float else f"i{type.bits}"
    return scalar if type.lanes == 1 else f"<{type.lanes} x {scalar}>"


def suffix(type: Type) -> str:
    """How an overloaded intrinsic's name spells a type."""
    scalar = f"{'f' if type.is_float else 'i'}{type.bits}"
    return scalar if type.lanes == 1 else f"v{type.lanes}{scalar}"


def scalar_constant(attribute: int, type: Type) -> str:
    if not type.is_float:
        return str(attribute)
    if type.bits == 32:  # written as the float64 of the same value
        number = struct.unpack("<f", attribute.to_bytes(4, "little"))[0]
        attribute = int.from_bytes(struct.pack("<d", number), "little")
    return f"0x{attribute:016X}"


class Term(NamedTuple):
    """An operand of an instruction."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Writer:
    """The text of one function, and of what it refers to."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.globals: dict[str, None] = {}
        self.label = "begin"
        self._names = 0

    def name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def line(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def assign(self, type: str, expression: str) -> Term:
        name = f"%{self.name()}"
        self.lines.append(f"  {name} = {expression}")
        return Term(type, name)

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def branch(self, condition: str, if_true: str, if_false: str, *, rarely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
        self.line(f"br i1 {condition}, label %{if_true}, label %{if_false}{weights}")

    def cast(self, op: str, value: Term, type: str) -> Term:
        return self.assign(type, f"{op} {value} to {type}")

    def intrinsic(self, name: str, result: str, *arguments: Term) -> Term:
        self.globals[f"declare {result} @llvm.{name}({', '.join(each.type for each in arguments)})"] = None
        call = f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"
        if result == "void":
            self.line(call)
            return Term(result, "")
        return self.assign(result, call)

    def shuffle(self, first: Term, second: Term | None, order: Iterable[int], element: str) -> Term:
        picks = [f"i32 {pick}" for pick in order]
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        other = second or Term(first.type, "poison")
        return self.assign(f"<{len(picks)} x {element}>", f"shufflevector {first}, {other}, {mask}")

    def spread(self, scalar: Term, lanes: int) -> Term:
        type = f"<{lanes} x {scalar.type}>"
        first = self.assign(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.assign(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def join(self, pieces: list[Term], piece: Type) -> Term:
        """Concatenate scalars or vectors of type `piece` into one vector."""
        element = spell(piece.scalar)
        result_lanes = piece.lanes * len(pieces)
        if piece.lanes == 1:
            joined = Term(spell(piece.vector(result_lanes)), "poison")
            for lane, scalar in enumerate(pieces):
                joined = self.assign(joined.type, f"insertelement {joined}, {scalar}, i32 {lane}")
            return joined
        lanes = piece.lanes
        while len(pieces) > 1:
            lanes *= 2
            pairs = [pieces[start : start + 2] for start in range(0, len(pieces), 2)]
            pieces = [self.shuffle(pair[0], pair[-1], range(lanes), element) for pair in pairs]
        return (
            pieces[0]
            if lanes == result_lanes
            else self.shuffle(pieces[0], None, range(result_lanes), element)
        )

    def stack(self, size: int) -> str:
        """A pointer to `size` bytes of the function's frame."""
        name = f"%{self.name()}"
        self.entry.append(f"  {name} = alloca [{size} x i8], align 16")
        return name

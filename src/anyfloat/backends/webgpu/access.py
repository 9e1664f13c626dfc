"""WGSL for a kernel's arguments and memory. A device buffer is an array of words, or of vectors of four."""

from collections.abc import Iterator

from anyfloat.backends.shaders import Lanes, Writer
from anyfloat.backends.webgpu.bindings import HEADER_FIELDS, argument_bytes, bindings_of, is_wide
from anyfloat.backends.webgpu.expressions import literal, spell
from anyfloat.errors import KernelError
from anyfloat.ir import Kernel, Type
from anyfloat.ir.nodes import Memory, Node
from anyfloat.ir.values import constant_attribute

_ELEMENTS = {"atomic": "atomic<u32>", "vector": "vec4u", "word": "u32"}
_ATOMICS = {op: op.title() for op in ("load", "add", "and", "or", "xor", "exchange")} | {"store": "Exchange"}


class Memories:
    def __init__(self, out: Writer, kernel: Kernel, most_buffers: int) -> None:
        self._out, self._kernel = out, kernel
        self._fields = {each.name: HEADER_FIELDS + number for number, each in enumerate(kernel.parameters)}
        self._bindings = bindings_of(kernel, most_buffers)
        self._numbers = {name: number for number, each in enumerate(self._bindings) for name in each.names}

    def declarations(self) -> Iterator[str]:
        rows = argument_bytes(self._kernel) // 16
        yield f"@group(0) @binding(0) var<uniform> arguments: array<vec4u, {rows}>;"
        for number, binding in enumerate(self._bindings):
            variable = f"var<storage, read_write> buffer{number}: array<{_ELEMENTS[binding.form]}>"
            # Equal sources share a program, so the source must also say where each buffer's address arrives.
            members = ", ".join(f"{name} (field {self._fields[name]})" for name in binding.names)
            yield f"@group(0) @binding({number + 1}) {variable};  // {members}"
        for array in self._kernel.arrays:
            type = f"array<{spell(array.element)}, {array.length}>"
            if array.space == "table":
                items = (
                    literal(constant_attribute(each, array.element), array.element) for each in array.contents
                )
                yield f"var<private> {array.name} = {type}({', '.join(items)});"
            else:
                yield f"var<{'workgroup' if array.space == 'shared' else 'private'}> {array.name}: {type};"

    def field(self, name: str) -> str:
        """A parameter's two words."""
        row, half = divmod(self._fields[name], 2)
        return f"arguments[{row}].{'zw' if half else 'xy'}"

    def load(self, node: Node, terms: list[Lanes]) -> Lanes:
        (memory, manner), index = node.attribute, _low(node, terms, 0)
        lanes = self._run(memory, index, manner, node.type)
        if len(terms) == 1:
            return lanes
        count, nothing = _low(node, terms, 1), literal(0, node.type.scalar)
        return [
            self._named(f"select({nothing}, {term}, {lane}u < {count})") for lane, term in enumerate(lanes)
        ]

    def gather(self, node: Node, terms: list[Lanes]) -> Lanes:
        indices = (_low(node, [[term]], 0) for term in terms[0])
        return [self._run(node.attribute, index, None, node.type.scalar)[0] for index in indices]

    def atomic(self, node: Node, terms: list[Lanes]) -> Lanes:
        memory, op = node.attribute
        if op not in _ATOMICS or memory.space != "device" or node.type.bits != 32:
            raise KernelError(f"the WebGPU back end has no atomic {op} on {memory.space} {node.type}")
        place = self._place(memory, self._first_word(memory, _low(node, terms, 0)))
        arguments = ", ".join([f"&{place}", *(each[0] for each in terms[1:])])
        return [self._named(f"atomic{_ATOMICS[op]}({arguments})")]

    def store(self, node: Node, terms: list[Lanes]) -> None:
        (memory, manner), index, type = node.attribute, _low(node, terms, 0), node.arguments[1].type
        if memory.space == "device":
            writes = self._writes(memory, index, self._form(memory, manner, type), to_words(terms[1], type))
        else:
            writes = [f"{memory.name}[{index} + {lane}u] = {term};" for lane, term in enumerate(terms[1])]
        for number, write in enumerate(writes):
            lane = number * type.lanes // len(writes)
            self._out.line(f"if {lane}u < {_low(node, terms, 2)} {{ {write} }}" if len(terms) == 3 else write)

    def _named(self, text: str) -> str:
        return self._out.named(text, "let")

    def _writes(self, memory: Memory, index: str, form: str, words: Lanes) -> list[str]:
        first = self._first_word(memory, index)
        if form == "vector":
            vectors = (", ".join(words[start : start + 4]) for start in range(0, len(words), 4))
            return [
                f"{self._vector(memory, first, n)} = vec4u({vector});" for n, vector in enumerate(vectors)
            ]
        pairs = [(self._place(memory, f"{first} + {n}u"), word) for n, word in enumerate(words)]
        return [
            f"atomicStore(&{place}, {word});" if form == "atomic" else f"{place} = {word};"
            for place, word in pairs
        ]

    def _run(self, memory: Memory, index: str, manner: str | None, type: Type) -> Lanes:
        named = self._named
        if memory.space != "device":
            return [named(f"{memory.name}[{index} + {lane}u]") for lane in range(type.lanes)]
        first, count, form = (
            self._first_word(memory, index),
            type.bits * type.lanes // 32,
            self._form(memory, manner, type),
        )
        if form == "vector":
            vectors = [named(self._vector(memory, first, n)) for n in range(count // 4)]
            return from_words(self._out, [f"{vector}.{part}" for vector in vectors for part in "xyzw"], type)
        places = (self._place(memory, f"{first} + {n}u") for n in range(count))
        return from_words(
            self._out, [named(f"atomicLoad(&{each})" if form == "atomic" else each) for each in places], type
        )

    def _first_word(self, memory: Memory, index: str) -> str:
        """Where an element of a device buffer begins in its binding."""
        is_shared = len(self._bindings[self._numbers[memory.name]].names) > 1
        scaled = f"2u * {index}" if memory.element.bits == 64 else index
        return self._named(f"{scaled} + {self.field(memory.name)}.x" if is_shared else scaled)

    def _form(self, memory: Memory, manner: str | None, type: Type) -> str:
        form = self._bindings[self._numbers[memory.name]].form
        return "word" if form == "vector" and not is_wide(manner, type) else form

    def _vector(self, memory: Memory, word: str, number: int) -> str:
        return f"buffer{self._numbers[memory.name]}[({word} >> 2u) + {number}u]"

    def _place(self, memory: Memory, word: str) -> str:
        number = self._numbers[memory.name]
        is_vector = self._bindings[number].form == "vector"
        return f"buffer{number}[({word}) >> 2u][({word}) & 3u]" if is_vector else f"buffer{number}[{word}]"


def to_words(lanes: Lanes, type: Type) -> Lanes:
    _check_whole_words(type)
    return [f"{term}.{half}" for term in lanes for half in "xy"] if type.bits == 64 else lanes


def from_words(out: Writer, words: Lanes, type: Type) -> Lanes:
    _check_whole_words(type)
    pairs = zip(words[::2], words[1::2], strict=False)
    return [out.named(f"vec2u({low}, {high})", "let") for low, high in pairs] if type.bits == 64 else words


def _low(node: Node, terms: list[Lanes], number: int) -> str:
    """An argument that is an index or a count. No binding is so large that it needs a high word."""
    return f"{terms[number][0]}.x" if node.arguments[number].type.bits == 64 else terms[number][0]


def _check_whole_words(type: Type) -> None:
    if type.bits < 32:
        raise KernelError(f"WGSL's memory has only words, and cannot be accessed as {type}")

"""WGSL for a kernel's arguments and memory. Device buffers are reached by word, through `accessors.py`."""

from collections.abc import Iterator

from anyfloat.backends.shaders import Lanes, Writer
from anyfloat.backends.webgpu.bindings import access_of, argument_bytes, field_of
from anyfloat.backends.webgpu.expressions import literal, spell
from anyfloat.errors import KernelError
from anyfloat.ir import Kernel, Type
from anyfloat.ir.nodes import Memory, Node
from anyfloat.ir.values import constant_attribute


class Memories:
    def __init__(self, out: Writer, kernel: Kernel) -> None:
        self._out = out
        self._kernel = kernel
        self._numbers = {each.name: number for number, each in enumerate(kernel.parameters)}

    def declarations(self) -> Iterator[str]:
        rows = argument_bytes(self._kernel) // 16
        yield f"@group(0) @binding(0) var<uniform> arguments: array<vec4u, {rows}>;"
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
        return field_of(self._numbers[name])

    def load(self, node: Node, terms: list[Lanes]) -> Lanes:
        lanes = self._load_run(node.attribute[0], _low_word(node, terms, 0), access_of(node), node.type)
        if len(terms) == 1:
            return lanes
        count = _low_word(node, terms, 1)
        nothing = literal(0, node.type.scalar)
        return [
            self._named(f"select({nothing}, {term}, {lane}u < {count})") for lane, term in enumerate(lanes)
        ]

    def gather(self, node: Node, terms: list[Lanes]) -> Lanes:
        indices = (_low_word(node, [[term]], 0) for term in terms[0])
        return [self._load_run(node.attribute, index, "load", node.type.scalar)[0] for index in indices]

    def atomic(self, node: Node, terms: list[Lanes]) -> Lanes:
        memory, op = node.attribute
        if memory.space != "device" or node.type.bits != 32:
            raise KernelError(f"the WebGPU back end has no atomic {op} on {memory.space} {node.type}")
        arguments = ", ".join([_low_word(node, terms, 0), *(each[0] for each in terms[1:])])
        return [self._named(f"{access_of(node)}_{memory.name}({arguments})")]

    def store(self, node: Node, terms: list[Lanes]) -> None:
        memory = node.attribute[0]
        index = _low_word(node, terms, 0)
        type = node.arguments[1].type
        if memory.space == "device":
            writes = self._writes(memory, index, access_of(node), to_words(terms[1], type))
        else:
            writes = [f"{memory.name}[{index} + {lane}u] = {term};" for lane, term in enumerate(terms[1])]
        for number, write in enumerate(writes):
            lane = number * type.lanes // len(writes)
            self._out.line(
                f"if {lane}u < {_low_word(node, terms, 2)} {{ {write} }}" if len(terms) == 3 else write
            )

    def _named(self, text: str) -> str:
        return self._out.named(text, "let")

    def _writes(self, memory: Memory, index: str, access: str, words: Lanes) -> list[str]:
        first = self._first_word(memory, index)
        if access == "store4":
            values = {n: f"vec4u({', '.join(words[n : n + 4])})" for n in range(0, len(words), 4)}
        else:
            values = dict(enumerate(words))
        return [f"{access}_{memory.name}({first} + {n}u, {value});" for n, value in values.items()]

    def _load_run(self, memory: Memory, index: str, access: str, type: Type) -> Lanes:
        if memory.space != "device":
            return [self._named(f"{memory.name}[{index} + {lane}u]") for lane in range(type.lanes)]
        first = self._first_word(memory, index)
        offsets = range(0, type.bits * type.lanes // 32, 4 if access == "load4" else 1)
        loaded = [self._named(f"{access}_{memory.name}({first} + {n}u)") for n in offsets]
        words = [f"{vector}.{part}" for vector in loaded for part in "xyzw"] if access == "load4" else loaded
        return from_words(self._out, words, type)

    def _first_word(self, memory: Memory, index: str) -> str:
        """The index of the word at which an element of a device buffer begins."""
        return self._named(f"2u * {index}") if memory.element.bits == 64 else index


def workgroup_bytes(kernel: Kernel) -> int:
    """The size of a kernel's shared arrays as WebGPU counts it. An element takes at least a word."""
    sizes = (
        each.length * max(each.element.bits, 32) // 8 for each in kernel.arrays if each.space == "shared"
    )
    return sum(size + -size % 16 for size in sizes)


def to_words(lanes: Lanes, type: Type) -> Lanes:
    _check_whole_words(type)
    return [f"{term}.{half}" for term in lanes for half in "xy"] if type.bits == 64 else lanes


def from_words(out: Writer, words: Lanes, type: Type) -> Lanes:
    _check_whole_words(type)
    pairs = zip(words[::2], words[1::2], strict=False)
    return [out.named(f"vec2u({low}, {high})", "let") for low, high in pairs] if type.bits == 64 else words


def _low_word(node: Node, terms: list[Lanes], number: int) -> str:
    """The low word of an index or count argument. No binding is so large that it needs the high one."""
    return f"{terms[number][0]}.x" if node.arguments[number].type.bits == 64 else terms[number][0]


def _check_whole_words(type: Type) -> None:
    if type.bits < 32:
        raise KernelError(f"WGSL's memory has only words, and cannot be accessed as {type}")

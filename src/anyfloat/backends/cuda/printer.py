"""A kernel as CUDA C++, or as HIP's dialect of it.

It includes no header, which halves the time to compile.
"""

import math

from anyfloat.backends.cuda import instructions, matrix_instructions
from anyfloat.backends.cuda.expressions import TYPEDEFS, expression, from_bits, literal, spell, to_bits
from anyfloat.backends.cuda.targets import CudaTarget
from anyfloat.backends.shaders import LanePrinter, Lanes
from anyfloat.errors import DeviceError
from anyfloat.ir import Kernel, Target, Type, machine_type
from anyfloat.ir.nodes import Memory, Node
from anyfloat.ir.values import constant_attribute

#: A launch of more workgroups than this is laid out on two axes, and then has some to spare.
#: HIP allows no more.
MAX_WORKGROUPS_PER_AXIS = 1 << 23
_ATOMICS = {op: f"atomic{op.title()}" for op in ("add", "and", "or", "xor")}
_ATOMICS |= {
    "load": "atomicOr",
    "store": "atomicExch",
    "exchange": "atomicExch",
    "compare_exchange": "atomicCAS",
}


def print_kernel(kernel: Kernel, target: Target) -> str:
    """The kernel's C++ source. Its argument block begins with the number of workgroups."""
    assert isinstance(target, CudaTarget)
    if (needed := 8 + 8 * len(kernel.parameters)) > target.max_argument_bytes:
        raise DeviceError(
            f"{target.name}: {kernel.name} needs {needed} bytes of arguments, and a kernel has at most "
            f"{target.max_argument_bytes}; fuse fewer tensors at once"
        )
    printer = _Printer(target)
    printer.block(kernel.body)
    fields = "".join(f"    {'u64 ' if each.type else 'void *'}{each.name}_;\n" for each in kernel.parameters)
    return "\n".join(
        [
            TYPEDEFS,
            f"struct Arguments {{\n    u64 groups;\n{fields}}};",
            "template <typename T, int N> struct alignas(sizeof(T) * N) Run { T lanes[N]; };\n",
            *(_definition(name, target) for name in printer.instructions),
            *(f"static __device__ const {_array(each)};" for each in kernel.arrays if each.space == "table"),
            f'extern "C" __global__ void __launch_bounds__({kernel.group_size})',
            f"{kernel.name}(const Arguments arguments) {{",
            "    const u64 group = blockIdx.x + (u64)blockIdx.y * gridDim.x;",
            "    if (group >= arguments.groups) { return; }",
            *(
                f"    alignas(256) __shared__ {_array(each)};"
                for each in kernel.arrays
                if each.space == "shared"
            ),
            *(f"    {_array(each)};" for each in kernel.arrays if each.space == "private"),
            *printer.out.lines,
            "}\n",
        ]
    )


def _definition(name: str, target: CudaTarget) -> str:
    if name in matrix_instructions.NAMES:
        return matrix_instructions.definition(name, target)
    return instructions.definition(name, target)


def _array(array: Memory) -> str:
    """The declaration of an array. A table holds bits, since C++ has no constant for every float."""
    if array.space != "table":
        return f"{spell(array.element)} {array.name}[{array.length}]"
    element = array.element
    items = (literal(constant_attribute(number, element), element.unsigned) for number in array.contents)
    return f"{spell(element.unsigned)} {array.name}[] = {{{', '.join(items)}}}"


def _base(memory: Memory) -> str:
    return (
        f"(({spell(memory.element)} *)arguments.{memory.name}_)" if memory.space == "device" else memory.name
    )


def _element(memory: Memory, index: str) -> str:
    place = f"{_base(memory)}[{index}]"
    return from_bits(place, memory.element) if memory.space == "table" else place


def _vector_width(manner: str | None, type: Type) -> int:
    """How many lanes one instruction can move."""
    return math.gcd(type.bits * type.lanes, 128) // type.bits if manner == "aligned" else 1


class _Printer(LanePrinter):
    forever = "for (;;)"
    barrier = "__syncthreads();"

    def __init__(self, target: CudaTarget) -> None:
        super().__init__()
        self._target = target
        self.instructions: dict[str, None] = {}

    def declaration(self, type: Type, *, is_variable: bool = False) -> str:
        return spell(type) if is_variable else f"const {spell(type)}"

    def literal(self, bits: int, type: Type) -> str:
        return literal(bits, type)

    def counting(self, type: Type, index: str, stop: str, step: str) -> str:
        return f"for (; {index} < {stop}; {index} += {step})"

    def store(self, node: Node, terms: list[Lanes]) -> None:
        memory, manner = node.attribute
        (index,) = terms[0]
        values = terms[1]
        type = node.arguments[1].type
        length = _vector_width(manner, type) if len(terms) == 2 else 1
        run = f"Run<{spell(type)}, {length}>"
        for lane in range(0, type.lanes, length):
            place = _element(memory, f"{index} + {lane}")
            written = ", ".join(values[lane : lane + length])
            write = f"*({run} *)&{place} = {run}{{{{{written}}}}};" if length > 1 else f"{place} = {written};"
            self.out.line(f"if ({lane} < {terms[2][0]}) {{ {write} }}" if len(terms) == 3 else write)

    def _load(self, node: Node, terms: list[Lanes]) -> Lanes:
        memory, manner = node.attribute
        (index,) = terms[0]
        type = node.type
        length = _vector_width(manner, type) if len(terms) == 1 else 1
        run = f"const Run<{spell(type)}, {length}>"
        lanes = []
        for lane in range(0, type.lanes, length):
            place = _element(memory, f"{index} + {lane}")
            if length > 1:
                name = self.out.named(f"*({run} *)&{place}", run)
                lanes += [f"{name}.lanes[{each}]" for each in range(length)]
            else:
                lanes.append(
                    self.named(f"{lane} < {terms[1][0]} ? {place} : 0" if len(terms) == 2 else place, type)
                )
        return lanes

    def value(self, node: Node, terms: list[Lanes]) -> Lanes:
        match node.op:
            case "load":
                return self._load(node, terms)
            case "address":
                return [f"&{_element(node.attribute[0], terms[0][0])}"]
            case "instruction" | "effect":
                return self._instruction(node, terms)
        return [self.named(text, node.type) for text in self._texts(node, terms)]

    def _texts(self, node: Node, terms: list[Lanes]) -> list[str]:
        type = node.type
        match node.op:
            case "parameter":
                return [from_bits(f"arguments.{node.attribute}_", type)]
            case "group_index" | "local_index":
                return ["group" if node.op == "group_index" else "threadIdx.x"]
            case "gather":
                return [_element(node.attribute, index) for index in terms[0]]
            case "atomic":
                memory, op = node.attribute
                values = [each[0] for each in terms[1:]] or [literal(0, type)]
                return [f"{_ATOMICS[op]}(&{_element(memory, terms[0][0])}, {', '.join(values)})"]
            case "subgroup_exchange":
                opening = "__shfl_xor_sync(0xFFFFFFFFu, " if self._target.capability else "__shfl_xor("
                return [f"{opening}{term}, {node.attribute})" for term in terms[0]]
            case "bitcast" if node.arguments[0].type.lanes != type.lanes:
                return _bitcast_lanes(terms[0], node.arguments[0].type, type)
        return [expression(node, list(each)) for each in zip(*terms, strict=True)]

    def _instruction(self, node: Node, terms: list[Lanes]) -> Lanes:
        name = node.attribute[0]
        type = node.type
        self.instructions[name] = None
        if node.op == "effect" and type.kind == "bool":
            self.out.line(f"{name}({', '.join(term for each in terms for term in each)});")
            return ["true"]
        if node.op == "effect":  # it updates its first argument
            results = [self.out.named(term, spell(type)) for term in terms[0]]
            self.out.line(f"{name}({', '.join([*results, *(term for each in terms[1:] for term in each)])});")
            return results
        if name not in instructions.SIGNATURES:
            return [self.named(f"{name}({', '.join(each)})", type) for each in zip(*terms, strict=True)]
        pair = machine_type("uint", 2 * type.bits, 1)
        lanes = []
        for first in range(0, type.lanes, 2):
            arguments = []
            for argument, each in zip(node.arguments, terms, strict=True):
                two = (each[first : first + 2] * 2)[:2]
                source = argument.type
                arguments += (
                    two
                    if source.is_float
                    else _bitcast_lanes(two, source, machine_type("uint", 2 * source.bits, 1))
                )
            both = self.named(f"{name}({', '.join(arguments)})", pair)
            lanes += [self.named(text, type) for text in _bitcast_lanes([both], pair, type)]
        return lanes[: type.lanes]


def _bitcast_lanes(terms: Lanes, source: Type, wanted: Type) -> list[str]:
    """The same bits in lanes of another width."""
    bits = [to_bits(term, source) for term in terms]
    if wanted.bits < source.bits:
        return [
            from_bits(f"{each} >> {shift}", wanted)
            for each in bits
            for shift in range(0, source.bits, wanted.bits)
        ]
    count = wanted.bits // source.bits
    wide = f"(u{max(wanted.bits, 32)})"
    groups = (enumerate(bits[first : first + count]) for first in range(0, len(bits), count))
    return [
        from_bits(" | ".join(f"{wide}{each} << {n * source.bits}" for n, each in group), wanted)
        for group in groups
    ]

"""A kernel as a WGSL compute shader."""

from anyfloat.backends.shaders import LanePrinter, Lanes
from anyfloat.backends.webgpu import subgroups
from anyfloat.backends.webgpu.access import Memories, from_words, to_words, workgroup_bytes
from anyfloat.backends.webgpu.accessors import with_bindings
from anyfloat.backends.webgpu.bindings import bindings_of, buffer_parameters
from anyfloat.backends.webgpu.expressions import (
    compare,
    convert,
    expression,
    integer_expression,
    literal,
    spell,
)
from anyfloat.backends.webgpu.routines import routines_for
from anyfloat.backends.webgpu.targets import WebTarget
from anyfloat.ir import Kernel, Type, u32
from anyfloat.ir.nodes import Node

ENTRY_POINT = "main"
_PARAMETERS = """    @builtin(workgroup_id) place: vec3u,
    @builtin(num_workgroups) counts: vec3u,
    @builtin(local_invocation_index) thread: u32,"""
# A launch of more workgroups than one axis may have is laid out on two, and then has some to spare.
_PROLOGUE = """    let group = place.x + place.y * counts.x;
    if group >= arguments[0].x { return; }
    zero = arguments[0].y;"""


def print_kernel(kernel: Kernel, target: WebTarget) -> str:
    """The shader for operands that each have a buffer of their own."""
    printer = _Printer(kernel)
    printer.block(kernel.body)
    body = "\n".join(printer.out.lines)
    declarations = [*printer.memories.declarations(), "var<private> zero: u32;"]
    parameters = [_PARAMETERS]
    prologue = [_PROLOGUE]
    if printer.uses_subgroups:
        declarations.insert(0, subgroups.DIRECTIVE)
        if workgroup_bytes(kernel) + subgroups.SHARED_BYTES <= target.shared_bytes:
            declarations.append(subgroups.DECLARATIONS)
            parameters.append(subgroups.PARAMETERS)
            prologue.append(f"    let misses = {subgroups.MISSES};")
        else:  # the threads have no memory left to agree in
            prologue.append("    let misses = ~0u;")
    lines = [
        f"// {kernel.name}",
        *declarations,
        "",
        f"@compute @workgroup_size({kernel.group_size})",
        f"fn {ENTRY_POINT}(",
        *parameters,
        ") {",
        *prologue,
        body,
        "}",
        "",
        *routines_for(body, target),
        "",
        "",
    ]
    buffers = buffer_parameters(kernel)
    return with_bindings("\n".join(lines), bindings_of(buffers, range(len(buffers)), target.max_buffers))


class _Printer(LanePrinter):
    forever = "loop"
    barrier = "workgroupBarrier();"

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.memories = Memories(self.out, kernel)
        self.uses_subgroups = False

    def declaration(self, type: Type, *, is_variable: bool = False) -> str:
        return "var" if is_variable else "let"

    def literal(self, bits: int, type: Type) -> str:
        return literal(bits, type)

    def counting(self, type: Type, index: str, stop: str, step: str) -> str:
        following = integer_expression("add", type, [index, step])
        return f"for (; {compare('less', type, index, stop)}; {index} = {following})"

    def store(self, node: Node, terms: list[Lanes]) -> None:
        self.memories.store(node, terms)

    def value(self, node: Node, terms: list[Lanes]) -> Lanes:
        type = node.type.scalar
        match node.op:
            case "parameter":
                field = self.memories.field(node.attribute)
                if type.bits < 64:
                    field = f"{field}.x != 0u" if type.kind == "bool" else f"{field}.x"
                return [self.named(field, type)]
            case "group_index" | "local_index":
                return [
                    self.named(convert("group" if node.op == "group_index" else "thread", u32, type), type)
                ]
            case "bitcast" if node.arguments[0].type.lanes != node.type.lanes:
                return from_words(self.out, to_words(terms[0], node.arguments[0].type), type)
            case "bitcast" if type.bits >= 32:
                return terms[0]
            case "subgroup_reaches":
                self.uses_subgroups = True
                return [self.named(f"(misses & {node.attribute}u) == 0u", type)]
            case "subgroup_exchange":
                return [self.named(_shuffle(term, type, node.attribute), type) for term in terms[0]]
            case "load":
                return self.memories.load(node, terms)
            case "gather":
                return self.memories.gather(node, terms)
            case "atomic":
                return self.memories.atomic(node, terms)
        return [self.named(expression(node, list(each)), type) for each in zip(*terms, strict=True)]


def _shuffle(term: str, type: Type, distance: int) -> str:
    """A subgroup shuffle of a value, word by word, since WGSL cannot shuffle a bool."""
    words = [f"u32({term})"] if type.bits < 64 else to_words([term], type)
    return f"{spell(type)}({', '.join(f'subgroupShuffleXor({word}, {distance}u)' for word in words)})"

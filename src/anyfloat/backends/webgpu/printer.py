"""A kernel as a WGSL compute shader."""

from anyfloat.backends.shaders import LanePrinter, Lanes
from anyfloat.backends.webgpu.access import Memories, from_words, to_words
from anyfloat.backends.webgpu.expressions import compare, convert, expression, literal, of_integers
from anyfloat.backends.webgpu.routines import routines_for
from anyfloat.backends.webgpu.targets import WebTarget
from anyfloat.ir import Kernel, Type, u32
from anyfloat.ir.nodes import Node

ENTRY_POINT = "main"
# A launch of more groups than one axis may have is laid out on two, and then has some to spare.
_ENTRY = f"""fn {ENTRY_POINT}(
    @builtin(workgroup_id) place: vec3u,
    @builtin(num_workgroups) counts: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {{
    let group = place.x + place.y * counts.x;
    if group >= arguments[0].x {{ return; }}
    zero = arguments[0].y;"""


def print_kernel(kernel: Kernel, target: WebTarget) -> str:
    printer = _Printer(kernel, target)
    printer.block(kernel.body)
    body = "\n".join(printer.out.lines)
    head = [f"// {kernel.name}", *printer.memories.declarations(), "var<private> zero: u32;", ""]
    entry = [f"@compute @workgroup_size({kernel.group_size})", _ENTRY, body, "}", ""]
    return "\n".join([*head, *entry, *routines_for(body, target), ""])


class _Printer(LanePrinter):
    forever, barrier = "loop", "workgroupBarrier();"

    def __init__(self, kernel: Kernel, target: WebTarget) -> None:
        super().__init__()
        self.memories = Memories(self.out, kernel, target.most_buffers)

    def declaration(self, type: Type, *, is_variable: bool = False) -> str:
        return "var" if is_variable else "let"

    def literal(self, bits: int, type: Type) -> str:
        return literal(bits, type)

    def counting(self, type: Type, index: str, stop: str, step: str) -> str:
        following = of_integers("add", type, [index, step])
        return f"for (; {compare('less', type, index, stop)}; {index} = {following})"

    def store(self, node: Node, terms: list[Lanes]) -> None:
        self.memories.store(node, terms)

    def value(self, node: Node, terms: list[Lanes]) -> Lanes:
        type = node.type.scalar
        match node.op:
            case "parameter":
                field = self.memories.field(node.attribute)
                return [
                    self.named(
                        field if type.bits == 64 else f"{field}.x{' != 0u' * (type.kind == 'bool')}", type
                    )
                ]
            case "group_index" | "local_index":
                return [
                    self.named(convert("group" if node.op == "group_index" else "thread", u32, type), type)
                ]
            case "bitcast" if node.arguments[0].type.lanes != node.type.lanes:
                return from_words(self.out, to_words(terms[0], node.arguments[0].type), type)
            case "bitcast" if type.bits >= 32:
                return terms[0]
            case "subgroup_exchange":
                return [
                    self.named(f"subgroupShuffleXor({term}, {node.attribute}u)", type) for term in terms[0]
                ]
            case "load":
                return self.memories.load(node, terms)
            case "gather":
                return self.memories.gather(node, terms)
            case "atomic":
                return self.memories.atomic(node, terms)
        return [self.named(expression(node, list(each)), type) for each in zip(*terms, strict=True)]

"""A kernel as a WGSL compute shader. Vectors are written out lane by lane."""

from anyfloat.backends.webgpu.access import Memories, from_words, to_words
from anyfloat.backends.webgpu.expressions import compare, convert, expression, literal, of_integers
from anyfloat.backends.webgpu.routines import routines_for
from anyfloat.backends.webgpu.targets import WebTarget
from anyfloat.backends.webgpu.text import Lanes, Writer
from anyfloat.ir import Kernel, u32
from anyfloat.ir.nodes import Block, Node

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
_STATEMENTS = frozenset({"write", "range", "loop", "if", "exit", "barrier", "store", "prefetch"})


def print_kernel(kernel: Kernel, target: WebTarget) -> str:
    printer = _Printer(kernel, target)
    printer.block(kernel.body)
    body = "\n".join(printer.out.lines)
    head = [f"// {kernel.name}", *printer.memories.declarations(), "var<private> zero: u32;", ""]
    entry = [f"@compute @workgroup_size({kernel.group_size})", _ENTRY, body, "}", ""]
    return "\n".join([*head, *entry, *routines_for(body, target), ""])


class _Printer:
    def __init__(self, kernel: Kernel, target: WebTarget) -> None:
        self.out = Writer()
        self.memories = Memories(self.out, kernel, target.most_buffers)
        self._lanes: dict[int, Lanes] = {}
        self._variables: dict[int, Lanes] = {}

    def block(self, block: Block) -> None:
        for node in block.nodes:
            terms = [self._lanes[id(argument)] for argument in node.arguments]
            if node.op in _STATEMENTS:
                self._statement(node, terms)
            else:
                self._lanes[id(node)] = self._value(node, terms)

    def _nested(self, opening: str, block: Block) -> None:
        self.out.line(f"{opening} {{")
        outer = dict(self._variables)
        self.out.depth += 1
        self.block(block)
        self.out.depth -= 1
        self._variables = outer
        self.out.line("}")

    def _statement(self, node: Node, terms: list[Lanes]) -> None:
        out = self.out
        match node.op:
            case "write" if node.attribute in self._variables:
                for name, term in zip(self._variables[node.attribute], terms[0], strict=True):
                    out.line(f"{name} = {term};")
            case "write":
                self._variables[node.attribute] = [out.named(term, "var") for term in terms[0]]
            case "range":
                type, (start, stop, step) = node.arguments[0].type, (each[0] for each in terms)
                index = out.named(start, "var")
                self._lanes[id(node.attribute)] = [index]
                goes_on, following = (
                    compare("less", type, index, stop),
                    of_integers("add", type, [index, step]),
                )
                self._nested(f"for (; {goes_on}; {index} = {following})", node.blocks[0])
            case "loop":
                self._nested("loop", node.blocks[0])
            case "if":
                for opening, block in zip((f"if {terms[0][0]}", "else"), node.blocks, strict=False):
                    self._nested(opening, block)
            case "exit":
                out.line(f"if {terms[0][0]} {{ break; }}")
            case "barrier":
                out.line("workgroupBarrier();")
            case "store":
                self.memories.store(node, terms)

    def _value(self, node: Node, terms: list[Lanes]) -> Lanes:
        type, lanes, named = node.type.scalar, node.type.lanes, self.out.named
        match node.op:
            case "constant":
                return [named(literal(node.attribute, type))] * lanes
            case "constants":
                return [named(literal(each, type)) for each in node.attribute]
            case "parameter":
                field = self.memories.field(node.attribute)
                return [named(field if type.bits == 64 else f"{field}.x{' != 0u' * (type.kind == 'bool')}")]
            case "read":
                return [named(name) for name in self._variables[node.attribute]]
            case "group_index" | "local_index":
                return [named(convert("group" if node.op == "group_index" else "thread", u32, type))]
            case "spread":
                return terms[0] * lanes
            case "join" | "shuffle":
                joined = [term for each in terms for term in each]
                return joined if node.op == "join" else [joined[pick] for pick in node.attribute]
            case "any_lane":
                return [named(" | ".join(terms[0]))]
            case "bitcast" if node.arguments[0].type.lanes != lanes:
                return from_words(self.out, to_words(terms[0], node.arguments[0].type), type)
            case "bitcast" if type.bits >= 32:
                return terms[0]
            case "subgroup_exchange":
                return [named(f"subgroupShuffleXor({term}, {node.attribute}u)") for term in terms[0]]
            case "load":
                return self.memories.load(node, terms)
            case "gather":
                return self.memories.gather(node, terms)
            case "atomic":
                return self.memories.atomic(node, terms)
        return [named(expression(node, list(each))) for each in zip(*terms, strict=True)]

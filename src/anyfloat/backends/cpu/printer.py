"""A kernel as LLVM IR: `void name(arguments, group, scratch)`.

The argument block has 8 bytes for each parameter, in order. Variables become phi nodes here, so LLVM
needs no optimisation pass.
"""

from anyfloat.backends.cpu import access
from anyfloat.backends.cpu.expressions import constant, expression
from anyfloat.backends.cpu.targets import CpuTarget
from anyfloat.backends.cpu.text import Term, Writer, scalar_constant, spell
from anyfloat.ir import Kernel
from anyfloat.ir.nodes import Block, Node, array_bytes
from anyfloat.ir.values import constant_attribute

#: A control-flow edge into a basic block: the label that it comes from, and each variable's value there.
Edge = tuple[str, dict[int, Term]]


def print_kernel(kernel: Kernel, target: CpuTarget) -> str:
    return _Printer(kernel, target).text()


class _Printer:
    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        self.kernel = kernel
        self.target = target
        self.out = Writer()
        self.terms: dict[int, Term] = {}
        self.variables: dict[int, Term] = {}
        self.loops: list[tuple[str, list[Edge]]] = []

    def text(self) -> str:
        out = self.out
        width = self.target.vector_bits
        self._declare_memory()
        self._block(self.kernel.body)
        # Without these attributes LLVM splits 512-bit vectors in two, and calls helpers for Arm's atomics.
        attributes = f'nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
        header = f"define void @{self.kernel.name}(ptr %arguments, i64 %group, ptr %scratch) {attributes} {{"
        body = [*out.entry, "  br label %begin", "begin:", *out.lines, "  ret void", "}"]
        return "\n".join([header, *body, *out.globals, ""])

    def _declare_memory(self) -> None:
        entry = self.out.entry
        used = 0
        for number, parameter in enumerate(self.kernel.parameters):
            name = parameter.name
            type = parameter.type
            entry.append(f"  %{name}.field = getelementptr i64, ptr %arguments, i64 {number}")
            kind, role = ("ptr", "base") if type is None else (spell(type), "value")
            entry.append(f"  %{name}.{role} = load {kind}, ptr %{name}.field, align 1")
        for array in self.kernel.arrays:
            element = spell(array.element)
            if array.space == "shared":
                entry.append(f"  %{array.name}.base = getelementptr i8, ptr %scratch, i64 {used}")
                used += array_bytes(array)
            elif array.space == "private":
                alignment = 64 if array_bytes(array) > 256 else 16
                entry.append(f"  %{array.name}.base = alloca [{array.length} x {element}], align {alignment}")
            else:
                numbers = (constant_attribute(number, array.element) for number in array.contents)
                items = ", ".join(f"{element} {scalar_constant(number, array.element)}" for number in numbers)
                self.out.globals[
                    f"@{array.name} = private constant [{array.length} x {element}] [{items}]"
                ] = None

    def _block(self, block: Block) -> None:
        known = self.terms
        for node in block.nodes:
            op = node.op
            terms = [known[id(argument)] for argument in node.arguments]
            if op in ("constant", "constants"):
                known[id(node)] = constant(node)
            elif op == "parameter":
                known[id(node)] = Term(spell(node.type), f"%{node.attribute}.value")
            elif op == "read":
                known[id(node)] = self.variables[node.attribute]
            elif op == "write":
                self.variables[node.attribute] = terms[0]
            elif op in ("range", "loop"):
                self._loop(node, terms)
            elif op == "if":
                self._if(node, terms[0])
            elif op == "exit":
                self._exit_if(terms[0].name)
            elif op in access.OPS:
                if term := access.access(self.out, node, terms, self.target):
                    known[id(node)] = term
            elif op != "barrier":  # a workgroup of one thread has nobody to wait for
                known[id(node)] = expression(self.out, node, terms, self.target)

    def _edge(self) -> Edge:
        return self.out.label, dict(self.variables)

    def _merge(self, label: str, edges: list[Edge], outer: dict[int, Term]) -> None:
        """Begin a block where paths meet. Only the variables in `outer` are still in scope."""
        self.out.begin(label)
        self.variables = dict(outer)
        for number in outer:
            values = [variables[number] for _, variables in edges]
            if len(set(values)) > 1:
                sources = ", ".join(f"[{variables[number].name}, %{source}]" for source, variables in edges)
                self.variables[number] = self.out.assign(values[0].type, f"phi {values[0].type} {sources}")
            elif values:
                self.variables[number] = values[0]

    def _if(self, node: Node, condition: Term) -> None:
        out = self.out
        outer = dict(self.variables)
        labels = [out.name() for _ in range(len(node.blocks) + 1)]
        edges = [self._edge()] if len(node.blocks) == 1 else []
        out.branch(condition.name, labels[0], labels[1], rarely=node.attribute)
        for label, block in zip(labels, node.blocks, strict=False):
            out.begin(label)
            self.variables = dict(outer)
            self._block(block)
            edges.append(self._edge())
            out.line(f"br label %{labels[-1]}")
        self._merge(labels[-1], edges, outer)

    def _exit_if(self, condition: str) -> None:
        after, edges = self.loops[-1]
        stay = self.out.name()
        edges.append(self._edge())
        self.out.branch(condition, after, stay)
        self.out.begin(stay)

    def _loop(self, node: Node, bounds: list[Term]) -> None:
        out = self.out
        (block,) = node.blocks
        outer = dict(self.variables)
        head = out.name()
        after = out.name()
        edges: list[Edge] = []
        self.loops.append((after, edges))
        order = "ult" if bounds and node.arguments[0].type.kind == "uint" else "slt"
        if bounds:  # tested once here and then at the bottom, which saves a jump in each round
            runs = out.assign("i1", f"icmp {order} {bounds[0]}, {bounds[1].name}")
            self._exit_if(out.assign("i1", f"xor {runs}, true").name)
        before = out.label
        out.line(f"br label %{head}")
        out.begin(head)
        phi_position = len(out.lines)
        carried = {
            number: Term(outer[number].type, f"%{out.name()}") for number in block.written if number in outer
        }
        self.variables.update(carried)
        if bounds:
            index = self.terms[id(node.attribute)] = Term(bounds[0].type, f"%{out.name()}")
        self._block(block)
        phis = [(phi, outer[number], self.variables[number]) for number, phi in carried.items()]
        if bounds:
            following = out.assign(index.type, f"add {index}, {bounds[2].name}")
            phis.append((index, bounds[0], following))
            edges.append(self._edge())
            out.branch(out.assign("i1", f"icmp {order} {following}, {bounds[1].name}").name, head, after)
        else:
            out.line(f"br label %{head}")
        out.lines[phi_position:phi_position] = [
            f"  {phi.name} = phi {phi.type} [{first.name}, %{before}], [{last.name}, %{out.label}]"
            for phi, first, last in phis
        ]
        self.loops.pop()
        self._merge(after, edges, outer)

"""What the printers of GPU languages share: braces, numbered names, and vectors written out lane by lane."""

from abc import ABC, abstractmethod

from anyfloat.ir import Type
from anyfloat.ir.nodes import Block, Node

#: The text for each lane of a value.
Lanes = list[str]
_STATEMENTS = frozenset({"write", "range", "loop", "if", "exit", "barrier", "store", "prefetch"})


class Writer:
    """The body of a function, which grows line by line."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 1
        self._names = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def named(self, text: str, declaration: str) -> str:
        self._names += 1
        self.line(f"{declaration} v{self._names} = {text};")
        return f"v{self._names}"


class LanePrinter(ABC):
    """Prints control flow, variables, constants and lane moves. A subclass prints stores and other values."""

    #: How the language opens an endless loop, and writes a workgroup barrier.
    forever: str
    barrier: str

    def __init__(self) -> None:
        self.out = Writer()
        self._lanes: dict[int, Lanes] = {}
        self._variables: dict[int, Lanes] = {}

    @abstractmethod
    def declaration(self, type: Type, *, is_variable: bool = False) -> str: ...

    @abstractmethod
    def literal(self, bits: int, type: Type) -> str: ...

    @abstractmethod
    def counting(self, type: Type, index: str, stop: str, step: str) -> str:
        """The header of a loop over an index that has been declared."""

    @abstractmethod
    def store(self, node: Node, terms: list[Lanes]) -> None: ...

    @abstractmethod
    def value(self, node: Node, terms: list[Lanes]) -> Lanes:
        """Print a node that does more than move lanes, and return the text of its result's lanes."""

    def named(self, text: str, type: Type) -> str:
        return self.out.named(text, self.declaration(type.scalar))

    def block(self, block: Block) -> None:
        for node in block.nodes:
            terms = [self._lanes[id(argument)] for argument in node.arguments]
            if node.op in _STATEMENTS:
                self._statement(node, terms)
            else:
                self._lanes[id(node)] = self._lane_moves(node, terms) or self.value(node, terms)

    def _lane_moves(self, node: Node, terms: list[Lanes]) -> Lanes | None:
        type = node.type
        match node.op:
            case "constant":
                return [self.named(self.literal(node.attribute, type.scalar), type)] * type.lanes
            case "constants":
                return [self.named(self.literal(each, type.scalar), type) for each in node.attribute]
            case "read":
                return [self.named(name, type) for name in self._variables[node.attribute]]
            case "spread":
                return terms[0] * type.lanes
            case "join" | "shuffle":
                joined = [term for each in terms for term in each]
                return joined if node.op == "join" else [joined[pick] for pick in node.attribute]
            case "any_lane":
                return [self.named(" | ".join(terms[0]), type)]
        return None

    def _variable(self, initial: str, type: Type) -> str:
        return self.out.named(initial, self.declaration(type.scalar, is_variable=True))

    def _nested(self, opening: str, block: Block) -> None:
        self.out.line(f"{opening} {{")
        outer = dict(self._variables)
        self.out.depth += 1
        self.block(block)
        self.out.depth -= 1
        self._variables = outer
        self.out.line("}")

    def _statement(self, node: Node, terms: list[Lanes]) -> None:
        match node.op:
            case "write" if node.attribute in self._variables:
                for name, term in zip(self._variables[node.attribute], terms[0], strict=True):
                    self.out.line(f"{name} = {term};")
            case "write":
                self._variables[node.attribute] = [
                    self._variable(term, node.arguments[0].type) for term in terms[0]
                ]
            case "range":
                type = node.arguments[0].type
                start, stop, step = (each[0] for each in terms)
                index = self._variable(start, type)
                self._lanes[id(node.attribute)] = [index]
                self._nested(self.counting(type, index, stop, step), node.blocks[0])
            case "loop":
                self._nested(self.forever, node.blocks[0])
            case "if":
                for opening, block in zip((f"if ({terms[0][0]})", "else"), node.blocks, strict=False):
                    self._nested(opening, block)
            case "exit":
                self.out.line(f"if ({terms[0][0]}) {{ break; }}")
            case "barrier":
                self.out.line(self.barrier)
            case "store":
                self.store(node, terms)

"""C++ for one lane of a node that computes a value from values. The caller declares the result's type."""

from anyfloat.errors import KernelError
from anyfloat.ir import Type
from anyfloat.ir.nodes import Node

TYPEDEFS = "".join(
    f"typedef {sign} {name} {sign[0].replace('s', 'i')}{bits};\n"
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long long", 64))
    for sign in ("signed", "unsigned")
)
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<"}
_PLAIN = {
    "divide": "/",
    "quotient": "/",
    "remainder": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_right": ">>",
}
_PLAIN |= {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt", "fma": "fma", "floor": "floor", "round_even": "rint"}


def spell(type: Type) -> str:
    return {32: "float", 64: "double"}[type.bits] if type.is_float else repr(type.scalar)


def literal(bits: int, type: Type) -> str:
    if type.kind == "bool":
        return "true" if bits else "false"
    return from_bits(f"{bits % (1 << type.bits):#x}{'ull' if type.bits == 64 else 'u'}", type)


def from_bits(term: str, type: Type) -> str:
    """The value whose bits are the low ones of an integer."""
    if not type.is_float:
        return f"({spell(type)})({term})"
    return f"__uint_as_float((u32)({term}))" if type.bits == 32 else f"__longlong_as_double((i64)({term}))"


def to_bits(term: str, type: Type) -> str:
    if type.is_float:
        return f"__float_as_uint({term})" if type.bits == 32 else f"(u64)__double_as_longlong({term})"
    return f"(u{type.bits}){term}"


def expression(node: Node, terms: list[str]) -> str:
    op = node.op
    type = node.arguments[0].type.scalar
    first = terms[0]
    second = terms[-1]
    unsigned = f"(u{max(type.bits, 32)})"  # C++ lets only these wrap
    if op in _WRAPPING and not type.is_float:
        return f"{unsigned}{first} {_WRAPPING[op]} {unsigned}{second}"
    if symbol := _WRAPPING.get(op) or _PLAIN.get(op):
        return f"{first} {symbol} {second}"
    if type.is_float and op in _FUNCTIONS:
        suffix = "f" if type.bits == 32 else ""
        return f"{_FUNCTIONS[op]}{suffix}({', '.join(terms)})"
    match op:
        case "select":
            return f"{first} ? {terms[1]} : {second}"
        case "minimum" | "maximum":
            return f"{first} {'<' if op == 'minimum' else '>'} {second} ? {first} : {second}"
        case "negate":
            return f"-{first}"
        case "abs":
            return f"{first} < 0 ? 0 - {unsigned}{first} : {unsigned}{first}"
        case "is_nan":
            return f"{first} != {first}"
        case "leading_zeros":
            return (
                f"__clzll((i64){first})"
                if type.bits == 64
                else f"__clz((i32){to_bits(first, type)}) - {32 - type.bits}"
            )
        case "convert":
            return f"({spell(node.type)}){first}"
        case "bitcast":
            return from_bits(to_bits(first, type), node.type)
    raise KernelError(f"the CUDA back end cannot print {op} of {type}")

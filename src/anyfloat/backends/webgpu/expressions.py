"""WGSL for one lane of a node that computes a value from values.

Every number is carried as its bits: a `u32`, or a `vec2u` for 64 bits. Narrower integers are kept extended
to 32 bits as their sign asks. What is not a plain operator is a routine in `library/`.
"""

from anyfloat.errors import KernelError
from anyfloat.ir import Type, f32, f64, i64, u64
from anyfloat.ir.nodes import Node

_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*"}
_SOFT = {"add": "soft_add", "multiply": "soft_multiply", "divide": "soft_divide"}


def spell(type: Type) -> str:
    if type.kind == "bool":
        return "bool"
    return "vec2u" if type.bits == 64 else "u32"


def literal(bits: int, type: Type) -> str:
    if type.kind == "bool":
        return "true" if bits else "false"
    low = bits & 0xFFFFFFFF
    high = (bits >> 32) & 0xFFFFFFFF
    return f"vec2u({low:#x}u, {high:#x}u)" if type.bits == 64 else f"{low:#x}u"


def expression(node: Node, terms: list[str]) -> str:
    op = node.op
    type = node.type.scalar
    source = node.arguments[0].type.scalar
    if op == "select":
        return f"select({terms[2]}, {terms[1]}, {terms[0]})"
    if op == "convert":
        return convert(terms[0], source, type)
    if op == "bitcast":
        return _narrowed(terms[0], type)
    if op in ("less", "less_equal", "equal", "not_equal"):
        return compare(op, source, *terms)
    if op in ("minimum", "maximum"):
        wins = compare("less", type, *(terms if op == "minimum" else terms[::-1]))
        return f"select({terms[1]}, {terms[0]}, {wins})"
    if source.is_float:
        return _float_expression(op, source, terms, is_exact=bool(node.attribute))
    if source.kind == "bool" and op in _BITWISE:
        return f"{terms[0]} {'!=' if op == 'xor' else _BITWISE[op]} {terms[1]}"
    return integer_expression(op, type, terms)


def compare(op: str, type: Type, first: str, second: str) -> str:
    if op == "not_equal":
        return f"!({compare('equal', type, first, second)})"
    if type.is_float:
        less, equal = (f"{name}_{type}({first}, {second})" for name in ("less", "equal"))
        return {"less": less, "equal": equal, "less_equal": f"({less} | {equal})"}[op]
    if op == "equal":
        return f"all({first} == {second})" if type.bits == 64 else f"({first} == {second})"
    if op == "less_equal":
        return f"!{compare('less', type, second, first)}"
    if type.bits == 64:
        return f"less_{type}({first}, {second})"
    read = {"int": "bitcast<i32>", "bool": "u32", "uint": ""}[type.kind]
    return f"({read}({first}) < {read}({second}))"


def _float_expression(op: str, type: Type, terms: list[str], *, is_exact: bool) -> str:
    sign = 1 << (type.bits - 1)
    if op in ("negate", "abs"):
        return (
            f"{terms[0]} ^ {literal(sign, type)}"
            if op == "negate"
            else f"{terms[0]} & {literal(sign - 1, type)}"
        )
    if op == "subtract":
        op = "add"
        terms = [terms[0], f"{terms[1]} ^ {literal(sign, type)}"]
    if op not in (*_SOFT, "sqrt", "fma", "is_nan"):
        raise KernelError(f"the WebGPU back end cannot print {op} of {type}")
    name = f"{op}_{type}"
    if is_exact:
        name = _SOFT[op] if type is f64 else f"exact_{name}"
    return f"{name}({', '.join(terms)})"


def integer_expression(op: str, type: Type, terms: list[str]) -> str:
    if op in _BITWISE:
        return f"{terms[0]} {_BITWISE[op]} {terms[1]}"
    if op == "remainder":
        product = integer_expression(
            "multiply", type, [f"({integer_expression('quotient', type, terms)})", terms[1]]
        )
        return integer_expression("subtract", type, [terms[0], f"({product})"])
    first = terms[0]
    second = terms[-1]
    if type.bits == 64:
        spellings = {each: f"{each}_64({first}, {second})" for each in _WRAPPING} | {
            "quotient": f"quotient_{type}({first}, {second})",
            "shift_left": f"shift_left_64({first}, {second}.x & 63u)",
            "shift_right": f"shift_right_{type}({first}, {second}.x & 63u)",
            "abs": f"abs_i64({first})",
            "leading_zeros": f"vec2u(leading_zeros_64({first}), 0u)",
        }
    else:
        signed = "bitcast<i32>" if type.kind == "int" else ""
        spellings = {each: f"{first} {symbol} {second}" for each, symbol in _WRAPPING.items()} | {
            "quotient": f"bitcast<u32>({signed}({first}) / {signed}({second}))",
            "shift_left": f"{first} << ({second} & 31u)",
            "shift_right": f"bitcast<u32>({signed}({first}) >> ({second} & 31u))",
            "abs": f"bitcast<u32>(abs({signed}({first})))",
            "leading_zeros": f"min(countLeadingZeros({first} << {32 - type.bits}u), {type.bits}u)",
        }
    if op not in spellings:
        raise KernelError(f"the WebGPU back end cannot print {op} of {type}")
    return _narrowed(spellings[op], type)


def _narrowed(word: str, type: Type) -> str:
    if type.bits >= 32:
        return word
    if type.kind == "uint":
        return f"({word}) & {literal((1 << type.bits) - 1, type)}"
    return f"bitcast<u32>(bitcast<i32>(({word}) << {32 - type.bits}u) >> {32 - type.bits}u)"


def convert(term: str, source: Type, wanted: Type) -> str:
    if source.kind == "bool":
        one = {f32: 0x3F800000, f64: 0x3FF << 52}.get(wanted, 1)
        return f"select({literal(0, wanted)}, {literal(one, wanted)}, {term})"
    if source.is_float and wanted.is_float:
        return f"{source}_to_{wanted}({term})"
    if source is f32 and wanted.bits <= 32:
        return _narrowed(f"f32_to_{wanted.kind[0]}32({term})", wanted)
    if source.is_float:
        return convert(f"f64_to_64({term if source is f64 else f'f32_to_f64({term})'})", i64, wanted)
    if wanted is f32 and source.bits <= 32:
        return (
            f"{source.kind[0]}32_to_f32({term})"
            if source.bits == 32
            else f"opaque(f32(bitcast<i32>({term})))"
        )
    if wanted.is_float:
        long = i64 if source.kind == "int" else u64
        return f"{long}_to_{wanted}({convert(term, source, long)})"
    if wanted.bits < 64:
        return _narrowed(f"{term}.x" if source.bits == 64 else term, wanted)
    high = f"0u - ({term} >> 31u)" if source.kind == "int" else "0u"
    return term if source.bits == 64 else f"vec2u({term}, {high})"

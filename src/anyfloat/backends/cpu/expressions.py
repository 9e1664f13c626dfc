"""LLVM IR for the nodes that compute a value from values."""

from anyfloat.backends.cpu.targets import CpuTarget
from anyfloat.backends.cpu.text import Term, Writer, scalar_constant, spell, suffix
from anyfloat.errors import KernelError
from anyfloat.ir import Type
from anyfloat.ir.nodes import Node

# Each op has an instruction for floats, signed integers, and unsigned integers or bools.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "remainder": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
}
_COLUMN = {"float": 0, "int": 1, "uint": 2, "bool": 2}
_FLOAT_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "fma": "fma", "floor": "floor", "round_even": "roundeven"}
_FALSE = Term("i1", "false")


def constant(node: Node) -> Term:
    type = node.type
    element = spell(node.type.scalar)
    if node.op == "constants":
        lanes = ", ".join(f"{element} {scalar_constant(lane, type)}" for lane in node.attribute)
        return Term(spell(type), f"<{lanes}>")
    number = scalar_constant(node.attribute, type)
    return Term(spell(type), number if type.lanes == 1 else f"splat ({element} {number})")


def expression(out: Writer, node: Node, terms: list[Term], target: CpuTarget) -> Term:
    op = node.op
    type = node.type
    result = spell(node.type)
    source = node.arguments[0].type if terms else type
    if op in _BINARY:
        return out.assign(result, f"{_BINARY[op][_COLUMN[source.kind]]} {terms[0]}, {terms[1].name}")
    if type.is_float and op in _FLOAT_INTRINSICS:
        return out.intrinsic(f"{_FLOAT_INTRINSICS[op]}.{suffix(type)}", result, *terms)
    match op:
        case "select":
            return out.assign(result, f"select {terms[0]}, {terms[1]}, {terms[2]}")
        case "minimum" | "maximum" if type.is_float:
            order = "olt" if op == "minimum" else "ogt"
            wins = out.assign(_mask(type), f"fcmp {order} {terms[0]}, {terms[1].name}")
            return out.assign(result, f"select {wins}, {terms[0]}, {terms[1]}")
        case "minimum" | "maximum":
            sign = "s" if type.kind == "int" else "u"
            return out.intrinsic(f"{sign}{op[:3]}.{suffix(type)}", result, *terms)
        case "negate":
            return out.assign(result, f"fneg {terms[0]}")
        case "is_nan":
            return out.assign(result, f"fcmp uno {terms[0]}, zeroinitializer")
        case "abs":
            return out.intrinsic(f"abs.{suffix(type)}", result, terms[0], _FALSE)
        case "leading_zeros":
            return out.intrinsic(f"ctlz.{suffix(type)}", result, terms[0], _FALSE)
        case "any_lane":
            return out.intrinsic(f"vector.reduce.or.{suffix(source)}", result, terms[0])
        case "convert" | "bitcast" if terms[0].type == result:
            return terms[0]
        case "convert":
            return out.cast(_conversion(source, type), terms[0], result)
        case "bitcast":
            return out.cast("bitcast", terms[0], result)
        case "spread":
            return out.spread(terms[0], type.lanes)
        case "join":
            return out.join(terms, source)
        case "shuffle" if type.lanes == 1:
            vector, lane = divmod(node.attribute[0], source.lanes)
            return out.assign(result, f"extractelement {terms[vector]}, i32 {lane}")
        case "shuffle":
            return out.shuffle(terms[0], terms[-1], node.attribute, spell(type.scalar))
        case "group_index":
            return Term(result, "%group")
        case "local_index":
            return Term(result, "0")
        case "instruction" | "effect":
            return _instruction(out, node, terms, target)
    raise KernelError(f"the CPU back end cannot print {op}")


def _mask(type: Type) -> str:
    return "i1" if type.lanes == 1 else f"<{type.lanes} x i1>"


def _conversion(source: Type, wanted: Type) -> str:
    if source.is_float and wanted.is_float:
        return "fpext" if wanted.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if wanted.kind == "int" else "fptoui"
    if wanted.is_float:
        return "sitofp" if source.kind == "int" else "uitofp"
    if wanted.bits < source.bits:
        return "trunc"
    return "sext" if source.kind == "int" else "zext"


def _instruction(out: Writer, node: Node, terms: list[Term], target: CpuTarget) -> Term:
    name, attribute = node.attribute
    result = spell(node.type)
    is_x86 = target.architecture == "x86_64"
    half = "half" if node.type.lanes == 1 else f"<{node.type.lanes} x half>"
    match name:
        case "half_to_float":
            return out.cast("fpext", out.cast("bitcast", terms[0], half), result)
        case "float_to_half":
            return out.cast("bitcast", out.cast("fptrunc", terms[0], half), result)
        case "lookup":
            return _lookup(out, terms[0], attribute, target)
        case "add_pair_products":
            pairs = (out.cast("bitcast", term, "<32 x bfloat>") for term in terms[1:])
            return out.intrinsic("x86.avx512bf16.dpbf16ps.512", result, terms[0], *pairs)
        case "word_lookup":
            index, *tables = terms
            if len(tables) == 2:
                return out.intrinsic("x86.avx512.vpermi2var.d.512", result, tables[0], index, tables[1])
            permute = {256: "avx2.permd", 512: "avx512.permvar.si.512"}[target.vector_bits]
            return out.intrinsic(f"x86.{permute}", result, tables[0], index)
        case "maddubs":
            if target.has("vnni"):
                return out.intrinsic(f"x86.avx512.vpdpbusd.{target.vector_bits}", result, *terms)
            pairs_of_bytes = _byte_pairs(out, terms[1:], target)
            return _add_half_pairs(
                out, [terms[0], pairs_of_bytes, Term(pairs_of_bytes.type, "splat (i16 1)")], target
            )
        case "byte_pairs":
            return _byte_pairs(out, terms, target)
        case "add_half_pairs":
            return _add_half_pairs(out, terms, target)
        case "sdot":
            return out.intrinsic("aarch64.neon.sdot.v4i32.v16i8", result, *terms)
        case "tile":
            intrinsic, *tiles = attribute
            return out.intrinsic(
                f"x86.{intrinsic}", "void", *(Term("i8", str(each)) for each in tiles), *terms
            )
        case "pause" if is_x86:
            return out.intrinsic("x86.sse2.pause", "void")
        case "pause":
            return out.intrinsic("aarch64.isb", "void", Term("i32", "15"))
        case "finish_streams":
            return out.intrinsic("x86.sse.sfence", "void")
        case "call":  # a C function at an address, whose result is not needed
            function = out.cast("inttoptr", terms[0], "ptr")
            out.line(f"call void {function.name}({', '.join(map(str, terms[1:]))})")
            return Term("void", "")
    raise KernelError(f"the CPU back end has no instruction {name}")


def _byte_pairs(out: Writer, terms: list[Term], target: CpuTarget) -> Term:
    name = {256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}[target.vector_bits]
    return out.intrinsic(f"x86.{name}", f"<{target.vector_bits // 16} x i16>", *terms)


def _add_half_pairs(out: Writer, terms: list[Term], target: CpuTarget) -> Term:
    accumulator, *factors = terms
    if target.has("vnni"):
        return out.intrinsic(f"x86.avx512.vpdpwssd.{target.vector_bits}", accumulator.type, *terms)
    name = {256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[target.vector_bits]
    pairs = out.intrinsic(f"x86.{name}", accumulator.type, *factors)
    return out.assign(accumulator.type, f"add {accumulator}, {pairs.name}")


def _lookup(out: Writer, indices: Term, entries: tuple[int, ...], target: CpuTarget) -> Term:
    """Look up one register of bytes."""
    type = indices.type
    width = target.vector_bits // 8
    filled = entries * max(width // len(entries), 1)
    tables = [
        Term(type, f"<{', '.join(f'i8 {entry}' for entry in filled[start : start + width])}>")
        for start in range(0, len(filled), width)
    ]
    if target.architecture != "x86_64":
        return out.intrinsic("aarch64.neon.tbl1.v16i8", type, tables[0], indices)
    if len(entries) == 128:
        return out.intrinsic("x86.avx512.vpermi2var.qi.512", type, tables[0], indices, tables[1])
    shuffle = {32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[width]
    return out.intrinsic(
        f"x86.{'avx512.permvar.qi.512' if len(entries) == 64 else shuffle}", type, tables[0], indices
    )

"""LLVM IR for the nodes that touch memory. Addresses come from `getelementptr` alone."""

from anyfloat.backends.cpu.targets import CpuTarget
from anyfloat.backends.cpu.text import Term, Writer, spell, suffix
from anyfloat.ir import Type
from anyfloat.ir.nodes import Memory, Node

OPS = frozenset({"load", "gather", "store", "prefetch", "address", "atomic"})


def access(out: Writer, node: Node, terms: list[Term], target: CpuTarget) -> Term | None:
    if node.op == "gather":
        return _gather(out, node, terms[0])
    memory, option = node.attribute
    address = _address(out, memory, terms[0])
    match node.op:
        case "load" if len(terms) == 2:
            return _masked_load(out, address, node.type, terms[1], target)
        case "load":
            return out.assign(spell(node.type), f"load {spell(node.type)}, {address}, align 1")
        case "store" if len(terms) == 3:
            _masked_store(out, address, terms[1], node.arguments[1].type, terms[2], target)
        case "store":
            type = node.arguments[1].type
            size = min(type.bits * type.lanes // 8, 64)
            alignment = f"{size}, !nontemporal !{{i32 1}}" if option == "stream" else "1"
            out.line(f"store {terms[1]}, {address}, align {alignment}")
        case "address":
            return address
        case "prefetch":
            read, locality, data = (Term("i32", str(number)) for number in (0, 4 - int(option), 1))
            out.intrinsic("prefetch.p0", "void", address, read, locality, data)
        case _:
            return _atomic(out, option, address, node.type, terms[1:])
    return None


def _address(out: Writer, memory: Memory, index: Term) -> Term:
    base = f"@{memory.name}" if memory.space == "table" else f"%{memory.name}.base"
    return out.assign("ptr", f"getelementptr {spell(memory.element)}, ptr {base}, {index}")


def _gather(out: Writer, node: Node, indices: Term) -> Term:
    element = spell(node.type.scalar)
    scalars = []
    for lane in range(node.type.lanes):
        index = out.assign("i64", f"extractelement {indices}, i32 {lane}")
        scalars.append(
            out.assign(element, f"load {element}, {_address(out, node.attribute, index)}, align 1")
        )
    return out.join(scalars, node.type.scalar)


def _atomic(out: Writer, op: str, address: Term, type: Type, values: list[Term]) -> Term:
    element = spell(type)
    alignment = f"align {type.bits // 8}"
    if op == "load":
        return out.assign(element, f"load atomic {element}, {address} seq_cst, {alignment}")
    if op == "compare_exchange":
        pair = f"{{{element}, i1}}"
        outcome = out.assign(
            pair, f"cmpxchg {address}, {values[0]}, {values[1]} seq_cst seq_cst, {alignment}"
        )
        return out.assign(element, f"extractvalue {outcome}, 0")
    name = "xchg" if op in ("store", "exchange") else op
    return out.assign(element, f"atomicrmw {name} {address}, {values[0]} seq_cst, {alignment}")


def _lane_mask(out: Writer, type: Type, count: Term, target: CpuTarget) -> Term | None:
    """The first `count` lanes as a mask, if the target can access this type under one."""
    if type.lanes == 1 or not target.has("masked32" if type.bits >= 32 else "masked8"):
        return None
    limit = out.spread(out.cast("trunc", count, "i32"), type.lanes)
    numbers = ", ".join(f"i32 {lane}" for lane in range(type.lanes))
    return out.assign(f"<{type.lanes} x i1>", f"icmp sgt {limit}, <{numbers}>")


def _masked_load(out: Writer, address: Term, type: Type, count: Term, target: CpuTarget) -> Term:
    """Load the first `count` lanes of a vector.

    If the target has no masked loads, a short vector is staged on the stack, so nothing past it is touched.
    """
    result = spell(type)
    if mask := _lane_mask(out, type, count, target):
        zeros = Term(result, "zeroinitializer")
        return out.intrinsic(f"masked.load.{suffix(type)}.p0", result, address, mask, zeros)
    stage = out.stack(type.lanes * type.bits // 8)
    before = out.label
    short = out.name()
    after = out.name()
    out.branch(out.assign("i1", f"icmp slt {count}, {type.lanes}").name, short, after, rarely=True)
    out.begin(short)
    out.line(f"store {result} zeroinitializer, ptr {stage}, align 1")
    _copy(out, Term("ptr", stage), address, count, type)
    source = f"phi ptr [{address.name}, %{before}], [{stage}, %{out.label}]"
    out.line(f"br label %{after}")
    out.begin(after)
    return out.assign(result, f"load {result}, {out.assign('ptr', source)}, align 1")


def _masked_store(
    out: Writer, address: Term, value: Term, type: Type, count: Term, target: CpuTarget
) -> None:
    short = out.name()
    whole = out.name()
    after = out.name()
    out.branch(out.assign("i1", f"icmp slt {count}, {type.lanes}").name, short, whole, rarely=True)
    out.begin(short)
    # AVX2's masked stores are microcoded on AMD, and slower than a copy.
    if target.has("masked8") and (mask := _lane_mask(out, type, count, target)):
        out.intrinsic(f"masked.store.{suffix(type)}.p0", "void", value, address, mask)
    else:
        stage = out.stack(type.lanes * type.bits // 8)
        out.line(f"store {value}, ptr {stage}, align 1")
        _copy(out, address, Term("ptr", stage), count, type)
    out.line(f"br label %{after}")
    out.begin(whole)
    out.line(f"store {value}, {address}, align 1")
    out.line(f"br label %{after}")
    out.begin(after)


def _copy(out: Writer, destination: Term, source: Term, count: Term, type: Type) -> None:
    element = spell(type.scalar)
    before = out.label
    body = out.name()
    after = out.name()
    following = f"%{out.name()}"
    out.branch(out.assign("i1", f"icmp sgt {count}, 0").name, body, after)
    out.begin(body)
    index = out.assign("i64", f"phi i64 [0, %{before}], [{following}, %{body}]")
    read, written = (
        out.assign("ptr", f"getelementptr {element}, {at}, {index}") for at in (source, destination)
    )
    out.line(f"store {out.assign(element, f'load {element}, {read}, align 1')}, {written}, align 1")
    out.line(f"{following} = add {index}, 1")
    out.branch(out.assign("i1", f"icmp slt i64 {following}, {count.name}").name, body, after)
    out.begin(after)

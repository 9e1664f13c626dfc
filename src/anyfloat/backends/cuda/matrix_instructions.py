"""The instructions of matrix units and of shared memory, as functions that need no header."""

from anyfloat.backends.cuda.targets import CudaTarget

_PRODUCTS = ("add_half_matrices", "add_bfloat_matrices", "add_byte_matrices")
_LOADS = {"load_matrices": "", "load_transposed_matrices": ".trans"}
NAMES = (*_PRODUCTS, *_LOADS, "copy_async", "wait_for_copies", "look_up")
_SHARED = "(u32)__cvta_generic_to_shared({})"
#: For each kind of operand, AMD's function and the type of a thread's two words of each.
_MFMA = {
    "half": ("f32_16x16x16f16", "_Float16 Codes __attribute__((vector_size(8)))"),
    "bfloat": ("f32_16x16x16bf16_1k", "short Codes __attribute__((vector_size(8)))"),
    "byte": ("i32_16x16x32_i8", "long Codes"),
}


def definition(name: str, target: CudaTarget) -> str:
    if name in _PRODUCTS:
        kind = name.split("_")[1]
        accumulator = "i32" if kind == "byte" else "float"
        words = ("a0", "a1", "a2", "a3", "b0", "b1") if target.capability else ("a0", "a1", "b0", "b1")
        parameters = [*(f"{accumulator} &t{n}" for n in range(4)), *(f"u32 {each}" for each in words)]
        lines = _mma(kind, target) if target.capability else _mfma(kind, accumulator)
    elif name in _LOADS:
        parameters = [*(f"u32 &r{n}" for n in range(4)), "const u32 *row"]
        text = f"ldmatrix.sync.aligned.m8n8.x4{_LOADS[name]}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
        results = ", ".join(f'"=r"(r{n})' for n in range(4))
        lines = [f'asm volatile("{text}" : {results} : "r"({_SHARED.format("row")}) : "memory");']
    elif name == "copy_async":  # It copies 16 bytes, of which those past the size are zeros and are not read.
        parameters = ["u32 *target", "const u32 *source", "i32 size"]
        operands = f'"r"({_SHARED.format("target")}), "l"(source), "r"(size)'
        lines = [f'asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: {operands} : "memory");']
    elif name == "look_up":  # A byte of the offsets takes the place of the table's lowest, which is 0.
        parameters = ["float &entry", "const float *table", "u32 offsets", "u32 selector"]
        text = "{ .reg .b32 a; prmt.b32 a, %1, %2, %3; ld.shared.f32 %0, [a]; }"
        operands = f'"r"(offsets), "r"({_SHARED.format("table")}), "r"(selector)'
        lines = [f'asm volatile("{text}" : "=f"(entry) : {operands});']
    else:
        parameters = []
        lines = ['asm volatile("cp.async.wait_all;" ::: "memory");']
    body = "".join(f"    {line}\n" for line in lines)
    return f"static __device__ void {name}({', '.join(parameters)}) {{\n{body}}}\n"


def _mma(kind: str, target: CudaTarget) -> list[str]:
    """A warp's product of 16 rows and 8 columns. Capability 7.5 takes K in two halves."""
    types = {"half": "f32.f16.f16.f32", "bfloat": "f32.bf16.bf16.f32", "byte": "s32.s8.s8.s32"}[kind]
    steps = [(32 if kind == "byte" else 16, "{%4, %5, %6, %7}, {%8, %9}")]
    steps = steps if target.capability >= 80 else [(8, "{%4, %5}, {%8}"), (8, "{%6, %7}, {%9}")]
    sums = "{%0, %1, %2, %3}"
    text = " ".join(
        f"mma.sync.aligned.m16n8k{k}.row.col.{types} {sums}, {operands}, {sums};" for k, operands in steps
    )
    results = ", ".join(f'"+{"r" if kind == "byte" else "f"}"(t{n})' for n in range(4))
    return [f'asm volatile("{text}" : {results} : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));']


def _mfma(kind: str, accumulator: str) -> list[str]:
    function, codes = _MFMA[kind]
    return [
        f"typedef {codes};",
        f"typedef {accumulator} Sums __attribute__((vector_size(16)));",
        "const Codes a = __builtin_bit_cast(Codes, (u64)a1 << 32 | a0);",
        "const Codes b = __builtin_bit_cast(Codes, (u64)b1 << 32 | b0);",
        f"const Sums t = __builtin_amdgcn_mfma_{function}(a, b, Sums{{t0, t1, t2, t3}}, 0, 0, 0);",
        "t0 = t[0], t1 = t[1], t2 = t[2], t3 = t[3];",
    ]

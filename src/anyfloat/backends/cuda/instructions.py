"""The target instructions, as small functions that need no header: inline PTX, or HIP's `_Float16`.

Most work on two lanes at once, the first in the low half. PTX names the high half first.
"""

from anyfloat.backends.cuda.targets import CudaTarget

#: Each instruction's result for two lanes, and its arguments. A pair of integers is packed into one.
SIGNATURES = {
    "float_to_half": ("u32", "float low, float high"),
    "float_to_bfloat": ("u32", "float low, float high"),
    "float_to_byte4": ("u16", "float low, float high"),
    "float_to_byte5": ("u16", "float low, float high"),
    "byte4_to_half": ("u32", "u16 x"),
} | {
    f"{op}_{kind}": ("u32", "u32 x, u32 y")
    for op in ("add", "subtract", "multiply")
    for kind in ("half", "bfloat")
}
_OF_ONE_LANE = {
    "half_to_float": ("float", "u16 x"),
    "rough_exp2": ("float", "float x"),
    "masked_flip": ("u32", "u32 x, u32 mask, u32 flips"),
}
_CONSTRAINTS = {"u16": "h", "u32": "r", "float": "f"}
_PTX = {
    "float_to_half": "cvt.rn.f16x2.f32 %0, %2, %1;",
    "float_to_bfloat": "cvt.rn.bf16x2.f32 %0, %2, %1;",
    "float_to_byte4": "cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;",
    "float_to_byte5": "cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;",
    "byte4_to_half": "cvt.rn.f16x2.e4m3x2 %0, %1;",
    "half_to_float": "cvt.f32.f16 %0, %1;",
    "masked_flip": "lop3.b32 %0, %1, %2, %3, 0x6A;",
    "rough_exp2": "ex2.approx.ftz.f32 %0, %1;",
    # Naming the rounding keeps the assembler from fusing a product into a sum.
    "add_half": "add.rn.f16x2 %0, %1, %2;",
    "subtract_half": "sub.rn.f16x2 %0, %1, %2;",
    "multiply_half": "mul.rn.f16x2 %0, %1, %2;",
    # Before capability 9.0 there is only the fused form, here with 1, -1 and -0.
    "add_bfloat": "{ .reg .b32 c; mov.b32 c, 0x3F803F80; fma.rn.bf16x2 %0, %1, c, %2; }",
    "subtract_bfloat": "{ .reg .b32 c; mov.b32 c, 0xBF80BF80; fma.rn.bf16x2 %0, %2, c, %1; }",
    "multiply_bfloat": "{ .reg .b32 c; mov.b32 c, 0x80008000; fma.rn.bf16x2 %0, %1, %2, c; }",
}
_HALVES_ONE_BY_ONE = "{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
_HALVES = "_Float16 a[2], b[2]; __builtin_memcpy(a, &x, 4); __builtin_memcpy(b, &y, 4); _Float16 c[2] = "
# Whatever its options, hiprtc folds a product into its conversion as `a * b + 0`, which turns -0 into 0.
_OPAQUE = '#ifdef __AMDGCN__\n    __asm__("" : "+v"(low), "+v"(high));\n    #endif\n    '
_HIP = {
    "rough_exp2": "result = __builtin_amdgcn_exp2f(x);",
    "half_to_float": "_Float16 c; __builtin_memcpy(&c, &x, 2); result = c;",
    "float_to_half": _OPAQUE
    + "_Float16 c[2] = {(_Float16)low, (_Float16)high}; __builtin_memcpy(&result, c, 4);",
} | {
    f"{op}_half": f"{_HALVES}{{a[0] {symbol} b[0], a[1] {symbol} b[1]}}; __builtin_memcpy(&result, c, 4);"
    for op, symbol in (("add", "+"), ("subtract", "-"), ("multiply", "*"))
}


def definition(name: str, target: CudaTarget) -> str:
    result, parameters = _OF_ONE_LANE.get(name) or SIGNATURES[name]
    if target.capability:
        text = _HALVES_ONE_BY_ONE if name == "float_to_half" and target.capability < 80 else _PTX[name]
        inputs = (f'"{_CONSTRAINTS[type]}"({each})' for type, each in map(str.split, parameters.split(",")))
        body = f'asm("{text}" : "={_CONSTRAINTS[result]}"(result) : {", ".join(inputs)});'
    else:
        body = _HIP[name]
    lines = "".join(f"    {line}\n" for line in (f"{result} result;", body, "return result;"))
    return f"static __device__ {result} {name}({parameters}) {{\n{lines}}}\n"

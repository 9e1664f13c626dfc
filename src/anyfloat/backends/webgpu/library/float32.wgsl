// A float32 is carried as its bits. Shader compilers simplify float expressions as if they were exact, and
// assume that there is no NaN. So every result passes through `opaque`, and whatever is not arithmetic is
// done on the bits. `zero` comes from the argument block, where the compiler cannot see it.

fn opaque(x: f32) -> u32 {
    return bitcast<u32>(x) ^ zero;
}

fn add_f32(a: u32, b: u32) -> u32 {
    return opaque(bitcast<f32>(a) + bitcast<f32>(b));
}

fn multiply_f32(a: u32, b: u32) -> u32 {
    return opaque(bitcast<f32>(a) * bitcast<f32>(b));
}

// A division may be a multiplication by the reciprocal, which is subnormal above 2^126.
fn divide_f32(a: u32, b: u32) -> u32 {
    let factor = select(0x3F800000u, 0x3E000000u, (b & 0x7FFFFFFFu) > 0x7E000000u);
    return multiply_f32(opaque(bitcast<f32>(a) / bitcast<f32>(multiply_f32(b, factor))), factor);
}

fn sqrt_f32(a: u32) -> u32 {
    return select(opaque(sqrt(bitcast<f32>(a))), 0x7FC00000u, a > 0x80000000u);
}

// This multiply-add is for accumulators, where it may be fused or not.
fn fma_f32(a: u32, b: u32, c: u32) -> u32 {
    return bitcast<u32>(fma(bitcast<f32>(a), bitcast<f32>(b), bitcast<f32>(c)));
}

fn is_nan_f32(a: u32) -> bool {
    return (a & 0x7FFFFFFFu) > 0x7F800000u;
}

// An integer that is ordered as the float is, with both zeros equal.
fn rank_f32(a: u32) -> i32 {
    return bitcast<i32>(select(a, 0x80000000u - a, a >= 0x80000000u));
}

fn is_ordered_f32(a: u32, b: u32) -> bool {
    return !(is_nan_f32(a) | is_nan_f32(b));
}

fn less_f32(a: u32, b: u32) -> bool {
    return (rank_f32(a) < rank_f32(b)) & is_ordered_f32(a, b);
}

fn equal_f32(a: u32, b: u32) -> bool {
    return (rank_f32(a) == rank_f32(b)) & !is_nan_f32(a);
}

// An inexact conversion may round either way, so two exact ones are added.
fn u32_to_f32(a: u32) -> u32 {
    return add_f32(opaque(f32(a & 0xFFFF0000u)), opaque(f32(a & 0xFFFFu)));
}

fn i32_to_f32(a: u32) -> u32 {
    return add_f32(opaque(f32(bitcast<i32>(a & 0xFFFF0000u))), opaque(f32(a & 0xFFFFu)));
}

fn f32_to_u32(a: u32) -> u32 {
    return u32(bitcast<f32>(a));
}

fn f32_to_i32(a: u32) -> u32 {
    return bitcast<u32>(i32(bitcast<f32>(a)));
}

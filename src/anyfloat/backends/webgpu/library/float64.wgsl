// float64 in integer arithmetic, as (low, high) bits, rounded to nearest even and with subnormals. It serves
// the exact steps of casts and of `arange` on every adapter, and all float64 steps on those without float64.

struct Parts {
    significand: vec2u,
    exponent: i32,
}

fn magnitude_f64(a: vec2u) -> vec2u {
    return a & vec2u(0xFFFFFFFFu, 0x7FFFFFFFu);
}

fn sign_f64(a: vec2u) -> vec2u {
    return a & vec2u(0u, 0x80000000u);
}

fn is_nan_f64(a: vec2u) -> bool {
    return less_u64(vec2u(0u, 0x7FF00000u), magnitude_f64(a));
}

fn is_finite_f64(a: vec2u) -> bool {
    return (a.y & 0x7FF00000u) != 0x7FF00000u;
}

fn is_zero_f64(a: vec2u) -> bool {
    return is_zero_64(magnitude_f64(a));
}

fn rank_f64(a: vec2u) -> vec2u {
    return with_sign_64(magnitude_f64(a), sign_64(a));
}

fn less_f64(a: vec2u, b: vec2u) -> bool {
    return less_i64(rank_f64(a), rank_f64(b)) & !(is_nan_f64(a) | is_nan_f64(b));
}

fn equal_f64(a: vec2u, b: vec2u) -> bool {
    return all(rank_f64(a) == rank_f64(b)) & !is_nan_f64(a);
}

// A finite magnitude as significand * 2^exponent.
fn parts_f64(a: vec2u) -> Parts {
    let field = (a.y >> 20u) & 0x7FFu;
    return Parts(vec2u(a.x, (a.y & 0xFFFFFu) | (min(field, 1u) << 20u)), i32(max(field, 1u)) - 1075);
}

// The same number, if it is not 0, with `spare` zero bits above its significand.
fn normalized(x: Parts, spare: u32) -> Parts {
    let shift = leading_zeros_64(x.significand) - spare;
    return Parts(shift_left_64(x.significand, shift & 63u), x.exponent - i32(shift));
}

// The bits of the nearest magnitude in a format with `width` mantissa bits.
fn rounded(given: Parts, width: u32, bias: i32) -> vec2u {
    let x = normalized(given, 0u);
    let field = min(x.exponent + 63 + bias, 2 * bias + 1);
    let dropped = 63u - width + u32(max(1 - field, 0));
    let kept = shift_right_u64(shift_right_u64(x.significand, 1u), (dropped - 1u) & 63u);
    let rest = shift_left_64(x.significand, (64u - dropped) & 63u) | vec2u(kept.x & 1u, 0u);
    let nearest = add_64(kept, vec2u(u32(less_u64(vec2u(0u, 0x80000000u), rest)), 0u));
    let digits = select(nearest, shift_left_64(vec2u(1u, 0u), width), field > 2 * bias);
    let bits = add_64(shift_left_64(vec2u(u32(max(field, 1) - 1), 0u), width), digits);
    return select(bits, vec2u(0u), is_zero_64(given.significand) | (dropped > 64u));
}

fn u64_to_f64(a: vec2u) -> vec2u {
    return rounded(Parts(a, 0), 52u, 1023);
}

fn i64_to_f64(a: vec2u) -> vec2u {
    return u64_to_f64(abs_i64(a)) | sign_f64(a);
}

fn u64_to_f32(a: vec2u) -> u32 {
    return rounded(Parts(a, 0), 23u, 127).x;
}

fn i64_to_f32(a: vec2u) -> u32 {
    return u64_to_f32(abs_i64(a)) | sign_f64(a).y;
}

// Truncates. It is right for both signed and unsigned results that are in range.
fn f64_to_64(a: vec2u) -> vec2u {
    let x = parts_f64(a);
    let up = shift_left_64(x.significand, u32(clamp(x.exponent, 0, 63)));
    return with_sign_64(shift_right_u64(up, u32(clamp(-x.exponent, 0, 63))), sign_64(a));
}

fn f32_to_f64(a: u32) -> vec2u {
    let magnitude = a & 0x7FFFFFFFu;
    let lift = max(countLeadingZeros(magnitude), 8u) - 8u;
    let lifted = magnitude << lift;
    let special = (magnitude >> 3u) | select(0x7FF00000u, 0x7FF80000u, is_nan_f32(a));
    let high = select((lifted >> 3u) + ((896u - lift) << 20u), special, magnitude >= 0x7F800000u);
    return vec2u(lifted << 29u, select(high, 0u, magnitude == 0u) | (a & 0x80000000u));
}

fn f64_to_f32(a: vec2u) -> u32 {
    let nan = 0x7FC00000u | ((a.y & 0xFFFFFu) << 3u) | (a.x >> 29u);
    return select(rounded(parts_f64(a), 23u, 127).x, nan, is_nan_f64(a)) | sign_f64(a).y;
}

// What an operation gives if an operand is not finite, or if it divides by 0.
fn unbounded(a: vec2u, b: vec2u, sign: vec2u, is_invalid: bool) -> vec2u {
    let infinite = select(vec2u(0u, 0x7FF00000u) | sign, vec2u(0u, 0xFFF80000u), is_invalid);
    let nan = select(b, a, is_nan_f64(a)) | vec2u(0u, 0x80000u);
    return select(infinite, nan, is_nan_f64(a) | is_nan_f64(b));
}

fn soft_add(a: vec2u, b: vec2u) -> vec2u {
    let swap = less_u64(magnitude_f64(a), magnitude_f64(b));
    let larger = select(a, b, swap);
    let x = parts_f64(larger);
    let y = parts_f64(select(b, a, swap));
    let gap = u32(min(x.exponent - y.exponent, 63));
    let first = shift_left_64(x.significand, 10u);
    let whole = shift_left_64(y.significand, 10u);
    let moved = shift_right_u64(whole, gap);
    let second = moved | vec2u(u32(any(shift_left_64(moved, gap) != whole)), 0u);
    let differ = (a.y ^ b.y) >= 0x80000000u;
    let total = select(add_64(first, second), subtract_64(first, second), differ);
    let sign = sign_f64(select(larger, a & b, is_zero_64(total)));
    let special = unbounded(a, b, sign_f64(larger), differ & !is_finite_f64(a) & !is_finite_f64(b));
    return select(special, rounded(Parts(total, x.exponent - 10), 52u, 1023) | sign, is_finite_f64(larger));
}

fn soft_multiply(a: vec2u, b: vec2u) -> vec2u {
    let x = normalized(parts_f64(a), 0u);
    let y = normalized(parts_f64(b), 0u);
    let low = full_product_32(x.significand.x, y.significand.x);
    let first = add_64(full_product_32(x.significand.y, y.significand.x), vec2u(low.y, 0u));
    let second = add_64(full_product_32(x.significand.x, y.significand.y), vec2u(first.x, 0u));
    let carries = add_64(vec2u(first.y, 0u), vec2u(second.y, 0u));
    let high = add_64(full_product_32(x.significand.y, y.significand.y), carries);
    let product = Parts(high | vec2u(min(low.x | second.x, 1u), 0u), x.exponent + y.exponent + 64);
    let sign = sign_f64(a ^ b);
    let special = unbounded(a, b, sign, is_zero_f64(a) | is_zero_f64(b));
    return select(special, rounded(product, 52u, 1023) | sign, is_finite_f64(a) & is_finite_f64(b));
}

fn soft_divide(a: vec2u, b: vec2u) -> vec2u {
    let x = normalized(parts_f64(a), 1u);
    let y = normalized(parts_f64(b), 1u);
    var rest = x.significand;
    var quotient = vec2u(0u);
    var bits = 0;
    for (; bits < 57 && !is_zero_64(rest); bits++) {
        let fits = !less_u64(rest, y.significand);
        rest = shift_left_64(select(rest, subtract_64(rest, y.significand), fits), 1u);
        quotient = shift_left_64(quotient, 1u) | vec2u(u32(fits), 0u);
    }
    let exact = Parts(quotient | vec2u(u32(!is_zero_64(rest)), 0u), x.exponent - y.exponent + 1 - bits);
    let sign = sign_f64(a ^ b);
    let finite = select(vec2u(0u), rounded(exact, 52u, 1023), is_finite_f64(b)) | sign;
    let special = unbounded(a, b, sign, is_zero_f64(a) | !is_finite_f64(b));
    return select(special, finite, is_finite_f64(a) & !is_zero_f64(b) & !is_nan_f64(b));
}

// Digit by digit: each round takes two bits of the operand and gives one of the root.
fn soft_sqrt(a: vec2u) -> vec2u {
    let given = parts_f64(a);
    let x = normalized(given, u32(normalized(given, 0u).exponent & 1));
    var digits = x.significand;
    var rest = vec2u(0u);
    var root = vec2u(0u);
    for (var bit = 0; bit < 56; bit++) {
        rest = shift_left_64(rest, 2u) | vec2u(digits.y >> 30u, 0u);
        digits = shift_left_64(digits, 2u);
        let trial = shift_left_64(root, 2u) | vec2u(1u, 0u);
        let fits = !less_u64(rest, trial);
        rest = select(rest, subtract_64(rest, trial), fits);
        root = shift_left_64(root, 1u) | vec2u(u32(fits), 0u);
    }
    let exact = Parts(root | vec2u(u32(!is_zero_64(rest)), 0u), (x.exponent >> 1u) - 24);
    let is_negative = a.y >= 0x80000000u;
    let number = select(unbounded(a, a, vec2u(0u), is_negative), rounded(exact, 52u, 1023), is_finite_f64(a) & !is_negative);
    return select(number, a, is_zero_f64(a));
}

// float32 with subnormals and correct rounding. Rounding twice does not show, since float64 is twice as wide.
fn exact_add_f32(a: u32, b: u32) -> u32 {
    return f64_to_f32(soft_add(f32_to_f64(a), f32_to_f64(b)));
}

fn is_normal_f32(a: u32) -> bool {
    return (a & 0x7FFFFFFFu) - 0x800000u < 0x7F000000u;
}

fn exact_multiply_f32(a: u32, b: u32) -> u32 {
    let product = multiply_f32(a, b);
    if is_normal_f32(product) | ((a << 1u) == 0u) {
        return product;
    }
    return f64_to_f32(soft_multiply(f32_to_f64(a), f32_to_f64(b)));
}

fn exact_divide_f32(a: u32, b: u32) -> u32 {
    let field = ((a >> 23u) & 0xFFu) - ((b >> 23u) & 0xFFu) + 127u;
    if is_normal_f32(a) & is_normal_f32(b) & ((b << 9u) == 0u) & (field - 1u < 254u) {  // by a power of two
        return ((a ^ (b & 0x80000000u)) & 0x807FFFFFu) | (field << 23u);
    }
    return f64_to_f32(soft_divide(f32_to_f64(a), f32_to_f64(b)));
}

fn add_f64(a: vec2u, b: vec2u) -> vec2u {
    return soft_add(a, b);
}

fn multiply_f64(a: vec2u, b: vec2u) -> vec2u {
    return soft_multiply(a, b);
}

fn divide_f64(a: vec2u, b: vec2u) -> vec2u {
    return soft_divide(a, b);
}

fn sqrt_f64(a: vec2u) -> vec2u {
    return soft_sqrt(a);
}

fn fma_f64(a: vec2u, b: vec2u, c: vec2u) -> vec2u {
    return add_f64(multiply_f64(a, b), c);
}

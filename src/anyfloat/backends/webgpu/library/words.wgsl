// 64-bit integers as (low, high) pairs of words, with no optional feature. Shifts are below 64.

fn add_64(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn subtract_64(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn full_product_32(a: u32, b: u32) -> vec2u {
    let first = (a >> 16u) * (b & 0xFFFFu) + (((a & 0xFFFFu) * (b & 0xFFFFu)) >> 16u);
    let second = (a & 0xFFFFu) * (b >> 16u) + (first & 0xFFFFu);
    return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

fn multiply_64(a: vec2u, b: vec2u) -> vec2u {
    return full_product_32(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x);
}

fn shift_left_64(a: vec2u, count: u32) -> vec2u {
    let n = count & 31u;
    return select(vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n))), vec2u(0u, a.x << n), count >= 32u);
}

fn shift_right_u64(a: vec2u, count: u32) -> vec2u {
    let n = count & 31u;
    return select(vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n), vec2u(a.y >> n, 0u), count >= 32u);
}

fn sign_64(a: vec2u) -> vec2u {
    return vec2u(0u - (a.y >> 31u));
}

fn shift_right_i64(a: vec2u, count: u32) -> vec2u {
    return shift_right_u64(a ^ sign_64(a), count) ^ sign_64(a);
}

fn less_u64(a: vec2u, b: vec2u) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn less_i64(a: vec2u, b: vec2u) -> bool {
    return less_u64(a ^ vec2u(0u, 0x80000000u), b ^ vec2u(0u, 0x80000000u));
}

fn is_zero_64(a: vec2u) -> bool {
    return (a.x | a.y) == 0u;
}

fn leading_zeros_64(a: vec2u) -> u32 {
    return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u);
}

// `sign` is all zeros or all ones.
fn with_sign_64(a: vec2u, sign: vec2u) -> vec2u {
    return subtract_64(a ^ sign, sign);
}

fn abs_i64(a: vec2u) -> vec2u {
    return with_sign_64(a, sign_64(a));
}

// Long division, one bit of the quotient in each round.
fn quotient_u64(a: vec2u, b: vec2u) -> vec2u {
    if (a.y | b.y) == 0u {
        return vec2u(a.x / b.x, 0u);
    }
    var rest = a;
    var quotient = vec2u(0u);
    for (var bit = i32(leading_zeros_64(b)) - i32(leading_zeros_64(a)); bit >= 0; bit--) {
        let part = shift_left_64(b, u32(bit));
        let fits = !less_u64(rest, part);
        rest = select(rest, subtract_64(rest, part), fits);
        quotient = shift_left_64(quotient, 1u) | vec2u(u32(fits), 0u);
    }
    return quotient;
}

fn quotient_i64(a: vec2u, b: vec2u) -> vec2u {
    return with_sign_64(quotient_u64(abs_i64(a), abs_i64(b)), sign_64(a ^ b));
}

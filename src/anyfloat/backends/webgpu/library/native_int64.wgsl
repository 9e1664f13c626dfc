// Replaces routines of words.wgsl where the adapter has 64-bit integers.

fn joined(a: vec2u) -> u64 {
    return u64(a.x) | (u64(a.y) << 32u);
}

fn parted(a: u64) -> vec2u {
    return vec2u(u32(a), u32(a >> 32u));
}

fn add_64(a: vec2u, b: vec2u) -> vec2u {
    return parted(joined(a) + joined(b));
}

fn subtract_64(a: vec2u, b: vec2u) -> vec2u {
    return parted(joined(a) - joined(b));
}

fn full_product_32(a: u32, b: u32) -> vec2u {
    return parted(u64(a) * u64(b));
}

fn multiply_64(a: vec2u, b: vec2u) -> vec2u {
    return parted(joined(a) * joined(b));
}

fn shift_left_64(a: vec2u, count: u32) -> vec2u {
    return parted(joined(a) << (count & 63u));
}

fn shift_right_u64(a: vec2u, count: u32) -> vec2u {
    return parted(joined(a) >> (count & 63u));
}

fn less_u64(a: vec2u, b: vec2u) -> bool {
    return joined(a) < joined(b);
}

fn quotient_u64(a: vec2u, b: vec2u) -> vec2u {
    return parted(joined(a) / joined(b));
}

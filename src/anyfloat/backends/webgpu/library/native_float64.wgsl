// Replaces routines of float64.wgsl where the adapter has float64. See float32.wgsl for `zero`.

fn as_double(a: vec2u) -> f64 {
    return bitcast<f64>(joined(a));
}

fn opaque_double(x: f64) -> vec2u {
    return parted(bitcast<u64>(x)) ^ vec2u(0u, zero);
}

fn add_f64(a: vec2u, b: vec2u) -> vec2u {
    return opaque_double(as_double(a) + as_double(b));
}

fn multiply_f64(a: vec2u, b: vec2u) -> vec2u {
    return opaque_double(as_double(a) * as_double(b));
}

fn divide_f64(a: vec2u, b: vec2u) -> vec2u {
    return opaque_double(as_double(a) / as_double(b));
}

fn sqrt_f64(a: vec2u) -> vec2u {
    return opaque_double(sqrt(as_double(a)));
}

fn fma_f64(a: vec2u, b: vec2u, c: vec2u) -> vec2u {
    return parted(bitcast<u64>(fma(as_double(a), as_double(b), as_double(c))));
}

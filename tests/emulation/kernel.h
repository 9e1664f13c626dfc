// Lets the generated CUDA C++ run on a processor. Each function that has inline PTX has a plain twin here,
// written from the PTX manual. No library header is included, so that a kernel compiles quickly.
#pragma once

struct Index { unsigned x, y; };
struct Entry {
    unsigned long argument_bytes;
    bool waits;  // whether its threads meet, and so need a stack each
    void (*run)(const void *arguments);
};
extern Index threadIdx, blockIdx, gridDim;
void __syncthreads();
// Every thread of a warp gives up to 6 words, and gets all 32 threads' words.
typedef unsigned Words[6];
const Words *meet_warp(const unsigned *given, int count);
// A float of the given exponent and mantissa bits, IEEE-style or with one NaN and no infinity.
float widened(unsigned code, int exponent_bits, int mantissa_bits, bool has_infinity = true);
unsigned narrowed(double x, int exponent_bits, int mantissa_bits, bool has_infinity = true, bool saturates = false);
void add_matrices(float *totals, const unsigned *fragments, int exponent_bits);

#ifdef IN_KERNEL
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
extern "C" {
float fabsf(float), sqrtf(float), floorf(float), rintf(float), fmaf(float, float, float);
double fabs(double), sqrt(double), floor(double), rint(double), fma(double, double, double);
}
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned atomicAnd(unsigned *at, unsigned x) { return __atomic_fetch_and(at, x, __ATOMIC_RELAXED); }
inline int atomicExch(int *at, int x) { return __atomic_exchange_n(at, x, __ATOMIC_RELAXED); }
inline unsigned atomicOr(unsigned *at, unsigned x) { return __atomic_fetch_or(at, x, __ATOMIC_RELAXED); }

template <typename T> T __shfl_xor(T x, int distance) {
    unsigned words[2] = {};
    __builtin_memcpy(words, &x, sizeof x);
    const Words *all = meet_warp(words, 2);
    __builtin_memcpy(&x, all[(threadIdx.x ^ distance) & 31], sizeof x);
    return x;
}
#define __shfl_xor_sync(mask, x, distance) __shfl_xor(x, distance)

#ifndef IS_HIP
inline float half_to_float(unsigned short x) { return widened(x, 5, 10); }
inline unsigned float_to_half(float low, float high) { return narrowed(low, 5, 10) | narrowed(high, 5, 10) << 16; }
inline unsigned float_to_bfloat(float low, float high) { return narrowed(low, 8, 7) | narrowed(high, 8, 7) << 16; }
inline unsigned short float_to_byte4(float low, float high) {
    return narrowed(low, 4, 3, false, true) | narrowed(high, 4, 3, false, true) << 8;
}
inline unsigned short float_to_byte5(float low, float high) {
    return narrowed(low, 5, 2, true, true) | narrowed(high, 5, 2, true, true) << 8;
}
inline unsigned byte4_to_half(unsigned short x) {
    return float_to_half(widened(x & 255, 4, 3, false), widened(x >> 8, 4, 3, false));
}
// A double has more than twice the digits, so rounding twice does not show.
#define ON_PAIRS(name, symbol, e, m)                                                            \
    inline unsigned name(unsigned x, unsigned y) {                                              \
        return narrowed((double)widened(x & 65535, e, m) symbol widened(y & 65535, e, m), e, m) \
               | narrowed((double)widened(x >> 16, e, m) symbol widened(y >> 16, e, m), e, m) << 16; \
    }
ON_PAIRS(add_half, +, 5, 10) ON_PAIRS(subtract_half, -, 5, 10) ON_PAIRS(multiply_half, *, 5, 10)
ON_PAIRS(add_bfloat, +, 8, 7) ON_PAIRS(subtract_bfloat, -, 8, 7) ON_PAIRS(multiply_bfloat, *, 8, 7)
#define MATRICES(name, e)                                                                       \
    inline void name(float &t0, float &t1, float &t2, float &t3, unsigned a0, unsigned a1,      \
                     unsigned a2, unsigned a3, unsigned b0, unsigned b1) {                      \
        float totals[] = {t0, t1, t2, t3};                                                      \
        const unsigned fragments[] = {a0, a1, a2, a3, b0, b1};                                  \
        add_matrices(totals, fragments, e);                                                     \
        t0 = totals[0], t1 = totals[1], t2 = totals[2], t3 = totals[3];                         \
    }
MATRICES(add_half_matrices, 5) MATRICES(add_bfloat_matrices, 8)
#endif
#endif

// Lets the generated CUDA C++ run on a processor. Each function that has inline PTX has a plain twin here,
// written from the PTX manual. No library header is included, so that a kernel compiles quickly.
#pragma once

struct Index { unsigned x, y; };
struct Entry {
    unsigned long argument_bytes;
    unsigned wave;  // the threads of a warp or a wavefront
    bool waits;  // whether its threads meet, and so need a stack each
    void (*run)(const void *arguments);
};
extern Index threadIdx, blockIdx, gridDim;
void __syncthreads();
// Every thread of a warp gives up to 6 words, and gets all its threads' words.
typedef unsigned Words[6];
const Words *meet_warp(const unsigned *given, int count);
// A float of the given exponent and mantissa bits, IEEE-style or with one NaN and no infinity.
float widened(unsigned code, int exponent_bits, int mantissa_bits, bool has_infinity = true);
unsigned narrowed(double x, int exponent_bits, int mantissa_bits, bool has_infinity = true, bool saturates = false);
// The sums are floats, or integers if the operands have no exponent bits. See matrices.cpp.
void add_matrices(void *sums, const unsigned *fragments, int exponent_bits);
void load_four_matrices(unsigned *words, const unsigned *row, bool transposes);
void copy_async(unsigned *target, const unsigned *source, int size);
void wait_for_copies();
float rough_power_of_two(float x);

#ifdef IN_KERNEL
#ifdef IS_HIP
#define WAVE 64
#else
#define WAVE 32
#endif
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
    __builtin_memcpy(&x, all[(threadIdx.x ^ distance) % WAVE], sizeof x);
    return x;
}
#define __shfl_xor_sync(mask, x, distance) __shfl_xor(x, distance)

#ifdef IS_HIP
template <int exponent_bits, typename Codes, typename Sums> Sums mfma(Codes a, Codes b, Sums sums, int, int, int) {
    const Codes fragments[] = {a, b};
    add_matrices(&sums, (const unsigned *)fragments, exponent_bits);
    return sums;
}
#define __builtin_amdgcn_mfma_f32_16x16x16f16 mfma<5>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k mfma<8>
#define __builtin_amdgcn_mfma_i32_16x16x32_i8 mfma<0>
#define __builtin_amdgcn_exp2f rough_power_of_two
#else
#define rough_exp2 rough_power_of_two
// prmt numbers the bytes of its first operand 0 to 3, and of its second 4 to 7. Each nibble of the selector picks one.
inline void look_up(float &entry, const float *table, unsigned offsets, unsigned selector) {
    const unsigned long address = (unsigned long)table, bytes = address << 32 | offsets;
    unsigned long found = address >> 32 << 32;
    for (unsigned n = 0; n < 4; n++) found |= (bytes >> 8 * (selector >> 4 * n & 7) & 255) << 8 * n;
    entry = *(const float *)found;
}
// lop3 looks each bit up in its last operand, under the three others' bits.
inline unsigned masked_flip(unsigned a, unsigned b, unsigned c) {
    unsigned result = 0;
    for (unsigned entry = 0; entry < 8; entry++)
        if (0x6A >> entry & 1) result |= (entry & 4 ? a : ~a) & (entry & 2 ? b : ~b) & (entry & 1 ? c : ~c);
    return result;
}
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
#define MATRICES(name, T, e)                                                                    \
    inline void name(T &t0, T &t1, T &t2, T &t3, unsigned a0, unsigned a1, unsigned a2,         \
                     unsigned a3, unsigned b0, unsigned b1) {                                   \
        T sums[] = {t0, t1, t2, t3};                                                            \
        const unsigned fragments[] = {a0, a1, a2, a3, b0, b1};                                  \
        add_matrices(sums, fragments, e);                                                       \
        t0 = sums[0], t1 = sums[1], t2 = sums[2], t3 = sums[3];                                 \
    }
MATRICES(add_half_matrices, float, 5) MATRICES(add_bfloat_matrices, float, 8) MATRICES(add_byte_matrices, int, 0)
#define LOAD_MATRICES(name, transposes)                                                         \
    inline void name(unsigned &r0, unsigned &r1, unsigned &r2, unsigned &r3, const unsigned *row) { \
        unsigned words[4];                                                                      \
        load_four_matrices(words, row, transposes);                                             \
        r0 = words[0], r1 = words[1], r2 = words[2], r3 = words[3];                             \
    }
LOAD_MATRICES(load_matrices, false) LOAD_MATRICES(load_transposed_matrices, true)
#endif
#endif

// Runs a kernel's threads one after another. A warp runs as far as it can before the next one starts, in an
// order that changes, so a missing barrier gives wrong results.
#include "machine.h"

#include <csetjmp>
#include <cmath>
#include <cstring>
#include <ucontext.h>

Index threadIdx, blockIdx, gridDim;

namespace {
enum State { FINISHED, AT_BARRIER, IN_WARP };
constexpr int MAX_THREADS = 256, STACK_BYTES = 1 << 18;
struct Fiber { jmp_buf place; State state; unsigned meetings; } fibers[MAX_THREADS];
jmp_buf scheduler;
const Entry *running;
const void *running_arguments;
Words exchanged[2][MAX_THREADS];

void pause_as(State state) {
    fibers[threadIdx.x].state = state;
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        pause_as(FINISHED);
        running->run(running_arguments);
    }
}

// Only the first switch to a fiber needs ucontext, whose system calls are slow.
void make_fibers() {
    static bool are_made;
    for (static unsigned thread; !are_made && thread < MAX_THREADS; thread++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {new char[STACK_BYTES], 0, STACK_BYTES};
        makecontext(&context, live, 0);
        threadIdx.x = thread;
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    are_made = true;
}

[[gnu::noinline]] State resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
    return fibers[threadIdx.x].state;
}

State run_warp(unsigned warp, unsigned flip) {
    const unsigned wave = running->wave;
    for (;;) {
        const State state = resume(wave * warp + flip % wave);
        for (unsigned lane = 1; lane < wave; lane++)
            if (resume(wave * warp + (lane ^ flip % wave)) != state) fault("a warp's threads do not all meet");
        if (state != IN_WARP) return state;
    }
}

void run_group(unsigned threads) {
    static unsigned flip;
    const unsigned warps = threads / running->wave;
    for (State state = AT_BARRIER; state != FINISHED; flip += 37) {
        state = run_warp(flip % warps, flip);
        for (unsigned warp = 1; warp < warps; warp++)
            if (run_warp((warp + flip) % warps, flip) != state) fault("some threads miss a barrier");
    }
}
}  // namespace

void run_kernel(const Entry *entry, Index grid, unsigned threads, const void *arguments) {
    running = entry, running_arguments = arguments, gridDim = grid;
    make_fibers();
    for (blockIdx.y = grid.y; blockIdx.y--;)
        for (blockIdx.x = grid.x; blockIdx.x--;) {
            if (entry->waits) run_group(threads);
            else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) entry->run(arguments);
        }
}

void __syncthreads() { pause_as(AT_BARRIER); }

const Words *meet_warp(const unsigned *given, int count) {
    Words *words = exchanged[fibers[threadIdx.x].meetings++ & 1];
    std::memcpy(words[threadIdx.x], given, 4 * count);
    pause_as(IN_WARP);
    return words + (threadIdx.x & -running->wave);
}

unsigned wave_size() { return running->wave; }

float widened(unsigned code, int exponent_bits, int mantissa_bits, bool has_infinity) {
    const unsigned top = (1u << exponent_bits) - 1, full = (1u << mantissa_bits) - 1;
    const unsigned field = code >> mantissa_bits & top, mantissa = code & full;
    const int exponent = int(field ? field : 1) - int(top / 2) - mantissa_bits;
    float size = std::ldexp(float(mantissa + (field ? full + 1 : 0)), exponent);
    if (field == top && (has_infinity || mantissa == full)) size = mantissa ? NAN : INFINITY;
    return code >> (exponent_bits + mantissa_bits) & 1 ? -size : size;
}

unsigned narrowed(double x, int exponent_bits, int mantissa_bits, bool has_infinity, bool saturates) {
    const unsigned sign = 1u << (exponent_bits + mantissa_bits);
    if (std::isnan(x)) return sign - 1;
    const unsigned largest = has_infinity ? sign - (1u << mantissa_bits) - 1 : sign - 2;
    const int lowest = 2 - (1 << (exponent_bits - 1));
    const double size = std::fmin(std::fabs(x), 0x1p130);
    const int exponent = size ? std::max(std::ilogb(size), lowest) : lowest;
    const unsigned digits = std::rint(std::ldexp(size, mantissa_bits - exponent));
    const unsigned code = ((exponent - lowest) << mantissa_bits) + digits;
    return std::min(code, largest + !saturates) | (std::signbit(x) ? sign : 0);
}

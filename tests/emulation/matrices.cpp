// Matrix units and what feeds them. Which thread holds which element is not our kernels' arithmetic again: it is
// evaluated from the shapes and strides in CUTLASS's tables (cute/atom/mma_traits_sm80.hpp, copy_traits_sm75.hpp)
// and from the sizes in Composable Kernel's (xdlops_gemm.hpp).
#include "machine.h"

#include <algorithm>
#include <cmath>
#include <cstring>

unsigned wave_size();

namespace {
// A CuTe layout. It takes an index apart by the modes' sizes, the first fastest, and adds up their strides.
struct Mode { unsigned size, stride; };
using Layout = std::vector<Mode>;
unsigned at(const Layout &layout, unsigned index) {
    unsigned place = 0;
    for (auto [size, stride] : layout) place += index % size * stride, index /= size;
    return place;
}

// Each maps thread + wave * value to line + lines * step, or for the sums to row + 16 * column.
struct Instruction { unsigned columns, depth; Layout a, b, sums; };
const Layout M16N8 = {{4, 32}, {8, 1}, {2, 16}, {2, 8}};
const Instruction M16N8K16 = {8, 16, {{4, 32}, {8, 1}, {2, 16}, {2, 8}, {2, 128}}, {{4, 16}, {8, 1}, {2, 8}, {2, 64}}, M16N8};
const Instruction M16N8K32 = {8, 32, {{4, 64}, {8, 1}, {4, 16}, {2, 8}, {2, 256}}, {{4, 32}, {8, 1}, {4, 8}, {2, 128}}, M16N8};
// A wavefront is 4 blocks of 16 threads. A thread has a line, and its block's 4 or 8 steps; or a column, and a group of 4 rows.
const Layout MFMA_SUMS = {{16, 16}, {4, 4}, {4, 1}};
const Layout MFMA_K16 = {{16, 1}, {4, 64}, {4, 16}}, MFMA_K32 = {{16, 1}, {4, 128}, {8, 16}};
const Instruction MFMA16 = {16, 16, MFMA_K16, MFMA_K16, MFMA_SUMS}, MFMA32 = {16, 32, MFMA_K32, MFMA_K32, MFMA_SUMS};
// These map thread + 32 * bit to a bit of the 32 rows of 128 that the threads name.
const Layout LDMATRIX = {{32, 32}, {32, 1}, {4, 1024}};
const Layout LDMATRIX_TRANS = {{4, 256}, {8, 16}, {16, 1}, {2, 128}, {4, 1024}};

struct Factor { float value; int exponent; };
Factor decoded(unsigned code, int exponent_bits) {
    if (!exponent_bits) return {float((signed char)code), 0};
    static std::vector<Factor> tables[9];
    std::vector<Factor> &table = tables[exponent_bits];
    while (table.size() < 65536) {
        const float value = widened(table.size(), exponent_bits, 15 - exponent_bits);
        const int lowest = 2 - (1 << (exponent_bits - 1));
        table.push_back({value, value && std::isfinite(value) ? std::max(std::ilogb(value), lowest) : -999});
    }
    return table[code];
}

// As Khattak and Mikaitis found on Hopper: all terms are cut toward zero 25 bits below the largest exponent, and so is
// their sum to a float. AMD's units are taken to do no better.
float added(float sum, const Factor *a, const Factor *b) {
    double exact = sum;
    int top = sum && std::isfinite(sum) ? std::ilogb(sum) : -300;
    for (unsigned step = 0; step < 16; step++)
        exact += double(a[step].value) * b[step].value, top = std::max(top, a[step].exponent + b[step].exponent);
    if (!std::isfinite(exact)) return exact;
    const double scale = std::ldexp(1.0, 25 - top);
    long long units = sum * scale;
    for (unsigned step = 0; step < 16; step++) units += (long long)(double(a[step].value) * b[step].value * scale);
    const double total = units / scale;
    const float nearest = total;
    return std::isfinite(nearest) && std::fabs(nearest) > std::fabs(total) ? std::nextafter(nearest, 0.0f) : nearest;
}

struct Copy { unsigned *target; unsigned words[4]; };
std::vector<Copy> under_way[256];
}  // namespace

void add_matrices(void *sums, const unsigned *fragments, int exponent_bits) {
    const unsigned wave = wave_size(), width = exponent_bits ? 16 : 8;
    const Instruction &own = wave == 32 ? exponent_bits ? M16N8K16 : M16N8K32 : exponent_bits ? MFMA16 : MFMA32;
    const unsigned a_words = 16 * own.depth * width / 32 / wave, b_words = own.columns * own.depth * width / 32 / wave;
    const Words *all = meet_warp(fragments, a_words + b_words);
    // A warp's threads come here one after another, and the first fills these for all.
    static Factor a[16][32], b[16][32];
    static unsigned served;
    if (served++ % wave == 0) {
        static std::vector<unsigned> places[2][2][2];
        for (unsigned side = 0; side < 2; side++) {
            const unsigned lines = side ? own.columns : 16;
            std::vector<unsigned> &found = places[wave / 64][width / 16][side];
            while (found.size() < lines * own.depth) found.push_back(at(side ? own.b : own.a, found.size()));
            for (unsigned index = 0; index < found.size(); index++) {
                const unsigned bit = index / wave * width, word = all[index % wave][side * a_words + bit / 32];
                (side ? b : a)[found[index] % lines][found[index] / lines] = decoded(word >> bit % 32 & ((1 << width) - 1), exponent_bits);
            }
        }
    }
    if (served == wave) served = 0;
    for (unsigned value = 0; value < 4; value++) {
        const unsigned place = at(own.sums, threadIdx.x % wave + wave * value);
        const Factor *row = a[place % 16], *column = b[place / 16];
        if (exponent_bits) ((float *)sums)[value] = added(((float *)sums)[value], row, column);
        else for (unsigned step = 0; step < 32; step++) ((unsigned *)sums)[value] += int(row[step].value * column[step].value);
    }
}

void load_four_matrices(unsigned *words, const unsigned *row, bool transposes) {
    if ((size_t)row % 16) fault("ldmatrix: a row is not aligned to 16 bytes");
    const Words *all = meet_warp(row, 4);
    for (unsigned half = 0; half < 8; half++) {
        const unsigned bit = at(transposes ? LDMATRIX_TRANS : LDMATRIX, threadIdx.x % 32 + 32 * 16 * half);
        std::memcpy((char *)words + 2 * half, (const char *)all[bit / 128] + bit % 128 / 8, 2);
    }
}

// The target holds NaNs from now until the thread waits, so that a wait or a barrier that is missing shows.
void copy_async(unsigned *target, const unsigned *source, int size) {
    if ((size_t)target % 16 || (size_t)source % 16 || size < 0 || size > 16) fault("cp.async: a bad address or size");
    Copy copy = {target};
    std::memcpy(copy.words, source, size);
    under_way[threadIdx.x].push_back(copy);
    std::memset(target, 0xFF, 16);
}

void wait_for_copies() {
    for (const Copy &copy : under_way[threadIdx.x]) std::memcpy(copy.target, copy.words, 16);
    under_way[threadIdx.x].clear();
}

// ex2.approx.ftz is within 2 ulp, and flushes subnormal results.
float rough_power_of_two(float x) {
    const float exact = std::exp2(x);
    return exact < 0x1p-126f ? 0 : x == std::floor(x) ? exact : std::nextafter(exact, 0.0f);
}

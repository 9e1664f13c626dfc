// cuBLASLt's matrix product as its header describes it, on the last of the emulated NVIDIA GPUs only.
#include <cublasLt.h>

#include <cmath>
#include <complex>
#include <cstring>
#include <map>
#include <numeric>

#include "machine.h"

extern "C" {
// The tests read and set these. Refusing 1 is at the choice of an algorithm, 2 at the product, and 3 is of the bias epilogue.
size_t emulated_products, emulated_biases, emulated_refusing, emulated_compute_type;
}

namespace {
typedef std::complex<double> Number;

// The header does not say how TF32 rounds, so here it is not to the nearest.
float cut_short(float x) {
    unsigned bits;
    std::memcpy(&bits, &x, 4), bits &= ~0x1FFFu, std::memcpy(&x, &bits, 4);
    return x;
}
constexpr size_t WORKSPACE = 1 << 12;
struct Descriptor {
    long type, scale_type, rows, columns, pitch;
    std::map<int, long> attributes;
    long get(int attribute, long otherwise = 0) const { return attributes.count(attribute) ? attributes.at(attribute) : otherwise; }
    size_t width() const { return type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : type == CUDA_R_32F ? 4 : type == CUDA_C_64F ? 16 : 8; }
    long batches() const { return get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1); }
    char *place(const void *start, long batch, long row, long column) const {
        return (char *)start + (batch * get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) + row + column * pitch) * width();
    }
    bool fits(const void *start, size_t alignment) const {
        const size_t nbytes = place(start, batches() - 1, rows, columns - 1) - (char *)start;
        const size_t steps = (columns > 1 ? pitch : 0) | (batches() > 1 ? get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) : 0);
        return lies_on(current, start, nbytes) && ((size_t)start | steps * width()) % alignment == 0;
    }
};
const Descriptor &of(const void *handle) { return *(const Descriptor *)handle; }

// What an algorithm keeps: the alignments of the matrices and of any bias, and the parts of K.
enum { A, B, C, D, BIAS, SPLITS };

struct Gemm {
    Descriptor operation, a, b, c, d;
    bool turns_a() const { return operation.get(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T; }
    bool turns_b() const { return operation.get(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T; }
    long depth() const { return turns_a() ? a.rows : a.columns; }
    bool is_rough() const { return operation.type == CUBLAS_COMPUTE_32F_FAST_TF32; }
    long terms_of_mma() const { return a.width() == 2 ? 16 : is_rough() ? 8 : 0; }
    long epilogue() const { return operation.get(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT); }
    bool has_bias() const { return epilogue() == CUBLASLT_EPILOGUE_BIAS; }
    const void *bias() const { return (const void *)operation.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER); }

    bool has_valid_shapes() const {
        // That C's leading dimension may be 0 is not in the header, but in the library's own error messages.
        return (turns_a() ? a.columns : a.rows) == d.rows && (turns_b() ? b.rows : b.columns) == d.columns && (turns_b() ? b.columns : b.rows) == depth()
            && c.rows == d.rows && c.columns == d.columns && operation.get(CUBLASLT_MATMUL_DESC_TRANSC) == CUBLAS_OP_N
            && a.batches() == d.batches() && b.batches() == d.batches() && c.batches() == d.batches()
            && a.pitch >= a.rows && b.pitch >= b.rows && (c.pitch >= c.rows || c.pitch == 0) && d.pitch >= d.rows;
    }
    bool has_valid_types() const {
        const bool is_double = a.type == CUDA_R_64F || a.type == CUDA_C_64F;
        return a.type == b.type && c.type == d.type && (d.type == a.type || (a.width() == 2 && d.type == CUDA_R_32F))
            && (is_rough() ? a.type == CUDA_R_32F : operation.type == (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F))
            && operation.scale_type == (a.width() == 2 ? CUDA_R_32F : a.type);
    }
    bool has_valid_epilogue() const {
        if (!has_bias()) return epilogue() == CUBLASLT_EPILOGUE_DEFAULT && !bias();
        return bias() && d.type != CUDA_C_32F && d.type != CUDA_C_64F && operation.get(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, d.type) == d.type
            && !operation.get(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE);
    }
    bool is_valid() const { return has_valid_shapes() && has_valid_types() && has_valid_epilogue(); }
};

// A tensor core adds so many terms at once to a float32 accumulator, and rounds toward zero. With 0, none is used.
Number dot(const Number *x, const Number *y, long depth, long terms_of_mma) {
    Number total = 0;
    for (long step = 0; step < depth; step++) {
        total += x[step] * y[step];
        if (terms_of_mma && ((step + 1) % terms_of_mma == 0 || step + 1 == depth)) {
            const float nearest = total.real();
            total = std::abs(nearest) > std::abs(total.real()) ? std::nextafter(nearest, 0.0f) : nearest;
        }
    }
    return total;
}

Number scaled(Number factor, Number x) { return factor.imag() ? factor * x : factor.real() * x; }

Number read(long type, const void *at) {
    switch (type) {
        case CUDA_R_16F: return widened(*(unsigned short *)at, 5, 10);
        case CUDA_R_16BF: return widened(*(unsigned short *)at, 8, 7);
        case CUDA_R_32F: return *(float *)at;
        case CUDA_R_64F: return *(double *)at;
        case CUDA_C_32F: return *(std::complex<float> *)at;
    }
    return *(Number *)at;
}

void write(long type, void *at, Number x) {
    switch (type) {
        case CUDA_R_16F: *(unsigned short *)at = narrowed(x.real(), 5, 10); break;
        case CUDA_R_16BF: *(unsigned short *)at = narrowed(x.real(), 8, 7); break;
        case CUDA_R_32F: *(float *)at = x.real(); break;
        case CUDA_R_64F: *(double *)at = x.real(); break;
        case CUDA_C_32F: *(std::complex<float> *)at = x; break;
        default: *(Number *)at = x;
    }
}

cublasStatus_t set(void *handle, int attribute, const void *value, size_t nbytes, size_t wanted) {
    if (nbytes != wanted) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&((Descriptor *)handle)->attributes[attribute], value, nbytes);
    return CUBLAS_STATUS_SUCCESS;
}

// op(matrix) as lines along the depth.
std::vector<Number> lines(const Descriptor &layout, const void *start, long batch, bool by_columns) {
    std::vector<Number> numbers;
    for (long line = 0; line < (by_columns ? layout.columns : layout.rows); line++)
        for (long step = 0; step < (by_columns ? layout.rows : layout.columns); step++)
            numbers.push_back(read(layout.type, layout.place(start, batch, by_columns ? step : line, by_columns ? line : step)));
    return numbers;
}
}  // namespace

#define MAKE(place, ...) { *place = (std::remove_pointer_t<decltype(place)>) new Descriptor{__VA_ARGS__}; return CUBLAS_STATUS_SUCCESS; }
#define DESTROY(handle) { delete (Descriptor *)handle; return CUBLAS_STATUS_SUCCESS; }
extern "C" {
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    if (current != NVIDIA_DEVICES - 1) return CUBLAS_STATUS_NOT_INITIALIZED;
    MAKE(handle)
}
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *made, cublasComputeType_t type, cudaDataType_t scale) MAKE(made, type, scale)
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *made, cudaDataType type, uint64_t rows, uint64_t columns, int64_t pitch)
    MAKE(made, type, 0, long(rows), long(columns), pitch)
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *made) MAKE(made)
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) DESTROY(handle)
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) DESTROY(handle)
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) DESTROY(handle)
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t which, const void *value, size_t nbytes) {
    return set(handle, which, value, nbytes, which == CUBLASLT_MATMUL_DESC_BIAS_POINTER || which == CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE ? 8 : 4);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t which, const void *value, size_t nbytes) {
    return set(handle, which, value, nbytes, which == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET ? 8 : 4);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle, cublasLtMatmulPreferenceAttributes_t which, const void *value, size_t nbytes) {
    return set(handle, which, value, nbytes, which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

// The algorithm keeps the alignments that it was promised, and the product checks them. It splits a long K.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t of_a,
                                              cublasLtMatrixLayout_t of_b, cublasLtMatrixLayout_t of_c, cublasLtMatrixLayout_t of_d,
                                              cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t results[], int *count) {
    const Descriptor &wishes = of(preference);
    const Gemm gemm{of(description), of(of_a), of(of_b), of(of_c), of(of_d)};
    if (wishes.get(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_MASK) & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        fault("cuBLASLt was allowed to keep totals in the output's type");
    if (!gemm.is_valid()) fault("cuBLASLt was asked for a product that it does not have");
    if (emulated_refusing == 1 || (emulated_refusing == 3 && gemm.has_bias())) return CUBLAS_STATUS_NOT_SUPPORTED;
    *count = wanted > 0 && wishes.get(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) >= long(WORKSPACE);
    results[0] = {{}, WORKSPACE, CUBLAS_STATUS_SUCCESS};
    uint64_t *kept = results[0].algo.data;
    kept[A] = wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256), kept[B] = wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256);
    kept[C] = wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 256), kept[D] = wishes.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256);
    // The header has the bias's alignment taken from its pointer, but real kernels have faulted below 16 bytes.
    kept[BIAS] = gemm.has_bias() ? std::max(16L, std::gcd(256L, (long)gemm.bias())) : 0;
    kept[SPLITS] = gemm.depth() >= 256 ? 2 : 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algorithm, cublasLtMatmulAlgoConfigAttributes_t which, void *value,
                                                    size_t nbytes, size_t *) {
    if (which != CUBLASLT_ALGO_CONFIG_SPLITK_NUM || nbytes != 4) fault("cuBLASLt was asked for an unknown attribute of an algorithm");
    *(int32_t *)value = algorithm->data[SPLITS];
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void *alpha_at, const void *a, cublasLtMatrixLayout_t of_a,
                              const void *b, cublasLtMatrixLayout_t of_b, const void *beta_at, const void *c, cublasLtMatrixLayout_t of_c, void *d,
                              cublasLtMatrixLayout_t of_d, const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
    LOCKED;
    if (emulated_refusing == 2) return CUBLAS_STATUS_NOT_SUPPORTED;
    const Gemm gemm{of(description), of(of_a), of(of_b), of(of_c), of(of_d)};
    const uint64_t *kept = algorithm->data;
    const Number alpha = read(gemm.operation.scale_type, alpha_at), beta = read(gemm.operation.scale_type, beta_at);
    const Descriptor bias{gemm.d.type, 0, gemm.d.rows, 1, 0};  // packed, of D's type, and with an element for each row of D
    const bool is_valid = gemm.is_valid() && gemm.a.fits(a, kept[A]) && gemm.b.fits(b, kept[B]) && gemm.c.fits(c, kept[C]) && gemm.d.fits(d, kept[D])
        && (c != d || of_c == of_d) && gemm.has_bias() == bool(kept[BIAS]) && (!gemm.has_bias() || (bias.fits(gemm.bias(), kept[BIAS]) && gemm.bias() != d))
        && workspace_bytes >= WORKSPACE && (size_t)workspace % 256 == 0 && lies_on(current, workspace, workspace_bytes);
    if (!is_valid) return CUBLAS_STATUS_EXECUTION_FAILED;  // which, unlike a refusal, is not passed over
    emulated_products++, emulated_biases += gemm.has_bias(), emulated_compute_type = gemm.operation.type;
    const bool is_split = kept[SPLITS] > 1;
    const Status status = enqueue(stream, [=] {
        std::memset(workspace, 0xFF, workspace_bytes);
        const long depth = gemm.depth(), type = gemm.d.type;
        for (long batch = 0; batch < gemm.d.batches(); batch++) {
            auto x = lines(gemm.a, a, batch, gemm.turns_a()), y = lines(gemm.b, b, batch, !gemm.turns_b());
            for (auto *numbers : {&x, &y})
                for (Number &each : *numbers) each = gemm.is_rough() ? cut_short(each.real()) : each;
            for (long row = 0; row < gemm.d.rows; row++)
                for (long column = 0; column < gemm.d.columns; column++) {
                    // As in BLAS, a factor of 0 leaves its matrices unread.
                    Number total = alpha == 0.0 ? 0 : scaled(alpha, dot(&x[row * depth], &y[column * depth], depth, gemm.terms_of_mma()));
                    if (beta != 0.0) total += scaled(beta, read(type, gemm.c.place(c, batch, row, column)));
                    char *place = gemm.d.place(d, batch, row, column);
                    if (gemm.has_bias()) {
                        if (is_split) write(type, place, total), total = read(type, place);  // as users of the real one have found
                        total += read(type, bias.place(gemm.bias(), 0, row, 0));
                    }
                    write(type, place, total);
                }
        }
    });
    return status ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
}

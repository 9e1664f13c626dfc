// cuBLASLt's matrix product as its header describes it, on the last of the emulated NVIDIA GPUs only.
#include <cublasLt.h>

#include <complex>
#include <cstring>
#include <map>

#include "machine.h"

extern "C" {
// The tests read and set these. Refusing 1 is at the choice of an algorithm, and 2 at the product.
size_t emulated_products, emulated_refusing, emulated_compute_type;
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
        return lies_on(current, start, nbytes) && (size_t)start % alignment == 0;
    }
};
const Descriptor &of(const void *handle) { return *(const Descriptor *)handle; }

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
    return set(handle, which, value, nbytes, 4);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t which, const void *value, size_t nbytes) {
    return set(handle, which, value, nbytes, which == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET ? 8 : 4);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle, cublasLtMatmulPreferenceAttributes_t which, const void *value, size_t nbytes) {
    return set(handle, which, value, nbytes, which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

// The algorithm keeps the alignments that it was promised, and the product checks them.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
                                              int wanted, cublasLtMatmulHeuristicResult_t results[], int *count) {
    const Descriptor &wishes = of(preference);
    if (wishes.get(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_MASK) & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        fault("cuBLASLt was allowed to keep totals in the output's type");
    if (emulated_refusing == 1) return CUBLAS_STATUS_NOT_SUPPORTED;
    *count = wanted > 0 && wishes.get(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) >= long(WORKSPACE);
    results[0] = {{}, WORKSPACE, CUBLAS_STATUS_SUCCESS};
    int number = 0;
    for (auto each : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
        results[0].algo.data[number++] = wishes.get(each, 256);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void *alpha, const void *a, cublasLtMatrixLayout_t of_a,
                              const void *b, cublasLtMatrixLayout_t of_b, const void *beta, const void *, cublasLtMatrixLayout_t, void *d,
                              cublasLtMatrixLayout_t of_d, const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
    LOCKED;
    if (emulated_refusing == 2) return CUBLAS_STATUS_NOT_SUPPORTED;
    const Descriptor operation = of(description), first = of(of_a), second = of(of_b), result = of(of_d);
    const bool turns_a = operation.get(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T, turns_b = operation.get(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T;
    const long depth = turns_a ? first.rows : first.columns;
    const bool is_double = first.type == CUDA_R_64F || first.type == CUDA_C_64F, is_rough = operation.type == CUBLAS_COMPUTE_32F_FAST_TF32;
    const bool is_valid = (turns_a ? first.columns : first.rows) == result.rows && (turns_b ? second.rows : second.columns) == result.columns
        && (turns_b ? second.columns : second.rows) == depth && first.pitch >= first.rows && second.pitch >= second.rows && result.pitch >= result.rows
        && first.type == second.type && (is_rough ? first.type == CUDA_R_32F : operation.type == (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F))
        && operation.scale_type == (first.width() == 2 ? CUDA_R_32F : first.type)
        && read(operation.scale_type, alpha) == 1.0 && read(operation.scale_type, beta) == 0.0
        && first.fits(a, algorithm->data[0]) && second.fits(b, algorithm->data[1]) && result.fits(d, algorithm->data[2])
        && workspace_bytes >= WORKSPACE && (size_t)workspace % 256 == 0 && lies_on(current, workspace, workspace_bytes);
    if (!is_valid) return CUBLAS_STATUS_EXECUTION_FAILED;  // which, unlike a refusal, is not passed over
    emulated_products++, emulated_compute_type = operation.type;
    const Status status = enqueue(stream, [=] {
        std::memset(workspace, 0xFF, workspace_bytes);
        for (long batch = 0; batch < result.batches(); batch++) {
            auto x = lines(first, a, batch, turns_a), y = lines(second, b, batch, !turns_b);
            for (auto *numbers : {&x, &y})
                for (Number &each : *numbers) each = is_rough ? cut_short(each.real()) : each;
            for (long row = 0; row < result.rows; row++)
                for (long column = 0; column < result.columns; column++) {
                    Number total = 0;
                    for (long step = 0; step < depth; step++) total += x[row * depth + step] * y[column * depth + step];
                    write(result.type, result.place(d, batch, row, column), total);
                }
        }
    });
    return status ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
}

// cuBLAS's calls, in plain loops over column-major matrices. Its header comes only in a package of
// 500 MB, so the constants are written out.

#include <library_types.h>

#include <algorithm>
#include <cstdio>

#include "numbers.h"
#include "stand_in.h"

namespace {

enum Status {
    SUCCESS = 0,
    NOT_INITIALIZED = 1,
    INVALID_VALUE = 7,
    EXECUTION_FAILED = 13,
    NOT_SUPPORTED = 15,
};
enum Operation { AS_IT_IS = 0, TRANSPOSED = 1 };
enum Compute { COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_32F_FAST_TF32 = 77 };
enum MathMode { DEFAULT_MATH = 0, DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };
constexpr int DEFAULT_ALGORITHM = -1;

constexpr uint64_t WORKSPACE_ALIGNMENT = 256;
// Some versions of cuBLAS fail on larger batches.
constexpr int MAX_BATCHES = 65535;
// The first architecture with batched products of bf16.
constexpr int VOLTA = 70;

struct Handle {
    CUcontext context;
    uint64_t workspace = 0;
    uint64_t workspace_size = 0;
};

// A batch of matrices. The rows and columns are those after the operation.
struct Matrix {
    const void* data;
    cudaDataType type;
    Operation operation;
    int64_t rows;
    int64_t columns;
    int64_t leading;
    int64_t batch_stride;

    int64_t element_bytes() const { return bytes_of(type); }

    char* at(int64_t batch, int64_t row, int64_t column) const {
        int64_t place = operation == AS_IT_IS ? row + column * leading : column + row * leading;
        return (char*)data + (batch * batch_stride + place) * element_bytes();
    }

    bool is_valid() const {
        int64_t stored_rows = operation == AS_IT_IS ? rows : columns;
        bool is_aligned = (uint64_t)data % element_bytes() == 0;
        return leading >= std::max<int64_t>(1, stored_rows) && is_aligned;
    }

    bool is_on_card(int64_t batches) const {
        char* end = at(batches - 1, rows - 1, columns - 1) + element_bytes();
        return is_usable(current_context, (uint64_t)data, end - (char*)data);
    }

    double get(int64_t batch, int64_t row, int64_t column) const {
        return read_element(at(batch, row, column), type);
    }

    void set(int64_t batch, int64_t row, int64_t column, double value) const {
        write_element(at(batch, row, column), type, value);
    }
};

// c = alpha * a * b + beta * c, for each of a batch.
struct Product {
    Matrix a;
    Matrix b;
    Matrix c;
    int batches;

    bool is_valid() const {
        bool is_empty = c.rows < 1 || c.columns < 1 || a.columns < 1 || batches < 1;
        return !is_empty && a.is_valid() && b.is_valid() && c.is_valid();
    }

    bool is_supported(Compute compute) const {
        bool widens_half_precision = a.element_bytes() == 2 && c.type == CUDA_R_32F;
        if (a.type != b.type || (c.type != a.type && !widens_half_precision)) return false;
        if (compute == COMPUTE_32F_FAST_TF32) {
            // cuBLAS would go on without TF32. oomph should not have asked.
            if (a.type != CUDA_R_32F || architecture() < AMPERE) return false;
            compute = COMPUTE_32F;
        }
        if (compute != (c.type == CUDA_R_64F ? COMPUTE_64F : COMPUTE_32F)) return false;
        if (batches > 1 && a.type == CUDA_R_16BF && architecture() < VOLTA) return false;
        return batches <= MAX_BATCHES;
    }

    bool is_on_card() const {
        return a.is_on_card(batches) && b.is_on_card(batches) && c.is_on_card(batches);
    }

    void multiply(int batch, double alpha, double beta, bool is_tf32) const {
        for (int column = 0; column < c.columns; column++) {
            for (int row = 0; row < c.rows; row++) {
                double sum = 0;
                for (int inner = 0; inner < a.columns; inner++) {
                    double left = a.get(batch, row, inner);
                    double right = b.get(batch, inner, column);
                    sum += is_tf32 ? to_tf32(left) * to_tf32(right) : left * right;
                }
                // With a beta of 0 the result may hold anything, even NaNs.
                double earlier = beta == 0 ? 0 : beta * c.get(batch, row, column);
                c.set(batch, row, column, alpha * sum + earlier);
            }
        }
    }
};

double read_factor(const void* factor, Compute compute) {
    return compute == COMPUTE_64F ? *(const double*)factor : *(const float*)factor;
}

// cuBLAS may leave anything in its workspace. Spoiling the start is enough to show that.
void spoil_workspace(const Handle& handle) {
    constexpr uint64_t SPOILED_BYTES = 4096;
    std::fill_n((char*)handle.workspace, std::min(handle.workspace_size, SPOILED_BYTES), -1);
}

}  // namespace

extern "C" {

Status cublasGetProperty(libraryPropertyType part, int* value) {
    *value = part == MAJOR_VERSION ? 12 : 0;
    return SUCCESS;
}

Status cublasCreate_v2(Handle** handle) {
    *handle = new Handle{current_context};
    return current_context ? SUCCESS : NOT_INITIALIZED;
}

Status cublasSetMathMode(Handle*, int mode) {
    bool is_known = mode == DEFAULT_MATH || mode == DISALLOW_REDUCED_PRECISION_REDUCTION;
    return is_known ? SUCCESS : INVALID_VALUE;
}

Status cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t size) {
    handle->workspace = (uint64_t)workspace;
    handle->workspace_size = size;
    return handle->workspace % WORKSPACE_ALIGNMENT == 0 ? SUCCESS : INVALID_VALUE;
}

Status cublasGemmStridedBatchedEx(
    Handle* handle, Operation a_operation, Operation b_operation, int m, int n, int k,
    const void* alpha,
    const void* a, cudaDataType a_type, int lda, long long a_stride,
    const void* b, cudaDataType b_type, int ldb, long long b_stride,
    const void* beta,
    void* c, cudaDataType c_type, int ldc, long long c_stride,
    int batches, Compute compute, int algorithm) {
    std::lock_guard lock(driver_lock);
    if (handle->context != current_context || current_context->sticky) return EXECUTION_FAILED;

    Product product{
        {a, a_type, a_operation, m, k, lda, a_stride},
        {b, b_type, b_operation, k, n, ldb, b_stride},
        {c, c_type, AS_IT_IS, m, n, ldc, c_stride},
        batches,
    };
    if (!product.is_valid()) return INVALID_VALUE;
    if (!product.is_supported(compute) || algorithm != DEFAULT_ALGORITHM) return NOT_SUPPORTED;
    bool has_workspace = is_usable(current_context, handle->workspace, handle->workspace_size);
    if (!product.is_on_card() || !has_workspace) {
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a matrix product reaches outside its memory");
        return SUCCESS;
    }

    spoil_workspace(*handle);
    for (int batch = 0; batch < batches; batch++) {
        bool is_tf32 = compute == COMPUTE_32F_FAST_TF32;
        product.multiply(batch, read_factor(alpha, compute), read_factor(beta, compute), is_tf32);
    }
    return SUCCESS;
}

Status cublasGemmEx(
    Handle* handle, Operation a_operation, Operation b_operation, int m, int n, int k,
    const void* alpha,
    const void* a, cudaDataType a_type, int lda,
    const void* b, cudaDataType b_type, int ldb,
    const void* beta,
    void* c, cudaDataType c_type, int ldc,
    Compute compute, int algorithm) {
    const long long no_stride = 0;
    const int batches = 1;
    return cublasGemmStridedBatchedEx(
        handle, a_operation, b_operation, m, n, k,
        alpha,
        a, a_type, lda, no_stride,
        b, b_type, ldb, no_stride,
        beta,
        c, c_type, ldc, no_stride,
        batches, compute, algorithm);
}

}  // extern "C"

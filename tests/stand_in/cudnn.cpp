// cuDNN's calls for convolutions, in plain loops. Its header comes only in a huge package, so
// the constants are written out.
//
// STAND_IN_CUDNN is `refuses` for a library that has no algorithm, `fails` for one whose passes
// spoil their result and fail, and `logs` for one that names each pass on standard error.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

#include "numbers.h"
#include "stand_in.h"

namespace {

enum Status {
    SUCCESS = 0,
    NOT_INITIALIZED = 1001,
    BAD_PARAM = 2000,
    NOT_SUPPORTED = 3000,
    EXECUTION_FAILED = 5000,
};
enum DataType { FLOAT = 0, DOUBLE = 1, HALF = 2, BFLOAT16 = 9 };
enum Math { DEFAULT_MATH = 0, TENSOR_OP_MATH = 1, FMA_MATH = 3 };
constexpr int NCHW = 0;
constexpr int CROSS_CORRELATION = 1;

// Each pass ranks these in this order. Only the third is one that oomph should take.
enum Algorithm { UNSUPPORTED = 2, WITH_ATOMICS = 0, GOOD = 1, SLOW = 3 };

constexpr uint64_t ALIGNMENT = 16;
// The workspace is this multiple of the input and the output, so that small batches are cut too.
constexpr uint64_t WORKSPACE_FACTOR = 32;

enum class Pass { Forward, InputGrad, WeightGrad };
constexpr const char* PASS_NAMES[] = {"forward", "input gradient", "weight gradient"};

struct Handle {
    CUcontext context;
};

// Describes a tensor or a filter.
struct Tensor {
    bool is_filter;
    DataType type = FLOAT;
    int64_t n = 0, c = 0, h = 0, w = 0;

    int64_t count() const { return n * c * h * w; }
    int64_t bytes() const { return count() * bytes_of(stored()); }

    int64_t place(int64_t outer, int64_t channel, int64_t y, int64_t x) const {
        return ((outer * c + channel) * h + y) * w + x;
    }

    cudaDataType stored() const {
        switch (type) {
            case DOUBLE: return CUDA_R_64F;
            case HALF: return CUDA_R_16F;
            case BFLOAT16: return CUDA_R_16BF;
            default: return CUDA_R_32F;
        }
    }

    Status set(bool as_filter, int format, DataType type, int n, int c, int h, int w) {
        bool is_known = type == FLOAT || type == DOUBLE || type == HALF || type == BFLOAT16;
        if (as_filter != is_filter || format != NCHW || !is_known) return BAD_PARAM;
        if (std::min({n, c, h, w}) < 1) return BAD_PARAM;
        *this = {is_filter, type, n, c, h, w};
        return SUCCESS;
    }
};

// One axis of a convolution.
struct Axis {
    int padding, stride, dilation;

    bool is_valid() const { return padding >= 0 && stride > 0 && dilation > 0; }

    int64_t windows(int64_t length, int64_t taps) const {
        return (length + 2 * padding - (taps - 1) * dilation - 1) / stride + 1;
    }

    int64_t coordinate(int64_t window, int64_t tap) const {
        return window * stride - padding + tap * dilation;
    }
};

struct Convolution {
    Axis down = {}, across = {};
    DataType summed = FLOAT;
    int groups = 1;
    Math math = DEFAULT_MATH;
};

// What a ranking says of one algorithm.
struct Ranked {
    int algorithm;
    Status status;
    float time;
    size_t memory;
    int is_deterministic;
    Math math;
    int reserved[3];
};

// The arguments of a call that computes, besides its descriptors.
struct Call {
    const void* alpha;
    const void* beta;
    const void* x;
    const void* w;
    const void* y;
    int algorithm;
    void* workspace;
    size_t workspace_size;
};

bool is_told(const char* behaviour) {
    const char* value = getenv("STAND_IN_CUDNN");
    return value && strcmp(value, behaviour) == 0;
}

struct Problem {
    Pass pass;
    const Handle& handle;
    const Tensor& x;
    const Tensor& w;
    const Tensor& y;
    const Convolution& convolution;

    Status check() const {
        auto& [down, across, summed, groups, math] = convolution;
        if (handle.context != current_context) return BAD_PARAM;
        if (x.is_filter || !w.is_filter || y.is_filter) return BAD_PARAM;
        if (x.type != w.type || x.type != y.type) return BAD_PARAM;
        if (summed != (x.type == DOUBLE ? DOUBLE : FLOAT)) return BAD_PARAM;
        if (x.n != y.n || x.c != w.c * groups || y.c != w.n || w.n % groups) return BAD_PARAM;
        if (y.h != down.windows(x.h, w.h) || y.w != across.windows(x.w, w.w)) return BAD_PARAM;
        if (x.type == BFLOAT16 && architecture() < AMPERE) return NOT_SUPPORTED;
        return is_told("refuses") ? NOT_SUPPORTED : SUCCESS;
    }

    size_t workspace_size() const { return WORKSPACE_FACTOR * (x.bytes() + y.bytes()); }

    Status rank(int most, int* count, Ranked* ranking) const {
        if (Status status = check()) return status;
        const Ranked all[] = {
            {UNSUPPORTED, NOT_SUPPORTED, -1, 0, true, DEFAULT_MATH, {}},
            {WITH_ATOMICS, SUCCESS, -1, 0, false, DEFAULT_MATH, {}},
            {GOOD, SUCCESS, -1, workspace_size(), true, DEFAULT_MATH, {}},
            {SLOW, SUCCESS, -1, 0, true, DEFAULT_MATH, {}},
        };
        *count = std::min<int>(most, std::size(all));
        std::copy_n(all, *count, ranking);
        return SUCCESS;
    }

    Status size(int algorithm, size_t* bytes) const {
        *bytes = algorithm == GOOD ? workspace_size() : 0;
        return check();
    }

    std::vector<double> read(const Tensor& tensor, const void* data) const {
        bool is_tf32 = x.type == FLOAT && convolution.math != FMA_MATH && architecture() >= AMPERE;
        std::vector<double> values(tensor.count());
        for (int64_t at = 0; at < tensor.count(); at++) {
            double value = read_element((char*)data + at * bytes_of(x.stored()), x.stored());
            values[at] = is_tf32 ? to_tf32(value) : value;
        }
        return values;
    }

    // Calls `visit` with the places in x, w and y of each term.
    template <typename Visit> void each_term(Visit visit) const {
        for (int64_t in_y = 0; in_y < y.count(); in_y++) {
            int64_t column = in_y % y.w;
            int64_t row = in_y / y.w % y.h;
            int64_t filter = in_y / (y.w * y.h) % y.c;
            int64_t sample = in_y / (y.w * y.h * y.c);
            int64_t first_channel = filter / (w.n / convolution.groups) * w.c;
            for (int64_t down = 0; down < w.h; down++) {
                for (int64_t across = 0; across < w.w; across++) {
                    int64_t at_y = convolution.down.coordinate(row, down);
                    int64_t at_x = convolution.across.coordinate(column, across);
                    if (at_y < 0 || at_y >= x.h || at_x < 0 || at_x >= x.w) continue;
                    for (int64_t channel = 0; channel < w.c; channel++) {
                        int64_t in_x = x.place(sample, first_channel + channel, at_y, at_x);
                        visit(in_x, w.place(filter, channel, down, across), in_y);
                    }
                }
            }
        }
    }

    std::vector<double> sums(const Call& call, int64_t count) const {
        std::vector<double> xs = read(x, call.x);
        std::vector<double> ws = read(w, call.w);
        std::vector<double> ys = read(y, call.y);
        std::vector<double> sums(count);
        each_term([&](int64_t in_x, int64_t in_w, int64_t in_y) {
            if (pass == Pass::Forward) sums[in_y] += xs[in_x] * ws[in_w];
            if (pass == Pass::InputGrad) sums[in_x] += ys[in_y] * ws[in_w];
            if (pass == Pass::WeightGrad) sums[in_w] += xs[in_x] * ys[in_y];
        });
        return sums;
    }

    // What is wrong with a call, if anything. oomph would answer an error by falling back on
    // cuBLAS, and so hide its mistake. These are therefore fatal.
    const char* mistake_in(const Call& call) const {
        auto is_on_card = [](const void* data, uint64_t bytes) {
            uint64_t address = (uint64_t)data;
            return address % ALIGNMENT == 0 && is_usable(current_context, address, bytes);
        };
        if (check()) return "descriptors that do not agree";
        if (call.algorithm != GOOD) return "an algorithm that it should not choose";
        if (call.workspace_size < workspace_size()) return "too small a workspace";
        bool has_memory = is_on_card(call.x, x.bytes()) && is_on_card(call.w, w.bytes())
            && is_on_card(call.y, y.bytes()) && is_on_card(call.workspace, call.workspace_size);
        return has_memory ? nullptr : "memory that is misaligned or not its own";
    }

    Status run(const Call& call, const Tensor& result, void* out) const {
        std::lock_guard lock(driver_lock);
        if (!current_context || current_context->sticky) return EXECUTION_FAILED;
        if (const char* mistake = mistake_in(call)) {
            fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a convolution was given %s", mistake);
            return SUCCESS;
        }
        if (is_told("fails")) {
            memset(out, 0xff, result.bytes());
            return EXECUTION_FAILED;
        }

        cudaDataType factor_type = x.type == DOUBLE ? CUDA_R_64F : CUDA_R_32F;
        double alpha = read_element(call.alpha, factor_type);
        double beta = read_element(call.beta, factor_type);
        if (is_told("logs")) {
            const char* name = PASS_NAMES[(int)pass];
            int64_t bytes = bytes_of(x.stored());
            fprintf(stderr, "cuDNN: %s of %ld samples in %ld bytes\n", name, x.n, bytes);
        }
        memset(call.workspace, 0xff, workspace_size());

        char* element = (char*)out;
        for (double sum : sums(call, result.count())) {
            // With a beta of 0 the result may hold anything, even NaNs.
            double earlier = beta == 0 ? 0 : beta * read_element(element, x.stored());
            write_element(element, x.stored(), alpha * sum + earlier);
            element += bytes_of(x.stored());
        }
        return SUCCESS;
    }
};

template <typename T> Status create(T** to, T value) {
    *to = new T(value);
    return SUCCESS;
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return setting("STAND_IN_CUDNN_VERSION", 91002); }
size_t cudnnGetCudartVersion() { return setting("STAND_IN_CUDNN_CUDA", 12000); }

Status cudnnCreate(Handle** handle) {
    return current_context ? create(handle, {current_context}) : NOT_INITIALIZED;
}

Status cudnnCreateTensorDescriptor(Tensor** tensor) { return create(tensor, {false}); }
Status cudnnCreateFilterDescriptor(Tensor** filter) { return create(filter, {true}); }
Status cudnnCreateConvolutionDescriptor(Convolution** to) { return create(to, {}); }

Status cudnnSetTensor4dDescriptor(
    Tensor* tensor, int format, DataType type, int n, int c, int h, int w) {
    return tensor->set(false, format, type, n, c, h, w);
}

Status cudnnSetFilter4dDescriptor(
    Tensor* filter, DataType type, int format, int k, int c, int h, int w) {
    return filter->set(true, format, type, k, c, h, w);
}

Status cudnnSetConvolution2dDescriptor(
    Convolution* convolution, int pad_h, int pad_w, int stride_h, int stride_w,
    int dilation_h, int dilation_w, int mode, DataType summed) {
    *convolution = {{pad_h, stride_h, dilation_h}, {pad_w, stride_w, dilation_w}, summed};
    bool is_valid = convolution->down.is_valid() && convolution->across.is_valid();
    return is_valid && mode == CROSS_CORRELATION ? SUCCESS : BAD_PARAM;
}

Status cudnnSetConvolutionGroupCount(Convolution* convolution, int groups) {
    convolution->groups = groups;
    return groups > 0 ? SUCCESS : BAD_PARAM;
}

// The one other type would let cuDNN convert f32 to f16.
Status cudnnSetConvolutionMathType(Convolution* convolution, Math math) {
    convolution->math = math;
    return math == DEFAULT_MATH || math == TENSOR_OP_MATH || math == FMA_MATH ? SUCCESS : BAD_PARAM;
}

Status cudnnGetConvolutionForwardAlgorithm_v7(
    Handle* handle, Tensor* x, Tensor* w, Convolution* convolution, Tensor* y,
    int most, int* count, Ranked* ranking) {
    return Problem{Pass::Forward, *handle, *x, *w, *y, *convolution}.rank(most, count, ranking);
}

Status cudnnGetConvolutionBackwardDataAlgorithm_v7(
    Handle* handle, Tensor* w, Tensor* y, Convolution* convolution, Tensor* x,
    int most, int* count, Ranked* ranking) {
    return Problem{Pass::InputGrad, *handle, *x, *w, *y, *convolution}.rank(most, count, ranking);
}

Status cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    Handle* handle, Tensor* x, Tensor* y, Convolution* convolution, Tensor* w,
    int most, int* count, Ranked* ranking) {
    return Problem{Pass::WeightGrad, *handle, *x, *w, *y, *convolution}.rank(most, count, ranking);
}

Status cudnnGetConvolutionForwardWorkspaceSize(
    Handle* handle, Tensor* x, Tensor* w, Convolution* convolution, Tensor* y,
    int algorithm, size_t* bytes) {
    return Problem{Pass::Forward, *handle, *x, *w, *y, *convolution}.size(algorithm, bytes);
}

Status cudnnGetConvolutionBackwardDataWorkspaceSize(
    Handle* handle, Tensor* w, Tensor* y, Convolution* convolution, Tensor* x,
    int algorithm, size_t* bytes) {
    return Problem{Pass::InputGrad, *handle, *x, *w, *y, *convolution}.size(algorithm, bytes);
}

Status cudnnGetConvolutionBackwardFilterWorkspaceSize(
    Handle* handle, Tensor* x, Tensor* y, Convolution* convolution, Tensor* w,
    int algorithm, size_t* bytes) {
    return Problem{Pass::WeightGrad, *handle, *x, *w, *y, *convolution}.size(algorithm, bytes);
}

Status cudnnConvolutionForward(
    Handle* handle, const void* alpha, Tensor* x, const void* xs, Tensor* w, const void* ws,
    Convolution* convolution, int algorithm, void* workspace, size_t workspace_size,
    const void* beta, Tensor* y, void* ys) {
    Call call{alpha, beta, xs, ws, ys, algorithm, workspace, workspace_size};
    return Problem{Pass::Forward, *handle, *x, *w, *y, *convolution}.run(call, *y, ys);
}

Status cudnnConvolutionBackwardData(
    Handle* handle, const void* alpha, Tensor* w, const void* ws, Tensor* y, const void* ys,
    Convolution* convolution, int algorithm, void* workspace, size_t workspace_size,
    const void* beta, Tensor* x, void* xs) {
    Call call{alpha, beta, xs, ws, ys, algorithm, workspace, workspace_size};
    return Problem{Pass::InputGrad, *handle, *x, *w, *y, *convolution}.run(call, *x, xs);
}

Status cudnnConvolutionBackwardFilter(
    Handle* handle, const void* alpha, Tensor* x, const void* xs, Tensor* y, const void* ys,
    Convolution* convolution, int algorithm, void* workspace, size_t workspace_size,
    const void* beta, Tensor* w, void* ws) {
    Call call{alpha, beta, xs, ws, ys, algorithm, workspace, workspace_size};
    return Problem{Pass::WeightGrad, *handle, *x, *w, *y, *convolution}.run(call, *w, ws);
}

}  // extern "C"

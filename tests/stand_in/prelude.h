// What NVRTC has built in, for a kernel that is compiled for the host.

#include <math.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One block runs at a time.
#define __shared__ static

extern struct Index {
    unsigned x, y;
} threadIdx, blockIdx, gridDim;

extern "C" void __syncthreads();

// warps.cpp has these.
extern "C" unsigned __shfl_sync(unsigned lanes, unsigned value, unsigned from_lane);
extern "C" unsigned __shfl_xor_sync(unsigned lanes, unsigned value, unsigned bits);

// These are single instructions in tensor_cores.cuh. warps.cpp and threads.cpp have them.
extern "C" {
void start_copy(void* to, const void* from, unsigned bytes);
void finish_copies();
void load_matrices(unsigned (&words)[4], const void* row);
void load_matrices_transposed(unsigned (&words)[4], const void* row);
void mma_f16(float (&sums)[4], const unsigned (&left)[4], unsigned first, unsigned second);
void mma_bf16(float (&sums)[4], const unsigned (&left)[4], unsigned first, unsigned second);
void mma_tf32(float (&sums)[4], const unsigned (&left)[4], unsigned first, unsigned second);
unsigned pack_f16(float lower, float upper);
unsigned pack_bf16(float lower, float upper);
}

inline float power_of_two(float exponent) { return exponent < -126 ? 0 : exp2f(exponent); }
inline unsigned afresh(unsigned word) { return word; }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline float rsqrt(float value) { return rsqrtf(value); }
inline double rsqrt(double value) { return 1 / sqrt(value); }
#define cospi(turns) cos(M_PI * (turns))
#define sinpi(turns) sin(M_PI * (turns))

// The host's compiler may split a wide access into narrow ones, so this checks it as a whole.
extern "C" void __asan_load16_noabort(void* address);
template <int BYTES> void* checked_as_wide(const void* address) {
    static_assert(BYTES == 16);
    __asan_load16_noabort((void*)address);
    return (void*)address;
}
#define __builtin_assume_aligned(address, bytes) checked_as_wide<bytes>(address)

// These two are single instructions in common.cuh, which only a GPU can run.
inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float value) {
    return __builtin_bit_cast(unsigned short, (_Float16)value);
}

// Threads only take turns at barriers and exchanges, so these need no lock.
template <typename T> T atomicAdd(T* at, T value) {
    T old = *at;
    *at = old + value;
    return old;
}

template <typename T> T atomicCAS(T* at, T expected, T wanted) {
    T old = *at;
    if (old == expected) *at = wanted;
    return old;
}

// A kernel as the driver finds it. stand_in.h has the same struct as CUfunc_st.
struct Exported {
    void (*run)(const void* argument);
    unsigned long argument_size;
};

// Only names the type that a kernel takes, and is never called.
template <typename Argument> Argument argument_of(void (*)(Argument));

#define EXPORT(kernel) \
    extern "C" const Exported exported_##kernel = { \
        [](const void* argument) { kernel(*(const decltype(argument_of(kernel))*)argument); }, \
        sizeof argument_of(kernel), \
    };

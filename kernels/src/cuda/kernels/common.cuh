// What all kernels share. NVRTC has no headers, so the types and conversions are spelled out.
//
// Each kernel takes one struct, whose twin is in arguments.rs. Every field is 8 bytes wide, so
// neither language pads. Element types are chosen at run time, by branches that a whole grid takes
// together, which keeps the set of kernels small and fixed. All indices have 64 bits; the compiler
// divides in 32 where the values allow it.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

constexpr int THREADS = 256;
// A thread loads this many elements before it uses any, which keeps the memory bus busy.
constexpr int ITEMS = 4;
constexpr int MAX_RANK = 12;

enum DType : u64 { BOOL, U8, I64, F16, BF16, F32, F64 };

struct Truth { u8 bits; };
struct Half { u16 bits; };
struct BrainFloat { u16 bits; };

#ifdef __CUDACC_RTC__
INLINE float half_to_float(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE u16 float_to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

template <typename T, typename Stored> INLINE T decode(Stored stored) { return (T)stored; }
template <typename T> INLINE T decode(Truth stored) { return stored.bits != 0; }
template <typename T> INLINE T decode(Half stored) { return (T)half_to_float(stored.bits); }
template <typename T> INLINE T decode(BrainFloat stored) {
    return (T)__uint_as_float((u32)stored.bits << 16);
}

template <typename T, typename Stored> INLINE void encode(T value, Stored& to) { to = (Stored)value; }
// The hardware turns a NaN into the lowest integer, and the cpu back end into 0.
template <typename T> INLINE void encode(T value, i64& to) { to = value != value ? 0 : (i64)value; }
template <typename T> INLINE void encode(T value, u8& to) { to = value != value ? 0 : (u8)(i64)value; }
template <typename T> INLINE void encode(T value, Truth& to) { to.bits = value != 0; }
template <typename T> INLINE void encode(T value, Half& to) { to.bits = float_to_half((float)value); }
template <typename T> INLINE void encode(T value, BrainFloat& to) {
    u32 bits = __float_as_uint((float)value);
    // To the nearest, and ties to even. Rounding could turn a NaN into an infinity.
    to.bits = value != value ? 0x7fc0 : (u16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// A tensor's first element and its type.
struct Elements {
    void* data;
    DType dtype;

    // Calls `use` with a pointer of the stored type.
    template <typename Use> INLINE void typed(Use use) const {
        switch (dtype) {
            case F32: use((float*)data); break;
            case F16: use((Half*)data); break;
            case BF16: use((BrainFloat*)data); break;
            case F64: use((double*)data); break;
            case I64: use((i64*)data); break;
            case U8: use((u8*)data); break;
            case BOOL: use((Truth*)data); break;
        }
    }

    template <typename T> INLINE T get(u64 place) const {
        T value = 0;
        typed([&](auto* stored) { value = decode<T>(stored[place]); });
        return value;
    }

    template <typename T> INLINE void set(u64 place, T value) const {
        typed([&](auto* stored) { encode(value, stored[place]); });
    }

    template <typename T> INLINE void get_all(const u64 (&places)[ITEMS], T (&values)[ITEMS]) const {
        typed([&](auto* stored) {
            #pragma unroll
            for (int item = 0; item < ITEMS; item++) values[item] = decode<T>(stored[places[item]]);
        });
    }

    // Writes the first `count` values.
    template <typename T>
    INLINE void set_all(const u64 (&places)[ITEMS], const T (&values)[ITEMS], int count) const {
        typed([&](auto* stored) {
            #pragma unroll
            for (int item = 0; item < ITEMS; item++) {
                if (item < count) encode(values[item], stored[places[item]]);
            }
        });
    }

    // Adds to a floating-point element that other threads may be adding to.
    template <typename T> INLINE void add(u64 place, T value) const {
        if (dtype == F32) atomicAdd((float*)data + place, (float)value);
        if (dtype == F64) atomicAdd((double*)data + place, (double)value);
        if (dtype == F16) add_in_word((Half*)data + place, (float)value);
        if (dtype == BF16) add_in_word((BrainFloat*)data + place, (float)value);
    }

    // Before sm_70 the smallest atomic has 32 bits, so this swaps the word around the element.
    template <typename Stored> static INLINE void add_in_word(Stored* element, float value) {
        u32* word = (u32*)((u64)element & ~3ull);
        int shift = ((u64)element & 2) * 8;
        for (u32 expected = *word;;) {
            Stored sum;
            encode(decode<float>(Stored{(u16)(expected >> shift)}) + value, sum);
            u32 wanted = (expected & ~(0xffffu << shift)) | (u32)sum.bits << shift;
            u32 found = atomicCAS(word, expected, wanted);
            if (found == expected) return;
            expected = found;
        }
    }
};

// Nested loops over N tensors of one shape, innermost first. Neighbouring threads take
// neighbouring turns of the innermost loop, which is what coalesces their accesses.
template <int N> struct Loops {
    u64 count;
    u64 rank;
    u64 sizes[MAX_RANK];
    u64 strides[MAX_RANK][N];

    INLINE void locate(u64 index, u64 (&places)[N]) const {
        #pragma unroll
        for (int tensor = 0; tensor < N; tensor++) places[tensor] = 0;
        #pragma unroll 1
        for (u64 dim = 0; dim < rank; dim++) {
            u64 outer = dim + 1 < rank ? index / sizes[dim] : 0;
            u64 turn = index - outer * sizes[dim];
            #pragma unroll
            for (int tensor = 0; tensor < N; tensor++) places[tensor] += turn * strides[dim][tensor];
            index = outer;
        }
    }

    // Locates ITEMS elements that are `step` apart, and returns how many of them exist. Those
    // past the end repeat the first, so that they can be read without a check.
    INLINE int locate_all(u64 first, u64 step, u64 (&places)[N][ITEMS]) const {
        int found = 0;
        #pragma unroll
        for (int item = 0; item < ITEMS; item++) {
            bool exists = first + item * step < count;
            u64 one[N];
            locate(exists ? first + item * step : first, one);
            #pragma unroll
            for (int tensor = 0; tensor < N; tensor++) places[tensor][item] = one[tensor];
            found += exists;
        }
        return found;
    }
};

INLINE u64 thread_index() { return (u64)blockIdx.x * THREADS + threadIdx.x; }

// The first of a thread's ITEMS elements. The others follow THREADS apart.
INLINE u64 first_item() { return (u64)blockIdx.x * (THREADS * ITEMS) + threadIdx.x; }

// How a block shares out rows: `width` threads, a power of two, work on each.
struct Teams {
    u64 width;
    // Whether a team's threads are neighbours, which suits rows that are contiguous.
    u64 adjacent;

    INLINE u32 per_block() const { return THREADS / (u32)width; }
    INLINE u32 member() const { return adjacent ? threadIdx.x % (u32)width : threadIdx.x / per_block(); }
    INLINE u64 row() const {
        u32 team = adjacent ? threadIdx.x / (u32)width : threadIdx.x % per_block();
        return (u64)blockIdx.x * per_block() + team;
    }

    // Combines a value from each member, and gives all of them the result. Every thread of the
    // block has to call it.
    template <typename T, typename Combine> INLINE T combine(T value, Combine both) const {
        __shared__ T values[THREADS];
        u32 own = member(), step = adjacent ? 1 : per_block();
        values[threadIdx.x] = value;
        __syncthreads();
        for (u32 half = (u32)width / 2; half > 0; half /= 2) {
            if (own < half) values[threadIdx.x] = both(values[threadIdx.x], values[threadIdx.x + half * step]);
            __syncthreads();
        }
        T total = values[threadIdx.x - own * step];
        __syncthreads();
        return total;
    }

    template <typename T> INLINE T sum(T value) const {
        return combine(value, [](T a, T b) { return a + b; });
    }
};

// Whether `value` replaces the extreme found so far. A NaN always does, once.
template <typename T> INLINE bool beats(bool largest, T value, T best) {
    return (largest ? value > best : value < best) || (value != value && best == best);
}

// A tensor, or else one number in both of its forms.
struct Operand {
    Elements elements;
    double real;
    i64 whole;
};

// [n, c, h, w].
struct Images {
    Elements elements;
    u64 sizes[4];
    u64 strides[4];

    INLINE u64 place(u64 n, u64 c, u64 y, u64 x) const {
        return n * strides[0] + c * strides[1] + y * strides[2] + x * strides[3];
    }
};

// The element of `out` that this thread writes.
struct Position {
    u64 n, c, y, x;

    INLINE Position(const Images& out) {
        u64 row = thread_index() / out.sizes[3], image = row / out.sizes[2];
        n = image / out.sizes[1];
        c = image - n * out.sizes[1];
        y = row - image * out.sizes[2];
        x = thread_index() - row * out.sizes[3];
    }
};

// SplitMix64.
INLINE u64 random_bits(u64 state, u64 position) {
    u64 bits = state + (position + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return bits ^ bits >> 31;
}

// A number in [0, 1) from the leading bits.
INLINE double fraction(u64 bits, u64 digits) {
    return (double)(bits >> (64 - digits) << (53 - digits)) * 0x1p-53;
}

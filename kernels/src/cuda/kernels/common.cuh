// What all kernels share. NVRTC has no headers, so the types and conversions are spelled out.
//
// Rust generates `generated.cuh`, with the constants and the enums under their Rust names.
// `FIELDS_OF(Name)` stands for the fields of that struct in arguments.rs, which explains them. The
// kernels themselves are generated too: each calls a function template that families.rs lists.
//
// Element types are chosen at run time, by branches that a whole grid takes together, which keeps
// the set of kernels small and fixed. A switch over an enum has no default, so that the tests'
// compiler notices a missing case. All indices have 64 bits; the compiler divides in 32 where the
// values allow it. A "place" is an element's position in its tensor's memory.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
typedef float f32;
typedef double f64;

#include "generated.cuh"

#define FIELDS_OF(name) FIELDS_OF_##name
#define INLINE __device__ __forceinline__

// The compiler may spill a few registers to fit one more block on a multiprocessor. A file whose
// kernels it does that to defines ROOMY_KERNELS first, which asks for room for only one block.
#ifdef ROOMY_KERNELS
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)
#else
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#endif

// The types that arguments.rs gives to fields.
typedef void* Address;
typedef i64* IndexAddress;
typedef struct Fault* FaultAddress;
typedef u64 Flag;
template <typename Enum> using Code = Enum;

template <typename T> constexpr bool IS_REAL = T(0.5) != 0;

INLINE float minus_infinity() { return -__uint_as_float(0x7f800000); }

template <typename T> INLINE bool is_nan(T value) { return value != value; }

// Whether `value` replaces the extreme found so far. A NaN always does, once.
template <typename T> INLINE bool beats(Reduction extreme, T value, T best) {
    bool is_further = extreme == Reduction::Max ? value > best : value < best;
    return is_further || (is_nan(value) && !is_nan(best));
}

// ---- Elements as they are stored, and their conversions.
//
// `decode` gives a stored element in the type T that a kernel computes in, and `encode` stores a T.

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

template <typename T, typename Stored> INLINE void encode(T value, Stored& to) {
    to = (Stored)value;
}

// The hardware would turn a NaN into the lowest integer, where the CPU back end gives 0.
template <typename T> INLINE void encode(T value, i64& to) { to = is_nan(value) ? 0 : (i64)value; }
template <typename T> INLINE void encode(T value, u8& to) {
    to = is_nan(value) ? 0 : (u8)(i64)value;
}

template <typename T> INLINE void encode(T value, Truth& to) { to.bits = value != 0; }
template <typename T> INLINE void encode(T value, Half& to) {
    to.bits = float_to_half((float)value);
}

// Keeps the upper half of a float, rounded to the nearest with ties to even.
template <typename T> INLINE void encode(T value, BrainFloat& to) {
    // Rounding could turn a NaN into an infinity.
    const u16 QUIET_NAN = 0x7fc0;
    u32 bits = __float_as_uint((float)value);
    u32 is_odd = bits >> 16 & 1;
    to.bits = is_nan(value) ? QUIET_NAN : (u16)((bits + 0x7fff + is_odd) >> 16);
}

struct Elements {
    FIELDS_OF(Elements)

    // Calls `use` with a pointer of the stored type.
    template <typename Use> INLINE void typed(Use use) const {
        switch (dtype) {
            case DType::F32: use((float*)data); break;
            case DType::F16: use((Half*)data); break;
            case DType::BF16: use((BrainFloat*)data); break;
            case DType::F64: use((double*)data); break;
            case DType::I64: use((i64*)data); break;
            case DType::U8: use((u8*)data); break;
            case DType::Bool: use((Truth*)data); break;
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

    template <typename T>
    INLINE void get_all(const u64 (&places)[ITEMS], T (&values)[ITEMS]) const {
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
        if (dtype == DType::F32) atomicAdd((float*)data + place, (float)value);
        if (dtype == DType::F64) atomicAdd((double*)data + place, (double)value);
        if (dtype == DType::F16) add_in_word((Half*)data + place, (float)value);
        if (dtype == DType::BF16) add_in_word((BrainFloat*)data + place, (float)value);
    }

    // Before sm_70 the smallest atomic has 32 bits, so this swaps the word around the element.
    template <typename Stored> static INLINE void add_in_word(Stored* element, float value) {
        u32* word = (u32*)((u64)element & ~3ull);
        int shift = ((u64)element & 2) * 8;
        u32 expected = *word;
        while (true) {
            Stored old = {(u16)(expected >> shift)};
            Stored sum;
            encode(decode<float>(old) + value, sum);
            u32 neighbour = expected & ~(0xffffu << shift);
            u32 found = atomicCAS(word, expected, neighbour | (u32)sum.bits << shift);
            if (found == expected) return;
            expected = found;
        }
    }
};

struct Operand {
    FIELDS_OF(Operand)

    INLINE bool is_tensor() const { return elements.data; }

    template <typename T> INLINE T number() const { return IS_REAL<T> ? (T)real : (T)whole; }
};

// Neighbouring elements that one instruction loads or stores, at a multiple of their joint size.
template <typename Stored, int N> struct alignas(sizeof(Stored) * N) Wide { Stored items[N]; };

// ---- Warps, whose lanes exchange registers. Every lane of a warp has to take part in an exchange.

constexpr u32 WARP = 32;
constexpr u32 WARPS = THREADS / WARP;
constexpr u32 ALL_LANES = 0xffffffff;

INLINE u32 lane() { return threadIdx.x % WARP; }
INLINE u32 warp() { return threadIdx.x / WARP; }

// Passes a value of any type through an exchange of 32-bit words.
template <typename T, typename Exchange> INLINE T by_words(T value, Exchange exchange) {
    static_assert(sizeof(T) % sizeof(u32) == 0, "only whole words are exchanged");
    u32 words[sizeof(T) / sizeof(u32)];
    memcpy(words, &value, sizeof(T));
    #pragma unroll
    for (u32 at = 0; at < sizeof(T) / sizeof(u32); at++) words[at] = exchange(words[at]);
    memcpy(&value, words, sizeof(T));
    return value;
}

// The value of another lane.
template <typename T> INLINE T shuffle(T value, u32 from_lane) {
    return by_words(value, [=](u32 word) { return __shfl_sync(ALL_LANES, word, from_lane); });
}

// The value of the lane whose number differs from this one's in these bits.
template <typename T> INLINE T shuffle_xor(T value, u32 bits) {
    return by_words(value, [=](u32 word) { return __shfl_xor_sync(ALL_LANES, word, bits); });
}

// Combines the lanes whose numbers differ in the bits from `nearest` up to `span`. The lower lane's
// value always comes first, so that all get the very same result.
template <typename T, typename Merge>
INLINE T combine_lanes(T value, Merge merge, u32 nearest, u32 span) {
    for (u32 bit = nearest; bit < span; bit *= 2) {
        T other = shuffle_xor(value, bit);
        bool is_upper = lane() & bit;
        T lower = is_upper ? other : value;
        T upper = is_upper ? value : other;
        value = merge(lower, upper);
    }
    return value;
}

// Combines each group of `width` adjacent lanes, which is a power of two.
template <typename T, typename Merge> INLINE T warp_combine(T value, Merge merge, u32 width = WARP) {
    return combine_lanes(value, merge, 1, width);
}

template <typename T> INLINE T warp_sum(T value, u32 width = WARP) {
    return warp_combine(value, [](T a, T b) { return a + b; }, width);
}

template <typename T> INLINE T warp_largest(T value, u32 width = WARP) {
    return warp_combine(value, [](T a, T b) { return fmax(a, b); }, width);
}

// ---- Which elements a thread works on.

INLINE u64 thread_index() { return (u64)blockIdx.x * THREADS + threadIdx.x; }

// The first of a thread's ITEMS elements. The others follow THREADS apart.
INLINE u64 first_item() { return (u64)blockIdx.x * (THREADS * ITEMS) + threadIdx.x; }

template <int N> struct Loops {
    FIELDS_OF(Loops)

    // Finds the place of the element with this index in each tensor.
    INLINE void locate(u64 index, u64 (&places)[N]) const {
        #pragma unroll
        for (int tensor = 0; tensor < N; tensor++) places[tensor] = 0;

        #pragma unroll 1
        for (u64 dim = 0; dim < rank; dim++) {
            // The outermost loop needs no division.
            u64 outer = dim + 1 < rank ? index / sizes[dim] : 0;
            u64 turn = index - outer * sizes[dim];
            #pragma unroll
            for (int tensor = 0; tensor < N; tensor++) {
                places[tensor] += turn * strides[dim][tensor];
            }
            index = outer;
        }
    }

    // Locates ITEMS elements that are `step` apart, and returns how many of them exist. The
    // elements past the end repeat the first, so that they can be read without a check.
    INLINE int locate_all(u64 first, u64 step, u64 (&places)[N][ITEMS]) const {
        int found = 0;
        #pragma unroll
        for (int item = 0; item < ITEMS; item++) {
            bool exists = first + item * step < count;
            u64 of_item[N];
            locate(exists ? first + item * step : first, of_item);
            #pragma unroll
            for (int tensor = 0; tensor < N; tensor++) places[tensor][item] = of_item[tensor];
            found += exists;
        }
        return found;
    }
};

struct Teams {
    FIELDS_OF(Teams)

    static INLINE Teams whole_block() { return {THREADS, true}; }

    INLINE u32 per_block() const { return THREADS / (u32)width; }

    // This thread's number within its team.
    INLINE u32 member() const {
        return adjacent ? threadIdx.x % (u32)width : threadIdx.x / per_block();
    }

    // The row of this thread's team, which may lie past the last one.
    INLINE u64 row() const {
        u32 team = adjacent ? threadIdx.x / (u32)width : threadIdx.x % per_block();
        return (u64)blockIdx.x * per_block() + team;
    }

    // Combines a value from each member, and gives all of them the result. Every thread of the
    // block has to call this.
    template <typename T, typename Merge> INLINE T combine(T value, Merge merge) const {
        // The numbers of a team's threads differ in the bits from `nearest` up to `span`.
        u32 nearest = adjacent ? 1 : per_block();
        u32 span = nearest * (u32)width;
        value = combine_lanes(value, merge, nearest, span < WARP ? span : WARP);
        if (span <= WARP || width == 1) return value;

        __shared__ T of_threads[THREADS];
        of_threads[threadIdx.x] = value;
        __syncthreads();

        u32 to_next_warp = nearest > WARP ? nearest : WARP;
        u32 first = threadIdx.x & ~(span - to_next_warp);
        T total = of_threads[first];
        for (u32 apart = to_next_warp; apart < span; apart += to_next_warp) {
            total = merge(total, of_threads[first + apart]);
        }
        __syncthreads();
        return total;
    }

    template <typename T> INLINE T sum(T value) const {
        return combine(value, [](T a, T b) { return a + b; });
    }

    template <typename T> INLINE T largest(T value) const {
        return combine(value, [](T a, T b) { return fmax(a, b); });
    }
};

struct Images {
    FIELDS_OF(Images)

    INLINE u64 samples() const { return sizes[0]; }
    INLINE u64 channels() const { return sizes[1]; }
    INLINE u64 height() const { return sizes[2]; }
    INLINE u64 width() const { return sizes[3]; }

    INLINE u64 place(u64 n, u64 c, u64 y, u64 x) const {
        return n * strides[0] + c * strides[1] + y * strides[2] + x * strides[3];
    }

    template <typename T> INLINE T get(u64 n, u64 c, u64 y, u64 x) const {
        return elements.get<T>(place(n, c, y, x));
    }

    template <typename T> INLINE void set(u64 n, u64 c, u64 y, u64 x, T value) const {
        elements.set(place(n, c, y, x), value);
    }
};

// The element of `out` that this thread writes. A spare thread gets a sample past the last one.
struct Position {
    u64 n, c, y, x;

    INLINE Position(const Images& out) {
        u64 row = thread_index() / out.width();
        u64 image = row / out.height();
        n = image / out.channels();
        c = image - n * out.channels();
        y = row - image * out.height();
        x = thread_index() - row * out.width();
    }
};

// ---- Random numbers. kernel/distribution.rs and cpu/random.rs have the same formulas.

constexpr u64 F64_DIGITS = 53;

// One output of SplitMix64.
INLINE u64 random_bits(u64 state, u64 position) {
    u64 bits = state + (position + 1) * SPLITMIX_STEP;
    bits = (bits ^ bits >> 30) * SPLITMIX_FIRST_FACTOR;
    bits = (bits ^ bits >> 27) * SPLITMIX_SECOND_FACTOR;
    return bits ^ bits >> 31;
}

// A number in [0, 1) from the leading `digits` bits.
INLINE double fraction(u64 bits, u64 digits) {
    u64 leading = bits >> (64 - digits);
    return (double)(leading << (F64_DIGITS - digits)) * 0x1p-53;
}

// Whether a draw succeeds, which it does with this chance.
INLINE bool succeeds(u64 bits, double chance) { return fraction(bits, F64_DIGITS) < chance; }

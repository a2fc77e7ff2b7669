// Bundles, which are the few elements of an innermost loop that one thread handles together. It
// finds their place once, and moves them 16 bytes at a time where it can. bundles.rs cuts them.

#include "common.cuh"

// The items of a whole bundle, for a kernel that computes in T.
template <typename T> constexpr int BUNDLE = BUNDLE_BYTES / sizeof(T);

// Only the kernels that compute in f32 make wide accesses.
template <typename T> constexpr bool IS_F32 = IS_REAL<T> && sizeof(T) == sizeof(f32);

// A value for each item of a bundle.
template <typename T> struct Items {
    T values[BUNDLE<T>];

    INLINE T& operator[](int item) { return values[item]; }
    INLINE T operator[](int item) const { return values[item]; }

    template <typename Make> static INLINE Items of(Make make) {
        Items items;
        #pragma unroll
        for (int item = 0; item < BUNDLE<T>; item++) items[item] = make(item);
        return items;
    }

    static INLINE Items all(T value) {
        return of([=](int) { return value; });
    }
};

// Where a bundle lies in one tensor.
struct Span {
    u64 first;
    u64 stride;
    int count;
    bool is_wide;

    INLINE u64 place(int item) const { return first + item * stride; }

    // Calls `visit` with the number of each item that exists.
    template <typename T, typename Visit> INLINE void each(Visit visit) const {
        #pragma unroll
        for (int item = 0; item < BUNDLE<T>; item++) {
            if (item < count) visit(item);
        }
    }
};

// ---- Wide accesses, which move words. Half floats are taken apart in registers.

constexpr int WIDE_WORDS = WIDE_BYTES / sizeof(u32);
typedef Wide<u32, WIDE_WORDS> Words;

template <typename Stored> INLINE void load_wide(const Stored* from, Items<f32>& items) {
    constexpr int PER_WORD = sizeof(u32) / sizeof(Stored);
    #pragma unroll
    for (int access = 0; access < BUNDLE<f32> / (PER_WORD * WIDE_WORDS); access++) {
        Words words = ((const Words*)__builtin_assume_aligned(from, WIDE_BYTES))[access];
        #pragma unroll
        for (int at = 0; at < WIDE_WORDS; at++) {
            u32 word = words.items[at];
            int item = (access * WIDE_WORDS + at) * PER_WORD;
            if constexpr (PER_WORD == 1) {
                items[item] = __uint_as_float(word);
            } else {
                items[item] = decode<f32>(Stored{(u16)word});
                items[item + 1] = decode<f32>(Stored{(u16)(word >> 16)});
            }
        }
    }
}

template <typename Stored> INLINE void store_wide(Stored* to, const Items<f32>& items) {
    constexpr int PER_WORD = sizeof(u32) / sizeof(Stored);
    #pragma unroll
    for (int access = 0; access < BUNDLE<f32> / (PER_WORD * WIDE_WORDS); access++) {
        Words words;
        #pragma unroll
        for (int at = 0; at < WIDE_WORDS; at++) {
            int item = (access * WIDE_WORDS + at) * PER_WORD;
            if constexpr (PER_WORD == 1) {
                words.items[at] = __float_as_uint(items[item]);
            } else {
                Stored low, high;
                encode(items[item], low);
                encode(items[item + 1], high);
                words.items[at] = low.bits | (u32)high.bits << 16;
            }
        }
        ((Words*)__builtin_assume_aligned(to, WIDE_BYTES))[access] = words;
    }
}

// Calls `use` with a pointer to the first item of a wide span, which has one of these types.
template <typename Use> INLINE void at_wide(const Elements& tensor, Span span, Use use) {
    if (tensor.dtype == DType::F32) {
        use((float*)tensor.data + span.first);
    } else if (tensor.dtype == DType::F16) {
        use((Half*)tensor.data + span.first);
    } else {
        use((BrainFloat*)tensor.data + span.first);
    }
}

// ---- Loads and stores of any span. The items that it lacks have no meaning.

template <typename T> INLINE Items<T> load(const Elements& tensor, Span span) {
    if (span.stride == 0) return Items<T>::all(tensor.get<T>(span.first));

    Items<T> items = Items<T>::all(0);
    if constexpr (IS_F32<T>) {
        if (span.is_wide) {
            at_wide(tensor, span, [&](auto* from) { load_wide(from, items); });
            return items;
        }
    }
    tensor.typed([&](auto* stored) {
        // The last item stands in for any that are missing, so no load waits for a branch.
        auto* at = stored + span.first;
        #pragma unroll
        for (int item = 0; item < BUNDLE<T>; item++) {
            items[item] = decode<T>(*at);
            if (item + 1 < span.count) at += span.stride;
        }
    });
    return items;
}

template <typename T> INLINE Items<T> load(const Operand& operand, Span span) {
    if (!operand.is_tensor()) return Items<T>::all(operand.number<T>());
    return load<T>(operand.elements, span);
}

template <typename T> INLINE void store(const Elements& tensor, Span span, const Items<T>& items) {
    if constexpr (IS_F32<T>) {
        if (span.is_wide) {
            at_wide(tensor, span, [&](auto* to) { store_wide(to, items); });
            return;
        }
    }
    tensor.typed([&](auto* stored) {
        span.each<T>([&](int item) { encode(items[item], stored[span.place(item)]); });
    });
}

// Where a bundle lies in each of N tensors.
template <int N> struct Bundle {
    Span spans[N];

    INLINE Span operator[](int tensor) const { return spans[tensor]; }

    // Adds up the values of the items that exist. A tree rounds less than a chain, and waits less.
    template <typename T, int FIRST = 0, int COUNT = BUNDLE<T>>
    INLINE T sum(const Items<T>& items) const {
        if constexpr (COUNT == 1) {
            return FIRST < spans[0].count ? items[FIRST] : 0;
        } else {
            return sum<T, FIRST, COUNT / 2>(items) + sum<T, FIRST + COUNT / 2, COUNT / 2>(items);
        }
    }
};

template <int N> struct Bundles {
    FIELDS_OF(Bundles)

    // The bundle with this index, in loops that start at these places.
    INLINE Bundle<N> locate(u64 index, const u64 (&starts)[N]) const {
        u64 line = lines.count > 1 ? index / per_line : 0;
        u64 turn = index - line * per_line;
        u64 places[N];
        lines.locate(line, places);

        bool is_long = turn < long_per_line;
        Bundle<N> bundle;
        #pragma unroll
        for (int tensor = 0; tensor < N; tensor++) {
            bundle.spans[tensor] = {
                starts[tensor] + places[tensor] + turn * bundle_strides[tensor],
                item_strides[tensor],
                (int)(is_long ? long_items : short_items),
                is_long && wide[tensor],
            };
        }
        return bundle;
    }

    INLINE Bundle<N> locate(u64 index) const {
        const u64 starts[N] = {};
        return locate(index, starts);
    }
};

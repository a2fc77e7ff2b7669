// Sums and extremes of rows. A long row is cut into gridDim.y parts, whose results a second launch
// combines, so the answer does not depend on the order in which blocks run.

#include "common.cuh"

struct ReduceArguments { FIELDS_OF(ReduceArguments) };

// The index of a sum, and of the extreme of no elements.
constexpr i64 NO_INDEX = -1;

// The result for some elements.
template <typename T> struct Partial {
    T value;
    i64 index;
};

template <typename T> INLINE Partial<T> merge(Reduction reduction, Partial<T> a, Partial<T> b) {
    switch (reduction) {
        case Reduction::Sum:
        case Reduction::Mean: return {a.value + b.value, NO_INDEX};
        case Reduction::Max:
        case Reduction::Min: break;
    }
    if (a.index == NO_INDEX) return b;
    if (b.index == NO_INDEX) return a;
    if (beats(reduction, a.value, b.value)) return a;
    if (beats(reduction, b.value, a.value)) return b;
    // Of equal extremes, the first counts.
    return a.index < b.index ? a : b;
}

// Reduces this thread's elements of the row that starts at this place.
template <typename T> INLINE Partial<T> reduce_share(const ReduceArguments& args, u64 row_start) {
    const Teams& teams = args.teams;
    u64 start = blockIdx.y * teams.width + teams.member();
    u64 step = gridDim.y * teams.width;

    Partial<T> partial = {0, NO_INDEX};
    for (u64 first = start; first < args.within_row.count; first += ITEMS * step) {
        u64 places[1][ITEMS];
        int count = args.within_row.locate_all(first, step, places);
        #pragma unroll
        for (int item = 0; item < ITEMS; item++) places[0][item] += row_start;

        T values[ITEMS];
        args.input.get_all(places[0], values);
        #pragma unroll
        for (int item = 0; item < ITEMS; item++) {
            if (item >= count) break;
            i64 index = first + item * step;
            if (args.input_indices) index = args.input_indices[places[0][item]];
            partial = merge<T>(args.reduction, partial, {values[item], index});
        }
    }
    return partial;
}

template <typename T> INLINE void reduce(const ReduceArguments& args) {
    const Teams& teams = args.teams;
    bool has_row = teams.row() < args.rows.count;
    Partial<T> partial = {0, NO_INDEX};
    if (has_row) {
        u64 starts[1];
        args.rows.locate(teams.row(), starts);
        partial = reduce_share<T>(args, starts[0]);
    }

    Reduction reduction = args.reduction;
    auto merge_two = [=](Partial<T> a, Partial<T> b) { return merge(reduction, a, b); };
    partial = teams.combine(partial, merge_two);

    if (has_row && teams.member() == 0) {
        u64 place = teams.row() * gridDim.y + blockIdx.y;
        args.out.set(place, args.divisor == 1 ? partial.value : partial.value / (T)args.divisor);
        if (args.indices) args.indices[place] = partial.index;
    }
}

// Sums and extremes of rows. A long row is cut into gridDim.y parts, whose results a second launch
// combines, so the answer does not depend on the order in which blocks run.

#include "rows.cuh"

struct ReduceArguments { FIELDS_OF(ReduceArguments) };

// The tensors of its loops. The second is in no memory: its places are the indices within a row.
enum { INPUT, INDEX, TENSORS };

// The index of the extreme of no elements.
constexpr i64 NO_INDEX = -1;

// The largest or the smallest of some elements.
template <typename T> struct Extreme {
    T value;
    i64 index;
};

template <typename T> INLINE Extreme<T> merge(Reduction reduction, Extreme<T> a, Extreme<T> b) {
    if (a.index == NO_INDEX) return b;
    if (b.index == NO_INDEX) return a;
    if (beats(reduction, a.value, b.value)) return a;
    if (beats(reduction, b.value, a.value)) return b;
    // Of equal extremes, the first counts.
    return a.index < b.index ? a : b;
}

template <typename T>
INLINE void sum_row(const ReduceArguments& args, const Share<TENSORS>& share) {
    T total = 0;
    share.each_bundle([&](const Bundle<TENSORS>& bundle) {
        total += bundle.sum(load<T>(args.input, bundle[INPUT]));
    });

    total = args.teams.sum(total);
    if (!share.leads()) return;
    args.out.set(share.result_place(), args.divisor == 1 ? total : total / (T)args.divisor);
}

template <typename T>
INLINE void search_row(const ReduceArguments& args, const Share<TENSORS>& share) {
    Reduction reduction = args.reduction;
    Extreme<T> best = {0, NO_INDEX};
    share.each_bundle([&](const Bundle<TENSORS>& bundle) {
        Span span = bundle[INPUT];
        Items<T> values = load<T>(args.input, span);
        span.each<T>([&](int item) {
            i64 index = bundle[INDEX].place(item);
            if (args.input_indices) index = args.input_indices[span.place(item)];
            best = merge<T>(reduction, best, {values[item], index});
        });
    });

    auto merge_two = [=](Extreme<T> a, Extreme<T> b) { return merge(reduction, a, b); };
    best = args.teams.combine(best, merge_two);
    if (!share.leads()) return;
    args.out.set(share.result_place(), best.value);
    if (args.indices) args.indices[share.result_place()] = best.index;
}

template <typename T> INLINE void reduce(const ReduceArguments& args) {
    Share<TENSORS> share(args.teams, args.rows, args.within_row);
    switch (args.reduction) {
        case Reduction::Sum:
        case Reduction::Mean: sum_row<T>(args, share); break;
        case Reduction::Max:
        case Reduction::Min: search_row<T>(args, share); break;
    }
}

// The sums and the element-wise steps of normalisations. kernel/normalization.rs has the formulas.

#include "rows.cuh"

struct NormalizeArguments { FIELDS_OF(NormalizeArguments) };

// The tensors of its loops.
enum { X, MEAN, SCALE, WEIGHT, OTHER, OFFSET, SLOPE, OUT };

// The operands at one bundle. Each is loaded only by the formulas that have it.
template <typename T> struct Terms {
    const NormalizeArguments& args;
    const Bundle<NORM_TENSORS>& bundle;

    INLINE Items<T> get(int position) const {
        return load<T>(args.operands[position], bundle[position]);
    }

    INLINE Items<T> normalized(const Items<T>& scale) const {
        Items<T> x = get(X);
        Items<T> mean = get(MEAN);
        return Items<T>::of([&](int item) { return (x[item] - mean[item]) * scale[item]; });
    }

    // The value of an element-wise formula.
    INLINE Items<T> element() const {
        Items<T> other = get(OTHER);
        Items<T> scale = get(SCALE);
        Items<T> n = normalized(scale);
        Items<T> weight = get(WEIGHT);
        if (args.formula == Formula::Affine) {
            return Items<T>::of([&](int item) { return n[item] * weight[item] + other[item]; });
        }

        Items<T> offset = get(OFFSET);
        Items<T> centered =
            Items<T>::of([&](int item) { return other[item] * weight[item] - offset[item]; });
        Items<T> slope = get(SLOPE);
        return Items<T>::of(
            [&](int item) { return scale[item] * (centered[item] - n[item] * slope[item]); });
    }

    // What a formula that is a sum adds up.
    INLINE Items<T> summand() const {
        Items<T> n = Items<T>::all(1);
        if (args.formula != Formula::Weighted) n = normalized(get(SCALE));
        if (args.formula == Formula::Squares) {
            return Items<T>::of([&](int item) { return n[item] * n[item]; });
        }

        Items<T> other = get(OTHER);
        Items<T> weight = get(WEIGHT);
        return Items<T>::of([&](int item) { return other[item] * weight[item] * n[item]; });
    }
};

template <typename T> INLINE void normalize(const NormalizeArguments& args) {
    if (thread_index() >= args.within_row.count) return;
    Bundle<NORM_TENSORS> bundle = args.within_row.locate(thread_index());
    store(args.out, bundle[OUT], Terms<T>{args, bundle}.element());
}

template <typename T> INLINE void normalize_sum(const NormalizeArguments& args) {
    Share<NORM_TENSORS> share(args.teams, args.rows, args.within_row);
    T total = 0;
    share.each_bundle([&](const Bundle<NORM_TENSORS>& bundle) {
        total += bundle.sum(Terms<T>{args, bundle}.summand());
    });

    total = args.teams.sum(total);
    if (share.leads()) args.out.set(share.result_place(), total / (T)args.divisor);
}

// The sums and the element-wise steps of normalisations. kernel/normalization.rs has the formulas.

#include "common.cuh"

struct NormalizeArguments { FIELDS_OF(NormalizeArguments) };

// The formula's value for the element at these places.
template <typename T>
INLINE T term(const NormalizeArguments& args, const u64 (&places)[NORM_TENSORS]) {
    T values[NORM_OPERANDS];
    #pragma unroll
    for (int position = 0; position < NORM_OPERANDS; position++) {
        const Operand& operand = args.operands[position];
        values[position] =
            operand.is_tensor() ? operand.elements.get<T>(places[position]) : operand.number<T>();
    }

    auto [x, mean, scale, weight, other, offset, slope] = values;
    T normalized = (x - mean) * scale;
    switch (args.formula) {
        case Formula::Affine: return normalized * weight + other;
        case Formula::InputGrad: return scale * (other * weight - offset - normalized * slope);
        case Formula::Squares: return normalized * normalized;
        case Formula::Weighted: return other * weight;
        case Formula::Projected: return other * weight * normalized;
    }
    return 0;
}

template <typename T> INLINE void normalize(const NormalizeArguments& args) {
    if (thread_index() >= args.rows.count) return;
    u64 places[NORM_TENSORS];
    args.rows.locate(thread_index(), places);
    args.out.set(places[NORM_TENSORS - 1], term<T>(args, places));
}

// A long row is cut into gridDim.y parts, as in reduce.cu.
template <typename T> INLINE void normalize_sum(const NormalizeArguments& args) {
    const Teams& teams = args.teams;
    bool has_row = teams.row() < args.rows.count;
    u64 starts[NORM_TENSORS];
    args.rows.locate(has_row ? teams.row() : 0, starts);

    T total = 0;
    u64 first = blockIdx.y * teams.width + teams.member();
    u64 step = gridDim.y * teams.width;
    for (u64 at = first; has_row && at < args.within_row.count; at += step) {
        u64 places[NORM_TENSORS];
        args.within_row.locate(at, places);
        #pragma unroll
        for (int position = 0; position < NORM_OPERANDS; position++) {
            places[position] += starts[position];
        }
        total += term<T>(args, places);
    }

    total = teams.sum(total);
    if (has_row && teams.member() == 0) {
        args.out.set(teams.row() * gridDim.y + blockIdx.y, total / (T)args.divisor);
    }
}

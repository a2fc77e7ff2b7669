// The sums and the element-wise steps of normalisations. kernel/normalization.rs has the formulas.

#include "common.cuh"

enum Formula : u64 { AFFINE, INPUT_GRAD, SQUARES, WEIGHTED, PROJECTED };

struct NormalizeArguments {
    Formula formula;
    u64 divisor;
    Operand operands[7];
    // For a sum it is contiguous, as [rows, parts].
    Elements out;
    Teams teams;
    // Over the operands and the result. An element-wise step has one element in each row.
    Loops<8> rows;
    Loops<8> within_row;
};

template <typename T> INLINE T term(const NormalizeArguments& of, const u64 (&places)[8]) {
    T values[7];
    #pragma unroll
    for (int position = 0; position < 7; position++) {
        const Operand& operand = of.operands[position];
        values[position] = operand.elements.data ? operand.elements.get<T>(places[position]) : (T)operand.real;
    }
    T scale = values[2], weight = values[3], other = values[4], n = (values[0] - values[1]) * scale;
    switch (of.formula) {
        case AFFINE: return n * weight + other;
        case INPUT_GRAD: return scale * (other * weight - values[5] - n * values[6]);
        case SQUARES: return n * n;
        case WEIGHTED: return other * weight;
        default: return other * weight * n;
    }
}

template <typename T> INLINE void each(const NormalizeArguments& of) {
    if (thread_index() >= of.rows.count) return;
    u64 places[8];
    of.rows.locate(thread_index(), places);
    of.out.set(places[7], term<T>(of, places));
}

// A long row is cut into gridDim.y parts, as in reduce.cu.
template <typename T> INLINE void sum(const NormalizeArguments& of) {
    const Teams& teams = of.teams;
    bool has_row = teams.row() < of.rows.count;
    u64 starts[8], places[8];
    of.rows.locate(has_row ? teams.row() : 0, starts);
    T total = 0;
    for (u64 at = blockIdx.y * teams.width + teams.member(); has_row && at < of.within_row.count; at += gridDim.y * teams.width) {
        of.within_row.locate(at, places);
        #pragma unroll
        for (int position = 0; position < 7; position++) places[position] += starts[position];
        total += term<T>(of, places);
    }
    total = teams.sum(total);
    if (has_row && teams.member() == 0) of.out.set(teams.row() * gridDim.y + blockIdx.y, total / (T)of.divisor);
}

KERNEL normalize_f32(NormalizeArguments arguments) { each<float>(arguments); }
KERNEL normalize_f64(NormalizeArguments arguments) { each<double>(arguments); }
KERNEL normalize_sum_f32(NormalizeArguments arguments) { sum<float>(arguments); }
KERNEL normalize_sum_f64(NormalizeArguments arguments) { sum<double>(arguments); }

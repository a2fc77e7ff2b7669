// What the kernels share in which a team of threads works through each row.

#define ROOMY_KERNELS
#include "bundles.cuh"

// One thread's share of the row of its team. A long row is cut into gridDim.y parts. A thread past
// the last row has no share, and still has to meet the others.
template <int N> struct Share {
    const Teams& teams;
    const Bundles<N>& within_row;
    bool has_row;
    u64 starts[N];

    INLINE Share(const Teams& teams, const Loops<N>& rows, const Bundles<N>& within_row)
        : teams(teams), within_row(within_row), has_row(teams.row() < rows.count) {
        rows.locate(has_row ? teams.row() : 0, starts);
    }

    template <typename Visit> INLINE void each_bundle(Visit visit) const {
        u64 count = has_row ? within_row.count : 0;
        u64 step = gridDim.y * teams.width;
        #pragma unroll 1
        for (u64 index = blockIdx.y * teams.width + teams.member(); index < count; index += step) {
            visit(within_row.locate(index, starts));
        }
    }

    // Whether this thread writes its team's result.
    INLINE bool leads() const { return has_row && teams.member() == 0; }

    // The place of that result among `[rows, parts]`.
    INLINE u64 result_place() const { return teams.row() * gridDim.y + blockIdx.y; }
};

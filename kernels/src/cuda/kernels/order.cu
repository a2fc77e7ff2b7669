// The kernels whose results follow an order within each row: running sums, and sorting.

#define ROOMY_KERNELS
#include "common.cuh"

// The sum of the values of the members before this one. Every thread of the block has to call this.
template <typename T> INLINE T sum_before(const Teams& teams, T value) {
    __shared__ T values[THREADS];
    u32 to_next_member = teams.adjacent ? 1 : teams.per_block();
    values[threadIdx.x] = value;
    __syncthreads();

    T sum = 0;
    for (u32 back = teams.member(); back > 0; back--) {
        sum += values[threadIdx.x - back * to_next_member];
    }
    __syncthreads();
    return sum;
}

struct RunningSumArguments { FIELDS_OF(RunningSumArguments) };

// Each member of a team sums a stretch of the row, and then goes through it again from the sum of
// the stretches before.
template <typename T> INLINE void running_sum(const RunningSumArguments& args) {
    enum { INPUT, OUT };
    const Teams& teams = args.teams;
    bool has_row = teams.row() < args.rows.count;
    u64 starts[2];
    args.rows.locate(has_row ? teams.row() : 0, starts);

    u64 stretch = has_row ? (args.length + teams.width - 1) / teams.width : 0;
    u64 first = teams.member() * stretch;
    u64 end = first + stretch < args.length ? first + stretch : args.length;
    auto place = [&](int tensor, u64 turn) {
        u64 at = args.reversed ? args.length - 1 - turn : turn;
        return starts[tensor] + at * args.steps[tensor];
    };

    T sum = 0;
    for (u64 turn = first; turn < end; turn++) sum += args.input.get<T>(place(INPUT, turn));
    sum = sum_before(teams, sum);
    for (u64 turn = first; turn < end; turn++) {
        sum += args.input.get<T>(place(INPUT, turn));
        args.out.set(place(OUT, turn), sum);
    }
}

struct SortArguments { FIELDS_OF(SortArguments) };

constexpr i64 NO_POSITION = -1;

// A position, with the random number by which it may become a pivot.
struct Lot {
    u64 bits;
    i64 position;
};

INLINE Lot lower_lot(Lot a, Lot b) {
    return b.position == NO_POSITION || (a.position != NO_POSITION && a.bits < b.bits) ? a : b;
}

template <typename T> struct Row {
    const SortArguments& args;
    // Where the row starts in the input and in the indices.
    u64 starts[2];

    INLINE Row(const SortArguments& args, u64 number) : args(args) {
        args.rows.locate(number, starts);
    }

    INLINE i64& index(u64 at) const { return args.indices[starts[1] + at * args.steps[1]]; }

    // Whether the element at position `a` comes before that at `b`.
    INLINE bool precedes(i64 a, i64 b) const {
        T of_a = args.input.template get<T>(starts[0] + a * args.steps[0]);
        T of_b = args.input.template get<T>(starts[0] + b * args.steps[0]);
        if (beats(Reduction::Max, of_a, of_b)) return args.descending;
        if (beats(Reduction::Max, of_b, of_a)) return !args.descending;
        return a < b;
    }

    // Visits this thread's share of the positions.
    template <typename Visit> INLINE void each(Visit visit) const {
        for (u64 at = threadIdx.x; at < args.length; at += THREADS) visit((i64)at);
    }

    // The position of the last element that is wanted. The block closes in on it from both sides,
    // with random pivots.
    INLINE i64 last_wanted() const {
        Teams block = Teams::whole_block();
        i64 too_early = NO_POSITION;
        i64 too_late = NO_POSITION;
        while (true) {
            Lot own = {0, NO_POSITION};
            each([&](i64 at) {
                if (too_early != NO_POSITION && !precedes(too_early, at)) return;
                if (too_late != NO_POSITION && !precedes(at, too_late)) return;
                own = lower_lot(own, {random_bits(0, at), at});
            });
            i64 pivot = block.combine(own, [](Lot a, Lot b) { return lower_lot(a, b); }).position;

            u64 up_to_pivot = 0;
            each([&](i64 at) { up_to_pivot += !precedes(pivot, at); });
            up_to_pivot = block.sum(up_to_pivot);
            if (up_to_pivot == args.count) return pivot;
            if (up_to_pivot < args.count) too_early = pivot;
            else too_late = pivot;
        }
    }
};

// A block writes the positions of the wanted elements of one row, in any order.
template <typename T> INLINE void sort_choose(const SortArguments& args) {
    Row<T> row(args, blockIdx.x);
    if (args.count == args.length) {
        row.each([&](i64 at) { row.index(at) = at; });
        return;
    }

    i64 last = row.last_wanted();
    u64 own = 0;
    row.each([&](i64 at) { own += !row.precedes(last, at); });
    u64 next = sum_before(Teams::whole_block(), own);
    row.each([&](i64 at) {
        if (!row.precedes(last, at)) row.index(next++) = at;
    });
}

// One step of a bitonic sort, with a thread for each pair. Every exchange puts the earlier element
// first, so the positions that a row lacks to a power of two never take part.
template <typename T> INLINE void sort_step(const SortArguments& args) {
    u64 number = thread_index() / args.pairs;
    if (number >= args.rows.count) return;

    u64 pair = thread_index() - number * args.pairs;
    u64 within_half = pair % args.half;
    u64 group = 2 * (pair - within_half);
    u64 low = group + within_half;
    u64 high = args.mirrored ? group + 2 * args.half - 1 - within_half : low + args.half;
    if (high >= args.count) return;

    Row<T> row(args, number);
    i64 at_low = row.index(low);
    i64 at_high = row.index(high);
    if (row.precedes(at_high, at_low)) {
        row.index(low) = at_high;
        row.index(high) = at_low;
    }
}

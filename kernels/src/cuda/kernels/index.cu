// Kernels that follow a tensor of indices.

#include "common.cuh"

struct Fault { FIELDS_OF(Fault) };

struct Bounds {
    FIELDS_OF(Bounds)

    // Whether an index is in range. The first one that is not becomes the fault.
    INLINE bool admit(i64 index) const {
        if ((u64)index < size) return true;
        bool is_first = atomicCAS(&fault->tag, 0ull, tag + 1) == 0;
        if (is_first) {
            fault->index = index;
            fault->size = size;
        }
        return false;
    }
};

struct IndexArguments { FIELDS_OF(IndexArguments) };

// The tensors of its loops.
enum { TABLE, INDICES, VALUES, TENSORS };

enum class Direction { FromTable, IntoTable, OverTable };

// Follows the indices of this thread's elements into the table, and moves the values. The thread
// moves none if one of its indices is out of range.
template <typename T, Direction DIRECTION> INLINE void follow(const IndexArguments& args) {
    if (first_item() >= args.loops.count) return;
    u64 places[TENSORS][ITEMS];
    int count = args.loops.locate_all(first_item(), THREADS, places);

    i64 indices[ITEMS];
    #pragma unroll
    for (int item = 0; item < ITEMS; item++) indices[item] = args.index[places[INDICES][item]];

    #pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        i64 wrapped = indices[item] + (i64)args.bounds.size * (indices[item] < 0);
        if (args.from_end && wrapped >= 0) indices[item] = wrapped;
        if (!args.bounds.admit(indices[item])) return;
        places[TABLE][item] += indices[item] * args.bounds.stride;
    }

    T values[ITEMS] = {};
    if constexpr (DIRECTION == Direction::IntoTable) {
        args.values.get_all(places[VALUES], values);
        #pragma unroll
        for (int item = 0; item < ITEMS; item++) {
            if (item < count) args.table.add(places[TABLE][item], values[item]);
        }
    } else if constexpr (DIRECTION == Direction::OverTable) {
        args.values.get_all(places[VALUES], values);
        args.table.set_all(places[TABLE], values, count);
    } else {
        args.table.get_all(places[TABLE], values);
        args.values.set_all(places[VALUES], values, count);
    }
}

template <typename T> INLINE void gather(const IndexArguments& args) {
    follow<T, Direction::FromTable>(args);
}

template <typename T> INLINE void scatter_add(const IndexArguments& args) {
    follow<T, Direction::IntoTable>(args);
}

template <typename T> INLINE void scatter(const IndexArguments& args) {
    follow<T, Direction::OverTable>(args);
}

struct LossArguments {
    FIELDS_OF(LossArguments)

    // Calls `use` with the place of the score that a row's label names, if the row counts.
    template <typename Use> INLINE void with_labelled(u64 row, Use use) const {
        enum { SCORES, LABELS };
        u64 places[2];
        rows.locate(row, places);
        i64 label = labels[places[LABELS]];
        if (label != ignored && classes.admit(label)) use(places[SCORES] + label * classes.stride);
    }
};

// One block does all rows, as it reads only one score of each.
template <typename T> INLINE void nll_loss(const LossArguments& args) {
    T sum = 0;
    T counted = 0;
    for (u64 row = threadIdx.x; row < args.rows.count; row += THREADS) {
        args.with_labelled(row, [&](u64 place) {
            sum -= args.scores.get<T>(place);
            counted += 1;
        });
    }

    Teams block = Teams::whole_block();
    sum = block.sum(sum);
    counted = block.sum(counted);
    if (threadIdx.x == 0) {
        args.loss.set(0, sum / counted);
        args.counted.set(0, counted);
    }
}

template <typename T> INLINE void nll_loss_grad(const LossArguments& args) {
    if (thread_index() >= args.rows.count) return;
    args.with_labelled(thread_index(), [&](u64 place) {
        args.scores.set(place, -args.loss.get<T>(0) / args.counted.get<T>(0));
    });
}

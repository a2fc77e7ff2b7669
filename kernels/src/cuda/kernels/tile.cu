// Moves a tile of a convolution's matrix between its tensor and the scratch space, where cuBLAS
// multiplies it. unfold.rs describes these matrices.

#include "common.cuh"

struct Step {
    FIELDS_OF(Step)

    // Moves on by `other`, so many times.
    INLINE Step plus(u64 times, Step other) const {
        return {place + times * other.place, y + times * other.y, x + times * other.x};
    }
};

struct Stretch {
    FIELDS_OF(Stretch)

    // Moves from `origin` to the stretch's entry number `at`.
    INLINE Step from(Step origin, u64 at) const {
        u64 index = first + at;
        u64 line = index / sizes[2];
        u64 outer = line / sizes[1];
        u64 middle = line - outer * sizes[1];
        u64 inner = index - line * sizes[2];
        return origin.plus(outer, steps[0]).plus(middle, steps[1]).plus(inner, steps[2]);
    }
};

struct TileArguments { FIELDS_OF(TileArguments) };

// Calls `visit` for each of this thread's entries, with its place in the tile, its place in the
// tensor, and whether it lies inside the image. A thread takes one position on the fast axis, and
// a band of ITEMS neighbouring ones on the slow axis.
template <typename Visit> INLINE void each_entry(const TileArguments& args, Visit visit) {
    u64 group = blockIdx.y;
    u64 band = thread_index() / args.fast.count;
    u64 fast = thread_index() - band * args.fast.count;
    Step start = args.fast.from(args.origin, fast);
    start.place += group * args.group_stride;

    #pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        u64 slow = band * ITEMS + item;
        if (slow >= args.slow.count) return;
        Step at = args.slow.from(start, slow);
        u64 in_tile = (group * args.slow.count + slow) * args.fast.count + fast;
        bool is_inside = at.y < args.image[0] && at.x < args.image[1];
        visit(in_tile, at.place, is_inside);
    }
}

template <typename T> INLINE void pack(const TileArguments& args) {
    each_entry(args, [&](u64 in_tile, u64 in_tensor, bool is_inside) {
        args.tile.set(in_tile, is_inside ? args.tensor.get<T>(in_tensor) : 0);
    });
}

template <typename T> INLINE void unpack(const TileArguments& args) {
    each_entry(args, [&](u64 in_tile, u64 in_tensor, bool is_inside) {
        T value = args.tile.get<T>(in_tile);
        if (!is_inside) return;
        if (args.adds) {
            args.tensor.add(in_tensor, value);
        } else {
            args.tensor.set(in_tensor, value);
        }
    });
}

// Maxima and means over sliding windows, with a thread for each element that is written.

#include "common.cuh"

struct PoolArguments {
    u64 size[2], stride[2], padding[2], dilation[2];
    Images input;
    Images out;
    // Laid out like `out`.
    i64* indices;
};

// Visits each value in a result's window with its index. Padding wraps around to a huge coordinate.
template <typename T, typename Visit> INLINE void each_tap(const PoolArguments& pool, Position at, Visit visit) {
    for (u64 down = 0; down < pool.size[0]; down++) {
        u64 y = at.y * pool.stride[0] + down * pool.dilation[0] - pool.padding[0];
        for (u64 across = 0; across < pool.size[1] && y < pool.input.sizes[2]; across++) {
            u64 x = at.x * pool.stride[1] + across * pool.dilation[1] - pool.padding[1];
            if (x >= pool.input.sizes[3]) continue;
            visit(pool.input.elements.get<T>(pool.input.place(at.n, at.c, y, x)), y * pool.input.sizes[3] + x);
        }
    }
}

template <typename T> INLINE void max_pool(const PoolArguments& pool) {
    Position at(pool.out);
    if (at.n >= pool.out.sizes[0]) return;
    T largest = -__uint_as_float(0x7f800000);
    i64 found = -1;
    each_tap<T>(pool, at, [&](T value, u64 index) {
        if (found < 0 || beats(true, value, largest)) {
            largest = value;
            found = index;
        }
    });
    u64 place = pool.out.place(at.n, at.c, at.y, at.x);
    pool.out.elements.set(place, largest);
    pool.indices[place] = found < 0 ? 0 : found;
}

template <typename T> INLINE void write_mean(const PoolArguments& pool, Position at, T sum) {
    pool.out.elements.set(pool.out.place(at.n, at.c, at.y, at.x), sum / (T)(pool.size[0] * pool.size[1]));
}

template <typename T> INLINE void avg_pool(const PoolArguments& pool) {
    Position at(pool.out);
    if (at.n >= pool.out.sizes[0]) return;
    T sum = 0;
    each_tap<T>(pool, at, [&](T value, u64) { sum += value; });
    write_mean(pool, at, sum);
}

// The input is the gradient of the means, and each thread sums the windows that cover its element.
template <typename T> INLINE void avg_pool_grad(const PoolArguments& pool) {
    Position at(pool.out);
    if (at.n >= pool.out.sizes[0]) return;
    u64 y = at.y + pool.padding[0], x = at.x + pool.padding[1];
    u64 top = y < pool.size[0] ? 0 : (y - pool.size[0]) / pool.stride[0] + 1;
    u64 left = x < pool.size[1] ? 0 : (x - pool.size[1]) / pool.stride[1] + 1;
    T sum = 0;
    for (u64 down = top; down < pool.input.sizes[2] && down * pool.stride[0] <= y; down++) {
        for (u64 across = left; across < pool.input.sizes[3] && across * pool.stride[1] <= x; across++) {
            sum += pool.input.elements.get<T>(pool.input.place(at.n, at.c, down, across));
        }
    }
    write_mean(pool, at, sum);
}

KERNEL max_pool_f32(PoolArguments arguments) { max_pool<float>(arguments); }
KERNEL max_pool_f64(PoolArguments arguments) { max_pool<double>(arguments); }
KERNEL avg_pool_f32(PoolArguments arguments) { avg_pool<float>(arguments); }
KERNEL avg_pool_f64(PoolArguments arguments) { avg_pool<double>(arguments); }
KERNEL avg_pool_grad_f32(PoolArguments arguments) { avg_pool_grad<float>(arguments); }
KERNEL avg_pool_grad_f64(PoolArguments arguments) { avg_pool_grad<double>(arguments); }

// Maxima and means over sliding windows, with a thread for each element that is written.

#define ROOMY_KERNELS
#include "common.cuh"

struct PoolArguments { FIELDS_OF(PoolArguments) };

// The axes of the window's pairs.
enum { DOWN, ACROSS };

// The coordinate that a tap of a window reads. In the padding it wraps around to a huge one.
INLINE u64 coordinate(const PoolArguments& args, int axis, u64 window, u64 tap) {
    return window * args.stride[axis] + tap * args.dilation[axis] - args.padding[axis];
}

// Calls `visit` with each value in a result's window, and with its index in the image.
template <typename T, typename Visit>
INLINE void each_tap(const PoolArguments& args, Position at, Visit visit) {
    const Images& input = args.input;
    for (u64 down = 0; down < args.size[DOWN]; down++) {
        u64 y = coordinate(args, DOWN, at.y, down);
        bool is_row_inside = y < input.height();
        for (u64 across = 0; across < args.size[ACROSS] && is_row_inside; across++) {
            u64 x = coordinate(args, ACROSS, at.x, across);
            if (x >= input.width()) continue;
            visit(input.get<T>(at.n, at.c, y, x), y * input.width() + x);
        }
    }
}

template <typename T> INLINE void max_pool(const PoolArguments& args) {
    Position at(args.out);
    if (at.n >= args.out.samples()) return;

    T largest = minus_infinity();
    // Negative until the window has met an element.
    i64 found = -1;
    each_tap<T>(args, at, [&](T value, u64 index) {
        if (found < 0 || beats(Reduction::Max, value, largest)) {
            largest = value;
            found = index;
        }
    });

    u64 place = args.out.place(at.n, at.c, at.y, at.x);
    args.out.elements.set(place, largest);
    args.indices[place] = found < 0 ? 0 : found;
}

// How many elements a window counts along an axis of this length. Those past the padding do not.
INLINE u64 counted(const PoolArguments& args, int axis, u64 length, u64 window) {
    u64 to_the_end = length + 2 * args.padding[axis] - window * args.stride[axis];
    return to_the_end < args.size[axis] ? to_the_end : args.size[axis];
}

template <typename T> INLINE void avg_pool(const PoolArguments& args) {
    Position at(args.out);
    if (at.n >= args.out.samples()) return;

    T sum = 0;
    each_tap<T>(args, at, [&](T value, u64) { sum += value; });
    u64 rows = counted(args, DOWN, args.input.height(), at.y);
    u64 columns = counted(args, ACROSS, args.input.width(), at.x);
    args.out.set(at.n, at.c, at.y, at.x, sum / (T)(rows * columns));
}

// The first window that covers a coordinate of the padded image.
INLINE u64 first_covering(const PoolArguments& args, int axis, u64 padded) {
    return padded < args.size[axis] ? 0 : (padded - args.size[axis]) / args.stride[axis] + 1;
}

// The input is the gradient of the means, and each thread sums the windows that cover its element.
template <typename T> INLINE void avg_pool_grad(const PoolArguments& args) {
    Position at(args.out);
    if (at.n >= args.out.samples()) return;

    const Images& grad = args.input;
    u64 y = at.y + args.padding[DOWN];
    u64 x = at.x + args.padding[ACROSS];
    u64 top = first_covering(args, DOWN, y);
    u64 left = first_covering(args, ACROSS, x);
    // Only the last window of an axis can hang over the padding, and so weigh its elements more.
    // Dividing within the loops would spill registers.
    T last_row = (T)args.size[DOWN] / counted(args, DOWN, args.out.height(), grad.height() - 1);
    T last_column = (T)args.size[ACROSS] / counted(args, ACROSS, args.out.width(), grad.width() - 1);

    T sum = 0;
    for (u64 row = top; row < grad.height() && row * args.stride[DOWN] <= y; row++) {
        for (u64 column = left; column < grad.width() && column * args.stride[ACROSS] <= x; column++) {
            T share = grad.get<T>(at.n, at.c, row, column);
            if (row + 1 == grad.height()) share *= last_row;
            if (column + 1 == grad.width()) share *= last_column;
            sum += share;
        }
    }
    args.out.set(at.n, at.c, at.y, at.x, sum / (T)(args.size[DOWN] * args.size[ACROSS]));
}

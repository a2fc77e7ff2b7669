// Images at another size, with a thread for each element that is written. The gradient gathers too,
// so it needs no atomics. cpu/resampling.rs has the same formulas.

#include "common.cuh"

enum Sampling : u64 { NEAREST, LINEAR, LINEAR_FROM_CORNERS, AREA };

struct ResampleArguments {
    Sampling sampling;
    u64 transposed;
    double scale[2];
    Images input;
    Images out;
};

// Pixels from `first` to `last`. For a linear pair, `share` is the weight of the second.
struct Taps {
    u64 first, last;
    double share;
};

struct Axis {
    Sampling sampling;
    bool transposed;
    double scale;
    u64 original, resized;

    // The original pixels that a resized one is made of.
    INLINE Taps taps(u64 at) const {
        if (sampling == AREA) return {at * original / resized, ((at + 1) * original - 1) / resized, 0};
        double position = sampling == NEAREST ? (float)at * (float)scale
            : sampling == LINEAR ? fmax((at + 0.5) * scale - 0.5, 0.0) : at * scale;
        u64 first = (u64)position < original ? (u64)position : original - 1;
        return {first, first + (sampling != NEAREST && first + 1 < original), position - first};
    }

    // Pixels of the input that include all which count for one that is written.
    INLINE Taps candidates(u64 written) const {
        if (!transposed) return taps(written);
        if (scale == 0) return {0, resized - 1, 0};
        double first = (written - 1.0) / scale - 1, last = (written + 2.0) / scale;
        return {(u64)fmax(first, 0.0), (u64)fmin(last, resized - 1.0), 0};
    }

    INLINE double weight(u64 written, u64 read) const {
        Taps of = taps(transposed ? read : written);
        u64 tap = transposed ? written : read;
        if (tap < of.first || tap > of.last) return 0;
        if (sampling == AREA || of.first == of.last) return 1.0 / (of.last - of.first + 1);
        return tap == of.first ? 1 - of.share : of.share;
    }
};

template <int AXIS> INLINE Axis axis_of(const ResampleArguments& of) {
    u64 read = of.input.sizes[2 + AXIS], written = of.out.sizes[2 + AXIS];
    bool transposed = of.transposed;
    return {of.sampling, transposed, of.scale[AXIS], transposed ? written : read, transposed ? read : written};
}

KERNEL resample(ResampleArguments of) {
    Position at(of.out);
    if (at.n >= of.out.sizes[0]) return;
    Axis down = axis_of<0>(of), across = axis_of<1>(of);
    Taps rows = down.candidates(at.y), columns = across.candidates(at.x);
    double sum = 0;
    for (u64 y = rows.first; y <= rows.last; y++) {
        double of_row = down.weight(at.y, y);
        for (u64 x = columns.first; of_row != 0 && x <= columns.last; x++) {
            double weight = of_row * across.weight(at.x, x);
            if (weight != 0) sum += weight * of.input.elements.get<double>(of.input.place(at.n, at.c, y, x));
        }
    }
    of.out.elements.set(of.out.place(at.n, at.c, at.y, at.x), sum);
}

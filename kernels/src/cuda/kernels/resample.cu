// Images at another size, with a thread for each element that is written. The gradient gathers too,
// so it needs no atomics. cpu/resampling.rs has the same formulas.

#define ROOMY_KERNELS
#include "common.cuh"

struct ResampleArguments { FIELDS_OF(ResampleArguments) };

// Pixels from `first` to `last`. For a linear pair, `share` is the weight of the second.
struct Taps {
    u64 first;
    u64 last;
    double share;
};

// The resampling along the height or along the width.
struct Axis {
    Sampling sampling;
    bool transposed;
    double scale;
    u64 original_size;
    u64 resized_size;

    INLINE Axis(const ResampleArguments& args, double scale, u64 read_size, u64 written_size)
        : sampling(args.sampling),
          transposed(args.transposed),
          scale(scale),
          original_size(transposed ? written_size : read_size),
          resized_size(transposed ? read_size : written_size) {}

    // Where a resized pixel lies in the original.
    INLINE double position_of(u64 at) const {
        // PyTorch finds this one in single precision.
        if (sampling == Sampling::Nearest) return (float)at * (float)scale;
        if (sampling == Sampling::Linear) return fmax((at + 0.5) * scale - 0.5, 0.0);
        return at * scale;
    }

    // The original pixels that a resized one is made of.
    INLINE Taps taps(u64 at) const {
        if (sampling == Sampling::Area) {
            u64 first = at * original_size / resized_size;
            u64 last = ((at + 1) * original_size - 1) / resized_size;
            return {first, last, 0};
        }
        double position = position_of(at);
        u64 first = (u64)position < original_size ? (u64)position : original_size - 1;
        bool has_second = sampling != Sampling::Nearest && first + 1 < original_size;
        return {first, first + has_second, position - first};
    }

    // A range of the input's pixels that includes all which count for one that is written.
    INLINE Taps candidates(u64 written) const {
        if (!transposed) return taps(written);
        if (scale == 0) return {0, resized_size - 1, 0};
        // The margins allow for the second tap, and for the half pixel between centres and corners.
        double first = (written - 1.0) / scale - 1;
        double last = (written + 2.0) / scale;
        return {(u64)fmax(first, 0.0), (u64)fmin(last, resized_size - 1.0), 0};
    }

    // How much a pixel that is read counts for one that is written.
    INLINE double weight(u64 written, u64 read) const {
        Taps sources = taps(transposed ? read : written);
        u64 tap = transposed ? written : read;
        if (tap < sources.first || tap > sources.last) return 0;
        if (sampling == Sampling::Area || sources.first == sources.last) {
            return 1.0 / (sources.last - sources.first + 1);
        }
        return tap == sources.first ? 1 - sources.share : sources.share;
    }
};

template <typename T> INLINE void resample(const ResampleArguments& args) {
    Position at(args.out);
    if (at.n >= args.out.samples()) return;

    Axis down(args, args.scale[0], args.input.height(), args.out.height());
    Axis across(args, args.scale[1], args.input.width(), args.out.width());
    Taps rows = down.candidates(at.y);
    Taps columns = across.candidates(at.x);

    T sum = 0;
    for (u64 y = rows.first; y <= rows.last; y++) {
        T row_weight = down.weight(at.y, y);
        for (u64 x = columns.first; row_weight != 0 && x <= columns.last; x++) {
            T weight = row_weight * across.weight(at.x, x);
            if (weight != 0) sum += weight * args.input.get<T>(at.n, at.c, y, x);
        }
    }
    args.out.set(at.n, at.c, at.y, at.x, sum);
}

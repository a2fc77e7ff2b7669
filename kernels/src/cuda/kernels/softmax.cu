// Softmax and its gradient, with a team of threads for each row.

#include "common.cuh"

struct SoftmaxArguments { FIELDS_OF(SoftmaxArguments) };

// The positions in its arrays. The input holds the scores, or the gradient of the result.
enum { INPUT, RESULT, OUT, TENSORS };

// One thread's share of a row. A thread past the last row has none, and still meets the others.
template <typename T> struct Share {
    const SoftmaxArguments& args;
    u64 starts[TENSORS];
    u64 length;

    INLINE Share(const SoftmaxArguments& args) : args(args) {
        bool has_row = args.teams.row() < args.rows.count;
        args.rows.locate(has_row ? args.teams.row() : 0, starts);
        length = has_row ? args.length : 0;
    }

    template <typename Visit> INLINE void each(Visit visit) const {
        for (u64 at = args.teams.member(); at < length; at += args.teams.width) visit(at);
    }

    INLINE u64 place(int tensor, u64 at) const { return starts[tensor] + at * args.steps[tensor]; }

    INLINE T get(int tensor, u64 at) const {
        return args.tensors[tensor].template get<T>(place(tensor, at));
    }

    INLINE void set(u64 at, T value) const { args.tensors[OUT].set(place(OUT, at), value); }
};

template <typename T> INLINE void softmax(const SoftmaxArguments& args) {
    Share<T> row(args);

    T largest = minus_infinity();
    row.each([&](u64 at) { largest = fmax(largest, row.get(INPUT, at)); });
    largest = args.teams.largest(largest);

    T sum = 0;
    row.each([&](u64 at) { sum += exp(row.get(INPUT, at) - largest); });
    sum = args.teams.sum(sum);

    T log_sum = log(sum);
    row.each([&](u64 at) {
        T shifted = row.get(INPUT, at) - largest;
        row.set(at, args.is_log ? shifted - log_sum : exp(shifted) / sum);
    });
}

template <typename T> INLINE void softmax_grad(const SoftmaxArguments& args) {
    Share<T> row(args);

    T sum = 0;
    row.each([&](u64 at) {
        sum += args.is_log ? row.get(INPUT, at) : row.get(INPUT, at) * row.get(RESULT, at);
    });
    sum = args.teams.sum(sum);

    row.each([&](u64 at) {
        T grad = row.get(INPUT, at);
        T result = row.get(RESULT, at);
        row.set(at, args.is_log ? grad - exp(result) * sum : result * (grad - sum));
    });
}

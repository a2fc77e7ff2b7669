// Softmax and its gradient, with a team of threads for each row. Both read a row twice.

#include "rows.cuh"

struct SoftmaxArguments { FIELDS_OF(SoftmaxArguments) };

// The tensors of its loops. The input holds the scores, or the gradient of the result.
enum { INPUT, RESULT, OUT, TENSORS };

// What to subtract from scores so that none overflows. Masked ones alone would give a NaN.
template <typename T> INLINE T shift_for(T largest) {
    return largest == minus_infinity() ? 0 : largest;
}

template <typename T> INLINE void softmax(const SoftmaxArguments& args) {
    Share<TENSORS> share(args.teams, args.rows, args.within_row);

    // The sum is of exponentials relative to the largest score so far. It shrinks as that grows.
    T own_largest = minus_infinity();
    T own_sum = 0;
    share.each_bundle([&](const Bundle<TENSORS>& bundle) {
        Span span = bundle[INPUT];
        Items<T> scores = load<T>(args.tensors[INPUT], span);
        T earlier = own_largest;
        span.each<T>([&](int item) { own_largest = fmax(own_largest, scores[item]); });

        T shift = shift_for(own_largest);
        Items<T> weights = Items<T>::of([&](int item) { return exp(scores[item] - shift); });
        own_sum = own_sum * exp(earlier - shift) + bundle.sum(weights);
    });
    T largest = args.teams.largest(own_largest);
    T sum = args.teams.sum(own_sum * exp(own_largest - shift_for(largest)));

    T log_sum = log(sum);
    share.each_bundle([&](const Bundle<TENSORS>& bundle) {
        Items<T> scores = load<T>(args.tensors[INPUT], bundle[INPUT]);
        Items<T> results = Items<T>::of([&](int item) {
            T shifted = scores[item] - largest;
            return args.is_log ? shifted - log_sum : exp(shifted) / sum;
        });
        store(args.tensors[OUT], bundle[OUT], results);
    });
}

template <typename T> INLINE void softmax_grad(const SoftmaxArguments& args) {
    Share<TENSORS> share(args.teams, args.rows, args.within_row);

    T sum = 0;
    share.each_bundle([&](const Bundle<TENSORS>& bundle) {
        Items<T> grads = load<T>(args.tensors[INPUT], bundle[INPUT]);
        Items<T> weights = Items<T>::all(1);
        if (!args.is_log) weights = load<T>(args.tensors[RESULT], bundle[RESULT]);
        sum += bundle.sum(Items<T>::of([&](int item) { return grads[item] * weights[item]; }));
    });
    sum = args.teams.sum(sum);

    share.each_bundle([&](const Bundle<TENSORS>& bundle) {
        Items<T> grads = load<T>(args.tensors[INPUT], bundle[INPUT]);
        Items<T> results = load<T>(args.tensors[RESULT], bundle[RESULT]);
        Items<T> input_grads = Items<T>::of([&](int item) {
            T grad = grads[item];
            return args.is_log ? grad - exp(results[item]) * sum : results[item] * (grad - sum);
        });
        store(args.tensors[OUT], bundle[OUT], input_grads);
    });
}

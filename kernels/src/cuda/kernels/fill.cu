// Values that depend only on an element's position. cpu/random.rs has the same formulas.

#include "common.cuh"

struct RandomArguments { FIELDS_OF(RandomArguments) };
struct ArangeArguments { FIELDS_OF(ArangeArguments) };

// The Box-Muller transform, which takes one uniform number from each half of the bits.
template <typename T> INLINE T normal(u64 bits, T mean, T deviation) {
    T radius = sqrt(-2 * log(1 - fraction(bits, 32)));
    return mean + deviation * radius * cospi(2 * fraction(bits << 32, 32));
}

template <typename T> INLINE void draw(const RandomArguments& args) {
    u64 position = thread_index();
    if (position >= args.loops.count) return;
    u64 places[1];
    args.loops.locate(position, places);

    u64 bits = random_bits(args.state, position);
    const Operand& first = args.parameters[0];
    const Operand& second = args.parameters[1];
    switch (args.distribution) {
        case Distribution::Uniform: {
            T value = first.real + (second.real - first.real) * fraction(bits, args.digits);
            args.out.set(places[0], value);
            break;
        }
        case Distribution::Normal:
            args.out.set(places[0], normal<T>(bits, first.real, second.real));
            break;
        case Distribution::Bernoulli:
            args.out.set(places[0], (i64)succeeds(bits, first.real));
            break;
        case Distribution::Integer: {
            // Without a sign, the distance between any two bounds fits.
            u64 choices = (u64)second.whole - (u64)first.whole;
            args.out.set(places[0], (i64)(first.whole + bits % choices));
            break;
        }
    }
}

template <typename T> INLINE void arange(const ArangeArguments& args) {
    u64 position = thread_index();
    if (position < args.loops.count) {
        u64 places[1];
        args.loops.locate(position, places);
        T value = args.start.number<T>() + position * args.step.number<T>();
        args.out.set(places[0], value);
    }
}

// Element-wise functions of up to three operands. kernel/function.rs names and explains them.

#include "bundles.cuh"

struct MapArguments { FIELDS_OF(MapArguments) };

// ---- What the formulas are made of.

INLINE float power(float base, float exponent) {
    return exponent == 2 ? base * base : powf(base, exponent);
}

INLINE double power(double base, double exponent) { return pow(base, exponent); }

// Squares and multiplies without a sign, so that an overflow wraps.
INLINE i64 power(i64 base, i64 exponent) {
    u64 result = 1;
    u64 square = base;
    while (exponent > 0) {
        if (exponent % 2) result *= square;
        square *= square;
        exponent /= 2;
    }
    return result;
}

INLINE float magnitude(float value) { return fabs(value); }
INLINE double magnitude(double value) { return fabs(value); }
INLINE i64 magnitude(i64 value) { return value < 0 ? -value : value; }

template <typename T> INLINE T sign(T value) { return (value > 0) - (value < 0); }

template <typename T> INLINE T clamp(T value, T low, T high) {
    T raised = value < low ? low : value;
    return raised > high ? high : raised;
}

template <typename T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// The library's sine keeps a table in local memory for huge arguments. Half turns need none.
template <typename T> INLINE double half_turns(T radians) {
    const double ONE_OVER_PI = 0.3183098861837907;
    return radians * ONE_OVER_PI;
}

// ---- Activations and losses, with their slopes. cpu/curves.rs has the same formulas.

// The share of a normal distribution that lies below `x`.
template <typename T> INLINE T share_below(T x) {
    const T ONE_OVER_SQRT_2 = 0.7071067811865476;
    return (1 + erf(x * ONE_OVER_SQRT_2)) / 2;
}

template <typename T> INLINE T gelu_tanh(T x) {
    return tanh((T)GELU_SCALE * (x + (T)GELU_CUBIC * x * x * x));
}

template <typename T> INLINE T activate(const MapArguments& args, T x) {
    T parameter = args.parameters[0];
    switch (args.activation) {
        case Activation::LeakyRelu: return (x > 0 ? 1 : parameter) * x;
        case Activation::Hardtanh: return clamp<T>(x, args.parameters[0], args.parameters[1]);
        case Activation::Elu:
        case Activation::EluFromResult: return x > 0 ? x : parameter * expm1(x);
        case Activation::Gelu: return x * share_below(x);
        case Activation::GeluTanh: return x * (1 + gelu_tanh(x)) / 2;
        case Activation::Silu: return sigmoid(x) * x;
        case Activation::Softplus: return x > (T)SOFTPLUS_LIMIT ? x : log1p(exp(x));
        case Activation::Hardsigmoid: return clamp<T>(x + 3, 0, 6) / 6;
        case Activation::Hardswish: return x * clamp<T>(x + 3, 0, 6) / 6;
    }
    return 0;
}

template <typename T> INLINE T activation_slope(const MapArguments& args, T x) {
    const T SCALE = GELU_SCALE;
    const T CUBIC = GELU_CUBIC;
    T parameter = args.parameters[0];
    switch (args.activation) {
        case Activation::LeakyRelu: return x > 0 ? 1 : parameter;
        case Activation::Hardtanh: {
            T low = args.parameters[0];
            T high = args.parameters[1];
            return !(x <= low || x >= high);
        }
        case Activation::Elu: return x > 0 ? 1 : parameter * exp(x);
        case Activation::EluFromResult: return x > 0 ? 1 : x + parameter;
        case Activation::Gelu: return share_below(x) + x * SCALE / 2 * exp(-x * x / 2);
        case Activation::GeluTanh: {
            T bent = gelu_tanh(x);
            return (1 + bent + x * (1 - bent * bent) * SCALE * (1 + 3 * CUBIC * x * x)) / 2;
        }
        case Activation::Silu: {
            T gate = sigmoid(x);
            return gate * (1 + x * (1 - gate));
        }
        case Activation::Softplus: return x > (T)SOFTPLUS_LIMIT ? 1 : sigmoid(x);
        case Activation::Hardsigmoid: return (T)(fabs(x) < 3) / 6;
        case Activation::Hardswish: return fabs(x) < 3 ? x / 3 + (T)0.5 : x > 0;
    }
    return 0;
}

template <typename T> INLINE T loss(const MapArguments& args, T x, T target) {
    T beta = args.parameters[0];
    T difference = x - target;
    T distance = fabs(difference);
    switch (args.loss) {
        case Loss::Squared: return difference * difference;
        case Loss::SmoothL1:
            return distance < beta ? difference / beta * (difference / 2) : distance - beta / 2;
        case Loss::Binary: {
            T log_of_no = clamp<T>(log1p(-x), LEAST_LOG, 0);
            T log_of_yes = clamp<T>(log(x), LEAST_LOG, 0);
            return (target - 1) * log_of_no - target * log_of_yes;
        }
        case Loss::BinaryWithLogits: return fmax(x, (T)0) - x * target + log1p(exp(-fabs(x)));
    }
    return 0;
}

template <typename T> INLINE T loss_slope(const MapArguments& args, T x, T target) {
    T beta = args.parameters[0];
    T difference = x - target;
    switch (args.loss) {
        case Loss::Squared: return difference * 2;
        case Loss::SmoothL1: return fabs(difference) < beta ? difference / beta : sign(difference);
        case Loss::Binary: return difference / fmax((1 - x) * x, (T)LEAST_VARIANCE);
        case Loss::BinaryWithLogits: return sigmoid(x) - target;
    }
    return 0;
}

// ---- A formula for each function, in the operands `a`, `b` and `c`, which have the type `T`.

#define FORMULA(name, ...) \
    template <typename T> INLINE T formula_of_##name(const MapArguments& args, T a, T b, T c) { \
        return __VA_ARGS__; \
    }

// A formula that integers never reach, because the runtime converts them first.
#define REAL_FORMULA(name, ...) \
    FORMULA(name, __VA_ARGS__) \
    INLINE i64 formula_of_##name(const MapArguments&, i64 a, i64, i64) { return a; }

FORMULA(Copy, a)
FORMULA(Neg, -a)
FORMULA(Abs, magnitude(a))
FORMULA(Sign, sign(a))
REAL_FORMULA(Exp, exp(a))
REAL_FORMULA(Log, log(a))
REAL_FORMULA(Sqrt, sqrt(a))
REAL_FORMULA(Tanh, tanh(a))
REAL_FORMULA(Sigmoid, sigmoid(a))
FORMULA(Relu, a <= 0 ? 0 : a)
FORMULA(Add, a + b)
FORMULA(Sub, a - b)
FORMULA(Mul, a * b)
REAL_FORMULA(Div, a / b)
FORMULA(Pow, power(a, b))
FORMULA(Eq, a == b)
FORMULA(Ne, a != b)
FORMULA(Lt, a < b)
FORMULA(Le, a <= b)
FORMULA(Gt, a > b)
FORMULA(Ge, a >= b)
FORMULA(Where, a != 0 ? b : c)
FORMULA(Lerp, a + c * (b - a))
FORMULA(MulMul, a * b * c)
FORMULA(AddCMul, a + (T)args.factor * b * c)
REAL_FORMULA(AddCDiv, a + (T)args.factor * (b / c))
FORMULA(ReluGrad, b <= 0 ? 0 : a)
FORMULA(TanhGrad, a * (1 - b * b))
FORMULA(SigmoidGrad, a * (1 - b) * b)
FORMULA(Maximum, b > a || is_nan(b) ? b : a)
FORMULA(Minimum, b < a || is_nan(b) ? b : a)
FORMULA(Clamp, clamp(a, b, c))
FORMULA(And, a != 0 && b != 0)
FORMULA(Or, a != 0 || b != 0)
FORMULA(IsFinite, a - a == 0)

// The curves, which have no kernel for integers.
FORMULA(Reciprocal, 1 / a)
FORMULA(Rsqrt, 1 / sqrt(a))
FORMULA(Log1p, log1p(a))
FORMULA(Sin, sinpi(half_turns(a)))
FORMULA(Cos, cospi(half_turns(a)))
FORMULA(Erf, erf(a))
FORMULA(Floor, floor(a))
FORMULA(Round, rint(a))
FORMULA(Activate, activate(args, a))
FORMULA(ActivateGrad, a * activation_slope(args, b))
FORMULA(Loss, loss(args, a, b))
FORMULA(LossGrad, a * (T)args.factor * loss_slope(args, b, c))

// ---- The kernels. One has the curves, and the other all functions before FIRST_CURVE.

template <typename T, bool CURVES> INLINE void map_bundle(const MapArguments& args) {
    if (thread_index() >= args.bundles.count) return;
    Bundle<MAP_TENSORS> bundle = args.bundles.locate(thread_index());
    Items<T> a = load<T>(args.operands[0], bundle[0]);
    Items<T> b = load<T>(args.operands[1], bundle[1]);
    Items<T> c = load<T>(args.operands[2], bundle[2]);

#define CASE(name) \
    case Function::name: \
        if constexpr ((Function::name >= FIRST_CURVE) == CURVES) { \
            _Pragma("unroll") for (int item = 0; item < BUNDLE<T>; item++) { \
                results[item] = formula_of_##name(args, a[item], b[item], c[item]); \
            } \
        } \
        break;

    Items<T> results = a;
    switch (args.function) { EACH_FUNCTION(CASE) }
    store(args.out, bundle[MAP_TENSORS - 1], results);
}

template <typename T> INLINE void map(const MapArguments& args) { map_bundle<T, false>(args); }
template <typename T> INLINE void map_curve(const MapArguments& args) { map_bundle<T, true>(args); }

// Element-wise functions of up to three operands.

#include "common.cuh"

enum Function : u64 {
    COPY, NEG, ABS, SIGN, EXP, LOG, SQRT, TANH, SIGMOID, RELU, ADD, SUB, MUL, DIV, POW,
    EQ, NE, LT, LE, GT, GE, WHERE, LERP, MUL_MUL, ADD_C_MUL, ADD_C_DIV,
    RELU_GRAD, TANH_GRAD, SIGMOID_GRAD, RECIPROCAL, RSQRT, LOG1P, SIN, COS, ERF, FLOOR, ROUND,
    MAXIMUM, MINIMUM, CLAMP, AND, OR, IS_FINITE, ACTIVATE, ACTIVATE_GRAD, LOSS, LOSS_GRAD,
};

enum Activation : u64 { LEAKY_RELU, HARDTANH, ELU, GELU, GELU_TANH, SILU, SOFTPLUS, HARDSIGMOID, HARDSWISH };
enum Loss : u64 { SQUARED, SMOOTH_L1, BINARY, BINARY_WITH_LOGITS };

struct MapArguments {
    Function function;
    // Which activation or loss.
    u64 kind;
    double parameters[2];
    Operand operands[3];
    Elements out;
    Loops<4> loops;
};

template <typename T> constexpr bool IS_REAL = T(0.5) != 0;

INLINE float power(float base, float exponent) { return exponent == 2 ? base * base : powf(base, exponent); }
INLINE double power(double base, double exponent) { return pow(base, exponent); }
INLINE i64 power(i64 base, i64 exponent) {
    u64 result = 1;
    for (u64 square = base; exponent > 0; exponent /= 2, square *= square) {
        if (exponent % 2) result *= square;
    }
    return result;
}

template <typename T> INLINE T clamp(T value, T low, T high) {
    T raised = value < low ? low : value;
    return raised > high ? high : raised;
}

template <typename T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// An activation or its slope. cpu/curves.rs has the same formulas.
template <typename T> INLINE T activate(u64 kind, bool slope, T x, T first, T second) {
    const T SCALE = 0.7978845608028654, CUBIC = 0.044715;
    switch (kind) {
        case LEAKY_RELU: return (x > 0 ? 1 : first) * (slope ? 1 : x);
        case HARDTANH: return slope ? !(x <= first || x >= second) : clamp(x, first, second);
        // The second parameter says that a slope is given the result rather than x.
        case ELU: return x > 0 ? (slope ? 1 : x) : !slope ? first * expm1(x) : second ? x + first : first * exp(x);
        case GELU: {
            T below = (1 + erf(x * (T)0.7071067811865476)) / 2;
            return slope ? below + x * SCALE / 2 * exp(-x * x / 2) : x * below;
        }
        case GELU_TANH: {
            T bent = tanh(SCALE * (x + CUBIC * x * x * x));
            return (slope ? 1 + bent + x * (1 - bent * bent) * SCALE * (1 + 3 * CUBIC * x * x) : x * (1 + bent)) / 2;
        }
        case SILU: {
            T gate = sigmoid(x);
            return gate * (slope ? 1 + x * (1 - gate) : x);
        }
        case SOFTPLUS: return x > 20 ? (slope ? 1 : x) : slope ? sigmoid(x) : log1p(exp(x));
        case HARDSIGMOID: return (slope ? fabs(x) < 3 : clamp<T>(x + 3, 0, 6)) / 6;
        default: return !slope ? x * clamp<T>(x + 3, 0, 6) / 6 : fabs(x) < 3 ? x / 3 + (T)0.5 : x > 0;
    }
}

// A loss or its slope.
template <typename T> INLINE T loss(u64 kind, bool slope, T x, T target, T beta) {
    T difference = x - target, distance = fabs(difference);
    switch (kind) {
        case SQUARED: return difference * (slope ? 2 : difference);
        case SMOOTH_L1:
            if (distance < beta) return difference / beta * (slope ? 1 : difference / 2);
            return slope ? (difference > 0) - (difference < 0) : distance - beta / 2;
        case BINARY:
            if (slope) return difference / fmax((1 - x) * x, (T)1e-12);
            return (target - 1) * clamp<T>(log1p(-x), -100, 0) - target * clamp<T>(log(x), -100, 0);
        default: return slope ? sigmoid(x) - target : fmax(x, (T)0) - x * target + log1p(exp(-fabs(x)));
    }
}

// The library's sine keeps a table in local memory for huge arguments. Half turns need none.
template <typename T> INLINE T wave(T x, bool cosine) {
    double half_turns = x * 0.3183098861837907;
    return cosine ? cospi(half_turns) : sinpi(half_turns);
}

// The rarer functions have kernels of their own, so that their registers do not slow the others.
template <typename T> INLINE T curve(const MapArguments& map, T a, T b, T c) {
    T first = map.parameters[0], second = map.parameters[1];
    switch (map.function) {
        case RECIPROCAL: return 1 / a;
        case RSQRT: return 1 / sqrt(a);
        case LOG1P: return log1p(a);
        case SIN: case COS: return wave(a, map.function == COS);
        case ERF: return erf(a);
        case FLOOR: return floor(a);
        case ROUND: return rint(a);
        case ACTIVATE: return activate(map.kind, false, a, first, second);
        case ACTIVATE_GRAD: return a * activate(map.kind, true, b, first, second);
        case LOSS: return loss(map.kind, false, a, b, first);
        default: return a * second * loss(map.kind, true, b, c, first);
    }
}

template <typename T> INLINE T apply(Function function, T a, T b, T c, T factor) {
    // The runtime converts integers before it asks for any of these.
    if constexpr (IS_REAL<T>) {
        switch (function) {
            case ABS: return fabs(a);
            case EXP: return exp(a);
            case LOG: return log(a);
            case SQRT: return sqrt(a);
            case TANH: return tanh(a);
            case SIGMOID: return sigmoid(a);
            case DIV: return a / b;
            case ADD_C_DIV: return a + factor * (b / c);
            default: break;
        }
    }
    switch (function) {
        case NEG: return -a;
        case ABS: return a < 0 ? -a : a;
        case SIGN: return (a > 0) - (a < 0);
        case RELU: return a <= 0 ? 0 : a;
        case ADD: return a + b;
        case SUB: return a - b;
        case MUL: return a * b;
        case POW: return power(a, b);
        case EQ: return a == b;
        case NE: return a != b;
        case LT: return a < b;
        case LE: return a <= b;
        case GT: return a > b;
        case GE: return a >= b;
        case WHERE: return a != 0 ? b : c;
        case LERP: return a + c * (b - a);
        case MUL_MUL: return a * b * c;
        case ADD_C_MUL: return a + factor * b * c;
        case RELU_GRAD: return b <= 0 ? 0 : a;
        case TANH_GRAD: return a * (1 - b * b);
        case SIGMOID_GRAD: return a * (1 - b) * b;
        case MAXIMUM: return b > a || b != b ? b : a;
        case MINIMUM: return b < a || b != b ? b : a;
        case CLAMP: return clamp(a, b, c);
        case AND: return a != 0 && b != 0;
        case OR: return a != 0 || b != 0;
        case IS_FINITE: return a - a == 0;
        default: return a;
    }
}

template <typename T, bool IS_CURVE> INLINE void map(const MapArguments& map) {
    if (first_item() >= map.loops.count) return;
    u64 places[4][ITEMS];
    int count = map.loops.locate_all(first_item(), THREADS, places);
    T values[3][ITEMS], results[ITEMS];
    #pragma unroll
    for (int position = 0; position < 3; position++) {
        const Operand& operand = map.operands[position];
        #pragma unroll
        for (int item = 0; item < ITEMS; item++) values[position][item] = IS_REAL<T> ? (T)operand.real : (T)operand.whole;
        if (operand.elements.data) operand.elements.get_all(places[position], values[position]);
    }
    #pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        T a = values[0][item], b = values[1][item], c = values[2][item];
        if constexpr (IS_CURVE) results[item] = curve(map, a, b, c);
        else results[item] = apply(map.function, a, b, c, (T)map.parameters[0]);
    }
    map.out.set_all(places[3], results, count);
}

KERNEL map_f32(MapArguments arguments) { map<float, false>(arguments); }
KERNEL map_f64(MapArguments arguments) { map<double, false>(arguments); }
KERNEL map_i64(MapArguments arguments) { map<i64, false>(arguments); }
KERNEL map_curve_f32(MapArguments arguments) { map<float, true>(arguments); }
KERNEL map_curve_f64(MapArguments arguments) { map<double, true>(arguments); }

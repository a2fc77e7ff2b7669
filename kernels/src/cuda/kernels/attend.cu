// Attention that recomputes its scores. A block writes one row, which is a weighted sum of another
// tensor's rows, and holds the weights of THREADS of those at a time.

#include "common.cuh"

// Asking for room for only one block keeps the compiler from spilling registers to fit more.
#undef KERNEL
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)

enum Pass : u64 { LOG_SUMS, RESULT, QUERY_GRAD, KEY_GRAD, VALUE_GRAD };

struct AttendArguments {
    Pass pass;
    u64 causal;
    double scale, kept_share;
    u64 state;
    Images query, key, value, bias, log_sums, result, grad;
    // The tensor whose rows are summed.
    Images summed;
    Images out;
    // A team for each column. gridDim.y covers those that one block cannot.
    Teams teams;
};

// One head of one sample, and the row of it that this block writes.
template <typename T> struct Head {
    const AttendArguments& of;
    u64 n, c, own;

    INLINE Head(const AttendArguments& of) : of(of) {
        u64 head = blockIdx.x / of.out.sizes[2];
        own = blockIdx.x - head * of.out.sizes[2];
        n = head / of.out.sizes[1];
        c = head - n * of.out.sizes[1];
    }

    INLINE T get(const Images& images, u64 row, u64 column) const {
        return images.elements.get<T>(images.place(n, c, row, column));
    }

    // Both have one type.
    INLINE T dot(const Images& left, u64 left_row, const Images& right, u64 right_row) const {
        T sum = 0;
        left.elements.typed([&](auto* stored) {
            auto* a = stored + left.place(n, c, left_row, 0);
            auto* b = (decltype(stored))right.elements.data + right.place(n, c, right_row, 0);
            for (u64 at = 0; at < left.sizes[3]; at++) sum += decode<T>(a[at * left.strides[3]]) * decode<T>(b[at * right.strides[3]]);
        });
        return sum;
    }

    INLINE T score(u64 query, u64 key) const {
        T bias = of.bias.elements.data ? get(of.bias, query, key) : 0;
        return dot(of.query, query, of.key, key) * (T)of.scale + bias;
    }

    // The share of a key in a query's result, or for two of the gradients that of their score.
    INLINE T weight(u64 query, u64 key) const {
        T own_score = score(query, key);
        // A query that sees no key at all gives zeros.
        if (own_score == -__uint_as_float(0x7f800000)) return 0;
        T share = exp(own_score - get(of.log_sums, query, 0));
        u64 draw = ((n * of.query.sizes[1] + c) * of.query.sizes[2] + query) * of.key.sizes[2] + key;
        bool is_kept = of.kept_share == 1 || fraction(random_bits(of.state, draw), 53) < of.kept_share;
        T kept = is_kept ? 1 / (T)of.kept_share : 0;
        if (of.pass == RESULT || of.pass == VALUE_GRAD) return share * kept;
        return share * (dot(of.grad, query, of.value, key) * kept - dot(of.grad, query, of.result, query)) * (T)of.scale;
    }

    // The end of the keys that the row's query sees.
    INLINE u64 visible_keys() const { return of.causal && own < of.key.sizes[2] ? own + 1 : of.key.sizes[2]; }
};

template <typename T> INLINE void log_sums(const AttendArguments& of) {
    Head<T> head(of);
    const T NONE = -__uint_as_float(0x7f800000);
    T largest = NONE, sum = 0;
    for (u64 key = threadIdx.x; key < head.visible_keys(); key += THREADS) {
        T score = head.score(head.own, key), earlier = largest;
        if (score == NONE) continue;
        largest = fmax(largest, score);
        sum = sum * exp(earlier - largest) + exp(score - largest);
    }
    Teams block = {THREADS, true};
    T overall = block.combine(largest, [](T a, T b) { return fmax(a, b); });
    sum = block.sum(sum == 0 ? 0 : sum * exp(largest - overall));
    if (threadIdx.x == 0) of.out.elements.set(of.out.place(head.n, head.c, head.own, 0), overall + log(sum));
}

template <typename T> INLINE void weighted_sum(const AttendArguments& of) {
    __shared__ T weights[THREADS];
    Head<T> head(of);
    const Teams& teams = of.teams;
    bool owns_key = of.pass == KEY_GRAD || of.pass == VALUE_GRAD;
    u64 start = owns_key && of.causal ? head.own : 0, end = owns_key ? of.query.sizes[2] : head.visible_keys();
    u64 column = blockIdx.y * teams.per_block() + threadIdx.x % teams.per_block();
    T sum = 0;
    for (u64 first = start; first < end; first += THREADS) {
        u64 other = first + threadIdx.x;
        if (other < end) weights[threadIdx.x] = head.weight(owns_key ? other : head.own, owns_key ? head.own : other);
        __syncthreads();
        for (u64 at = teams.member(); column < of.out.sizes[3] && at < THREADS && first + at < end; at += teams.width) {
            sum += weights[at] * head.get(of.summed, first + at, column);
        }
        __syncthreads();
    }
    sum = teams.sum(sum);
    if (column < of.out.sizes[3] && teams.member() == 0) of.out.elements.set(of.out.place(head.n, head.c, head.own, column), sum);
}

KERNEL attend_log_sums_f32(AttendArguments arguments) { log_sums<float>(arguments); }
KERNEL attend_log_sums_f64(AttendArguments arguments) { log_sums<double>(arguments); }
KERNEL attend_f32(AttendArguments arguments) { weighted_sum<float>(arguments); }
KERNEL attend_f64(AttendArguments arguments) { weighted_sum<double>(arguments); }

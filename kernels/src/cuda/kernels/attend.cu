// Attention that recomputes its scores. A block writes one row, which is a weighted sum of another
// tensor's rows, and holds the weights of THREADS of those at a time.
//
// The tensors are Images whose channels are the heads, with a row for each query or each key.

#include "attend.cuh"

struct AttendArguments { FIELDS_OF(AttendArguments) };
struct SummaryArguments { FIELDS_OF(SummaryArguments) };

// One head of one sample, and the row of it that this block writes.
template <typename T> struct Head {
    const AttendArguments& args;
    u64 number;
    u64 own_row;
    HeadPlace place;

    INLINE Head(const AttendArguments& args)
        : args(args), number(blockIdx.x / args.out.height()), own_row(blockIdx.x % args.out.height()),
          place((u32)number, args.out, args.group_size) {}

    INLINE u64 query_count() const { return args.query.height(); }
    INLINE u64 key_count() const { return args.key.height(); }

    // How many keys the query of the block's own row sees.
    INLINE u64 visible_keys() const {
        return args.causal && own_row < key_count() ? own_row + 1 : key_count();
    }

    INLINE T get(const Images& images, u64 row, u64 column) const {
        return images.elements.get<T>(place.of(images, row) + column * images.strides[3]);
    }

    INLINE void write(u64 column, T value) const {
        args.out.set(place.sample, place.head, own_row, column, value);
    }

    // The dot product of two rows, from tensors of one type.
    INLINE T dot(const Images& left, u64 left_row, const Images& right, u64 right_row) const {
        T sum = 0;
        left.elements.typed([&](auto* stored) {
            auto* a = stored + place.of(left, left_row);
            auto* b = (decltype(stored))right.elements.data + place.of(right, right_row);
            for (u64 at = 0; at < left.width(); at++) {
                sum += decode<T>(a[at * left.strides[3]]) * decode<T>(b[at * right.strides[3]]);
            }
        });
        return sum;
    }

    INLINE T score(u64 query, u64 key) const {
        T bias = args.bias.elements.data ? get(args.bias, query, key) : 0;
        return dot(args.query, query, args.key, key) * (T)args.scale + bias;
    }

    // What dropout multiplies the weight of a query and a key by.
    INLINE T dropout(u64 query, u64 key) const {
        u64 row = number * query_count() + query;
        u64 draw = row * key_count() + key;
        bool is_kept =
            args.kept_share == 1 || succeeds(random_bits(args.state, draw), args.kept_share);
        return is_kept ? 1 / (T)args.kept_share : 0;
    }

    // The share of a key in a query's result.
    INLINE T share(u64 query, u64 key) const {
        T own_score = score(query, key);
        // A query that sees no key at all gives zeros.
        return own_score == minus_infinity() ? 0 : exp(own_score - get(args.log_sums, query, 0));
    }

    // A share after dropout. For the gradients of queries and of keys, the weight is the gradient of
    // their score instead.
    INLINE T weight(u64 query, u64 key, T share) const {
        if (share == 0) return 0;
        T kept = dropout(query, key);
        if (args.pass == AttentionPass::Result || args.pass == AttentionPass::ValueGrad) {
            return share * kept;
        }
        T share_grad = dot(args.grad, query, args.value, key) * kept;
        T mean_grad = dot(args.grad, query, args.result, query);
        return share * (share_grad - mean_grad) * (T)args.scale;
    }
};

template <typename T> INLINE void attend_log_sums(const AttendArguments& args) {
    Head<T> head(args);

    // Each thread keeps its largest score so far, and its sum relative to that.
    T largest = minus_infinity();
    T sum = 0;
    for (u64 key = threadIdx.x; key < head.visible_keys(); key += THREADS) {
        T score = head.score(head.own_row, key);
        if (score == minus_infinity()) continue;
        T earlier = largest;
        largest = fmax(largest, score);
        sum = sum * exp(earlier - largest) + exp(score - largest);
    }

    Teams block = Teams::whole_block();
    T overall = block.largest(largest);
    sum = block.sum(sum == 0 ? 0 : sum * exp(largest - overall));
    if (threadIdx.x == 0) head.write(0, overall + log(sum));
}

template <typename T> INLINE void attend(const AttendArguments& args) {
    __shared__ T weights[THREADS];
    Head<T> head(args);
    const Teams& teams = args.teams;
    u64 column = blockIdx.y * teams.per_block() + threadIdx.x % teams.per_block();
    bool has_column = column < args.out.width();

    // A key's row sums over the queries that see it, and a query's over the keys that it sees.
    bool owns_key = args.pass == AttentionPass::KeyGrad || args.pass == AttentionPass::ValueGrad;
    u64 start = owns_key && args.causal ? head.own_row : 0;
    u64 end = owns_key ? head.query_count() : head.visible_keys();

    T sum = 0;
    T shares = 0;
    for (u64 first = start; first < end; first += THREADS) {
        u64 other_row = first + threadIdx.x;
        if (other_row < end) {
            u64 query = owns_key ? other_row : head.own_row;
            u64 key = owns_key ? head.own_row : other_row;
            T share = head.share(query, key);
            shares += share;
            weights[threadIdx.x] = head.weight(query, key, share);
        }
        __syncthreads();

        if (has_column) {
            for (u64 at = teams.member(); at < THREADS && first + at < end; at += teams.width) {
                sum += weights[at] * head.get(args.summed, first + at, column);
            }
        }
        __syncthreads();
    }

    sum = teams.sum(sum);
    if (args.pass == AttentionPass::Result) {
        // They add up to more than 1 where a huge bias leaves the log-sum no digits for the sum.
        shares = Teams::whole_block().sum(shares);
        if (shares != 0) sum /= shares;
    }
    if (has_column && teams.member() == 0) head.write(column, sum);
}

// Prepares a gradient in tiles, which would otherwise compute each summary once for each block.
template <typename T> INLINE void summarize_queries(const SummaryArguments& args) {
    u32 number = (u32)(thread_index() / SUMMARY_LANES);
    u32 query = number % (u32)args.per_head;
    u32 among_all = (u32)args.first_head + number / (u32)args.per_head;
    u32 sample = among_all / (u32)args.result.channels();
    u32 head = among_all % (u32)args.result.channels();
    u32 member = lane() % SUMMARY_LANES;

    Summary summary = {};
    if (number < args.count && query < args.result.height()) {
        summary.log_sum = baseline(args.log_sums.get<T>(sample, head, query, 0));
        u32 width = args.has_means ? (u32)args.result.width() : 0;
        for (u32 column = member; column < width; column += SUMMARY_LANES) {
            T grad = args.grad.get<T>(sample, head, query, column);
            summary.mean_grad += grad * args.result.get<T>(sample, head, query, column);
        }
    }
    summary.mean_grad = warp_sum(summary.mean_grad, SUMMARY_LANES);
    if (number < args.count && member == 0) ((Summary*)args.out)[number] = summary;
}

// Attention in tiles on the tensor cores, after FlashAttention-2.
//
// A block owns OWN_ROWS rows of one head: queries, or else keys if it computes their gradient or the
// values'. Each warp keeps 16 of them in its registers. The rows of the other side pass through
// shared memory a tile at a time, and the next tile is copied while this one is used. A score never
// leaves its register, and nothing is summed with atomics.
//
// A head that is narrower than WIDTH is padded with zeros.

#include "attend.cuh"

struct HeadRows { FIELDS_OF(HeadRows) };
struct TiledArguments { FIELDS_OF(TiledArguments) };

// launch/attention/tiles.rs has the same limit.
#if __CUDA_ARCH__ < 800

// These are never launched on such a card.
template <typename Stored, int WIDTH> INLINE void tiled_result(const TiledArguments&) {}
template <typename Stored, int WIDTH> INLINE void tiled_gradient(const TiledArguments&) {}

#else

#include "tensor_cores.cuh"

static_assert(OWN_ROWS == WARPS * BLOCK_ROWS, "each warp has one block of rows");

// Four tiles of this size fit into the 48 KiB of shared memory that a kernel gets without asking.
constexpr int TILE_BYTES = 8192;
constexpr float LOG2_E = 1.4426950408889634f;

INLINE float exponential(float exponent) { return power_of_two(exponent * LOG2_E); }
INLINE u32 least(u32 a, u32 b) { return a < b ? a : b; }

// The work of one block.
template <typename Stored, int WIDTH> struct Tiles {
    typedef SharedRow<Stored, WIDTH> Row;
    static constexpr int TILE_ROWS = TILE_BYTES / (WIDTH * sizeof(Stored));
    typedef Sums<TILE_ROWS> Scores;
    // Two tensors have a tile that is in use and one that is arriving.
    static constexpr int SHARED_ROWS = 4 * TILE_ROWS;

    const TiledArguments& args;
    Row* shared;
    bool owns_keys;
    u32 head_in_launch;
    HeadPlace place;
    u32 first_of_block;

    INLINE Tiles(const TiledArguments& args, Row* shared, bool owns_keys)
        : args(args), shared(shared), owns_keys(owns_keys),
          head_in_launch(blockIdx.x / blocks_per_head()),
          place((u32)args.first_head + head_in_launch, args.out.images, args.group_size) {
        // The blocks with the most causal work start first.
        u32 turn = blockIdx.x % blocks_per_head();
        first_of_block = (owns_keys ? turn : blocks_per_head() - 1 - turn) * OWN_ROWS;
    }

    INLINE u32 own_count() const { return (u32)args.own[0].images.height(); }
    INLINE u32 other_count() const { return (u32)args.other[0].images.height(); }
    INLINE u32 blocks_per_head() const { return (own_count() + OWN_ROWS - 1) / OWN_ROWS; }
    INLINE u32 first_of_warp() const { return first_of_block + warp() * BLOCK_ROWS; }
    INLINE u32 last_of_warp() const { return first_of_warp() + BLOCK_ROWS - 1; }

    // The rows of one of this lane's sums, on the own side and within the other side's tile.
    INLINE u32 own_row(int at) const { return first_of_warp() + row_in_block(at); }
    INLINE u32 row_in_tile(int block, int at) const {
        return block * BLOCK_COLUMNS + column_in_block(at);
    }

    // The other side's rows that an own row has scores with.
    INLINE u32 seen_start(u32 own) const { return args.causal && owns_keys ? own : 0; }
    INLINE u32 seen_end(u32 own) const {
        return args.causal && !owns_keys ? least(own + 1, other_count()) : other_count();
    }

    INLINE Stored* row_of(const Images& images, u32 row) const {
        return (Stored*)images.elements.data + place.of(images, row);
    }

    // Starts to fill a tile, with zeros where the tensor has no such row or column.
    INLINE void start_tile(Row* tile, const HeadRows& rows, u32 first_row) const {
        const Images& images = rows.images;
        if (rows.in_chunks) {
            u32 column = threadIdx.x % Row::CHUNKS * Row::CHUNK;
            #pragma unroll
            for (u32 first = 0; first < TILE_ROWS; first += THREADS / Row::CHUNKS) {
                u32 row = first + threadIdx.x / Row::CHUNKS;
                bool exists = first_row + row < (u32)images.height() && column < (u32)images.width();
                const void* from =
                    exists ? row_of(images, first_row + row) + column : images.elements.data;
                start_copy(tile[row].elements + column, from, exists ? CHUNK_BYTES : 0);
            }
            return;
        }

        u32 column = threadIdx.x % WIDTH;
        #pragma unroll 1
        for (u32 row = threadIdx.x / WIDTH; row < TILE_ROWS; row += THREADS / WIDTH) {
            Stored element = {};
            if (first_row + row < (u32)images.height() && column < (u32)images.width()) {
                element = row_of(images, first_row + row)[column * images.strides[3]];
            }
            tile[row].elements[column] = element;
        }
    }

    // Brings this warp's rows of a tensor into its registers, by way of shared memory.
    INLINE void hold(HeldRows<Stored, WIDTH>& held, const HeadRows& rows) const {
        constexpr u32 AT_ONCE = SHARED_ROWS < OWN_ROWS ? SHARED_ROWS : OWN_ROWS;
        #pragma unroll 1
        for (u32 first = 0; first < OWN_ROWS; first += AT_ONCE) {
            #pragma unroll 1
            for (u32 row = 0; row < AT_ONCE; row += TILE_ROWS) {
                start_tile(shared + row, rows, first_of_block + first + row);
            }
            finish_copies();
            __syncthreads();
            if (warp() * BLOCK_ROWS - first < AT_ONCE) held.load(shared + warp() * BLOCK_ROWS - first);
            __syncthreads();
        }
    }

    // Calls `use` with the first row, the half of shared memory and the two tiles of each stretch of
    // the other side that this warp sees. `start_more` starts copies that go with those tiles.
    template <typename StartMore, typename Use>
    INLINE void each_tile(StartMore start_more, Use use) const {
        u32 start = seen_start(first_of_block);
        u32 end = seen_end(first_of_block + OWN_ROWS - 1);
        // Each turn starts the copies for the next, so the first one has nothing to use.
        #pragma unroll 1
        for (u32 next = start; next < end + TILE_ROWS; next += TILE_ROWS) {
            finish_copies();
            __syncthreads();
            u32 next_half = next / TILE_ROWS % 2;
            if (next < end) {
                Row* tiles = shared + next_half * 2 * TILE_ROWS;
                start_tile(tiles, args.other[0], next);
                start_tile(tiles + TILE_ROWS, args.other[1], next);
                start_more(next, next_half);
            }

            u32 first = next - TILE_ROWS;
            bool is_seen = next > seen_start(first_of_warp()) && first < seen_end(last_of_warp());
            if (is_seen && first_of_warp() < own_count()) {
                const Row* tiles = shared + (1 - next_half) * 2 * TILE_ROWS;
                use(first, 1 - next_half, tiles, tiles + TILE_ROWS);
            }
        }
    }

    // The scores with a tile, which are minus infinity for what is not seen.
    INLINE Scores scores(const HeldRows<Stored, WIDTH>& own, const Row* tile, u32 first) const {
        Scores scores = own.template dot<TILE_ROWS>(tile);
        float scale = (float)args.scale;
        scores.each([&](float& score, int, int) { score *= scale; });

        if (args.bias.elements.data) {
            scores.each([&](float& score, int block, int at) {
                const Stored* row = row_of(args.bias, least(own_row(at), own_count() - 1));
                u32 other = least(first + row_in_tile(block, at), other_count() - 1);
                score += decode<float>(row[other * args.bias.strides[3]]);
            });
        }

        bool is_all_seen =
            first >= seen_start(last_of_warp()) && first + TILE_ROWS <= seen_end(first_of_warp());
        if (!is_all_seen) {
            scores.each([&](float& score, int block, int at) {
                u32 other = first + row_in_tile(block, at);
                bool is_seen = other >= seen_start(own_row(at)) && other < seen_end(own_row(at));
                if (!is_seen) score = minus_infinity();
            });
        }
        return scores;
    }

    // Zeroes those of a tile's numbers whose weights dropout does not keep, and scales the others.
    INLINE void drop_out(Scores& numbers, u32 first) const {
        if (!args.has_dropout) return;
        u64 draw = (args.first_head + head_in_launch) * own_count() * other_count()
            + own_row(0) * args.draw_steps[0] + (first + row_in_tile(0, 0)) * args.draw_steps[1];
        // The generator's state grows evenly with the draws, so additions reach all the others.
        u64 state = args.state + draw * SPLITMIX_STEP;
        u64 down = BLOCK_ROWS / 2 * args.draw_steps[0] * SPLITMIX_STEP;
        u64 across = args.draw_steps[1] * SPLITMIX_STEP;

        // Drawing takes much code, which this loop has only for one block.
        u32 kept = 0;
        #pragma unroll 1
        for (int block = 0; block < Scores::BLOCKS; block++, state += BLOCK_COLUMNS * across) {
            #pragma unroll
            for (int at = 0; at < 4; at++) {
                u64 bits = random_bits(state + at / 2 * down + at % 2 * across, 0);
                kept |= (u32)(bits < args.kept_below) << (4 * block + at);
            }
        }
        float factor = (float)args.kept_factor;
        numbers.each([&](float& number, int block, int at) {
            number *= kept >> (4 * block + at) & 1 ? factor : 0;
        });
    }

    // Writes this warp's rows, with a factor for each of the lane's two.
    INLINE void write(const Sums<WIDTH>& sums, const float (&factors)[2]) const {
        u32 width = (u32)args.out.images.width();
        #pragma unroll
        for (int at = 0; at < 4; at += 2) {
            if (own_row(at) >= own_count()) continue;
            Stored* row = row_of(args.out.images, own_row(at));
            #pragma unroll
            for (int block = 0; block < sums.BLOCKS; block++) {
                u32 column = block * BLOCK_COLUMNS + column_in_block(at);
                const float* values = sums.blocks[block] + at;
                float factor = factors[at / 2];
                auto pair = encode_pair<Stored>(values[0] * factor, values[1] * factor);
                if (args.out.in_chunks) {
                    if (column < width) *(Wide<Stored, 2>*)(row + column) = pair;
                } else {
                    if (column < width) row[column] = pair.items[0];
                    if (column + 1 < width) row[column + 1] = pair.items[1];
                }
            }
        }
    }
};

// Writes the result and the log-sums in one pass. Whenever a query meets a larger score, what it has
// summed so far shrinks to match.
template <typename Stored, int WIDTH> INLINE void tiled_result(const TiledArguments& args) {
    typedef Tiles<Stored, WIDTH> Work;
    typedef typename Work::Row Row;
    __shared__ Row shared[Work::SHARED_ROWS];
    Work work(args, shared, false);
    HeldRows<Stored, WIDTH> queries;
    work.hold(queries, args.own[0]);

    Sums<WIDTH> result;
    // For each of the lane's two queries. A total covers only the lane's own columns.
    float largest[2] = {minus_infinity(), minus_infinity()};
    float totals[2] = {};
    work.each_tile([](u32, u32) {}, [&](u32 first, u32, const Row* keys, const Row* values) {
        auto weights = work.scores(queries, keys, first);
        float earlier[2] = {largest[0], largest[1]};
        weights.each([&](float score, int, int at) { largest[at / 2] = fmaxf(largest[at / 2], score); });

        float shrink[2];
        #pragma unroll
        for (int query = 0; query < 2; query++) {
            largest[query] = warp_largest(largest[query], QUAD);
            shrink[query] = exponential(earlier[query] - baseline(largest[query]));
            totals[query] *= shrink[query];
        }
        result.each([&](float& sum, int, int at) { sum *= shrink[at / 2]; });

        weights.each([&](float& weight, int, int at) {
            weight = exponential(weight - baseline(largest[at / 2]));
            totals[at / 2] += weight;
        });
        work.drop_out(weights, first);
        add_weighted(result, weights, values);
    });

    float factors[2];
    #pragma unroll
    for (int query = 0; query < 2; query++) {
        float total = warp_sum(totals[query], QUAD);
        // A query that sees no key at all gives zeros.
        factors[query] = total == 0 ? 0 : 1 / total;
        u32 row = work.own_row(2 * query);
        if (row < work.own_count() && lane() % QUAD == 0) {
            u64 place = work.place.of(args.log_sums, row);
            ((float*)args.log_sums.elements.data)[place] = largest[query] + logf(total);
        }
    }
    work.write(result, factors);
}

// Writes one of the three gradients. With the sides swapped, the keys' has the queries' formula.
template <typename Stored, int WIDTH> INLINE void tiled_gradient(const TiledArguments& args) {
    typedef Tiles<Stored, WIDTH> Work;
    typedef typename Work::Row Row;
    constexpr u32 PER_CHUNK = CHUNK_BYTES / sizeof(Summary);
    __shared__ Row shared[Work::SHARED_ROWS];
    alignas(CHUNK_BYTES) __shared__ Summary of_tiles[2][Work::TILE_ROWS];
    Work work(args, shared, args.pass != AttentionPass::QueryGrad);
    bool is_of_values = args.pass == AttentionPass::ValueGrad;

    HeldRows<Stored, WIDTH> for_scores;
    HeldRows<Stored, WIDTH> for_grads;
    work.hold(for_scores, args.own[0]);
    if (!is_of_values) work.hold(for_grads, args.own[1]);

    // The side that has the queries brings their summaries, and the other side brings zeros.
    const Summary* summaries = (Summary*)args.summaries + work.head_in_launch * args.summaries_per_head;
    Summary of_own[2] = {};
    #pragma unroll
    for (int row = 0; row < 2; row++) {
        if (!work.owns_keys && work.own_row(2 * row) < work.own_count()) {
            of_own[row] = summaries[work.own_row(2 * row)];
        }
    }
    auto start_summaries = [&](u32 first, u32 half) {
        u32 row = threadIdx.x * PER_CHUNK;
        if (row >= Work::TILE_ROWS) return;
        bool exists = work.owns_keys && first + row < work.other_count();
        const Summary* from = exists ? summaries + first + row : summaries;
        start_copy(of_tiles[half] + row, from, exists ? CHUNK_BYTES : 0);
    };

    Sums<WIDTH> gradient;
    work.each_tile(start_summaries, [&](u32 first, u32 half, const Row* scored, const Row* second) {
        const Summary* of_tile = of_tiles[half];
        auto weights = work.scores(for_scores, scored, first);
        weights.each([&](float& weight, int block, int at) {
            float log_sum = of_own[at / 2].log_sum + of_tile[work.row_in_tile(block, at)].log_sum;
            weight = exponential(weight - log_sum);
        });

        typename Work::Scores factors;
        if (is_of_values) {
            factors.each([](float& factor, int, int) { factor = 1; });
        } else {
            factors = for_grads.template dot<Work::TILE_ROWS>(second);
        }
        work.drop_out(factors, first);
        weights.each([&](float& weight, int block, int at) {
            float mean = of_own[at / 2].mean_grad + of_tile[work.row_in_tile(block, at)].mean_grad;
            weight *= factors.blocks[block][at] - mean;
        });
        add_weighted(gradient, weights, is_of_values ? second : scored);
    });

    float factor = is_of_values ? 1 : (float)args.scale;
    work.write(gradient, {factor, factor});
}

#endif

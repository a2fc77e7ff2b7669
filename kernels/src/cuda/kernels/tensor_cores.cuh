// Matrix products on the tensor cores, which cards have in this form from Ampere on.
//
// A warp holds a matrix in its lanes' registers. Four neighbouring lanes, a quad, share a row. Of a
// block of 16 by 8 sums, a lane has two neighbouring columns of its quad's row, and the same two of
// the row that is 8 further down.

// ---- One instruction each. Only a GPU can run these, so the tests' stand-in has its own.

#ifdef __CUDACC_RTC__
INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts to copy 16 bytes to shared memory. Only `bytes` of them are read, and the rest are zeros.
INLINE void start_copy(void* to, const void* from, u32 bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes)
                 : "memory");
}

// Waits for this thread's copies.
INLINE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads four matrices of 8 rows of 16 bytes. Each lane names a row, and gets a word of each matrix.
INLINE void load_matrices(u32 (&words)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row)) : "memory");
}

INLINE void load_matrices_transposed(u32 (&words)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row)) : "memory");
}

// Adds the product of 16 rows and 8 columns, which are 8 words long, to a block of sums.
#define MMA(name, shape, type) \
    INLINE void name(float (&sums)[4], const u32 (&left)[4], u32 right_first, u32 right_second) { \
        asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 " \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
                     : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), \
                       "r"(right_first), "r"(right_second)); \
    }

MMA(mma_f16, "m16n8k16", "f16")
MMA(mma_bf16, "m16n8k16", "bf16")
MMA(mma_tf32, "m16n8k8", "tf32")

INLINE u32 pack_f16(float lower, float upper) {
    u32 word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(upper), "f"(lower));
    return word;
}

INLINE u32 pack_bf16(float lower, float upper) {
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(upper), "f"(lower));
    return word;
}

INLINE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// Hides where a value comes from, so that what follows from it is not kept across a whole loop.
INLINE u32 afresh(u32 word) {
    asm volatile("" : "+r"(word));
    return word;
}
#endif

// ---- Products.

constexpr int BLOCK_ROWS = 16;
constexpr int BLOCK_COLUMNS = 8;
constexpr u32 QUAD = 4;

// Where in a block one of a lane's four sums lies.
INLINE u32 row_in_block(int sum) { return lane() / QUAD + sum / 2 * (BLOCK_ROWS / 2); }
INLINE u32 column_in_block(int sum) { return lane() % QUAD * 2 + sum % 2; }

// 16 rows of two chunks, as the left side of products.
template <typename Stored> struct Left;

template <> struct Left<Half> {
    u32 words[4];

    static INLINE u32 pack(float lower, float upper) { return pack_f16(lower, upper); }

    INLINE void add_product(float (&sums)[4], u32 right_first, u32 right_second) const {
        mma_f16(sums, words, right_first, right_second);
    }
};

template <> struct Left<BrainFloat> {
    u32 words[4];

    static INLINE u32 pack(float lower, float upper) { return pack_bf16(lower, upper); }

    INLINE void add_product(float (&sums)[4], u32 right_first, u32 right_second) const {
        mma_bf16(sums, words, right_first, right_second);
    }
};

// Two neighbouring elements as they are stored.
template <typename Stored> INLINE Wide<Stored, 2> encode_pair(float lower, float upper) {
    u32 word = Left<Stored>::pack(lower, upper);
    return {{{(u16)word}, {(u16)(word >> 16)}}};
}

template <> INLINE Wide<float, 2> encode_pair(float lower, float upper) { return {{lower, upper}}; }

// A float as the sum of two numbers in TF32, which has only 11 digits.
struct Split {
    u32 large;
    u32 small;

    INLINE Split(u32 bits) {
        const u32 TF32_BITS = 0xffffe000;
        const u32 HALF_OF_LAST_DIGIT = 0x1000;
        large = (bits + HALF_OF_LAST_DIGIT) & TF32_BITS;
        small = __float_as_uint(__uint_as_float(bits) - __uint_as_float(large)) & TF32_BITS;
    }
};

// Three products in TF32 are about as precise as one in f32. PyTorch's attention does the same.
template <> struct Left<float> {
    u32 words[4];

    INLINE void add_product(float (&sums)[4], Split right_first, Split right_second) const {
        Split parts[4] = {words[0], words[1], words[2], words[3]};
        u32 large[4] = {parts[0].large, parts[1].large, parts[2].large, parts[3].large};
        u32 small[4] = {parts[0].small, parts[1].small, parts[2].small, parts[3].small};
        mma_tf32(sums, small, right_first.large, right_second.large);
        mma_tf32(sums, large, right_first.small, right_second.small);
        mma_tf32(sums, large, right_first.large, right_second.large);
    }
};

// 16 rows of sums.
template <int COLUMNS> struct Sums {
    static constexpr int BLOCKS = COLUMNS / BLOCK_COLUMNS;
    float blocks[BLOCKS][4] = {};

    // Calls `use` with each of this lane's sums, the number of its block, and its number in that.
    template <typename Use> INLINE void each(Use use) {
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            #pragma unroll
            for (int at = 0; at < 4; at++) use(blocks[block][at], block, at);
        }
    }
};

// A row in shared memory. The spare chunk puts the same column of 8 rows into different banks.
template <typename Stored, int WIDTH> struct alignas(CHUNK_BYTES) SharedRow {
    static constexpr int CHUNK = CHUNK_BYTES / sizeof(Stored);
    static constexpr int CHUNKS = WIDTH / CHUNK;
    Stored elements[WIDTH + CHUNK];

    INLINE const Stored* chunk(u32 number) const { return elements + number * CHUNK; }
};

// 16 rows that a warp keeps in its registers.
template <typename Stored, int WIDTH> struct HeldRows {
    typedef SharedRow<Stored, WIDTH> Row;
    static constexpr int STEPS = Row::CHUNKS / 2;
    Left<Stored> steps[STEPS] = {};

    INLINE void load(const Row* rows) {
        #pragma unroll
        for (int step = 0; step < STEPS; step++) {
            load_matrices(steps[step].words, rows[lane() % 16].chunk(2 * step + lane() / 16));
        }
    }

    // The dot product of each held row with each of the rows in shared memory.
    template <int COUNT> INLINE Sums<COUNT> dot(const Row* rows) const {
        Sums<COUNT> sums;
        const Row* of_lane = rows + lane() % 8 + lane() / 16 * 8;
        #pragma unroll
        for (int step = 0; step < STEPS; step++) {
            Left<Stored> left = steps[step];
            #pragma unroll
            for (int word = 0; word < 4; word++) left.words[word] = afresh(left.words[word]);

            #pragma unroll
            for (int block = 0; block < sums.BLOCKS; block += 2) {
                u32 right[4];
                load_matrices(right, of_lane[block * BLOCK_COLUMNS].chunk(2 * step + lane() / 8 % 2));
                left.add_product(sums.blocks[block], right[0], right[1]);
                left.add_product(sums.blocks[block + 1], right[2], right[3]);
            }
        }
        return sums;
    }
};

// Adds the rows in shared memory to each row of `sums`, with that row's weights.
template <typename Stored, int WIDTH, int COUNT>
INLINE void add_weighted(Sums<WIDTH>& sums, const Sums<COUNT>& weights,
                         const SharedRow<Stored, WIDTH>* rows) {
    #pragma unroll
    for (int step = 0; step < weights.BLOCKS; step += 2) {
        Left<Stored> left;
        #pragma unroll
        for (int word = 0; word < 4; word++) {
            const float* pair = weights.blocks[step + word / 2] + word % 2 * 2;
            left.words[word] = Left<Stored>::pack(pair[0], pair[1]);
        }

        const auto& row = rows[step * BLOCK_COLUMNS + lane() % 16];
        #pragma unroll
        for (int block = 0; block < sums.BLOCKS; block += 2) {
            u32 right[4];
            load_matrices_transposed(right, row.chunk(block + lane() / 16));
            left.add_product(sums.blocks[block], right[0], right[1]);
            left.add_product(sums.blocks[block + 1], right[2], right[3]);
        }
    }
}

// A lane's two columns of weights stand in for those that the instruction expects of it, which are
// 4 apart. The lane brings the two rows that match them, so the sum is the same.
template <int WIDTH, int COUNT>
INLINE void add_weighted(Sums<WIDTH>& sums, const Sums<COUNT>& weights,
                         const SharedRow<float, WIDTH>* rows) {
    #pragma unroll
    for (int block = 0; block < sums.BLOCKS; block++) {
        // Tensor cores cut a sum off where they should round it. Over many tiles that would add up.
        float of_tile[4] = {};
        u32 column = block * BLOCK_COLUMNS + lane() / QUAD;
        #pragma unroll
        for (int step = 0; step < weights.BLOCKS; step++) {
            Left<float> left;
            #pragma unroll
            for (int word = 0; word < 4; word++) {
                left.words[word] = __float_as_uint(weights.blocks[step][word % 2 * 2 + word / 2]);
            }
            const auto* pair = rows + step * BLOCK_COLUMNS + column_in_block(0);
            left.add_product(of_tile, __float_as_uint(pair[0].elements[column]),
                             __float_as_uint(pair[1].elements[column]));
        }
        #pragma unroll
        for (int at = 0; at < 4; at++) sums.blocks[block][at] += of_tile[at];
    }
}

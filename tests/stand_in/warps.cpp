// The instructions in which the lanes of a warp work together, as NVIDIA's PTX manual defines them.

#include <array>
#include <cmath>
#include <cstring>

#include "stand_in.h"

namespace {

unsigned lane() { return running_thread() % WARP; }

// Gives each lane what all lanes of its warp have brought to an instruction.
template <typename Operands>
const std::array<Operands, WARP>& gather(const char* instruction, unsigned lanes, Operands own) {
    // A lane can be one instruction ahead of those that are still reading, so two tables alternate.
    static std::array<Operands, WARP> tables[MAX_THREADS / WARP][2];
    auto& table = tables[running_thread() / WARP][meetings_of_warp() % 2];
    table[lane()] = own;
    meet_warp(instruction, lanes);
    return table;
}

// ---- The manual's groupID and threadID_in_group, and the lane that has these two.

constexpr unsigned GROUP = 4;
unsigned group() { return lane() / GROUP; }
unsigned in_group() { return lane() % GROUP; }
unsigned lane_at(unsigned group, unsigned in_group) { return group * GROUP + in_group; }

// ldmatrix with .m8n8.x4.b16. Lanes 8m to 8m + 7 name the rows of matrix m. A lane gets two
// neighbouring elements of its group's row, or with .trans of its group's column.
void load_four(const char* instruction, bool is_transposed, unsigned (&words)[4], const void* row) {
    check_shared_chunk(row);
    std::array<uint16_t, 8> own;
    memcpy(&own, row, sizeof own);
    auto& rows = gather(instruction, ALL_LANES, own);
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        auto element = [&](unsigned along) -> unsigned {
            return is_transposed ? rows[8 * matrix + along][group()] : rows[8 * matrix + group()][along];
        };
        words[matrix] = element(2 * in_group()) | element(2 * in_group() + 1) << 16;
    }
}

// A lane's elements a0, a1, … and b0, b1, … of a product, of which a register holds PER_WORD.
template <unsigned PER_WORD> struct Fragments {
    float a[4 * PER_WORD];
    float b[2 * PER_WORD];
};

// mma with .row.col and sums in f32: .m16n8k16 for two elements in a register, .m16n8k8 for one.
//
// Register r of A is in row groupID + 8 * (r % 2), and in half r / 2 of the columns. Register r of B
// is in column groupID, and in half r of the rows. Within a half, threadID_in_group counts registers.
// Sum i is in row groupID + 8 * (i / 2) and column 2 * threadID_in_group + i % 2.
template <unsigned PER_WORD, typename Decode>
void multiply(const char* instruction, float (&sums)[4], const unsigned (&a)[4],
              std::array<unsigned, 2> b, Decode decode) {
    Fragments<PER_WORD> own;
    for (unsigned i = 0; i < 4 * PER_WORD; i++) own.a[i] = decode(a[i / PER_WORD], i % PER_WORD);
    for (unsigned i = 0; i < 2 * PER_WORD; i++) own.b[i] = decode(b[i / PER_WORD], i % PER_WORD);
    auto& lanes = gather(instruction, ALL_LANES, own);

    unsigned own_group = group();
    unsigned first_column = 2 * in_group();
    for (unsigned i = 0; i < 4; i++) {
        double sum = sums[i];
        for (unsigned k = 0; k < 8 * PER_WORD; k++) {
            unsigned half = k / (GROUP * PER_WORD);
            unsigned holder = k / PER_WORD % GROUP;
            unsigned part = k % PER_WORD;
            double left = lanes[lane_at(own_group, holder)].a[(2 * half + i / 2) * PER_WORD + part];
            sum += left * lanes[lane_at(first_column + i % 2, holder)].b[half * PER_WORD + part];
        }
        // Tensor cores cut a sum off, and do not round it.
        sums[i] = sum;
        if (std::abs(sums[i]) > std::abs(sum)) sums[i] = std::nextafter(sums[i], 0.0f);
    }
}

float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

unsigned to_f16(float value) { return __builtin_bit_cast(uint16_t, (_Float16)value); }

unsigned to_bf16(float value) {
    unsigned bits = __builtin_bit_cast(unsigned, value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace

extern "C" {

unsigned __shfl_sync(unsigned lanes, unsigned value, unsigned from_lane) {
    return gather("shuffle", lanes, value)[from_lane % WARP];
}

unsigned __shfl_xor_sync(unsigned lanes, unsigned value, unsigned bits) {
    return gather("butterfly shuffle", lanes, value)[(lane() ^ bits) % WARP];
}

void load_matrices(unsigned (&words)[4], const void* row) {
    load_four("ldmatrix", false, words, row);
}

void load_matrices_transposed(unsigned (&words)[4], const void* row) {
    load_four("ldmatrix.trans", true, words, row);
}

void mma_f16(float (&sums)[4], const unsigned (&left)[4], unsigned first, unsigned second) {
    multiply<2>("mma in f16", sums, left, {first, second}, [](unsigned word, unsigned part) {
        return (float)__builtin_bit_cast(_Float16, (uint16_t)(word >> 16 * part));
    });
}

void mma_bf16(float (&sums)[4], const unsigned (&left)[4], unsigned first, unsigned second) {
    multiply<2>("mma in bf16", sums, left, {first, second}, [](unsigned word, unsigned part) {
        return from_bits(word >> 16 * part << 16);
    });
}

// TF32 lacks the last 13 bits of a float.
void mma_tf32(float (&sums)[4], const unsigned (&left)[4], unsigned first, unsigned second) {
    multiply<1>("mma in tf32", sums, left, {first, second}, [](unsigned word, unsigned) {
        return from_bits(word >> 13 << 13);
    });
}

unsigned pack_f16(float lower, float upper) { return to_f16(lower) | to_f16(upper) << 16; }

unsigned pack_bf16(float lower, float upper) { return to_bf16(lower) | to_bf16(upper) << 16; }

}  // extern "C"

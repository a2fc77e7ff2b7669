// The instructions in which the lanes of a warp work together, as NVIDIA's PTX manual defines them.

#include <array>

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

}  // namespace

extern "C" {

unsigned __shfl_sync(unsigned lanes, unsigned value, unsigned from_lane) {
    return gather("shuffle", lanes, value)[from_lane % WARP];
}

unsigned __shfl_xor_sync(unsigned lanes, unsigned value, unsigned bits) {
    return gather("butterfly shuffle", lanes, value)[(lane() ^ bits) % WARP];
}

}  // extern "C"

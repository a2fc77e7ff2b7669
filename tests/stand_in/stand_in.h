// A stand-in for NVIDIA's driver and libraries, for tests on machines with no GPU. It runs the
// real .cu files on the host, and checks every access. It is never a device that users get.
//
// STAND_IN_GPUS, STAND_IN_DRIVER, STAND_IN_ARCHITECTURE and STAND_IN_VIRTUAL_MEMORY describe the
// machine, and STAND_IN_OTHERS_MIB is what other processes hold of each card.
// STAND_IN_REVERSED runs blocks and threads last to first, which exposes most races.
// STAND_IN_EDIT is a sed script that plants a fault in the kernels' source.

#pragma once

#include <cuda.h>

#include <cstdint>
#include <cstdlib>
#include <mutex>

// The number in an environment variable.
inline int setting(const char* name, int otherwise) {
    const char* value = getenv(name);
    return value ? atoi(value) : otherwise;
}

// Pascal is the oldest that oomph supports, and so has the most limits.
inline int architecture() { return setting("STAND_IN_ARCHITECTURE", 61); }

// One card.
struct CUctx_st {
    uint64_t used_bytes = 0;
    // What a kernel has done wrong. As on a GPU, it shows only at the next wait.
    CUresult pending = CUDA_SUCCESS;
    // The same error once it has shown. Every later call fails with it.
    CUresult sticky = CUDA_SUCCESS;
};

// A kernel, as the `compile` script exports it.
struct CUfunc_st {
    void (*run)(const void* argument);
    size_t argument_size;
};

extern std::recursive_mutex driver_lock;
extern thread_local CUcontext current_context;

// Whether all of a range is memory that a card may use.
bool is_usable(CUcontext context, uint64_t address, uint64_t size);

// Notes a kernel's mistake, and says on standard error what it was.
void fault(CUresult error, const char* format, ...);

// CUDA's limit for a block.
constexpr unsigned MAX_THREADS = 1024;

// The sizes of a launch.
struct Grid {
    unsigned blocks_across;
    unsigned blocks_down;
    unsigned threads;
};

void run_grid(const char* name, CUfunc_st kernel, const void* argument, Grid grid);

constexpr unsigned WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// The running thread's number in its block.
unsigned running_thread();

// Waits until all lanes of the running thread's warp have come to the instruction of this name.
void meet_warp(const char* instruction, unsigned lanes);

// How often the lanes of the running thread's warp have met.
uint64_t meetings_of_warp();

// The unit of copies to shared memory, and of a matrix's rows there.
constexpr unsigned CHUNK_BYTES = 16;

// Stops the running thread unless this is a chunk of shared memory.
void check_shared_chunk(const void* chunk);

// Stops the running thread for good, at something that a GPU would refuse or leave undefined.
void refuse(CUresult error, const char* mistake);

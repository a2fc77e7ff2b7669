// Runs a grid on the host, and checks each load and store that the compiler reports.
//
// A block's threads run one after another on a fiber. One that has to wait for others keeps its
// fiber, and the next thread gets another. A warp runs as far ahead of the later ones as the
// barriers let it, so that a missing barrier shows.

#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "stand_in.h"

struct Index {
    unsigned x, y;
};

Index threadIdx, blockIdx, gridDim;

namespace {

constexpr size_t STACK_BYTES = 64 << 10;
// A module is far smaller than this, and no card's memory is near one.
constexpr size_t MODULE_REACH = 16 << 20;
// A struct is copied in parts, each of which is aligned to its size.
constexpr uint64_t WIDEST_ELEMENT = 8;

// A copy to shared memory that has been started.
struct Copy {
    void* to;
    char bytes[CHUNK_BYTES];
};

struct Fiber {
    jmp_buf resume;
    unsigned thread;
    std::vector<Copy> copies;
};

alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Fiber fibers[MAX_THREADS];
size_t fibers_made;
std::vector<Fiber*> idle;
std::vector<Fiber*> at_barrier;
// Those whose wait is over.
std::deque<Fiber*> ready;
Fiber* running;
jmp_buf scheduler;

// The lanes of each warp that wait for the rest, and the instruction that they wait at.
struct Meeting {
    std::vector<Fiber*> lanes;
    const char* instruction;
    uint64_t completed;
} meetings[MAX_THREADS / WARP];

// The launch that is running.
struct {
    const char* name;
    CUfunc_st kernel;
    const void* argument;
    // Where the kernel's own variables, which are its shared memory, are loaded.
    void* module;
    unsigned threads;
    bool is_reversed;
    // The progress of the current block's threads.
    unsigned started;
    unsigned finished;
} launch;

// Goes back to the scheduler, until that resumes this fiber.
void yield() {
    if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

// The life of a fiber: it runs threads while any has yet to start, and then idles.
void run_threads() {
    while (true) {
        while (launch.started < launch.threads) {
            unsigned turn = launch.started++;
            running->thread = launch.is_reversed ? launch.threads - 1 - turn : turn;
            threadIdx.x = running->thread;
            running->copies.clear();
            launch.kernel.run(launch.argument);
            launch.finished++;
        }
        idle.push_back(running);
        yield();
    }
}

void resume(Fiber* fiber) {
    running = fiber;
    threadIdx.x = fiber->thread;
    if (!_setjmp(scheduler)) _longjmp(fiber->resume, 1);
}

// ucontext only gets a fiber onto its stack. Switching with it would cost system calls.
void start_fiber() {
    size_t number = fibers_made++;
    running = &fibers[number];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[number], 0, STACK_BYTES};
    makecontext(&context, run_threads, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

void start_thread() {
    if (idle.empty()) return start_fiber();
    Fiber* fiber = idle.back();
    idle.pop_back();
    resume(fiber);
}

// Lets the threads at a barrier go on, once no other thread can.
void open_barrier() {
    for (Meeting& meeting : meetings) {
        if (meeting.lanes.empty()) continue;
        const char* complaint = "%s has a %s that only some lanes of a warp reach";
        fault(CUDA_ERROR_LAUNCH_FAILED, complaint, launch.name, meeting.instruction);
    }
    if (launch.finished > 0) {
        const char* complaint = "%s has a barrier that only some threads reach";
        fault(CUDA_ERROR_LAUNCH_FAILED, complaint, launch.name);
    }
    ready.assign(at_barrier.begin(), at_barrier.end());
    at_barrier.clear();
}

void run_block() {
    launch.started = 0;
    launch.finished = 0;
    while (launch.finished < launch.threads && !current_context->pending) {
        if (!ready.empty()) {
            Fiber* fiber = ready.front();
            ready.pop_front();
            resume(fiber);
        } else if (launch.started < launch.threads) {
            start_thread();
        } else {
            open_barrier();
        }
    }
}

void* module_of(const void* address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : nullptr;
}

// Whether an address is what a GPU would keep in registers, constants or shared memory.
bool is_kernels_own(uint64_t address) {
    auto within = [&](const void* start, size_t size) { return address - (uint64_t)start < size; };
    return within(stacks, sizeof stacks)
        || within(launch.argument, launch.kernel.argument_size)
        || within(launch.module, MODULE_REACH)
        || within(&threadIdx, sizeof(Index))
        || within(&blockIdx, sizeof(Index))
        || within(&gridDim, sizeof(Index));
}

// Stops the thread for good before an access that a GPU would refuse.
void check(uint64_t address, uint64_t size, uint64_t alignment, const char* access) {
    if (is_kernels_own(address)) return;
    bool is_aligned = address % alignment == 0;
    if (is_aligned && is_usable(current_context, address, size)) return;

    CUresult error = is_aligned ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS;
    fault(error, "%s made an invalid %s of %lu bytes in block %u, thread %u",
          launch.name, access, size, blockIdx.x, threadIdx.x);
    yield();
}

}  // namespace

void run_grid(const char* name, CUfunc_st kernel, const void* argument, Grid grid) {
    launch.name = name;
    launch.kernel = kernel;
    launch.argument = argument;
    launch.module = module_of((void*)kernel.run);
    launch.threads = grid.threads;
    launch.is_reversed = setting("STAND_IN_REVERSED", 0) != 0;
    gridDim = {grid.blocks_across, grid.blocks_down};

    uint64_t blocks = (uint64_t)grid.blocks_across * grid.blocks_down;
    for (uint64_t turn = 0; turn < blocks && !current_context->pending; turn++) {
        uint64_t block = launch.is_reversed ? blocks - 1 - turn : turn;
        blockIdx.x = block % grid.blocks_across;
        blockIdx.y = block / grid.blocks_across;
        run_block();
    }

    if (current_context->pending) {
        // Fibers that stopped halfway cannot be used again.
        idle.clear();
        at_barrier.clear();
        ready.clear();
        for (Meeting& meeting : meetings) meeting.lanes.clear();
        fibers_made = 0;
    }
}

unsigned running_thread() { return running->thread; }

uint64_t meetings_of_warp() { return meetings[running->thread / WARP].completed; }

void refuse(CUresult error, const char* mistake) {
    fault(error, "%s %s in block %u, thread %u", launch.name, mistake, blockIdx.x, threadIdx.x);
    yield();
}

void check_shared_chunk(const void* chunk) {
    uint64_t address = (uint64_t)chunk;
    if (address - (uint64_t)launch.module >= MODULE_REACH) {
        refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "took other memory for shared memory");
    }
    if (address % CHUNK_BYTES) refuse(CUDA_ERROR_MISALIGNED_ADDRESS, "named a misaligned chunk");
}

void meet_warp(const char* instruction, unsigned lanes) {
    // The stand-in has only the form that oomph uses.
    if (lanes != ALL_LANES) refuse(CUDA_ERROR_NOT_SUPPORTED, "names only some lanes of a warp");
    Meeting& meeting = meetings[running->thread / WARP];
    if (!meeting.lanes.empty() && strcmp(meeting.instruction, instruction) != 0) {
        refuse(CUDA_ERROR_LAUNCH_FAILED, "has lanes of one warp at different instructions");
    }

    meeting.instruction = instruction;
    meeting.lanes.push_back(running);
    if (meeting.lanes.size() == WARP) {
        ready.insert(ready.begin(), meeting.lanes.begin(), meeting.lanes.end());
        meeting.lanes.clear();
        meeting.completed++;
    }
    yield();
}

extern "C" {

void __syncthreads() {
    at_barrier.push_back(running);
    yield();
}

// cp.async may write at any time until the wait. So the target holds NaNs from now until then, which
// spoil both a read of the old value that is too late and a read of the new one that is too early.
void start_copy(void* to, const void* from, unsigned bytes) {
    check_shared_chunk(to);
    if (bytes > CHUNK_BYTES) refuse(CUDA_ERROR_ILLEGAL_INSTRUCTION, "copied more than a chunk");
    if (bytes > 0) check((uint64_t)from, bytes, CHUNK_BYTES, "read");
    Copy& copy = running->copies.emplace_back(Copy{to, {}});
    memcpy(copy.bytes, from, bytes);
    memset(to, 0xff, CHUNK_BYTES);
}

void finish_copies() {
    for (const Copy& copy : running->copies) memcpy(copy.to, copy.bytes, CHUNK_BYTES);
    running->copies.clear();
}

// The calls that the compiler's address sanitizer puts before each access.
#define CHECKS(size) \
    void __asan_load##size##_noabort(uint64_t address) { check(address, size, size, "read"); } \
    void __asan_store##size##_noabort(uint64_t address) { check(address, size, size, "write"); }

CHECKS(1)
CHECKS(2)
CHECKS(4)
CHECKS(8)
CHECKS(16)

void __asan_loadN_noabort(uint64_t address, uint64_t size) {
    check(address, size, std::min(size, WIDEST_ELEMENT), "read");
}

void __asan_storeN_noabort(uint64_t address, uint64_t size) {
    check(address, size, std::min(size, WIDEST_ELEMENT), "write");
}

void __asan_handle_no_return() {}

}  // extern "C"

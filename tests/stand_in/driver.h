// What the two files of the driver's calls share.

#pragma once

#include "stand_in.h"

constexpr uint64_t MIB = 1 << 20;
// The memory of each card.
constexpr uint64_t CAPACITY = 512 * MIB;
constexpr int MAX_CARDS = 8;

extern CUctx_st contexts[MAX_CARDS];
// How many cards the process sees, which is none before cuInit.
extern int visible_cards;

// Counts some bytes against a card's capacity, if they fit.
bool charge(CUcontext context, uint64_t size);

// Lets a kernel's mistake show.
CUresult wait_for_kernels();

// Each of these returns from a call whose rule is broken. The last three also take the lock.
#define REQUIRE(condition, error) \
    if (!(condition)) return error
#define VALID(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE)
#define STARTED() \
    std::lock_guard lock(driver_lock); \
    REQUIRE(visible_cards > 0, CUDA_ERROR_NOT_INITIALIZED)
#define ON_DEVICE(device) \
    STARTED(); \
    REQUIRE(device >= 0 && device < visible_cards, CUDA_ERROR_INVALID_DEVICE)
#define IN_CONTEXT() \
    STARTED(); \
    REQUIRE(current_context, CUDA_ERROR_INVALID_CONTEXT); \
    REQUIRE(!current_context->sticky, current_context->sticky)

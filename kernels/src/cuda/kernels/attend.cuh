// What the plain kernels of attention and its tiles share.

#define ROOMY_KERNELS
#include "common.cuh"

// What the gradients need to know of a query.
struct alignas(8) Summary {
    float log_sum;
    // The mean of its weights' gradients, which is its result times the result's gradient.
    float mean_grad;
};
static_assert(sizeof(Summary) == SUMMARY_BYTES, "Rust has another size");

// What a query's scores are taken relative to. If it sees no key, they all stay minus infinity.
INLINE float baseline(float largest) { return largest == minus_infinity() ? 0 : largest; }

// One head of one sample.
struct HeadPlace {
    u32 sample;
    u32 heads;
    u32 head;
    // Its counterpart among the keys and values, where a group of heads may share one.
    u32 shared_head;

    // `number` counts the heads of all samples, as `out` has them.
    INLINE HeadPlace(u32 number, const Images& out, u64 group_size) {
        heads = (u32)out.channels();
        head = number % heads;
        shared_head = head / (u32)group_size;
        sample = number / heads;
    }

    // The place of a row's first element.
    INLINE u64 of(const Images& images, u64 row) const {
        return images.place(sample, (u32)images.channels() == heads ? head : shared_head, row, 0);
    }
};

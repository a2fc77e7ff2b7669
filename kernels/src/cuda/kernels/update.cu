// An optimizer's whole step for one parameter, which reads and writes each tensor once.
// kernel/update.rs explains the rules.

#include "bundles.cuh"

struct UpdateArguments { FIELDS_OF(UpdateArguments) };

// Turns a gradient into the direction of the step, and moves the rule's state on.
template <typename T>
INLINE T direction_of(const UpdateArguments& args, T grad, T& first_state, T& second_state) {
    T momentum = args.momentum;
    switch (args.rule) {
        case UpdateRule::Descent: break;
        case UpdateRule::Momentum: {
            T& velocity = first_state;
            velocity = momentum * velocity + grad;
            return args.nesterov ? grad + momentum * velocity : velocity;
        }
        case UpdateRule::Adam: {
            T& mean = first_state;
            T& square = second_state;
            mean += (T)(1 - args.betas[0]) * (grad - mean);
            square = (T)args.betas[1] * square + (T)(1 - args.betas[1]) * grad * grad;
            return mean / (sqrt(square) / (T)args.correction + (T)args.eps);
        }
        case UpdateRule::RootOfSquares: {
            T& squares = first_state;
            T& velocity = second_state;
            squares = (T)args.betas[0] * squares + (T)args.betas[1] * grad * grad;
            velocity = momentum * velocity + grad / (sqrt(squares) + (T)args.eps);
            return velocity;
        }
    }
    return grad;
}

template <typename T> INLINE void update(const UpdateArguments& args) {
    if (thread_index() >= args.bundles.count) return;
    Bundle<UPDATE_TENSORS> bundle = args.bundles.locate(thread_index());

    // State that the rule does not keep reads as zeros.
    Items<T> values[UPDATE_TENSORS];
    #pragma unroll
    for (int position = 0; position < UPDATE_TENSORS; position++) {
        const Elements& tensor = args.tensors[position];
        values[position] = tensor.data ? load<T>(tensor, bundle[position]) : Items<T>::all(0);
    }

    auto& [parameters, grads, first_state, second_state] = values;
    #pragma unroll
    for (int item = 0; item < BUNDLE<T>; item++) {
        T grad = grads[item];
        if (args.weight_decay != 0) grad += (T)args.weight_decay * parameters[item];
        T direction = direction_of(args, grad, first_state[item], second_state[item]);
        parameters[item] = parameters[item] * (T)args.shrink - (T)args.step_size * direction;
    }

    #pragma unroll
    for (int position = 0; position < UPDATE_TENSORS; position++) {
        const Elements& tensor = args.tensors[position];
        if (position != UPDATE_GRAD && tensor.data) {
            store(tensor, bundle[position], values[position]);
        }
    }
}

static_assert(THREADS == STATE_BLOCK, "a block of threads takes a block of coded state");

INLINE int nearest_level(const float* levels, float share) {
    int below = 0;
    for (int jump = STATE_LEVELS / 2; jump > 0; jump /= 2) {
        if (below + jump < STATE_LEVELS - 1 && levels[below + jump] <= share) below += jump;
    }
    return levels[below + 1] - share < share - levels[below] ? below + 1 : below;
}

// An update whose state is bytes, in bundles of one element.
// A spare thread has zeros, and still meets the others.
template <typename T> INLINE void update_coded(const UpdateArguments& args) {
    bool exists = thread_index() < args.bundles.count;
    Bundle<UPDATE_TENSORS> element = args.bundles.locate(exists ? thread_index() : 0);
    u64 places[UPDATE_TENSORS];
    #pragma unroll
    for (int tensor = 0; tensor < UPDATE_TENSORS; tensor++) places[tensor] = element[tensor].first;

    T state[2] = {};
    if (exists) {
        #pragma unroll
        for (int which = 0; which < 2; which++) {
            u8 code = ((u8*)args.tensors[UPDATE_STATE + which].data)[places[UPDATE_STATE + which]];
            float scale = ((float*)args.scales[which].data)[blockIdx.x];
            state[which] = ((float*)args.levels[which].data)[code] * scale;
        }
        T parameter = args.tensors[0].get<T>(places[0]);
        T grad = args.tensors[UPDATE_GRAD].get<T>(places[UPDATE_GRAD]);
        if (args.weight_decay != 0) grad += (T)args.weight_decay * parameter;
        T direction = direction_of(args, grad, state[0], state[1]);
        args.tensors[0].set(places[0], parameter * (T)args.shrink - (T)args.step_size * direction);
    }

    #pragma unroll
    for (int which = 0; which < 2; which++) {
        // All threads have read the old scale once they have met here.
        float value = (float)state[which];
        float scale = Teams::whole_block().largest(value < 0 ? -value : value);
        if (threadIdx.x == 0) ((float*)args.scales[which].data)[blockIdx.x] = scale;
        if (exists) {
            int code = nearest_level((float*)args.levels[which].data, scale > 0 ? value / scale : 0);
            ((u8*)args.tensors[UPDATE_STATE + which].data)[places[UPDATE_STATE + which]] = code;
        }
    }
}

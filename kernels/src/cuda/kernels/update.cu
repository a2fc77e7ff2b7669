// An optimizer's whole step for one parameter, which reads and writes each tensor once.
// kernel/update.rs explains the rules.

#include "common.cuh"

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
    if (first_item() >= args.loops.count) return;
    u64 places[UPDATE_TENSORS][ITEMS];
    int count = args.loops.locate_all(first_item(), THREADS, places);

    // State that the rule does not keep reads as zeros.
    T values[UPDATE_TENSORS][ITEMS] = {};
    #pragma unroll
    for (int position = 0; position < UPDATE_TENSORS; position++) {
        const Elements& tensor = args.tensors[position];
        if (tensor.data) tensor.get_all(places[position], values[position]);
    }

    auto& [parameters, grads, first_state, second_state] = values;
    #pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        T grad = grads[item];
        if (args.weight_decay != 0) grad += (T)args.weight_decay * parameters[item];
        T direction = direction_of(args, grad, first_state[item], second_state[item]);
        parameters[item] = parameters[item] * (T)args.shrink - (T)args.step_size * direction;
    }

    #pragma unroll
    for (int position = 0; position < UPDATE_TENSORS; position++) {
        const Elements& tensor = args.tensors[position];
        if (position != UPDATE_GRAD && tensor.data) {
            tensor.set_all(places[position], values[position], count);
        }
    }
}

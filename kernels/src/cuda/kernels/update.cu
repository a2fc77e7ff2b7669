// An optimizer's whole step for one parameter, which reads and writes each tensor once.

#include "common.cuh"

enum Rule : u64 { DESCENT, MOMENTUM, NESTEROV, ADAM, ROOT_OF_SQUARES };

struct UpdateArguments {
    Rule rule;
    double step_size, weight_decay, shrink;
    // Adam's, or the shares of the old squares and of the new one.
    double betas[2];
    double eps, correction, momentum;
    // The parameter, its gradient, and as much state as the rule has.
    Elements tensors[4];
    Loops<4> loops;
};

template <typename T> INLINE void update(const UpdateArguments& update) {
    if (first_item() >= update.loops.count) return;
    u64 places[4][ITEMS];
    int count = update.loops.locate_all(first_item(), THREADS, places);
    T values[4][ITEMS] = {};
    #pragma unroll
    for (int tensor = 0; tensor < 4; tensor++) {
        if (update.tensors[tensor].data) update.tensors[tensor].get_all(places[tensor], values[tensor]);
    }
    T beta1 = update.betas[0], beta2 = update.betas[1], momentum = update.momentum;
    #pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        T &parameter = values[0][item], &mean = values[2][item], &square = values[3][item];
        T direction = values[1][item];
        if (update.weight_decay != 0) direction += (T)update.weight_decay * parameter;
        if (update.rule == ADAM) {
            mean += (T)(1 - update.betas[0]) * (direction - mean);
            square = beta2 * square + (T)(1 - update.betas[1]) * direction * direction;
            direction = mean / (sqrt(square) / (T)update.correction + (T)update.eps);
        } else if (update.rule == ROOT_OF_SQUARES) {
            T &squares = values[2][item], &velocity = values[3][item];
            squares = beta1 * squares + beta2 * direction * direction;
            direction = velocity = momentum * velocity + direction / (sqrt(squares) + (T)update.eps);
        } else if (update.rule != DESCENT) {
            mean = momentum * mean + direction;
            direction = update.rule == NESTEROV ? direction + momentum * mean : mean;
        }
        parameter = parameter * (T)update.shrink - (T)update.step_size * direction;
    }
    #pragma unroll
    for (int tensor = 0; tensor < 4; tensor++) {
        if (tensor != 1 && update.tensors[tensor].data) update.tensors[tensor].set_all(places[tensor], values[tensor], count);
    }
}

KERNEL update_f32(UpdateArguments arguments) { update<float>(arguments); }
KERNEL update_f64(UpdateArguments arguments) { update<double>(arguments); }

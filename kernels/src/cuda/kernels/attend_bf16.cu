// The tiles of attention for bf16. Each type has a file, so that they compile side by side.

#include "attend_tiles.cuh"

template <typename> INLINE void narrow_bf16_result(const TiledArguments& args) {
    tiled_result<BrainFloat, NARROW_HEAD>(args);
}

template <typename> INLINE void wide_bf16_result(const TiledArguments& args) {
    tiled_result<BrainFloat, WIDE_HEAD>(args);
}

template <typename> INLINE void narrow_bf16_grad(const TiledArguments& args) {
    tiled_gradient<BrainFloat, NARROW_HEAD>(args);
}

template <typename> INLINE void wide_bf16_grad(const TiledArguments& args) {
    tiled_gradient<BrainFloat, WIDE_HEAD>(args);
}

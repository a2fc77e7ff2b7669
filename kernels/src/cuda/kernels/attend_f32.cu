// The tiles of attention for f32. Each type has a file, so that they compile side by side.

#include "attend_tiles.cuh"

template <typename> INLINE void narrow_f32_result(const TiledArguments& args) {
    tiled_result<float, NARROW_HEAD>(args);
}

template <typename> INLINE void wide_f32_result(const TiledArguments& args) {
    tiled_result<float, WIDE_HEAD>(args);
}

template <typename> INLINE void narrow_f32_grad(const TiledArguments& args) {
    tiled_gradient<float, NARROW_HEAD>(args);
}

template <typename> INLINE void wide_f32_grad(const TiledArguments& args) {
    tiled_gradient<float, WIDE_HEAD>(args);
}

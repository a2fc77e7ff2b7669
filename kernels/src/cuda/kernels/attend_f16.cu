// The tiles of attention for f16. Each type has a file, so that they compile side by side.

#include "attend_tiles.cuh"

template <typename> INLINE void narrow_f16_result(const TiledArguments& args) {
    tiled_result<Half, NARROW_HEAD>(args);
}

template <typename> INLINE void wide_f16_result(const TiledArguments& args) {
    tiled_result<Half, WIDE_HEAD>(args);
}

template <typename> INLINE void narrow_f16_grad(const TiledArguments& args) {
    tiled_gradient<Half, NARROW_HEAD>(args);
}

template <typename> INLINE void wide_f16_grad(const TiledArguments& args) {
    tiled_gradient<Half, WIDE_HEAD>(args);
}

//! How a GPU multiplies, with the switches and the defaults of `torch.backends`.
//!
//! A switch holds for the whole process, and changes nothing on the CPU or on a simulated card.
//! What a checkpoint or a budget computes again keeps the switches that it first had.
//!
//! ```
//! use oomph::prelude::*;
//!
//! backends::cuda::matmul::set_allow_tf32(true);
//! assert_eq!(get_float32_matmul_precision(), MatmulPrecision::High);
//! ```

pub use oomph_kernels::cuda::MatmulPrecision;
use oomph_kernels::cuda::Switches;

/// Says whether matrix products of `f32` may use TF32, on a GPU from Ampere on.
pub fn set_float32_matmul_precision(precision: MatmulPrecision) {
    Switches::of_process().matmul_precision = precision;
}

/// What [`set_float32_matmul_precision`] has set. It starts as `Highest`, or as `High` if
/// `TORCH_ALLOW_TF32_CUBLAS_OVERRIDE` is 1.
pub fn get_float32_matmul_precision() -> MatmulPrecision {
    Switches::of_process().matmul_precision
}

/// As `torch.backends.cuda`.
pub mod cuda {
    /// The switches of matrix products.
    pub mod matmul {
        use oomph_kernels::cuda::{MatmulPrecision, Switches};

        /// Whether the precision of matrix products is below `Highest`.
        pub fn allow_tf32() -> bool {
            Switches::of_process().matmul_precision != MatmulPrecision::Highest
        }

        /// Sets the precision of matrix products to `High`, or else to `Highest`.
        pub fn set_allow_tf32(allowed: bool) {
            let precision = if allowed { MatmulPrecision::High } else { MatmulPrecision::Highest };
            Switches::of_process().matmul_precision = precision;
        }
    }
}

/// The switches of convolutions, as `torch.backends.cudnn`.
pub mod cudnn {
    use oomph_kernels::cuda::{Survey, Switches};

    /// The major and minor version of the cuDNN that the first GPU would use, if there are both.
    pub fn version() -> Option<(u32, u32)> {
        Survey::take().cudnn().map(|library| library.version)
    }

    /// Whether convolutions go to cuDNN where it is installed, and not to cuBLAS. At first they do.
    pub fn enabled() -> bool {
        Switches::of_process().uses_cudnn
    }

    /// Sets [`enabled`].
    pub fn set_enabled(enabled: bool) {
        Switches::of_process().uses_cudnn = enabled;
    }

    /// Whether convolutions of `f32` may use TF32, on a GPU from Ampere on. At first they may.
    pub fn allow_tf32() -> bool {
        Switches::of_process().convolutions_allow_tf32
    }

    /// Sets [`allow_tf32`].
    pub fn set_allow_tf32(allowed: bool) {
        Switches::of_process().convolutions_allow_tf32 = allowed;
    }
}

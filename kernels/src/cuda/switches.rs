//! The user's choices of how a GPU multiplies, with PyTorch's defaults. They hold for the process.

use std::cell::Cell;
use std::env;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// Ampere, the first architecture with TF32.
const OLDEST_ARCHITECTURE_WITH_TF32: u32 = 80;

/// How precise a GPU's matrix products of `f32` have to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatmulPrecision {
    /// All of `f32`. This is the default.
    Highest,
    /// The factors may be rounded to TF32, which has 10 of the 23 binary digits after the point.
    High,
    /// The same as `High`, as on PyTorch's GPUs.
    Medium,
}

/// All switches at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Switches {
    /// For matrix products.
    pub matmul_precision: MatmulPrecision,
    /// Whether convolutions of `f32` may round their factors to TF32.
    pub convolutions_allow_tf32: bool,
    /// Whether convolutions go to cuDNN, where it is installed.
    pub uses_cudnn: bool,
}

static OF_PROCESS: LazyLock<Mutex<Switches>> = LazyLock::new(|| {
    let starts_with_tf32 = is_set_to("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1");
    Mutex::new(Switches {
        matmul_precision: if starts_with_tf32 {
            MatmulPrecision::High
        } else {
            MatmulPrecision::Highest
        },
        convolutions_allow_tf32: true,
        uses_cudnn: true,
    })
});

/// NVIDIA's own switch, which no program can overrule.
static IS_TF32_FORBIDDEN: LazyLock<bool> = LazyLock::new(|| is_set_to("NVIDIA_TF32_OVERRIDE", "0"));

thread_local! {
    /// What stands in for the process's switches within [`Switches::scope`].
    static OF_SCOPE: Cell<Option<Switches>> = const { Cell::new(None) };
}

fn is_set_to(variable: &str, value: &str) -> bool {
    env::var_os(variable).is_some_and(|found| found == value)
}

impl Switches {
    /// The process's switches, to change them.
    pub fn of_process() -> MutexGuard<'static, Self> {
        OF_PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The switches that a kernel goes by if this thread launches it now.
    pub fn current() -> Self {
        OF_SCOPE.get().unwrap_or_else(|| *Self::of_process())
    }

    /// Runs `body` with these switches, on this thread alone.
    pub fn scope<T>(self, body: impl FnOnce() -> T) -> T {
        struct Restore(Option<Switches>);
        impl Drop for Restore {
            fn drop(&mut self) {
                OF_SCOPE.set(self.0);
            }
        }

        let _restore = Restore(OF_SCOPE.replace(Some(self)));
        body()
    }

    /// What a matrix product does with factors of `f32` on a card of this architecture.
    pub(super) fn matmul_factors(self, architecture: u32) -> Factors {
        Factors::choose(self.matmul_precision != MatmulPrecision::Highest, architecture)
    }

    /// The same for a convolution.
    pub(super) fn convolution_factors(self, architecture: u32) -> Factors {
        Factors::choose(self.convolutions_allow_tf32, architecture)
    }
}

/// What a product may do with factors of `f32`. It sums in `f32` either way.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Factors {
    Exact,
    RoundedToTf32,
}

impl Factors {
    fn choose(allows_tf32: bool, architecture: u32) -> Self {
        let has_tf32 = architecture >= OLDEST_ARCHITECTURE_WITH_TF32 && !*IS_TF32_FORBIDDEN;
        if allows_tf32 && has_tf32 { Self::RoundedToTf32 } else { Self::Exact }
    }
}

//! Mixed precision, with the lists of PyTorch's CUDA autocast on every device.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::dispatch::Precision;
use crate::error::fail;
use crate::{DType, Tensor, context};

/// A parameter in half precision.
struct Cast {
    /// Keeps the parameter's identity from going to another tensor.
    _parameter: Tensor,
    /// Its version, the type and the grad mode for which the cast holds.
    holds_for: (u64, DType, bool),
    cast: Tensor,
}

thread_local! {
    /// Lasts as long as the outermost autocast, so that a weight that is used twice is cast once.
    static CASTS: RefCell<Option<HashMap<usize, Cast>>> = const { RefCell::new(None) };
}

struct Outermost;

impl Drop for Outermost {
    fn drop(&mut self) {
        CASTS.take();
    }
}

/// Runs `body` in mixed precision: products and convolutions in `dtype`, which is `F16` or `BF16`,
/// and losses, most norms and exponentials in `f32`. `F32` switches it off again within.
///
/// Wrap the forward pass and the loss, and call backward outside. `F16` also needs a
/// [`GradScaler`](crate::optim::GradScaler).
#[track_caller]
pub fn autocast<T>(dtype: DType, body: impl FnOnce() -> T) -> T {
    if ![DType::F16, DType::BF16, DType::F32].contains(&dtype) {
        fail!(InvalidDType, "autocast", "needs `DType::F16` or `DType::BF16`, not {dtype}");
    }
    let _casts = CASTS.with_borrow_mut(|casts| {
        casts.is_none().then(|| {
            *casts = Some(HashMap::new());
            Outermost
        })
    });
    let _mode = context::set(
        |context| &mut context.modes.autocast,
        Some(dtype).filter(|_| dtype != DType::F32),
    );
    body()
}

/// Lets go of the weights' casts, as the end of the outermost autocast would.
pub(crate) fn forget_casts() {
    let _casts = CASTS.with_borrow_mut(|casts| casts.as_mut().map(std::mem::take));
}

impl Tensor {
    /// Itself as an input of an operation of this precision.
    #[track_caller]
    pub(crate) fn cast_for(&self, precision: Precision) -> Self {
        let is_eligible = self.dtype().is_floating_point() && self.dtype() != DType::F64;
        let dtype = match (context::read(|context| context.modes.autocast), precision) {
            (Some(half), Precision::Half) if is_eligible => half,
            (Some(_), Precision::Single) if is_eligible => DType::F32,
            _ => self.dtype(),
        };
        if dtype == self.dtype() {
            return self.clone();
        }
        if self.dtype() != DType::F32 || !self.history().requires_grad {
            return self.copy_as("autocast", None, dtype);
        }
        let holds_for = (self.version(), dtype, context::is_grad_enabled());
        let known = CASTS.with_borrow(|casts| {
            let known = casts.as_ref()?.get(&self.identity())?;
            (known.holds_for == holds_for).then(|| known.cast.clone())
        });
        if let Some(cast) = known {
            return cast;
        }
        let cast = self.copy_as("autocast", None, dtype);
        let entry = Cast { _parameter: self.clone(), holds_for, cast: cast.clone() };
        CASTS.with_borrow_mut(|casts| casts.as_mut()?.insert(self.identity(), entry));
        cast
    }
}

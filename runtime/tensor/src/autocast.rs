//! Mixed precision, with the lists of PyTorch's CUDA autocast on every device.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use oomph_kernels::DType;

use crate::context;
use crate::dispatch::Precision;
use crate::error::fail;
use crate::interceptor::{self, Interceptor, Reach};
use crate::tensor::Tensor;

/// Runs `body` in mixed precision: products and convolutions in `dtype`, which is `F16` or `BF16`,
/// and losses, most norms and exponentials in `f32`. `F32` switches it off again within.
///
/// Wrap the forward pass and the loss, and call backward outside. `F16` also needs a
/// [`GradScaler`](crate::optim::GradScaler).
#[track_caller]
pub fn autocast<T>(dtype: DType, body: impl FnOnce() -> T) -> T {
    let half = match dtype {
        DType::F16 | DType::BF16 => Some(dtype),
        DType::F32 => None,
        _ => fail!(InvalidDType, "autocast", "needs `DType::F16` or `DType::BF16`, not {dtype}"),
    };
    let _installed = interceptor::install(Autocast::new(half));
    body()
}

/// Casts the inputs of operations to the precision that each prefers.
pub(crate) struct Autocast {
    /// The half-precision type. `None` switches mixed precision off.
    half: Option<DType>,
    /// The casts of parameters, by their identity. Nested regions share them, so that a weight is
    /// cast once within the outermost.
    casts: Rc<RefCell<HashMap<usize, ParameterCast>>>,
}

struct ParameterCast {
    /// Keeps the parameter's identity from going to another tensor.
    _parameter: Tensor,
    conditions: CastConditions,
    cast: Tensor,
}

/// A cast can be used again while these stay the same.
#[derive(PartialEq)]
struct CastConditions {
    parameter_version: u64,
    dtype: DType,
    is_grad_enabled: bool,
}

impl Autocast {
    /// A region within the one that is in force, if any.
    pub(crate) fn new(half: Option<DType>) -> Rc<Self> {
        let outer_casts = interceptor::find::<Self>().map(|outer| outer.casts.clone());
        Rc::new(Self { half, casts: outer_casts.unwrap_or_default() })
    }

    /// Lets go of the parameters' casts, as the end of the outermost region would.
    pub(crate) fn forget_casts(&self) {
        self.casts.take();
    }

    fn cast_parameter(&self, parameter: &Tensor, dtype: DType) -> Tensor {
        let conditions = CastConditions {
            parameter_version: parameter.version(),
            dtype,
            is_grad_enabled: context::is_grad_enabled(),
        };
        if let Some(known) = self.casts.borrow().get(&parameter.identity())
            && known.conditions == conditions
        {
            return known.cast.clone();
        }

        let cast = convert(parameter, dtype);
        let entry = ParameterCast { _parameter: parameter.clone(), conditions, cast: cast.clone() };
        self.casts.borrow_mut().insert(parameter.identity(), entry);
        cast
    }
}

impl Interceptor for Autocast {
    /// Backward works in the types that forward has used.
    fn reach(&self) -> Reach {
        Reach::Forward
    }

    fn mixes_precision(&self) -> bool {
        self.half.is_some()
    }

    fn cast_input(&self, input: &Tensor, precision: Precision) -> Option<Tensor> {
        let half = self.half?;
        let dtype = match precision {
            Precision::Any => return None,
            Precision::Half => half,
            Precision::Single => DType::F32,
        };
        let is_eligible = input.dtype().is_floating_point() && input.dtype() != DType::F64;
        if !is_eligible || input.dtype() == dtype {
            return None;
        }

        let is_parameter = input.dtype() == DType::F32 && input.history().requires_grad;
        Some(if is_parameter { self.cast_parameter(input, dtype) } else { convert(input, dtype) })
    }
}

fn convert(input: &Tensor, dtype: DType) -> Tensor {
    input.copy_as("autocast", None, dtype)
}

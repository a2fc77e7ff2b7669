//! Reverse-mode differentiation. Most of it is methods of [`Tensor`], such as [`Tensor::backward`].
//!
//! To add an operation with a gradient of its own, implement [`Op`].

pub use crate::checkpoint::checkpoint;
pub use crate::dispatch::{Call, Op, Precision};
pub use crate::graph::{Backward, Grads, grad};
pub use crate::offload::save_on_cpu;

use crate::device::Device;
use crate::tensor::{Element, Tensor};

/// A tensor of values that are computed in plain Rust, in row-major order. On a simulated card,
/// which has no values to read, `values` is not called and the tensor only takes its memory.
///
/// That lets an [`Op`] work on the host and still run in [`fit`](crate::fit) and
/// [`advise`](crate::advise). Fetch saved tensors outside the closure, so that a simulation sees
/// that they are needed. Such a gradient cannot be differentiated again.
///
/// ```
/// use oomph::autograd::{Backward, Call, Grads, Op, from_host};
/// use oomph::prelude::*;
///
/// struct CubeRoot;
///
/// impl Op for CubeRoot {
///     fn name(&self) -> &'static str {
///         "cube_root"
///     }
///
///     fn forward(&self, call: &mut Call) -> Tensor {
///         call.save_output();
///         let x = call.input(0);
///         from_host(x.shape(), || x.to_vec::<f32>().into_iter().map(f32::cbrt).collect())
///     }
///
///     fn backward(&self, grad: &Tensor, back: &Backward) -> Grads {
///         vec![Some(grad / (back.output().square() * 3.0))]
///     }
/// }
///
/// assert_eq!(CubeRoot.apply(&[&Tensor::from_slice(&[8f32])]).item(), 2.0);
/// let simulated = Device::new("sim t4").unwrap().scope(|| CubeRoot.apply(&[&Tensor::ones([9])]));
/// assert_eq!(simulated.shape(), [9]);
/// ```
#[track_caller]
pub fn from_host<T: Element>(
    shape: impl AsRef<[usize]>,
    values: impl FnOnce() -> Vec<T>,
) -> Tensor {
    if Device::current().is_simulated() {
        Tensor::from_bytes("from_vec", Vec::new(), shape.as_ref(), T::DTYPE)
    } else {
        Tensor::from_vec(values(), shape)
    }
}

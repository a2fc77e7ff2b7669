//! What an operation is. The library's own and a user's implement the same trait.

use super::call::Call;
use super::custom::Custom;
use super::dispatch;
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// An operation with a gradient of its own, like PyTorch's `torch.autograd.Function`.
///
/// The value holds the arguments other than tensors. It is kept as data, so that a
/// [`checkpoint`](crate::checkpoint) can run it again. This one saves only its input, where the
/// same formula in plain operations would also keep the sigmoid:
///
/// ```
/// use oomph::autograd::{Backward, Call, Grads, Op};
/// use oomph::prelude::*;
///
/// struct Swish;
///
/// impl Op for Swish {
///     fn name(&self) -> &'static str {
///         "swish"
///     }
///
///     fn forward(&self, call: &mut Call) -> Tensor {
///         call.save(0);
///         let x = call.input(0);
///         x.sigmoid().mul_(x)
///     }
///
///     fn backward(&self, grad: &Tensor, back: &Backward) -> Grads {
///         let x = back.input(0);
///         let gate = x.sigmoid();
///         vec![Some(grad * &gate * (&x - &x * &gate + 1.0))]
///     }
/// }
///
/// let x = Tensor::zeros([4]).requires_grad_(true);
/// checkpoint(|| Swish.apply(&[&x])).sum().backward();
/// assert_eq!(x.grad().unwrap().to_vec::<f32>(), [0.5; 4]);
/// ```
///
/// To compute in plain Rust instead, see [`from_host`](crate::autograd::from_host).
pub trait Op: Send + Sync + 'static {
    /// What errors and reports call the operation.
    fn name(&self) -> &'static str;

    /// What [`autocast`](crate::autocast) converts the inputs to. By default they stay as they are.
    fn precision(&self) -> Precision {
        Precision::Any
    }

    /// Computes the result, and saves what backward needs.
    ///
    /// The operations that it calls record no graph and are not autocast. It must leave its inputs
    /// unchanged. A checkpoint or a [`budget`](crate::budget) may call it again, with the same inputs
    /// and random numbers.
    fn forward(&self, call: &mut Call<'_>) -> Tensor;

    /// The gradient of each input, given that of the result. A gradient may still be broadcast, or
    /// of another type than its input. By default, backward fails when it gets here.
    ///
    /// If it is written in operations on [`Backward::input`] and [`Backward::output`], it can be
    /// differentiated in turn.
    fn backward(&self, _grad: &Tensor, _back: &Backward<'_>) -> Grads {
        fail!(Autograd, self.name(), "has no gradient")
    }

    /// Runs the operation on these tensors, and records it for backward.
    ///
    /// All memory that it takes is booked to its name and to the caller's line. The result is
    /// always a tensor of its own: if `forward` returns an input or a view of one, that is copied.
    #[track_caller]
    fn apply(self, inputs: &[&Tensor]) -> Tensor
    where
        Self: Sized,
    {
        dispatch(Custom::new(self), inputs)
    }

    /// How the result relates to the first input. Only the library's operations can be views or
    /// work in place.
    #[doc(hidden)]
    fn effect(&self) -> Effect {
        Effect::New
    }

    /// Whether its results can be freed and computed again from its inputs alone.
    #[doc(hidden)]
    fn is_repeatable(&self) -> bool {
        true
    }

    /// Like [`Op::backward`], for an operation with several results, of which some got no gradient.
    #[doc(hidden)]
    fn backward_of_all(&self, grads: &[Option<Tensor>], back: &Backward<'_>) -> Grads {
        self.backward(grads[0].as_ref().expect("a node runs only with a gradient"), back)
    }
}

/// The type in which an operation runs under [`autocast`](crate::autocast).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The type of its inputs.
    Any,
    /// Half precision, as matrix products do.
    Half,
    /// `f32`, as losses and other operations that need range do.
    Single,
}

/// How a result relates to the first input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The result has a storage of its own.
    New,
    /// The result is another layout of the input's storage.
    View,
    /// The result is the input, with new values.
    InPlace,
}

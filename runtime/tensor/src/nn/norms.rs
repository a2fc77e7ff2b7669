//! The normalisation layers, with PyTorch's defaults.

use super::{Forward, Mode, Module};
use crate::error::fail;
use crate::{DType, Role, Tensor};

#[track_caller]
fn filled(size: usize, value: f64) -> Option<Tensor> {
    Some(Tensor::full([size], value).requires_grad_(true))
}

/// A layer with a `weight`, an `eps` and perhaps a `bias`.
macro_rules! norm {
    ($(#[$doc:meta])* $layer:ident $(+ $bias:ident)? { $($(#[$field_doc:meta])* $vis:vis $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Module, crate::Holds)]
        pub struct $layer {
            /// The factor of each channel.
            pub weight: Option<Tensor>,
            $(
                /// What is added to each channel.
                pub $bias: Option<Tensor>,
            )?
            $($(#[$field_doc])* $vis $field: $type,)*
            eps: f64,
        }

        impl $layer {
            /// Sets what is added to the variance.
            pub fn eps(self, eps: f64) -> Self {
                Self { eps, ..self }
            }

            /// Gives it parameters, or takes them away.
            #[track_caller]
            pub fn affine(self, affine: bool) -> Self {
                if !affine {
                    return Self { weight: None, $($bias: None,)? ..self };
                }
                Self { weight: filled(self.channels, 1.0), $($bias: filled(self.channels, 0.0),)? ..self }
            }
        }
    };
}

const EPS: f64 = 1e-5;

macro_rules! batch_norm {
    ($($(#[$doc:meta])* $layer:ident: $ranks:pat, $shape:literal;)*) => {$(
        norm! {
            $(#[$doc])*
            $layer + bias {
                /// The mean that it uses after [`Module::eval`].
                pub running_mean: Tensor,
                /// The variance that it uses then.
                pub running_var: Tensor,
                /// How many batches it has trained on.
                pub num_batches_tracked: Tensor,
                channels: usize,
                momentum: f64,
                mode: Mode,
            }
        }

        impl $layer {
            /// A layer with parameters, a momentum of 0.1 and an `eps` of 1e-5.
            #[track_caller]
            pub fn new(channels: usize) -> Self {
                let (weight, bias) = (filled(channels, 1.0), filled(channels, 0.0));
                let buffers = [Tensor::zeros([channels]), Tensor::ones([channels]), Tensor::zeros_of([], DType::I64)];
                buffers.iter().for_each(|buffer| buffer.set_role(Role::Parameter));
                let [running_mean, running_var, num_batches_tracked] = buffers;
                let (momentum, mode) = (0.1, Mode::default());
                Self { weight, bias, running_mean, running_var, num_batches_tracked, channels, momentum, mode, eps: EPS }
            }

            /// Sets by which share the running statistics move towards each batch's.
            pub fn momentum(self, momentum: f64) -> Self {
                Self { momentum, ..self }
            }
        }

        impl Forward for $layer {
            fn compute(&self, input: &Tensor) -> Tensor {
                if !matches!(input.dim(), $ranks) {
                    fail!(InvalidShape, stringify!($layer), "needs an input of {}, not {:?}", $shape, input.shape());
                }
                let (running, training) = (Some((&self.running_mean, &self.running_var)), self.mode.is_training());
                let out = input.batch_norm(running, self.weight.as_ref(), self.bias.as_ref(), training, self.momentum, self.eps);
                if training {
                    self.num_batches_tracked.add_(1);
                }
                out
            }
        }
    )*};
}

batch_norm! {
    /// [`Tensor::batch_norm`] of `[batch, channels]` or `[batch, channels, length]`.
    BatchNorm1d: 2 | 3, "[batch, channels] or [batch, channels, length]";
    /// [`Tensor::batch_norm`] of `[batch, channels, height, width]`.
    BatchNorm2d: 4, "[batch, channels, height, width]";
}

norm! {
    /// [`Tensor::instance_norm`].
    InstanceNorm2d + bias { channels: usize, }
}

impl InstanceNorm2d {
    /// A layer without parameters, and with an `eps` of 1e-5.
    pub fn new(channels: usize) -> Self {
        Self { weight: None, bias: None, channels, eps: EPS }
    }
}

impl Forward for InstanceNorm2d {
    fn compute(&self, input: &Tensor) -> Tensor {
        if input.dim() == 3 {
            return self.compute(&input.unsqueeze(0)).squeeze(0);
        }
        input.instance_norm(self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

norm! {
    /// [`Tensor::group_norm`].
    GroupNorm + bias { groups: usize, channels: usize, }
}

impl GroupNorm {
    /// A layer with parameters and an `eps` of 1e-5.
    #[track_caller]
    pub fn new(groups: usize, channels: usize) -> Self {
        if channels.checked_rem(groups) != Some(0) {
            fail!(
                InvalidShape,
                "GroupNorm::new",
                "cannot split {channels} channels into {groups} groups"
            );
        }
        Self { weight: None, bias: None, groups, channels, eps: EPS }.affine(true)
    }
}

impl Forward for GroupNorm {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.group_norm(self.groups, self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

norm! {
    /// [`Tensor::layer_norm`] over the last dimension.
    LayerNorm + bias { channels: usize, }
}

impl LayerNorm {
    /// A layer with parameters and an `eps` of 1e-5.
    #[track_caller]
    pub fn new(width: usize) -> Self {
        Self { weight: None, bias: None, channels: width, eps: EPS }.affine(true)
    }
}

impl Forward for LayerNorm {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.layer_norm([self.channels], self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

norm! {
    /// [`Tensor::rms_norm`] over the last dimension.
    RMSNorm { channels: usize, }
}

impl RMSNorm {
    /// A layer with a weight, and the `eps` of `f32`.
    #[track_caller]
    pub fn new(width: usize) -> Self {
        Self { weight: None, channels: width, eps: f32::EPSILON.into() }.affine(true)
    }
}

impl Forward for RMSNorm {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.rms_norm([self.channels], self.weight.as_ref(), self.eps)
    }
}

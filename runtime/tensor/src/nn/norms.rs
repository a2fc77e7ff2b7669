//! The normalisation layers, with PyTorch's defaults.

use oomph_kernels::DType;
use oomph_macros::Holds;
use oomph_memory::Role;

use super::{Forward, Mode, Module};
use crate::error::fail;
use crate::tensor::Tensor;

/// PyTorch's default for what is added to a variance, so that no norm divides by 0.
const DEFAULT_EPS: f64 = 1e-5;

/// PyTorch's default for the share by which running statistics move towards each batch's.
const DEFAULT_MOMENTUM: f64 = 0.1;

/// A weight that changes nothing at first.
#[track_caller]
fn new_weight(channels: usize) -> Tensor {
    Tensor::full([channels], 1.0).requires_grad_(true)
}

/// A bias that changes nothing at first.
#[track_caller]
fn new_bias(channels: usize) -> Tensor {
    Tensor::full([channels], 0.0).requires_grad_(true)
}

/// Gives a buffer the role of a parameter. It belongs to the model, though it gets no gradient.
fn as_buffer(tensor: Tensor) -> Tensor {
    tensor.set_role(Role::Parameter);
    tensor
}

/// The setters of a layer with the fields `weight`, `bias`, `channels` and `eps`.
macro_rules! norm_setters {
    () => {
        /// Sets what is added to the variance.
        pub fn eps(self, eps: f64) -> Self {
            Self { eps, ..self }
        }

        /// Gives the layer a new weight and bias, or removes both. Trained values are lost.
        #[track_caller]
        pub fn affine(self, affine: bool) -> Self {
            if !affine {
                return Self { weight: None, bias: None, ..self };
            }
            let weight = new_weight(self.channels);
            let bias = new_bias(self.channels);
            Self { weight: Some(weight), bias: Some(bias), ..self }
        }
    };
}

/// Defines a batch norm whose input has one of these numbers of dimensions, as `shape` describes.
macro_rules! batch_norm {
    ($(#[$doc:meta])* $layer:ident { ranks: $ranks:pat, shape: $shape:literal }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Module, Holds)]
        pub struct $layer {
            /// The factor of each channel.
            pub weight: Option<Tensor>,
            /// What is added to each channel.
            pub bias: Option<Tensor>,
            /// The mean that it uses after [`Module::eval`].
            pub running_mean: Tensor,
            /// The variance that it uses after [`Module::eval`].
            pub running_var: Tensor,
            /// How many batches it has trained on.
            pub num_batches_tracked: Tensor,
            channels: usize,
            momentum: f64,
            mode: Mode,
            eps: f64,
        }

        impl $layer {
            /// A layer with parameters, a momentum of 0.1 and an `eps` of 1e-5.
            #[track_caller]
            pub fn new(channels: usize) -> Self {
                Self {
                    weight: Some(new_weight(channels)),
                    bias: Some(new_bias(channels)),
                    running_mean: as_buffer(Tensor::zeros([channels])),
                    running_var: as_buffer(Tensor::ones([channels])),
                    num_batches_tracked: as_buffer(Tensor::zeros_of([], DType::I64)),
                    channels,
                    momentum: DEFAULT_MOMENTUM,
                    mode: Mode::default(),
                    eps: DEFAULT_EPS,
                }
            }

            /// Sets by which share the running statistics move towards each batch's.
            pub fn momentum(self, momentum: f64) -> Self {
                Self { momentum, ..self }
            }

            norm_setters!();
        }

        impl Forward for $layer {
            fn compute(&self, input: &Tensor) -> Tensor {
                if !matches!(input.dim(), $ranks) {
                    fail!(
                        InvalidShape,
                        stringify!($layer),
                        "needs an input of {}, not {:?}",
                        $shape,
                        input.shape()
                    );
                }

                let training = self.mode.is_training();
                let out = input.batch_norm(
                    Some((&self.running_mean, &self.running_var)),
                    self.weight.as_ref(),
                    self.bias.as_ref(),
                    training,
                    self.momentum,
                    self.eps,
                );
                if training {
                    self.num_batches_tracked.add_(1);
                }
                out
            }
        }
    };
}

batch_norm! {
    /// [`Tensor::batch_norm`] of `[batch, channels]` or `[batch, channels, length]`.
    BatchNorm1d { ranks: 2 | 3, shape: "[batch, channels] or [batch, channels, length]" }
}

batch_norm! {
    /// [`Tensor::batch_norm`] of `[batch, channels, height, width]`.
    BatchNorm2d { ranks: 4, shape: "[batch, channels, height, width]" }
}

/// [`Tensor::instance_norm`].
#[derive(Debug, Clone, Module, Holds)]
pub struct InstanceNorm2d {
    /// The factor of each channel.
    pub weight: Option<Tensor>,
    /// What is added to each channel.
    pub bias: Option<Tensor>,
    channels: usize,
    eps: f64,
}

impl InstanceNorm2d {
    /// A layer without parameters, and with an `eps` of 1e-5.
    pub fn new(channels: usize) -> Self {
        Self { weight: None, bias: None, channels, eps: DEFAULT_EPS }
    }

    norm_setters!();
}

impl Forward for InstanceNorm2d {
    fn compute(&self, input: &Tensor) -> Tensor {
        let is_single_image = input.dim() == 3;
        if is_single_image {
            return self.compute(&input.unsqueeze(0)).squeeze(0);
        }
        input.instance_norm(self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

/// [`Tensor::group_norm`].
#[derive(Debug, Clone, Module, Holds)]
pub struct GroupNorm {
    /// The factor of each channel.
    pub weight: Option<Tensor>,
    /// What is added to each channel.
    pub bias: Option<Tensor>,
    groups: usize,
    channels: usize,
    eps: f64,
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
        Self { weight: None, bias: None, groups, channels, eps: DEFAULT_EPS }.affine(true)
    }

    norm_setters!();
}

impl Forward for GroupNorm {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.group_norm(self.groups, self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

/// [`Tensor::layer_norm`] over the last dimension.
#[derive(Debug, Clone, Module, Holds)]
pub struct LayerNorm {
    /// The factor of each channel.
    pub weight: Option<Tensor>,
    /// What is added to each channel.
    pub bias: Option<Tensor>,
    channels: usize,
    eps: f64,
}

impl LayerNorm {
    /// A layer with parameters and an `eps` of 1e-5.
    #[track_caller]
    pub fn new(width: usize) -> Self {
        Self { weight: None, bias: None, channels: width, eps: DEFAULT_EPS }.affine(true)
    }

    norm_setters!();
}

impl Forward for LayerNorm {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.layer_norm([self.channels], self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

/// [`Tensor::rms_norm`] over the last dimension.
#[derive(Debug, Clone, Module, Holds)]
pub struct RMSNorm {
    /// The factor of each channel.
    pub weight: Option<Tensor>,
    channels: usize,
    eps: f64,
}

impl RMSNorm {
    /// A layer with a weight, and an `eps` of `f32::EPSILON`.
    #[track_caller]
    pub fn new(width: usize) -> Self {
        Self { weight: Some(new_weight(width)), channels: width, eps: f32::EPSILON.into() }
    }

    /// Sets what is added to the mean square.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Gives it a weight, or takes that away.
    #[track_caller]
    pub fn affine(self, affine: bool) -> Self {
        let weight = if affine { Some(new_weight(self.channels)) } else { None };
        Self { weight, ..self }
    }
}

impl Forward for RMSNorm {
    fn compute(&self, input: &Tensor) -> Tensor {
        input.rms_norm([self.channels], self.weight.as_ref(), self.eps)
    }
}

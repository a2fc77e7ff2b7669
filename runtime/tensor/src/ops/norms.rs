//! The methods of the normalisations. Each checks its arguments, and tells the one operation in
//! `normalize.rs` which elements share a mean and which share a weight.

use super::normalize::{Affine, Grouping, Kind, Norm, Running};
use crate::context;
use crate::error::fail;
use crate::tensor::Tensor;

/// The sizes of an input of `[batch, channels, ..]`.
struct Sizes {
    batch: usize,
    channels: usize,
    /// The number of values in one channel of one sample.
    positions: usize,
}

impl Sizes {
    /// Fails unless the input has channels, and the parameters have an entry for each.
    #[track_caller]
    fn of(kind: Kind, input: &Tensor, affine: Affine<&Tensor>) -> Self {
        let &[batch, channels, ref positions @ ..] = input.shape() else {
            fail!(
                InvalidShape,
                kind.name(),
                "needs an input of [batch, channels, ..], not {:?}",
                input.shape()
            )
        };
        check_shapes(kind, input, &[channels], affine.tensors());
        Self { batch, channels, positions: positions.iter().product() }
    }
}

/// Fails unless each of `tensors` has the shape `wanted`.
#[track_caller]
fn check_shapes<'a>(
    kind: Kind,
    input: &Tensor,
    wanted: &[usize],
    tensors: impl IntoIterator<Item = &'a Tensor>,
) {
    if let Some(misfit) = tensors.into_iter().find(|tensor| tensor.shape() != wanted) {
        fail!(
            InvalidShape,
            kind.name(),
            "of {:?} needs weights and statistics of {wanted:?}, not {:?}",
            input.shape(),
            misfit.shape()
        );
    }
}

/// Normalises over the last dimensions, which have the shape `row`, as do the parameters.
#[track_caller]
fn normalize_rows(
    kind: Kind,
    input: &Tensor,
    row: &[usize],
    affine: Affine<&Tensor>,
    eps: f64,
) -> Tensor {
    let Some(leading) = input.shape().strip_suffix(row) else {
        fail!(
            InvalidShape,
            kind.name(),
            "needs an input that ends in {row:?}, not {:?}",
            input.shape()
        )
    };
    check_shapes(kind, input, row, affine.tensors());

    let row_dims = leading.len()..input.dim();
    let grouping = Grouping {
        shape: input.shape().into(),
        mean_dims: row_dims.clone().collect(),
        weight_dims: row_dims,
    };
    Norm::run(kind, grouping, eps, input, affine, None)
}

impl Tensor {
    /// Normalises each channel of `[batch, channels, ..]`. While `training` it uses the batch's
    /// statistics, and moves the running mean and variance towards them by `momentum`. Otherwise it
    /// uses the running ones. Saves its input, its weight and the statistics.
    #[track_caller]
    pub fn batch_norm(
        &self,
        running: Option<(&Self, &Self)>,
        weight: Option<&Self>,
        bias: Option<&Self>,
        training: bool,
        momentum: f64,
        eps: f64,
    ) -> Self {
        let kind = if training { Kind::BatchTraining { momentum } } else { Kind::BatchEvaluating };
        let affine = Affine { weight, bias };
        let running = running.map(|(mean, variance)| Running { mean, variance });

        let sizes = Sizes::of(kind, self, affine);
        if let Some(Running { mean, variance }) = running {
            check_shapes(kind, self, &[sizes.channels], [mean, variance]);
        }
        if training && sizes.batch * sizes.positions == 1 {
            fail!(
                InvalidShape,
                kind.name(),
                "needs more than one value in each channel to train, not {:?}. \
                 Call `eval()`, or drop the last batch",
                self.shape()
            );
        }
        if !training && running.is_none() {
            fail!(InvalidInput, kind.name(), "needs running statistics unless it is training");
        }

        // A channel has one mean, over all samples and positions, and one weight.
        let grouping = Grouping {
            shape: self.shape().into(),
            mean_dims: (0..self.dim()).filter(|&dim| dim != 1).collect(),
            weight_dims: 1..2,
        };
        Norm::run(kind, grouping, eps, self, affine, running)
    }

    /// Normalises each channel of each sample of `[batch, channels, ..]`. Saves its input, a copy
    /// of the weight for each sample, and the statistics.
    #[track_caller]
    pub fn instance_norm(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Self {
        context::note_caller();
        let kind = Kind::Instance;
        let affine = Affine { weight, bias };
        let sizes = Sizes::of(kind, self, affine);
        if sizes.positions == 1 {
            fail!(
                InvalidShape,
                kind.name(),
                "needs more than one value in each channel, not {:?}",
                self.shape()
            );
        }

        // PyTorch runs a batch norm in which each channel of each sample is a channel. For that it
        // repeats the parameters and makes the input contiguous.
        let repeated = affine.map(|parameter| parameter.repeat([sizes.batch]));
        let input = self.contiguous_for(kind.name());
        let grouping = Grouping {
            shape: self.shape().into(),
            mean_dims: (2..self.dim()).collect(),
            weight_dims: 0..2,
        };
        let out = Norm::run(kind, grouping, eps, &input, repeated.as_ref(), None);

        // PyTorch's result is a view, which matters to a later change in place.
        out.view(self.shape())
    }

    /// Normalises each group of channels of each sample of `[batch, channels, ..]`. Saves its
    /// input, its weight and the statistics.
    #[track_caller]
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Self {
        let kind = Kind::Group;
        let affine = Affine { weight, bias };
        let Sizes { batch, channels, .. } = Sizes::of(kind, self, affine);
        if channels.checked_rem(groups) != Some(0) {
            fail!(
                InvalidShape,
                kind.name(),
                "cannot split {channels} channels into {groups} groups"
            );
        }

        // In `[batch, groups, channels of a group, ..]`, a mean covers all that follows the group.
        let shape = [&[batch, groups, channels / groups], &self.shape()[2..]].concat();
        let mean_dims = (2..shape.len()).collect();
        let grouping = Grouping { shape: shape.into(), mean_dims, weight_dims: 1..3 };
        let input = self.contiguous_for(kind.name());
        Norm::run(kind, grouping, eps, &input, affine, None)
    }

    /// Normalises over the last dimensions, which have this shape. Saves its input, its parameters
    /// and the statistics.
    #[track_caller]
    pub fn layer_norm(
        &self,
        shape: impl AsRef<[usize]>,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Self {
        normalize_rows(Kind::Layer, self, shape.as_ref(), Affine { weight, bias }, eps)
    }

    /// Divides by the root mean square over the last dimensions, which have this shape. Saves its
    /// input, its weight and the divisors.
    #[track_caller]
    pub fn rms_norm(&self, shape: impl AsRef<[usize]>, weight: Option<&Self>, eps: f64) -> Self {
        let affine = Affine { weight, bias: None };
        normalize_rows(Kind::RootMeanSquare, self, shape.as_ref(), affine, eps)
    }
}

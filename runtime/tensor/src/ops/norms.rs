//! The normalisations. Each saves its input, its weight and two small tensors of statistics.

use std::ops::Range;

use oomph_kernels::Dims;

use super::normalize::{Norm, Statistics};
use crate::Tensor;
use crate::dispatch::dispatch;
use crate::error::fail;

/// A weight and a bias, either of which may be absent.
type Affine<'a> = [Option<&'a Tensor>; 2];

/// The `form`, `dims` and `channels` of a [`Norm`].
type Form = (Dims, Dims, Range<usize>);

#[track_caller]
fn check_shapes<'a>(
    name: &str,
    input: &Tensor,
    wanted: &[usize],
    tensors: impl IntoIterator<Item = &'a Tensor>,
) {
    if let Some(other) = tensors.into_iter().find(|tensor| tensor.shape() != wanted) {
        fail!(
            InvalidShape,
            name,
            "of {:?} needs weights and statistics of {wanted:?}, not {:?}",
            input.shape(),
            other.shape()
        );
    }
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
        let (name, affine) = ("batch_norm", [weight, bias]);
        let [batch, channels, positions] = self.channels(name, affine);
        let running = Vec::from_iter(running.into_iter().flat_map(<[&Self; 2]>::from));
        check_shapes(name, self, &[channels], running.iter().copied());
        if training && batch * positions == 1 {
            fail!(
                InvalidShape,
                name,
                "needs more than one value in each channel to train, not {:?}. Call `eval()`, or drop the last batch",
                self.shape()
            );
        }
        if !training && running.is_empty() {
            fail!(InvalidInput, name, "needs running statistics unless it is training");
        }
        let statistics = if training { Statistics::OfBatch(momentum) } else { Statistics::Running };
        let form = (self.shape().into(), (0..self.dim()).filter(|&dim| dim != 1).collect(), 1..2);
        self.normalize(name, form, statistics, affine, &running, eps)
    }

    /// Normalises each channel of each sample of `[batch, channels, ..]`. Saves its input, a copy of
    /// the weight for each sample, and the statistics.
    #[track_caller]
    pub fn instance_norm(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Self {
        let name = "instance_norm";
        let [batch, _, positions] = self.channels(name, [weight, bias]);
        if positions == 1 {
            fail!(
                InvalidShape,
                name,
                "needs more than one value in each channel, not {:?}",
                self.shape()
            );
        }
        crate::context::note_caller();
        let repeated = [weight, bias].map(|tensor| tensor.map(|tensor| tensor.repeat([batch])));
        let form = (self.shape().into(), (2..self.dim()).collect(), 0..2);
        let (input, affine) = (self.contiguous_for(name), repeated.each_ref().map(Option::as_ref));
        // PyTorch's result is a view, which matters to a later change in place.
        input.normalize(name, form, Statistics::OfBatch(0.0), affine, &[], eps).view(self.shape())
    }

    /// Normalises each group of channels of each sample of `[batch, channels, ..]`. Saves its input,
    /// its weight and the statistics.
    #[track_caller]
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Self {
        let (name, affine) = ("group_norm", [weight, bias]);
        let [batch, channels, _] = self.channels(name, affine);
        if channels.checked_rem(groups) != Some(0) {
            fail!(InvalidShape, name, "cannot split {channels} channels into {groups} groups");
        }
        let shape = [&[batch, groups, channels / groups], &self.shape()[2..]].concat();
        let form = (shape.into(), (2..=self.dim()).collect(), 1..3);
        self.contiguous_for(name).normalize(name, form, Statistics::OfSample, affine, &[], eps)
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
        let form = self.rows("layer_norm", shape.as_ref(), [weight, bias]);
        self.normalize("layer_norm", form, Statistics::OfSample, [weight, bias], &[], eps)
    }

    /// Divides by the root mean square over the last dimensions, which have this shape. Saves its
    /// input, its weight and the divisors.
    #[track_caller]
    pub fn rms_norm(&self, shape: impl AsRef<[usize]>, weight: Option<&Self>, eps: f64) -> Self {
        let form = self.rows("rms_norm", shape.as_ref(), [weight, None]);
        self.normalize("rms_norm", form, Statistics::RootMeanSquare, [weight, None], &[], eps)
    }

    /// Its samples, channels and positions.
    #[track_caller]
    fn channels(&self, name: &str, affine: Affine<'_>) -> [usize; 3] {
        let &[batch, channels, ref positions @ ..] = self.shape() else {
            fail!(
                InvalidShape,
                name,
                "needs an input of [batch, channels, ..], not {:?}",
                self.shape()
            )
        };
        check_shapes(name, self, &[channels], affine.into_iter().flatten());
        [batch, channels, positions.iter().product()]
    }

    #[track_caller]
    fn rows(&self, name: &str, row: &[usize], affine: Affine<'_>) -> Form {
        let Some(leading) = self.shape().strip_suffix(row) else {
            fail!(InvalidShape, name, "needs an input that ends in {row:?}, not {:?}", self.shape())
        };
        check_shapes(name, self, row, affine.into_iter().flatten());
        (self.shape().into(), (leading.len()..self.dim()).collect(), leading.len()..self.dim())
    }

    #[track_caller]
    fn normalize(
        &self,
        name: &'static str,
        (form, dims, channels): Form,
        statistics: Statistics,
        affine: Affine<'_>,
        running: &[&Self],
        eps: f64,
    ) -> Self {
        let [has_weight, has_bias] = affine.map(|tensor| tensor.is_some());
        let inputs =
            [self].into_iter().chain(affine.into_iter().flatten()).chain(running.iter().copied());
        dispatch(
            Norm { name, form, dims, channels, statistics, eps, has_weight, has_bias },
            &Vec::from_iter(inputs),
        )
    }
}

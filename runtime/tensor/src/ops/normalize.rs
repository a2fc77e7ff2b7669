//! The one operation behind batch, instance, layer, group and RMS norm, and its gradient.
//!
//! It computes `(x - mean) * scale * weight + bias`, where the scale is `1 / sqrt(variance + eps)`.
//! It saves `x`, the weight, the mean and the scale, but not the normalised values, which backward
//! computes again as it goes. It reads tensors of any strides, so it copies none.

use std::ops::Range;

use oomph_kernels::{DType, Dims, Formula, Function};

use super::formula::{Terms, means, statistics_type};
use super::reduce::{Axes, DROP_DIMS, KEEP_DIMS};
use super::shapes::{count_over, with_ones_at};
use crate::context;
use crate::dispatch::{Call, Op, Precision, dispatch};
use crate::graph::{Backward, Grads};
use crate::tensor::Tensor;

/// Which normalisation it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// With the batch's statistics, towards which any running ones move by the share `momentum`.
    BatchTraining {
        momentum: f64,
    },
    /// With the running statistics.
    BatchEvaluating,
    Instance,
    Group,
    Layer,
    /// With no mean, so that the mean square stands for the variance.
    RootMeanSquare,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::BatchTraining { .. } | Self::BatchEvaluating => "batch_norm",
            Self::Instance => "instance_norm",
            Self::Group => "group_norm",
            Self::Layer => "layer_norm",
            Self::RootMeanSquare => "rms_norm",
        }
    }

    fn subtracts_mean(self) -> bool {
        self != Self::RootMeanSquare
    }

    /// Whether the statistics come from the input, so that its gradient also flows through them.
    fn measures_input(self) -> bool {
        self != Self::BatchEvaluating
    }
}

/// Which elements of the input share a mean, and which share a weight.
#[derive(Clone)]
pub(super) struct Grouping {
    /// The input's shape, in which groups of channels have a dimension of their own.
    pub(super) shape: Dims,
    /// The dimensions of `shape` that a mean and a variance are taken over.
    pub(super) mean_dims: Dims,
    /// The dimensions of `shape` along which the weights differ.
    pub(super) weight_dims: Range<usize>,
}

impl Grouping {
    /// The number of elements that share a mean.
    fn count(&self) -> usize {
        count_over(&self.shape, &self.mean_dims)
    }

    /// The dimensions along which a weight is shared, and so its gradient is summed.
    fn shared_dims(&self) -> Dims {
        (0..self.shape.len()).filter(|dim| !self.weight_dims.contains(dim)).collect()
    }
}

/// A weight and a bias, either of which may be absent.
#[derive(Clone, Copy)]
pub(super) struct Affine<T> {
    pub(super) weight: Option<T>,
    pub(super) bias: Option<T>,
}

impl<T> Affine<T> {
    /// The tensors that are present, the weight first.
    pub(super) fn tensors(self) -> impl Iterator<Item = T> {
        self.weight.into_iter().chain(self.bias)
    }

    pub(super) fn map<U>(self, convert: impl Fn(T) -> U) -> Affine<U> {
        Affine { weight: self.weight.map(&convert), bias: self.bias.map(&convert) }
    }

    pub(super) fn as_ref(&self) -> Affine<&T> {
        Affine { weight: self.weight.as_ref(), bias: self.bias.as_ref() }
    }
}

/// The statistics that a batch norm gathers while it trains.
#[derive(Clone, Copy)]
pub(super) struct Running<'a> {
    pub(super) mean: &'a Tensor,
    pub(super) variance: &'a Tensor,
}

/// The statistics that a norm uses, in which the dimensions of a mean have size 1.
struct Statistics {
    mean: Option<Tensor>,
    variance: Tensor,
}

// The extra results of a `Norm`. An RMS norm lacks the second.
const SCALE: usize = 0;
const MEAN: usize = 1;

/// A normalisation. Its first input is `x`, and it knows the places of the others.
#[derive(Clone)]
pub(super) struct Norm {
    kind: Kind,
    grouping: Grouping,
    eps: f64,
    affine_inputs: Affine<usize>,
    /// The place of the running mean, which the running variance follows.
    running_inputs: Option<usize>,
}

impl Norm {
    /// Normalises `x`. The caller has checked all shapes.
    #[track_caller]
    pub(super) fn run<'a>(
        kind: Kind,
        grouping: Grouping,
        eps: f64,
        x: &'a Tensor,
        affine: Affine<&'a Tensor>,
        running: Option<Running<'a>>,
    ) -> Tensor {
        let mut inputs = vec![x];
        let mut add_input = |tensor| {
            inputs.push(tensor);
            inputs.len() - 1
        };
        let weight = affine.weight.map(&mut add_input);
        let bias = affine.bias.map(&mut add_input);
        let mut running_inputs = None;
        if let Some(Running { mean, variance }) = running {
            running_inputs = Some(add_input(mean));
            add_input(variance);
        }
        let affine_inputs = Affine { weight, bias };
        dispatch(Self { kind, grouping, eps, affine_inputs, running_inputs }, &inputs)
    }

    /// A tensor of the input's size in the shape of the grouping.
    fn grouped(&self, tensor: &Tensor) -> Tensor {
        self.reshaped(tensor, &self.grouping.shape)
    }

    /// A tensor of a weight's size in the shape that broadcasts to that of the grouping.
    fn per_channel(&self, tensor: &Tensor) -> Tensor {
        let shape = with_ones_at(&self.grouping.shape, &self.grouping.shared_dims());
        self.reshaped(tensor, &shape)
    }

    /// A norm takes a dozen such views in a step. Those that no graph records skip the dispatcher.
    fn reshaped(&self, tensor: &Tensor, shape: &[usize]) -> Tensor {
        if tensor.shape() == shape {
            return tensor.clone();
        }
        match tensor.layout().viewed_as(shape) {
            Some(layout) if !context::is_grad_enabled() => tensor.alias(layout),
            _ => tensor.reshape_for(self.name(), shape),
        }
    }

    fn running<'a>(&self, call: &Call<'a>) -> Option<Running<'a>> {
        let first = self.running_inputs?;
        Some(Running { mean: call.input(first), variance: call.input(first + 1) })
    }

    /// The statistics of `x`, or copies of the running ones.
    fn statistics(&self, call: &Call<'_>, x: &Tensor) -> Statistics {
        if !self.kind.measures_input() {
            let running = self.running(call).expect("evaluating needs running statistics");
            let copy =
                |known| self.per_channel(known).copy_as(self.name(), None, statistics_type(x));
            return Statistics { mean: Some(copy(running.mean)), variance: copy(running.variance) };
        }

        let dims = &self.grouping.mean_dims;
        let mean = self.kind.subtracts_mean().then(|| means(call, x, dims));
        let deviations = Terms { mean: mean.as_ref(), ..Terms::of(x) };
        let variance = deviations.sums(call, Formula::Squares(self.grouping.count()), dims);
        Statistics { mean, variance }
    }

    /// Moves any running statistics of a training batch norm towards the batch's.
    fn update_running(&self, call: &Call<'_>, batch: &Statistics) {
        let Kind::BatchTraining { momentum } = self.kind else { return };
        let Some(running) = self.running(call) else { return };
        let count = self.grouping.count();
        // A batch that runs a second time must not count again.
        if call.is_replay() || count == 0 {
            return;
        }

        // `old = (1 - momentum) * old + momentum * new * factor`, with no temporary.
        let blend = |old: &Tensor, new: &Tensor, factor: f64| {
            old.prepare_change();
            let old = &self.per_channel(old);
            let compute = new.dtype();
            call.map(Function::Mul, &[old.into(), (1.0 - momentum).into()], compute, old);
            let operands = [old.into(), new.into(), factor.into()];
            call.map(Function::AddCMul(momentum), &operands, compute, old);
        };
        // The batch is normalised with its biased variance, but the running one is unbiased.
        let unbiased = count as f64 / (count as f64 - 1.0);
        blend(running.mean, batch.mean.as_ref().expect("a batch norm has a mean"), 1.0);
        blend(running.variance, &batch.variance, unbiased);
    }

    /// Saves the inputs that PyTorch saves. No gradient reads the bias, and only its layer norm
    /// keeps it all the same.
    fn save_inputs(&self, call: &mut Call<'_>) {
        for index in 0..call.inputs().len() {
            let is_bias = self.affine_inputs.bias == Some(index);
            if !is_bias || self.kind == Kind::Layer {
                call.save(index);
            }
        }
    }
}

impl Op for Norm {
    fn name(&self) -> &'static str {
        self.kind.name()
    }

    fn precision(&self) -> Precision {
        match self.kind {
            Kind::Group | Kind::Layer | Kind::RootMeanSquare => Precision::Single,
            Kind::BatchTraining { .. } | Kind::BatchEvaluating | Kind::Instance => Precision::Any,
        }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        // Each input is checked alone,
        // since weights may stay `f32` beside an `x` in half precision.
        for index in 1..call.inputs().len() {
            call.float_type([index]);
        }
        let out = call.empty(call.input(0).shape(), call.float_type([0]));

        let x = self.grouped(call.input(0));
        let affine = self.affine_inputs.map(|index| self.per_channel(call.input(index)));
        let statistics = self.statistics(call, &x);
        self.update_running(call, &statistics);

        // The scale takes over the memory of the variance.
        let Statistics { mean, variance } = statistics;
        let scale = variance.add_(self.eps).rsqrt_();
        let terms = Terms {
            mean: mean.as_ref(),
            scale: Some(&scale),
            weight: affine.weight.as_ref(),
            other: affine.bias.as_ref(),
            ..Terms::of(&x)
        };
        terms.write_elements(call, Formula::Affine, &out);

        self.save_inputs(call);
        call.save_extra(scale);
        if let Some(mean) = mean {
            call.save_extra(mean);
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut inputs = vec![grad.clone(), back.input(0), back.extra(SCALE)];
        if self.kind.subtracts_mean() {
            inputs.push(back.extra(MEAN));
        }
        if let Some(weight) = self.affine_inputs.weight {
            inputs.push(back.input(weight));
        }
        let inputs: Vec<&Tensor> = inputs.iter().collect();

        let gradient = |part, index| {
            back.grad_of(index, || {
                let shape = back.shape(index).into();
                let op = NormGrad { norm: self.clone(), part, shape, dtype: back.dtype(index) };
                dispatch(op, &inputs)
            })
        };
        let mut grads = Grads::new();
        grads.push(gradient(Part::Input, 0));
        if let Some(index) = self.affine_inputs.weight {
            grads.push(gradient(Part::Weight, index));
        }
        if let Some(index) = self.affine_inputs.bias {
            grads.push(gradient(Part::Bias, index));
        }
        grads
    }
}

/// An input of a [`Norm`] that has a gradient.
#[derive(Clone, Copy)]
enum Part {
    Input,
    Weight,
    Bias,
}

/// One gradient of a [`Norm`], in this shape and type. Its inputs are the fields of [`GradInputs`].
struct NormGrad {
    norm: Norm,
    part: Part,
    shape: Dims,
    dtype: DType,
}

/// The inputs of a [`NormGrad`], in their order.
struct GradInputs<'a> {
    /// The gradient of the norm's result.
    grad: &'a Tensor,
    x: &'a Tensor,
    scale: &'a Tensor,
    mean: Option<&'a Tensor>,
    weight: Option<&'a Tensor>,
}

impl NormGrad {
    fn name_inputs<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> GradInputs<'a> {
        let mut inputs = inputs.into_iter();
        let mut next = || inputs.next().expect("backward passes all that the norm has");
        GradInputs {
            grad: next(),
            x: next(),
            scale: next(),
            mean: self.norm.kind.subtracts_mean().then(&mut next),
            weight: self.norm.affine_inputs.weight.is_some().then(&mut next),
        }
    }

    /// Writes the gradient of `x`: the weighted gradient of the result, less what flows through the
    /// mean (the offset) and through the variance (the slope), times the scale.
    fn write_input_gradient(&self, call: &Call<'_>, terms: Terms<'_>, out: &Tensor) {
        let Norm { kind, grouping, .. } = &self.norm;
        let mut offset = None;
        let mut slope = None;
        if kind.measures_input() {
            let sums = |formula| terms.sums(call, formula, &grouping.mean_dims);
            if kind.subtracts_mean() {
                offset = Some(sums(Formula::Weighted(grouping.count())));
            }
            slope = Some(sums(Formula::Projected(grouping.count())));
        }
        let terms = Terms { offset: offset.as_ref(), slope: slope.as_ref(), ..terms };
        terms.write_elements(call, Formula::InputGrad, out);
    }

    /// The same gradient in plain operations, which can be differentiated.
    fn written_out(&self, inputs: &GradInputs<'_>) -> Tensor {
        let norm = &self.norm;
        let grad = norm.grouped(inputs.grad).to_dtype(inputs.scale.dtype());
        let x = norm.grouped(inputs.x).to_dtype(inputs.scale.dtype());
        let (deviations, scale) = self.deviations_and_scale(x, inputs);
        let normalized = deviations * &scale;

        let weighted_grad = || match inputs.weight {
            Some(weight) => &grad * norm.per_channel(weight),
            None => grad.clone(),
        };
        let shared_dims = Axes::of(&norm.grouping.shared_dims());
        let result = match self.part {
            Part::Input if !norm.kind.measures_input() => weighted_grad() * scale,
            Part::Input => {
                let weighted = weighted_grad();
                let slope = self.mean(&(&weighted * &normalized));
                (self.centered(weighted) - normalized * slope) * scale
            }
            Part::Weight => (&grad * normalized).sum_dim(shared_dims, DROP_DIMS),
            Part::Bias => grad.sum_dim(shared_dims, DROP_DIMS),
        };
        result.reshape(&self.shape).to_dtype(self.dtype)
    }

    /// `x - mean` and the scale. The saved statistics have no graph,
    /// so those that depend on `x` are computed again.
    fn deviations_and_scale(&self, x: Tensor, inputs: &GradInputs<'_>) -> (Tensor, Tensor) {
        if !self.norm.kind.measures_input() {
            let mean = inputs.mean.expect("a batch norm has a mean");
            return (x - mean, inputs.scale.clone());
        }
        let deviations = self.centered(x);
        let scale = (self.mean(&deviations.square()) + self.norm.eps).rsqrt();
        (deviations, scale)
    }

    fn mean(&self, values: &Tensor) -> Tensor {
        values.mean_dim(Axes::of(&self.norm.grouping.mean_dims), KEEP_DIMS)
    }

    /// The values less their mean, if the norm subtracts one.
    fn centered(&self, values: Tensor) -> Tensor {
        if self.norm.kind.subtracts_mean() { &values - self.mean(&values) } else { values }
    }
}

impl Op for NormGrad {
    fn name(&self) -> &'static str {
        "norm_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let norm = &self.norm;
        let inputs = self.name_inputs(call.inputs().iter().copied());
        let out = call.empty(&self.shape, self.dtype);

        let grad = norm.grouped(inputs.grad);
        let x = norm.grouped(inputs.x);
        let terms = Terms {
            mean: inputs.mean,
            scale: Some(inputs.scale),
            other: Some(&grad),
            ..Terms::of(&x)
        };
        let shared_dims = norm.grouping.shared_dims();
        match self.part {
            Part::Input => {
                let weight = inputs.weight.map(|weight| norm.per_channel(weight));
                self.write_input_gradient(call, Terms { weight: weight.as_ref(), ..terms }, &out);
            }
            // The sum of the result's gradient times the normalised values.
            Part::Weight => terms.write_sums(call, Formula::Projected(1), &shared_dims, &out),
            // The sum of the result's gradient.
            Part::Bias => terms.write_sums(call, Formula::Weighted(1), &shared_dims, &out),
        }
        call.save_inputs();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        back.through(grad, |inputs| self.written_out(&self.name_inputs(inputs)))
    }
}

//! The one operation behind batch, instance, layer, group and RMS norm.
//! It reads tensors of any strides, so it copies none.

use std::ops::Range;

use oomph_kernels::{DType, Dims, Formula, Function};

use super::formula::{Terms, count, means};
use super::reduce::{Axes, reduced};
use crate::Tensor;
use crate::autograd::{Backward, Grads};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Op, dispatch};

/// Where the mean and the variance come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Statistics {
    /// Each sample's own.
    OfSample,
    /// No mean, and each sample's mean square.
    RootMeanSquare,
    /// The batch's, towards which any running ones move by this share.
    OfBatch(f64),
    Running,
}

/// Its inputs are `x`, then the weight, the bias, and the running mean and variance, as far as it has them.
#[derive(Clone)]
pub(super) struct Norm {
    pub(super) name: &'static str,
    /// The shape of `x`, in which groups of channels have a dimension of their own.
    pub(super) form: Dims,
    /// The dimensions of that which share a mean.
    pub(super) dims: Dims,
    /// Those along which the weights differ.
    pub(super) channels: Range<usize>,
    pub(super) statistics: Statistics,
    pub(super) eps: f64,
    pub(super) has_weight: bool,
    pub(super) has_bias: bool,
}

impl Norm {
    /// The dimensions that a weight's gradient is summed over.
    fn sharing_a_weight(&self) -> Dims {
        (0..self.form.len()).filter(|dim| !self.channels.contains(dim)).collect()
    }

    fn is_centered(&self) -> bool {
        self.statistics != Statistics::RootMeanSquare
    }

    fn in_form(&self, tensor: &Tensor) -> Tensor {
        tensor.reshape_for(self.name, &self.form)
    }

    fn per_channel(&self, tensor: &Tensor) -> Tensor {
        tensor.reshape_for(self.name, &reduced(&self.form, &self.sharing_a_weight(), true))
    }

    /// The mean, and the reciprocal of the standard deviation.
    fn measure(
        &self,
        call: &Call<'_>,
        x: &Tensor,
        running: &[&Tensor],
    ) -> (Option<Tensor>, Tensor) {
        let (dims, dtype) = (&self.dims[..], x.dtype().promote(DType::F32));
        let (count, running) = (
            count(&self.form, dims),
            Vec::from_iter(running.iter().map(|known| self.per_channel(known))),
        );
        let (mean, variance) = if self.statistics == Statistics::Running {
            let [mean, variance] = [0, 1].map(|at| running[at].copy_as(self.name, None, dtype));
            (Some(mean), variance)
        } else {
            let mean = self.is_centered().then(|| means(call, x, dims));
            let variance = Terms { mean: mean.as_ref(), ..Terms::of(x) }.sums(
                call,
                Formula::Squares(count),
                dims,
            );
            (mean, variance)
        };
        if let (Statistics::OfBatch(momentum), Some(mean), [old_mean, old_variance]) =
            (self.statistics, &mean, &running[..])
            && !call.is_replay()
            && count > 0
        {
            let unbiased = count as f64 / (count as f64 - 1.0);
            for (old, new, factor) in [(old_mean, mean, 1.0), (old_variance, &variance, unbiased)] {
                call.map(Function::Mul, &[old.into(), (1.0 - momentum).into()], dtype, old);
                call.map(
                    Function::AddCMul(momentum),
                    &[old.into(), new.into(), factor.into()],
                    dtype,
                    old,
                );
            }
        }
        (mean, variance.add_(self.eps).rsqrt_())
    }
}

impl Op for Norm {
    fn name(&self) -> &'static str {
        self.name
    }

    fn precision(&self) -> Precision {
        match self.statistics {
            Statistics::OfSample | Statistics::RootMeanSquare => Precision::Single,
            Statistics::OfBatch(_) | Statistics::Running => Precision::Any,
        }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        // Weights may stay in single precision beside an input in half.
        (1..call.inputs().len()).for_each(|index| _ = call.float_type([index]));
        let out = call.empty(call.input(0).shape(), call.float_type([0]));
        let (x, mut rest) = (self.in_form(call.input(0)), call.inputs()[1..].iter());
        let [weight, bias] = [self.has_weight, self.has_bias]
            .map(|has| Some(self.per_channel(has.then(|| rest.next())??)));
        let (mean, scale) = self.measure(call, &x, rest.as_slice());
        let terms = Terms {
            mean: mean.as_ref(),
            scale: Some(&scale),
            weight: weight.as_ref(),
            other: bias.as_ref(),
            ..Terms::of(&x)
        };
        terms.write(call, Formula::Affine, &[], &out);
        let unsaved_bias =
            (self.has_bias && self.name != "layer_norm").then(|| 1 + usize::from(self.has_weight));
        (0..call.inputs().len())
            .filter(|&index| Some(index) != unsaved_bias)
            .for_each(|index| call.save(index));
        [scale].into_iter().chain(mean).for_each(|statistic| call.save_extra(statistic));
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut inputs = vec![grad.clone(), back.input(0), back.extra(0)];
        inputs.extend(self.is_centered().then(|| back.extra(1)));
        inputs.extend(self.has_weight.then(|| back.input(1)));
        let inputs = Vec::from_iter(&inputs);
        let wanted =
            [(Part::Input, true), (Part::Weight, self.has_weight), (Part::Bias, self.has_bias)];
        let of_part = |(index, (part, _))| {
            back.grad_of(index, || {
                dispatch(
                    NormGrad {
                        norm: self.clone(),
                        part,
                        shape: back.shape(index).into(),
                        dtype: back.dtype(index),
                    },
                    &inputs,
                )
            })
        };
        wanted.into_iter().filter(|part| part.1).enumerate().map(of_part).collect()
    }
}

#[derive(Clone, Copy)]
enum Part {
    Input,
    Weight,
    Bias,
}

/// One gradient of a [`Norm`], from the result's gradient, `x`, the scale, any mean and any weight.
struct NormGrad {
    norm: Norm,
    part: Part,
    shape: Vec<usize>,
    dtype: DType,
}

impl NormGrad {
    fn weight(&self, last_input: Option<&Tensor>) -> Option<Tensor> {
        last_input.filter(|_| self.norm.has_weight).map(|weight| self.norm.per_channel(weight))
    }

    /// The same in plain operations, in which the statistics depend on `x`.
    fn written_out(&self, inputs: &[Tensor]) -> Tensor {
        let norm = &self.norm;
        let mean = |of: &Tensor| of.mean_dim(Axes::of(&norm.dims), true);
        let center = |of: Tensor| if norm.is_centered() { &of - mean(&of) } else { of };
        let [grad, x] = [0, 1].map(|at| norm.in_form(&inputs[at]).to_dtype(inputs[2].dtype()));
        let (deviations, scale) = if norm.statistics == Statistics::Running {
            (x - &inputs[3], inputs[2].clone())
        } else {
            let deviations = center(x);
            (deviations.clone(), (mean(&deviations.square()) + norm.eps).rsqrt())
        };
        let normalized = deviations * &scale;
        let weighted = || self.weight(inputs.last()).map_or(grad.clone(), |weight| &grad * weight);
        let result = match self.part {
            Part::Input if norm.statistics == Statistics::Running => weighted() * scale,
            Part::Input => {
                let weighted = weighted();
                let slope = mean(&(&weighted * &normalized));
                (center(weighted) - normalized * slope) * scale
            }
            Part::Weight => (&grad * normalized).sum_dim(Axes::of(&norm.sharing_a_weight()), false),
            Part::Bias => grad.sum_dim(Axes::of(&norm.sharing_a_weight()), false),
        };
        result.reshape(&self.shape).to_dtype(self.dtype)
    }
}

impl Op for NormGrad {
    fn name(&self) -> &'static str {
        "norm_backward"
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let (norm, out) = (&self.norm, call.empty(&self.shape, self.dtype));
        let [grad, x] = [0, 1].map(|at| norm.in_form(call.input(at)));
        let (scale, mean) = (Some(call.input(2)), norm.is_centered().then(|| call.input(3)));
        let terms = Terms { mean, scale, other: Some(&grad), ..Terms::of(&x) };
        match self.part {
            Part::Input => {
                let weight = self.weight(call.inputs().last().copied());
                let (terms, count) =
                    (Terms { weight: weight.as_ref(), ..terms }, count(&norm.form, &norm.dims));
                let moves = norm.statistics != Statistics::Running;
                let offset = (moves && norm.is_centered())
                    .then(|| terms.sums(call, Formula::Weighted(count), &norm.dims));
                let slope = moves.then(|| terms.sums(call, Formula::Projected(count), &norm.dims));
                Terms { offset: offset.as_ref(), slope: slope.as_ref(), ..terms }.write(
                    call,
                    Formula::InputGrad,
                    &[],
                    &out,
                );
            }
            Part::Weight => {
                terms.write(call, Formula::Projected(1), &norm.sharing_a_weight(), &out)
            }
            Part::Bias => terms.write(call, Formula::Weighted(1), &norm.sharing_a_weight(), &out),
        }
        call.save_inputs();
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        back.through(grad, |inputs| self.written_out(inputs))
    }
}

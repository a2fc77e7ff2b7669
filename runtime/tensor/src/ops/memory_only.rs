//! Operations that have PyTorch's allocations and no kernel, so only a simulated card runs them.

use oomph_kernels::{DType, Dims, Layout};
use smallvec::smallvec;

use crate::autograd::{Backward, Grads};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Effect, Op, dispatch, dispatch_with_extra};
use crate::error::fail;
use crate::{Tensor, trial};

/// An operation that allocates one result, and in backward one gradient for each input.
#[derive(Clone)]
pub struct MemoryOnlyOp {
    name: &'static str,
    shape: Dims,
    dtype: DType,
    precision: Precision,
    effect: Effect,
    saved: Vec<usize>,
    saves_result: bool,
    extra: Option<(Dims, DType)>,
    temporaries: Vec<usize>,
    work: f64,
}

impl MemoryOnlyOp {
    /// One that saves nothing. A floating-point result has the type of such a first input.
    pub fn new(name: &'static str, shape: &[usize], dtype: DType) -> Self {
        Self {
            name,
            shape: shape.into(),
            dtype,
            precision: Precision::Any,
            effect: Effect::New,
            saved: Vec::new(),
            saves_result: false,
            extra: None,
            temporaries: Vec::new(),
            work: shape.iter().map(|&size| size as f64).product(),
        }
    }

    /// Keeps the inputs at these positions for backward.
    pub fn saving(self, inputs: impl IntoIterator<Item = usize>) -> Self {
        Self { saved: inputs.into_iter().collect(), ..self }
    }

    /// Keeps the result.
    pub fn saving_result(self) -> Self {
        Self { saves_result: true, ..self }
    }

    /// Makes and keeps a second result, such as indices.
    pub fn with_extra(self, shape: &[usize], dtype: DType) -> Self {
        Self { extra: Some((shape.into(), dtype)), ..self }
    }

    /// Holds blocks of so many bytes while it makes the first input's gradient.
    pub fn with_temporaries(self, bytes: impl Into<Vec<usize>>) -> Self {
        Self { temporaries: bytes.into(), ..self }
    }

    /// Sums so many products for each element, in half precision under autocast.
    pub fn product_of(self, terms: usize) -> Self {
        Self { precision: Precision::Half, work: self.work * terms as f64, ..self }
    }

    /// Runs in `f32` under autocast.
    pub fn widened(self) -> Self {
        Self { precision: Precision::Single, ..self }
    }

    /// Writes into the first input.
    pub fn in_place(self) -> Self {
        Self { effect: Effect::InPlace, ..self }
    }

    /// Its result.
    pub fn run(self, inputs: &[&Tensor]) -> Tensor {
        dispatch(self, inputs)
    }

    /// Its result and that of [`MemoryOnlyOp::with_extra`].
    pub fn run_with_extra(self, inputs: &[&Tensor]) -> (Tensor, Tensor) {
        dispatch_with_extra(self, inputs)
    }

    /// The same memory in the order of these strides, such as those of `channels_last`. That moves
    /// nothing, since there are no values. A tensor with gaps stays as it is.
    pub fn restride(result: Tensor, strides: &[usize]) -> Tensor {
        let mut order = Vec::from_iter(0..strides.len());
        order.sort_by_key(|&dim| std::cmp::Reverse(strides[dim]));
        if order.len() != result.dim() || !result.layout().is_dense() || result.layout().offset != 0
        {
            return result;
        }
        let layout = Layout::in_order(result.shape(), order.into_iter());
        match result.layout().steps_like(&layout) {
            true => result,
            false => dispatch(Restride { from: result.layout().clone(), to: layout }, &[&result])
                .without_base(),
        }
    }
}

fn check_simulated(name: &str, result: &Tensor) {
    if !result.device().is_simulated() {
        fail!(Device, name, "has no kernel, so it runs only on a simulated card");
    }
}

impl Op for MemoryOnlyOp {
    fn name(&self) -> &'static str {
        self.name
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let given = call.inputs().first().map(|input| input.dtype());
        let followed =
            given.filter(|given| given.is_floating_point() && self.dtype.is_floating_point());
        let out = match self.effect {
            Effect::InPlace => call.input(0).clone(),
            _ => call.empty(&self.shape, followed.unwrap_or(self.dtype)),
        };
        check_simulated(self.name, &out);
        trial::observe(|seen| seen.work += self.work);
        self.saved.iter().for_each(|&index| call.save(index));
        if self.saves_result {
            call.save_output();
        }
        if let Some((shape, dtype)) = &self.extra {
            call.save_extra(call.empty(shape, *dtype));
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        // Asking for them is what makes a checkpoint compute them again.
        let mut read = vec![grad.clone()];
        read.extend(self.saved.iter().map(|&index| back.input(index)));
        read.extend(self.saves_result.then(|| back.output()));
        read.extend(self.extra.as_ref().map(|_| back.extra(0)));
        let gradient = |index: usize| {
            let temporary = |&bytes| Self::new(self.name, &[bytes], DType::U8).run(&[grad]);
            let _temporaries =
                Vec::from_iter(self.temporaries.iter().filter(|_| index == 0).map(temporary));
            let pass = Self::new(self.name, back.shape(index), grad.dtype());
            Self { work: self.work, ..pass }.run(&Vec::from_iter(&read))
        };
        (0..back.input_count()).map(|index| back.grad_of(index, || gradient(index))).collect()
    }
}

struct Restride {
    from: Layout,
    to: Layout,
}

impl Op for Restride {
    fn name(&self) -> &'static str {
        "as_strided"
    }

    fn effect(&self) -> Effect {
        Effect::View
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        check_simulated(self.name(), call.input(0));
        call.input(0).alias(self.to.clone())
    }

    fn backward(&self, grad: &Tensor, _: &Backward<'_>) -> Grads {
        smallvec![Some(MemoryOnlyOp::restride(grad.clone(), &self.from.strides))]
    }
}

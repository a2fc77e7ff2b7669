//! Operations that have PyTorch's allocations and no kernel, so only a simulated card runs them.

use oomph_kernels::{DType, Dims, Layout};

use crate::dispatch::{Call, Effect, Op, Precision, dispatch, dispatch_with_extra};
use crate::error::fail;
use crate::graph::{Backward, Grads};
use crate::interceptor::{self, Event};
use crate::tensor::Tensor;

/// An operation that allocates one result, and in backward one gradient for each input.
#[derive(Clone)]
pub struct MemoryOnlyOp {
    name: &'static str,
    shape: Dims,
    dtype: DType,
    precision: Precision,
    effect: Effect,
    /// The positions of the inputs that it saves.
    saved: Vec<usize>,
    saves_result: bool,
    extra: Option<Extra>,
    /// The bytes of each block that backward holds while it makes the first input's gradient.
    temporaries: Vec<usize>,
    /// The arithmetic of one pass, as a kernel would count it.
    work: f64,
}

/// A second result, which is saved.
#[derive(Clone)]
struct Extra {
    shape: Dims,
    dtype: DType,
}

impl MemoryOnlyOp {
    /// An operation that saves nothing. If both `dtype` and the first input are floating-point, the
    /// result has the input's type.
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
        Self { extra: Some(Extra { shape: shape.into(), dtype }), ..self }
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

    /// Runs the operation, and returns its result.
    pub fn run(self, inputs: &[&Tensor]) -> Tensor {
        dispatch(self, inputs)
    }

    /// Runs the operation, and returns its result and that of [`MemoryOnlyOp::with_extra`].
    pub fn run_with_extra(self, inputs: &[&Tensor]) -> (Tensor, Tensor) {
        dispatch_with_extra(self, inputs)
    }

    /// The same memory in the order of these strides, such as those of `channels_last`. That moves
    /// nothing, since there are no values. A tensor with gaps stays as it is.
    pub fn restride(result: Tensor, strides: &[usize]) -> Tensor {
        let from = result.layout();
        if strides.len() != result.dim() || !from.is_dense() || from.offset != 0 {
            return result;
        }
        let mut order: Vec<usize> = (0..strides.len()).collect();
        order.sort_by_key(|&dim| std::cmp::Reverse(strides[dim]));
        let to = Layout::in_order(result.shape(), order.into_iter());
        if from.steps_like(&to) {
            return result;
        }
        dispatch(Restride { from: from.clone(), to }, &[&result]).without_base()
    }

    fn result_dtype(&self, inputs: &[&Tensor]) -> DType {
        match inputs.first().map(|input| input.dtype()) {
            Some(given) if given.is_floating_point() && self.dtype.is_floating_point() => given,
            _ => self.dtype,
        }
    }

    /// Allocates the gradient of one input, as an operation on the tensors that backward reads.
    fn gradient(&self, index: usize, shape: &[usize], grad: &Tensor, read: &[&Tensor]) -> Tensor {
        let mut temporaries = Vec::new();
        if index == 0 {
            for &bytes in &self.temporaries {
                temporaries.push(Self::new(self.name, &[bytes], DType::U8).run(&[grad]));
            }
        }
        Self { work: self.work, ..Self::new(self.name, shape, grad.dtype()) }.run(read)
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
        let out = match self.effect {
            Effect::InPlace => call.input(0).clone(),
            _ => call.empty(&self.shape, self.result_dtype(call.inputs())),
        };
        check_simulated(self.name, &out);
        interceptor::notify(Event::Work(self.work));

        for &index in &self.saved {
            call.save(index);
        }
        if self.saves_result {
            call.save_output();
        }
        if let Some(Extra { shape, dtype }) = &self.extra {
            call.save_extra(call.empty(shape, *dtype));
        }
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        // Asking for the saved tensors is what makes a checkpoint compute them again.
        let mut read = vec![grad.clone()];
        read.extend(self.saved.iter().map(|&index| back.input(index)));
        if self.saves_result {
            read.push(back.output());
        }
        if self.extra.is_some() {
            read.push(back.extra(0));
        }

        let read: Vec<&Tensor> = read.iter().collect();
        let gradient = |index| self.gradient(index, back.shape(index), grad, &read);
        (0..back.input_count()).map(|index| back.grad_of(index, || gradient(index))).collect()
    }
}

/// A view of the same memory with other strides.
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
        vec![Some(MemoryOnlyOp::restride(grad.clone(), &self.from.strides))]
    }
}

//! The machinery of element-wise operations: broadcasting, type promotion and saving.

use oomph_kernels::{self as kernels, Activation, DType, Dims, Function, Kernel, Layout, Scalar};
use smallvec::{SmallVec, smallvec};

use crate::Tensor;
use crate::autograd::{Backward, Grads, Slot};
use crate::dispatch::Precision;
use crate::dispatch::{Call, Effect, Op, dispatch};
use crate::error::fail;

/// A tensor or a number, as the other side of an element-wise operation.
#[derive(Debug, Clone)]
pub struct Operand(pub(super) Value);

#[derive(Debug, Clone)]
pub(super) enum Value {
    Tensor(Tensor),
    Scalar(Scalar),
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self(Value::Tensor(tensor))
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<&&Tensor> for Operand {
    fn from(tensor: &&Tensor) -> Self {
        (*tensor).into()
    }
}

impl<T: Into<Scalar>> From<T> for Operand {
    fn from(value: T) -> Self {
        Self(Value::Scalar(value.into()))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Argument {
    Input(usize),
    Scalar(Scalar),
}

pub(super) struct Pointwise {
    pub(super) name: &'static str,
    pub(super) function: Function,
    pub(super) arguments: SmallVec<[Argument; 3]>,
    pub(super) effect: Effect,
}

/// Applies a function to operands, of which at least one is a tensor.
#[track_caller]
pub(super) fn apply(name: &'static str, function: Function, operands: &[Operand]) -> Tensor {
    run(name, function, operands, Effect::New)
}

/// Like [`apply`], with the result written into the first operand.
#[track_caller]
pub(super) fn apply_(name: &'static str, function: Function, operands: &[Operand]) -> Tensor {
    run(name, function, operands, Effect::InPlace)
}

#[track_caller]
fn run(name: &'static str, function: Function, operands: &[Operand], effect: Effect) -> Tensor {
    let mut inputs = SmallVec::<[&Tensor; 3]>::new();
    let arguments = operands.iter().map(|operand| match &operand.0 {
        Value::Scalar(value) => Argument::Scalar(*value),
        Value::Tensor(tensor) => {
            inputs.push(tensor);
            Argument::Input(inputs.len() - 1)
        }
    });
    let arguments = arguments.collect();
    dispatch(Pointwise { name, function, arguments, effect }, &inputs)
}

/// The shape that all of these broadcast to.
pub(super) fn broadcast(shapes: &[&[usize]]) -> Option<Dims> {
    let mut common = Dims::from_elem(1, shapes.iter().map(|shape| shape.len()).max().unwrap_or(0));
    for shape in shapes {
        for (common, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
            *common = if *common == 1 {
                size
            } else {
                (size == 1 || size == *common).then_some(*common)?
            };
        }
    }
    Some(common)
}

/// A result keeps the order in memory of the first input that has its whole shape.
pub(super) fn layout_like(shape: &[usize], inputs: &[&Tensor]) -> Layout {
    let mut layouts = inputs.iter().map(|input| input.layout());
    match layouts.find(|layout| *layout.shape == *shape && !layout.is_broadcast()) {
        Some(layout) if !layout.is_contiguous() => {
            Layout::in_order(shape, layout.memory_order().into_iter())
        }
        _ => Layout::contiguous(shape),
    }
}

/// Fails unless values of this shape can be written into `target`.
pub(super) fn check_target(operation: &str, target: &Tensor, shape: &[usize]) {
    if Layout::contiguous(shape).broadcast_to(target.shape()).is_none() {
        fail!(InvalidShape, operation, "cannot write {shape:?} into {:?}", target.shape());
    }
    if target.layout().is_broadcast() {
        fail!(
            InvalidInput,
            operation,
            "cannot write into an expanded tensor, whose elements share memory. Call `contiguous()` first"
        );
    }
}

/// The source, or a copy of it if writing `target` could change elements before they are read.
pub(super) fn apart_from(target: &Tensor, source: &Tensor) -> Tensor {
    let (written, read) = (target.layout(), source.layout());
    let overlaps =
        written.offset < read.offset + read.span() && read.offset < written.offset + written.span();
    if source.shares_storage(target) && written != read && overlaps {
        source.copy()
    } else {
        source.clone()
    }
}

/// Truth values, then whole numbers, then floating point.
fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_floating_point())
}

impl Pointwise {
    /// PyTorch's rule: numbers, and tensors without dimensions, count only if of a higher category.
    fn compute_type(&self, inputs: &[&Tensor]) -> DType {
        let mut tiers = [None::<DType>; 3];
        for argument in &self.arguments[usize::from(self.function == Function::Where)..] {
            let (tier, dtype) = match *argument {
                Argument::Input(index) => {
                    (usize::from(inputs[index].dim() == 0), inputs[index].dtype())
                }
                Argument::Scalar(value) => (2, value.dtype()),
            };
            tiers[tier] = Some(tiers[tier].map_or(dtype, |earlier| earlier.promote(dtype)));
        }
        let stronger = |upper, lower| if category(lower) > category(upper) { lower } else { upper };
        let dtype = tiers.into_iter().flatten().reduce(stronger).unwrap_or(DType::F32);
        use Function::*;
        match self.function {
            Exp | Log | Sqrt | Tanh | Sigmoid | Div | Lerp | AddCDiv(_) | Reciprocal | Rsqrt
            | Log1p | Sin | Cos | Erf
                if category(dtype) < 2 =>
            {
                DType::F32
            }
            Activate(_) | Floor | Round if category(dtype) < 2 => {
                fail!(
                    InvalidDType,
                    self.name,
                    "needs floating-point values, not {dtype}. Convert them with `float()`"
                )
            }
            Neg | Sub if dtype == DType::Bool => {
                fail!(
                    InvalidDType,
                    self.name,
                    "does not take bool values. To invert a mask, use `logical_not()`"
                )
            }
            Pow if category(dtype) < 2
                && matches!(self.arguments[1], Argument::Scalar(Scalar::Int(..0))) =>
            {
                fail!(
                    InvalidDType,
                    self.name,
                    "cannot raise {dtype} values to a negative power. Convert them with `float()`"
                )
            }
            _ => dtype,
        }
    }

    fn save(&self, call: &mut Call<'_>) {
        let mut needed = [false; 3];
        for (position, argument) in self.arguments.iter().enumerate() {
            if matches!(*argument, Argument::Input(index) if call.needs(index)) {
                let (arguments, output) = self.needed_for(position);
                arguments.iter().for_each(|&argument| needed[argument] = true);
                if output {
                    call.save_output();
                }
            }
        }
        for (argument, needed) in self.arguments.iter().zip(needed) {
            let (Argument::Input(index), true) = (*argument, needed) else { continue };
            if self.effect == Effect::InPlace && call.input(index).shares_storage(call.input(0)) {
                call.save_as(Slot::Input(index), &call.input(index).copy());
            } else {
                call.save(index);
            }
        }
    }
}

impl Op for Pointwise {
    fn name(&self) -> &'static str {
        self.name
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    fn precision(&self) -> Precision {
        use Function::*;
        match self.function {
            Exp | Log | Log1p | Reciprocal | Rsqrt | Pow | Activate(Activation::Softplus) => {
                Precision::Single
            }
            _ => Precision::Any,
        }
    }

    fn forward(&self, call: &mut Call<'_>) -> Tensor {
        let inputs = call.inputs();
        let shapes: SmallVec<[_; 3]> = inputs.iter().map(|input| input.shape()).collect();
        let Some(shape) = broadcast(&shapes) else {
            let shapes: Vec<_> = shapes.iter().map(|shape| format!("{shape:?}")).collect();
            fail!(
                InvalidShape,
                self.name,
                "cannot broadcast {}: counted from the end, sizes must be equal or 1",
                shapes.join(" with ")
            )
        };
        let compute = self.compute_type(inputs);
        use Function::*;
        let dtype = if matches!(self.function, Eq | Ne | Lt | Le | Gt | Ge | And | Or | IsFinite) {
            DType::Bool
        } else {
            compute
        };
        let out = if self.effect == Effect::InPlace {
            check_target(self.name, inputs[0], &shape);
            if category(dtype) > category(inputs[0].dtype()) {
                fail!(
                    InvalidDType,
                    self.name,
                    "cannot store {dtype} results in a tensor of {}",
                    inputs[0].dtype()
                );
            }
            inputs[0].clone()
        } else {
            call.empty_broadcast(layout_like(&shape, inputs), dtype)
        };
        self.save(call);
        let operand = |argument: &Argument| match *argument {
            Argument::Scalar(value) => Operand::from(value),
            Argument::Input(index) => apart_from(&out, inputs[index]).into(),
        };
        let operands: SmallVec<[_; 3]> = self.arguments.iter().map(operand).collect();
        call.map(self.function, &operands, compute, &out);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut grads: Grads = smallvec![None; back.input_count()];
        // PyTorch computes the second operand's gradient first.
        for (position, argument) in self.arguments.iter().enumerate().rev() {
            if let Argument::Input(index) = *argument {
                grads[index] = back.grad_of(index, || self.gradient(position, grad, back));
            }
        }
        grads
    }
}

impl Call<'_> {
    /// Computes into memory that the operation owns. The operands broadcast to it.
    pub(super) fn map(
        &self,
        function: Function,
        operands: &[Operand],
        compute: DType,
        out: &Tensor,
    ) {
        let operands: SmallVec<[_; 3]> =
            operands.iter().map(|operand| operand.broadcast(out.shape())).collect();
        self.launch(Kernel::Map { function, operands: &operands, compute, out: out.elements() });
    }
}

impl Operand {
    pub(super) fn broadcast(&self, shape: &[usize]) -> kernels::Operand<'_> {
        match &self.0 {
            Value::Tensor(tensor) => kernels::Operand::View(tensor.broadcast_elements(shape)),
            Value::Scalar(value) => kernels::Operand::Scalar(*value),
        }
    }
}

impl Tensor {
    /// Its elements repeated to a shape that they are known to broadcast to.
    pub(super) fn broadcast_elements(&self, shape: &[usize]) -> kernels::View<'_> {
        self.elements_as(self.layout().broadcast_to(shape).expect("the shapes were checked"))
    }
}

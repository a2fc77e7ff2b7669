//! The one operation behind every element-wise method. It broadcasts the operands, chooses the type
//! to compute in, and saves what the gradients will read.
//!
//! To add an element-wise function, once the back ends compute its [`Function`]:
//!
//! 1. Give it a method in `arithmetic.rs`, or in `activation.rs` if it is an [`Activation`].
//! 2. In `derivatives.rs`, list what its gradient reads in `reads`, and write it in `gradient`.
//! 3. Say in `domain` below what it does with integers. Name it in `gives_bool` if it makes a mask,
//!    and in `precision` if PyTorch's autocast runs it in `f32`.

use oomph_kernels::{Activation, DType, Dims, Function, Scalar};
use smallvec::SmallVec;

use super::checks::check_fits_into;
use super::launch::{MAX_OPERANDS, apart_from};
use super::operand::{Operand, Value};
use super::promotion::{Category, Promotion};
use super::shapes::{broadcast, layout_like};
use crate::dispatch::{Call, Effect, Op, Precision, dispatch};
use crate::error::fail;
use crate::graph::{Backward, Grads, Slot};
use crate::tensor::Tensor;

/// Applies a function to operands, of which at least one is a tensor.
#[track_caller]
pub(super) fn apply(name: &'static str, function: Function, operands: &[Operand]) -> Tensor {
    run(name, function, operands, Effect::New)
}

/// Like [`apply`], with the result written into the first operand.
#[track_caller]
pub(super) fn apply_in_place(
    name: &'static str,
    function: Function,
    operands: &[Operand],
) -> Tensor {
    run(name, function, operands, Effect::InPlace)
}

#[track_caller]
fn run(name: &'static str, function: Function, operands: &[Operand], effect: Effect) -> Tensor {
    let mut inputs = SmallVec::<[&Tensor; MAX_OPERANDS]>::new();
    let mut arguments = SmallVec::new();
    for operand in operands {
        match &operand.0 {
            Value::Scalar(value) => arguments.push(Argument::Scalar(*value)),
            Value::Tensor(tensor) => {
                arguments.push(Argument::Input(inputs.len()));
                inputs.push(tensor);
            }
        }
    }
    dispatch(Pointwise { name, function, arguments, effect }, &inputs)
}

/// An element-wise function with its arguments.
///
/// Only tensors are inputs of an operation, so an argument's *position* among the function's
/// arguments can differ from its *index* among the inputs.
/// In `1 - x`, `x` has position 1 and index 0.
pub(super) struct Pointwise {
    pub(super) name: &'static str,
    pub(super) function: Function,
    pub(super) arguments: SmallVec<[Argument; MAX_OPERANDS]>,
    pub(super) effect: Effect,
}

/// Where the value of one argument comes from.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    /// The input tensor with this index.
    Input(usize),
    Scalar(Scalar),
}

/// What a function does with operands that are not floating-point.
enum Domain {
    /// Computes in their own type.
    Any,
    /// Computes in `f32`, since its results are fractions.
    WidensToFloat,
    /// Refuses them.
    OnlyFloat,
    /// Takes integers, and refuses `bool`.
    OnlyNumbers,
}

fn domain(function: Function) -> Domain {
    use Function::*;
    match function {
        Exp | Log | Log1p | Sqrt | Rsqrt | Reciprocal | Tanh | Sigmoid | Sin | Cos | Erf | Div
        | Lerp | AddCDiv(_) => Domain::WidensToFloat,
        Activate(_) | Floor | Round => Domain::OnlyFloat,
        Neg | Sub => Domain::OnlyNumbers,
        // No `_` here: a new function that fell through would silently round its results.
        Copy | Abs | Sign | Relu | Add | Mul | Pow | Maximum | Minimum | Clamp | Where
        | AddCMul(_) => Domain::Any,
        Eq | Ne | Lt | Le | Gt | Ge | And | Or | IsFinite => Domain::Any,
        MulMul | ReluGrad | TanhGrad | SigmoidGrad | ActivateGrad(_) | Loss(_) | LossGrad(..) => {
            Domain::Any
        }
    }
}

/// Whether the result is a mask, whatever the type of the operands.
fn gives_bool(function: Function) -> bool {
    use Function::*;
    matches!(function, Eq | Ne | Lt | Le | Gt | Ge | And | Or | IsFinite)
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
        let shape = self.result_shape(inputs);
        let compute = self.compute_type(inputs);
        let dtype = if gives_bool(self.function) { DType::Bool } else { compute };

        let out = if self.effect == Effect::InPlace {
            self.check_in_place(inputs[0], &shape, dtype);
            inputs[0].clone()
        } else {
            call.empty_broadcast(layout_like(&shape, inputs), dtype)
        };

        // Saving comes first, because a change in place overwrites what the gradients read.
        self.save_for_backward(call);

        let operand = |argument: &Argument| match *argument {
            Argument::Scalar(value) => Operand::from(value),
            Argument::Input(index) => Operand::from(apart_from(&out, inputs[index])),
        };
        let operands: SmallVec<[_; MAX_OPERANDS]> = self.arguments.iter().map(operand).collect();
        call.map(self.function, &operands, compute, &out);
        out
    }

    fn backward(&self, grad: &Tensor, back: &Backward<'_>) -> Grads {
        let mut grads: Grads = vec![None; back.input_count()];
        // PyTorch computes the second operand's gradient first.
        for (position, argument) in self.arguments.iter().enumerate().rev() {
            if let Argument::Input(index) = *argument {
                grads[index] = back.grad_of(index, || self.gradient(position, grad, back));
            }
        }
        grads
    }
}

impl Pointwise {
    fn result_shape(&self, inputs: &[&Tensor]) -> Dims {
        let shapes: SmallVec<[_; MAX_OPERANDS]> =
            inputs.iter().map(|input| input.shape()).collect();
        let Some(shape) = broadcast(&shapes) else {
            let shapes: Vec<_> = shapes.iter().map(|shape| format!("{shape:?}")).collect();
            fail!(
                InvalidShape,
                self.name,
                "cannot broadcast {}: counted from the end, sizes must be equal or 1",
                shapes.join(" with ")
            )
        };
        shape
    }

    /// The type that the arguments are promoted to.
    fn common_type(&self, inputs: &[&Tensor]) -> DType {
        // The condition of a `Where` only chooses between the other two.
        let values =
            if self.function == Function::Where { &self.arguments[1..] } else { &self.arguments };
        let mut promotion = Promotion::default();
        for argument in values {
            match *argument {
                Argument::Input(index) => promotion.add_tensor(inputs[index]),
                Argument::Scalar(value) => promotion.add_number(value),
            }
        }
        promotion.common_type()
    }

    /// The type that the function computes in. Fails where it does not take the arguments' type.
    fn compute_type(&self, inputs: &[&Tensor]) -> DType {
        let dtype = self.common_type(inputs);
        if dtype.is_floating_point() {
            return dtype;
        }
        if self.is_negative_power() {
            fail!(
                InvalidDType,
                self.name,
                "cannot raise {dtype} values to a negative power. Convert them with `float()`"
            );
        }
        match domain(self.function) {
            Domain::WidensToFloat => DType::F32,
            Domain::OnlyFloat => fail!(
                InvalidDType,
                self.name,
                "needs floating-point values, not {dtype}. Convert them with `float()`"
            ),
            Domain::OnlyNumbers if dtype == DType::Bool => fail!(
                InvalidDType,
                self.name,
                "does not take bool values. To invert a mask, use `logical_not()`"
            ),
            Domain::OnlyNumbers | Domain::Any => dtype,
        }
    }

    fn is_negative_power(&self) -> bool {
        self.function == Function::Pow
            && matches!(self.arguments[1], Argument::Scalar(Scalar::Int(exponent)) if exponent < 0)
    }

    /// Fails unless `target` can take a result of this shape and type.
    fn check_in_place(&self, target: &Tensor, shape: &[usize], dtype: DType) {
        check_fits_into(self.name, shape, target);
        if Category::of(dtype) > Category::of(target.dtype()) {
            fail!(
                InvalidDType,
                self.name,
                "cannot store {dtype} results in a tensor of {}",
                target.dtype()
            );
        }
    }

    /// Saves what the gradients read, but only for the inputs that need a gradient. So a product
    /// with a constant keeps the constant, and not the other factor.
    fn save_for_backward(&self, call: &mut Call<'_>) {
        let mut is_read = [false; MAX_OPERANDS];
        for (position, argument) in self.arguments.iter().enumerate() {
            if let Argument::Input(index) = *argument
                && call.needs(index)
            {
                let reads = self.reads(position);
                for &read_position in reads.arguments {
                    is_read[read_position] = true;
                }
                if reads.result {
                    call.save_output();
                }
            }
        }

        for (position, argument) in self.arguments.iter().enumerate() {
            if let Argument::Input(index) = *argument
                && is_read[position]
            {
                self.save_input(call, index);
            }
        }
    }

    fn save_input(&self, call: &mut Call<'_>, index: usize) {
        let input = call.input(index);
        let will_be_overwritten =
            self.effect == Effect::InPlace && input.shares_storage(call.input(0));
        if will_be_overwritten {
            call.save_as(Slot::Input(index), &input.copy());
        } else {
            call.save(index);
        }
    }
}

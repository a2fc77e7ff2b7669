//! The arguments of a running step. One that is missing or of the wrong kind ends the run.
//!
//! Arguments are asked for by their names in ATen's schema. The archive leaves out an argument that
//! has its default value, so the methods for optional numbers take that default.

use std::fmt::Display;

use anyhow::Result;
use oomph::imported::{MemoryOnlyOp, refuse};
use oomph::{DType, Operand, Scalar, Tensor};

use crate::expression::Bindings;
use crate::program::{Program, RecordedTensor, Slot, Step, Value};

/// Stands for a number that was read from a tensor. It is unknown, and changes no size.
const UNKNOWN_NUMBER: f64 = 1.0;

/// A step, with the tensors and sizes of the pass that is running it.
pub struct Call<'a> {
    pub program: &'a Program,
    pub step: &'a Step,
    pub bindings: &'a Bindings,
    /// The tensor in each slot.
    pub tensors: &'a [Option<Tensor>],
}

impl<'a> Call<'a> {
    /// Ends the run, with an error that names the operation and its module.
    pub fn refuse(&self, problem: impl Display) -> ! {
        let module = self.step.modules.last().map_or(&self.program.name, |call| &call.path);
        refuse(format!("`aten.{}` in `{module}` cannot run: {problem}.", self.step.name))
    }

    /// Unwraps what was read from the argument `name`, or ends the run.
    pub fn required<T>(&self, name: &str, value: Option<T>) -> T {
        value.unwrap_or_else(|| self.refuse(format!("it has no usable `{name}`")))
    }

    /// Whether the argument is given and is not `None`.
    pub fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    /// The first argument, which most operations call `self` or `input`.
    pub fn input(&self) -> &'a Tensor {
        let first = self.step.arguments.first();
        self.required("input", first.and_then(|argument| self.as_tensor(&argument.value)))
    }

    /// The first argument, in the type that a `dtype` argument asks for.
    pub fn converted_input(&self) -> Tensor {
        self.input().to_dtype(self.requested_dtype())
    }

    /// The type that a `dtype` argument asks for, or else that of the first argument.
    pub fn requested_dtype(&self) -> DType {
        if self.has("dtype") { self.recorded_result().dtype } else { self.input().dtype() }
    }

    pub fn tensor(&self, name: &str) -> &'a Tensor {
        self.required(name, self.optional_tensor(name))
    }

    pub fn optional_tensor(&self, name: &str) -> Option<&'a Tensor> {
        self.as_tensor(self.value(name)?)
    }

    /// The tensors in a list, without any `None` among them.
    pub fn tensor_list(&self, name: &str) -> Vec<&'a Tensor> {
        self.items(name).iter().filter_map(|item| self.as_tensor(item)).collect()
    }

    /// Every tensor among the arguments, in order.
    pub fn all_tensors(&self) -> Vec<&'a Tensor> {
        self.step.reads().map(|slot| self.tensor_in(slot)).collect()
    }

    /// An argument that is a tensor or a number.
    pub fn operand(&self, name: &str) -> Operand {
        match self.optional_tensor(name) {
            Some(tensor) => tensor.into(),
            None => self.required(name, self.scalar(name)).into(),
        }
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.scalar(name).map_or(default, Scalar::to_f64)
    }

    /// Whether the argument is given and is `True`.
    pub fn flag(&self, name: &str) -> bool {
        matches!(self.value(name), Some(Value::Bool(true)))
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        match self.value(name)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn int(&self, name: &str, default: isize) -> isize {
        self.ints(name).first().copied().unwrap_or(default)
    }

    /// A list of integers, or a single one as a list.
    pub fn ints(&self, name: &str) -> Vec<isize> {
        self.items(name).iter().filter_map(|item| self.as_int(item)).collect()
    }

    /// An integer that cannot be negative.
    pub fn count(&self, name: &str, default: usize) -> usize {
        self.counts(name).first().copied().unwrap_or(default)
    }

    /// Integers that cannot be negative. They have 31 bits, so a product of two cannot overflow.
    pub fn counts(&self, name: &str) -> Vec<usize> {
        let as_count = |value: isize| usize::try_from(i32::try_from(value).ok()?).ok();
        self.ints(name).into_iter().map(|value| self.required(name, as_count(value))).collect()
    }

    /// The shape that the archive records for the first result.
    pub fn result_shape(&self) -> Vec<usize> {
        self.or_refuse(self.recorded_result().shape(self.bindings))
    }

    /// An operation that makes the first result as the archive records it, and computes nothing.
    pub fn memory_only(&self) -> MemoryOnlyOp {
        MemoryOnlyOp::new(self.step.name, &self.result_shape(), self.recorded_result().dtype)
    }

    /// Gives a new result the recorded order in memory, which follows a `channels_last` input.
    pub fn arranged(&self, result: Tensor) -> Tensor {
        self.recorded_result().arrange(result, self.bindings)
    }

    fn recorded_result(&self) -> &'a RecordedTensor {
        let slot = self.required("result", self.step.results.first().copied().flatten());
        &self.program.tensors[slot]
    }

    fn or_refuse<T>(&self, outcome: Result<T>) -> T {
        outcome.unwrap_or_else(|problem| self.refuse(problem))
    }

    fn value(&self, name: &str) -> Option<&'a Value> {
        let argument = self.step.arguments.iter().find(|argument| argument.name == name)?;
        match &argument.value {
            Value::None => None,
            value => Some(value),
        }
    }

    fn items(&self, name: &str) -> &'a [Value] {
        self.value(name).map_or(&[], Value::items)
    }

    fn scalar(&self, name: &str) -> Option<Scalar> {
        let scalar = match self.value(name)? {
            Value::Int(value) => (*value).into(),
            Value::Float(value) => (*value).into(),
            Value::Bool(value) => (*value).into(),
            Value::SymbolicInt(number) => {
                (number.value(self.bindings).unwrap_or(UNKNOWN_NUMBER) as i64).into()
            }
            Value::SymbolicFloat(number) => {
                number.value(self.bindings).unwrap_or(UNKNOWN_NUMBER).into()
            }
            _ => return None,
        };
        Some(scalar)
    }

    fn as_int(&self, value: &Value) -> Option<isize> {
        match value {
            Value::Int(value) => Some(*value as isize),
            Value::SymbolicInt(number) | Value::SymbolicFloat(number) => {
                Some(self.or_refuse(number.value(self.bindings)).round() as isize)
            }
            _ => None,
        }
    }

    fn as_tensor(&self, value: &Value) -> Option<&'a Tensor> {
        value.slot().map(|slot| self.tensor_in(slot))
    }

    fn tensor_in(&self, slot: Slot) -> &'a Tensor {
        let tensor = self.tensors[slot].as_ref();
        tensor.unwrap_or_else(|| self.refuse("it reads a side result that oomph does not make"))
    }
}

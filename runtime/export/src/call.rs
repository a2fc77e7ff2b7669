//! The arguments of a running step. One that is missing or of the wrong kind ends the run.

use anyhow::Result;
use oomph::imported::{MemoryOnlyOp, refuse};
use oomph::{DType, Operand, Scalar, Tensor};

use super::expression::Bindings;
use super::program::{Program, Recorded, Step, Value};

pub struct Call<'a> {
    pub program: &'a Program,
    pub step: &'a Step,
    pub bindings: &'a Bindings,
    pub tensors: &'a [Option<Tensor>],
}

impl<'a> Call<'a> {
    pub fn refuse(&self, problem: impl std::fmt::Display) -> ! {
        let module = self.step.modules.last().map_or(&self.program.name, |call| &call.path);
        refuse(format!("`aten.{}` in `{module}` cannot run: {problem}.", self.step.name))
    }

    fn checked<T>(&self, outcome: Result<T>) -> T {
        outcome.unwrap_or_else(|problem| self.refuse(problem))
    }

    /// An argument that has its default is left out of the archive.
    fn get(&self, name: &str) -> Option<&'a Value> {
        let found = self.step.arguments.iter().find(|argument| argument.0 == name);
        found.map(|argument| &argument.1).filter(|value| !matches!(value, Value::None))
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn required<T>(&self, name: &str, value: Option<T>) -> T {
        value.unwrap_or_else(|| self.refuse(format!("it has no usable `{name}`")))
    }

    /// A list's items, or a single value as a list.
    fn items(&self, name: &str) -> &'a [Value] {
        match self.get(name) {
            Some(Value::List(items)) => items,
            single => single.map_or(&[], std::slice::from_ref),
        }
    }

    fn as_tensor(&self, value: &Value) -> Option<&'a Tensor> {
        let Value::Tensor(slot) = value else { return None };
        let tensor = self.tensors[*slot].as_ref();
        Some(
            tensor
                .unwrap_or_else(|| self.refuse("it reads a side result that oomph does not make")),
        )
    }

    fn as_int(&self, value: &Value) -> Option<i64> {
        match value {
            Value::Int(value) => Some(*value),
            Value::Symbolic(size, _) => {
                Some(self.checked(size.value(self.bindings)).round() as i64)
            }
            _ => None,
        }
    }

    /// The first argument.
    pub fn x(&self) -> &'a Tensor {
        self.required("input", self.step.arguments.first().and_then(|it| self.as_tensor(&it.1)))
    }

    pub fn optional(&self, name: &str) -> Option<&'a Tensor> {
        self.as_tensor(self.get(name)?)
    }

    pub fn tensor(&self, name: &str) -> &'a Tensor {
        self.required(name, self.optional(name))
    }

    pub fn list(&self, name: &str) -> Vec<&'a Tensor> {
        self.items(name).iter().filter_map(|item| self.as_tensor(item)).collect()
    }

    /// Every tensor among the arguments, in order.
    pub fn all(&self) -> Vec<&'a Tensor> {
        self.step.reads().filter_map(|slot| self.as_tensor(&Value::Tensor(slot))).collect()
    }

    pub fn scalar(&self, name: &str) -> Option<Scalar> {
        Some(match self.get(name)? {
            Value::Int(value) => (*value).into(),
            Value::Float(value) => (*value).into(),
            Value::Bool(value) => (*value).into(),
            // A number that was read from a tensor is unknown, and changes no size.
            Value::Symbolic(number, is_whole) => match number.value(self.bindings).unwrap_or(1.0) {
                value if *is_whole => (value as i64).into(),
                value => value.into(),
            },
            _ => return None,
        })
    }

    /// A tensor or a number.
    pub fn operand(&self, name: &str) -> Operand {
        let tensor = self.optional(name).map(Operand::from);
        self.required(name, tensor.or_else(|| self.scalar(name).map(Operand::from)))
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.scalar(name).map_or(default, Scalar::to_f64)
    }

    pub fn flag(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Value::Bool(true)))
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        if let Value::Text(text) = self.get(name)? { Some(text) } else { None }
    }

    pub fn int(&self, name: &str, default: isize) -> isize {
        self.ints(name).first().copied().unwrap_or(default)
    }

    pub fn ints(&self, name: &str) -> Vec<isize> {
        self.items(name).iter().filter_map(|item| Some(self.as_int(item)? as isize)).collect()
    }

    pub fn counts(&self, name: &str) -> Vec<usize> {
        // Sums and products of two such numbers cannot overflow.
        let count = |value| self.required(name, i32::try_from(value).ok().filter(|&it| it >= 0));
        self.ints(name).into_iter().map(|value| count(value) as usize).collect()
    }

    pub fn count(&self, name: &str, default: usize) -> usize {
        self.counts(name).first().copied().unwrap_or(default)
    }

    /// What the archive says of the first result.
    pub fn recorded(&self) -> &'a Recorded {
        &self.program.tensors[self.required("result", self.step.results.first().copied().flatten())]
    }

    pub fn shape(&self) -> Vec<usize> {
        self.checked(self.recorded().shape(self.bindings))
    }

    pub fn dtype(&self) -> DType {
        self.recorded().dtype
    }

    /// The first argument in the type that a `dtype` argument asks for.
    pub fn converted(&self) -> Tensor {
        self.x().to_dtype(if self.has("dtype") { self.dtype() } else { self.x().dtype() })
    }

    /// An operation that makes the recorded result.
    pub fn memory_only(&self) -> MemoryOnlyOp {
        MemoryOnlyOp::new(self.step.name, &self.shape(), self.dtype())
    }

    /// A kernel's new result, which follows an input that is `channels_last`.
    pub fn arranged(&self, result: Tensor) -> Tensor {
        self.recorded().arrange(result, self.bindings)
    }
}

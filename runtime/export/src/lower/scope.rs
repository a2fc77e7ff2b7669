//! Resolves the names that a graph uses, to slots and to values.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::expression::Expression;
use crate::names::printable;
use crate::program::{Modes, Slot, Value};
use crate::schema::{Argument, Graph, SymInt, TensorMeta};

/// The most numbers in one argument, which is a shape or a list of sizes.
const LONGEST_LIST: usize = 100_000;

/// A graph, or a block such as `with torch.no_grad():` within it.
pub(super) struct Scope<'a> {
    pub graph: &'a Graph,
    pub modes: Modes,
    /// The slot of each tensor that has been defined so far, by its name.
    slots: HashMap<&'a str, Slot>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a Graph, modes: Modes) -> Self {
        Self { graph, modes, slots: HashMap::new() }
    }

    pub fn bind(&mut self, name: &'a str, slot: Slot) {
        self.slots.insert(name, slot);
    }

    pub fn slot(&self, name: &str) -> Result<Slot> {
        self.slots.get(name).copied().with_context(|| undefined(name))
    }

    /// What the archive records of a tensor.
    pub fn meta(&self, name: &str) -> Result<&'a TensorMeta> {
        self.graph.tensor_values.get(name).with_context(|| undefined(name))
    }

    pub fn value(&self, argument: &Argument) -> Result<Value> {
        let value = match argument {
            Argument::None(_) | Argument::Graph(_) | Argument::Other(_) => Value::None,
            Argument::Tensor(tensor) => Value::Tensor(self.slot(&tensor.name)?),
            Argument::Tensors(tensors) => {
                let items = tensors.iter().map(|tensor| self.slot(&tensor.name).map(Value::Tensor));
                Value::List(items.collect::<Result<_>>()?)
            }
            Argument::Int(value) => Value::Int(*value),
            Argument::Ints(values) => {
                ensure!(
                    values.len() <= LONGEST_LIST,
                    "an argument has more than {LONGEST_LIST} numbers"
                );
                Value::List(values.iter().copied().map(Value::Int).collect())
            }
            Argument::Float(value) => Value::Float(value.value()),
            Argument::Bool(value) => Value::Bool(*value),
            Argument::Text(text) => Value::Text(text.clone()),
            Argument::Symbolic(name) => self.symbolic_value(name)?,
            Argument::Either(inner) => self.value(inner)?,
            Argument::List(items) => {
                Value::List(items.iter().map(|item| self.value(item)).collect::<Result<_>>()?)
            }
        };
        Ok(value)
    }

    fn symbolic_value(&self, name: &str) -> Result<Value> {
        if let Some(whole) = self.graph.sym_int_values.get(name) {
            return Ok(Value::SymbolicInt(expression_of(whole)?));
        }
        let number = self.graph.sym_float_values.get(name).with_context(|| undefined(name))?;
        Ok(Value::SymbolicFloat(expression_of(number)?))
    }
}

pub(super) fn expression_of(number: &SymInt) -> Result<Expression> {
    match number {
        SymInt::Fixed(value) => Ok(Expression::Number(value.value())),
        SymInt::Expression { expr_str, .. } => Expression::parse(expr_str),
    }
}

fn undefined(name: &str) -> String {
    format!("the graph is damaged: it does not define `{}`", printable(name))
}

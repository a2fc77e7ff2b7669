//! An exported graph, ready to run: a flat list of steps over numbered tensors.

use std::sync::Arc;

use anyhow::Result;
use oomph::imported::MemoryOnlyOp;
use oomph::{DType, Site, Tensor};

use super::expression::{Bindings, Expression};
use super::operations::Operation;

/// The number of a tensor.
pub type Slot = usize;

pub struct Program {
    /// The model's class.
    pub name: Arc<str>,
    /// What the archive says of each slot.
    pub tensors: Vec<Recorded>,
    pub weights: Vec<Weight>,
    pub inputs: Vec<Input>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Slot>,
    /// Whether every parameter is trained only because the archive does not say which are.
    pub assumes_all_trained: bool,
}

pub struct Recorded {
    pub dtype: DType,
    pub sizes: Vec<Expression>,
    pub strides: Vec<Expression>,
}

/// A parameter, a buffer or a constant.
pub struct Weight {
    /// Such as `layer1.0.conv1.weight`.
    pub name: String,
    pub slot: Slot,
    pub is_parameter: bool,
    pub is_trained: bool,
    /// The weight that it is another name of.
    pub tied_to: Option<String>,
}

pub struct Input {
    pub name: String,
    pub slot: Slot,
    /// Its shape when the model was exported.
    pub example: Vec<usize>,
}

pub struct Step {
    /// ATen's name, without the overload.
    pub name: &'static str,
    pub operation: Operation,
    pub arguments: Vec<(String, Value)>,
    pub results: Vec<Option<Slot>>,
    /// The tensors that no later step reads.
    pub frees: Vec<Slot>,
    /// The calls of modules that it is within, the outermost first and without the model itself.
    pub modules: Arc<[ModuleCall]>,
    pub site: Option<Site>,
    pub modes: Modes,
}

#[derive(PartialEq)]
pub struct ModuleCall {
    /// Tells two calls of one module apart.
    pub key: String,
    /// Such as `ResNet.layer1.0`.
    pub path: Arc<str>,
}

/// What the model's own code has put in force.
#[derive(Clone, Copy, Default)]
pub struct Modes {
    pub no_grad: bool,
    /// `F32` switches it off.
    pub autocast: Option<DType>,
}

pub enum Value {
    None,
    Tensor(Slot),
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(String),
    /// A number that depends on the inputs' sizes, and whether it is whole.
    Symbolic(Expression, bool),
    List(Vec<Value>),
}

impl Recorded {
    pub fn shape(&self, bindings: &Bindings) -> Result<Vec<usize>> {
        self.sizes.iter().map(|size| size.size(bindings)).collect()
    }

    /// A new tensor of this shape, in the order in memory that PyTorch gave it.
    pub fn arrange(&self, tensor: Tensor, bindings: &Bindings) -> Tensor {
        match self.strides.iter().map(|stride| stride.size(bindings)).collect::<Result<Vec<_>>>() {
            Ok(strides) => MemoryOnlyOp::restride(tensor, &strides),
            Err(_) => tensor,
        }
    }
}

impl Step {
    /// The tensors among its arguments.
    pub fn reads(&self) -> impl Iterator<Item = Slot> {
        let values = self.arguments.iter().flat_map(|(_, value)| match value {
            Value::List(items) => &items[..],
            single => std::slice::from_ref(single),
        });
        values.filter_map(|value| if let Value::Tensor(slot) = value { Some(*slot) } else { None })
    }

    /// For a dropout or a batch norm, whether it was exported in training mode.
    pub fn is_training(&self) -> Option<bool> {
        let flag = self.arguments.iter().find_map(|(name, value)| match (name.as_str(), value) {
            ("train" | "training", Value::Bool(flag)) => Some(*flag),
            _ => None,
        });
        flag.or(self.name.ends_with("no_training").then_some(false))
    }
}

impl Program {
    /// The path of the module that owns a weight.
    pub fn owner(&self, weight: &Weight) -> Arc<str> {
        match weight.name.rsplit_once('.') {
            Some((module, _)) => format!("{}.{module}", self.name).into(),
            None => self.name.clone(),
        }
    }
}

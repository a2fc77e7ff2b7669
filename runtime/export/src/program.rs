//! An exported graph, ready to run: a flat list of steps over numbered tensors.

use std::sync::Arc;

use anyhow::Result;
use oomph::imported::MemoryOnlyOp;
use oomph::{DType, Site, Tensor};

use crate::expression::{Bindings, Expression};

/// A tensor's index in [`Program::tensors`].
pub type Slot = usize;

/// An operation's index in the table of operations.
#[derive(Clone, Copy)]
pub struct OperationId(pub usize);

/// A model's forward pass.
#[derive(Default)]
pub struct Program {
    /// The model's class.
    pub name: Arc<str>,
    /// Whether that is `nn.Sequential`.
    pub is_sequential: bool,
    /// What the archive says of each slot.
    pub tensors: Vec<RecordedTensor>,
    pub weights: Vec<Weight>,
    pub inputs: Vec<Input>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Slot>,
    /// Whether every parameter is trained only because the archive does not say which are.
    pub assumes_all_trained: bool,
    /// Whether the model ran under checkpoints, which an export leaves out.
    pub had_checkpoints: bool,
}

/// What the archive says of a tensor.
pub struct RecordedTensor {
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
    /// Whether it gets a gradient.
    pub is_trained: bool,
    /// The weight that it is another name of.
    pub tied_to: Option<String>,
    /// Whether the archive lists it several times under this one name.
    pub is_listed_again: bool,
}

/// A tensor that the model's caller passes.
pub struct Input {
    pub name: String,
    pub slot: Slot,
    /// Its shape when the model was exported.
    pub example: Vec<usize>,
}

/// One call of an operation.
pub struct Step {
    /// ATen's name, without the overload.
    pub name: &'static str,
    pub operation: OperationId,
    pub arguments: Vec<NamedValue>,
    /// The slot of each result that is a tensor.
    pub results: Vec<Option<Slot>>,
    /// The tensors that no later step reads.
    pub frees: Vec<Slot>,
    /// The calls of modules that it is within, the outermost first and without the model itself.
    pub modules: Arc<[ModuleCall]>,
    /// The line of Python that it came from.
    pub site: Option<Site>,
    pub modes: Modes,
}

/// One call of one of the model's modules.
#[derive(PartialEq)]
pub struct ModuleCall {
    /// Tells two calls of one module apart.
    pub key: String,
    /// Such as `ResNet.layer1.0`.
    pub path: Arc<str>,
    /// Whether its class is `nn.Sequential`.
    pub is_sequential: bool,
}

/// The modes that the model's own code has put in force.
#[derive(Clone, Copy, Default)]
pub struct Modes {
    pub no_grad: bool,
    /// The type of the innermost autocast block, where `F32` stands for one that switches it off.
    pub autocast: Option<DType>,
}

/// Whether a model was in `train()` or in `eval()` when it was exported.
#[derive(Clone, Copy, PartialEq)]
pub enum ExportMode {
    Training,
    Eval,
}

/// An argument of a step, under its name in ATen's schema.
pub struct NamedValue {
    pub name: String,
    pub value: Value,
}

/// The value of an argument.
pub enum Value {
    None,
    Tensor(Slot),
    Int(i64),
    Float(f64),
    Bool(bool),
    Text(String),
    /// A whole number that depends on the inputs' sizes.
    SymbolicInt(Expression),
    /// Any other number that does.
    SymbolicFloat(Expression),
    List(Vec<Value>),
}

impl Value {
    /// A list's items, or a single value as a list.
    pub fn items(&self) -> &[Value] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    /// The slot of a tensor.
    pub fn slot(&self) -> Option<Slot> {
        match self {
            Self::Tensor(slot) => Some(*slot),
            _ => None,
        }
    }
}

impl RecordedTensor {
    pub fn is_scalar(&self) -> bool {
        self.sizes.is_empty()
    }

    pub fn shape(&self, bindings: &Bindings) -> Result<Vec<usize>> {
        self.sizes.iter().map(|size| size.size(bindings)).collect()
    }

    /// Gives a new tensor of this shape the order in memory that PyTorch gave it.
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
        self.arguments.iter().flat_map(|argument| argument.value.items()).filter_map(Value::slot)
    }

    /// The mode that the step shows. Only dropouts, batch norms and the like show one.
    pub fn export_mode(&self) -> Option<ExportMode> {
        for argument in &self.arguments {
            if let ("train" | "training", Value::Bool(is_training)) =
                (argument.name.as_str(), &argument.value)
            {
                return Some(if *is_training { ExportMode::Training } else { ExportMode::Eval });
            }
        }
        self.name.ends_with("no_training").then_some(ExportMode::Eval)
    }
}

impl Program {
    /// The elements of the parameters that are wanted, with tied ones counted once.
    pub fn count_parameters(&self, is_wanted: impl Fn(&Weight) -> bool) -> u64 {
        let mut elements = 0;
        for weight in &self.weights {
            if weight.is_parameter
                && weight.tied_to.is_none()
                && is_wanted(weight)
                && let Ok(shape) = self.tensors[weight.slot].shape(&Bindings::new())
            {
                elements += shape.iter().product::<usize>() as u64;
            }
        }
        elements
    }

    /// The path of the module that owns a weight.
    pub fn owner(&self, weight: &Weight) -> Arc<str> {
        match weight.name.rsplit_once('.') {
            Some((module, _)) => format!("{}.{module}", self.name).into(),
            None => self.name.clone(),
        }
    }
}

//! The parts of `torch.export`'s JSON that matter to memory. The names are those of the format.

use std::collections::HashMap;

use oomph::DType;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The whole of an archive's graph file.
#[derive(Deserialize)]
pub struct ExportedProgram {
    pub graph_module: GraphModule,
    pub range_constraints: HashMap<String, Range>,
}

/// The values that a symbol may take.
#[derive(Deserialize, Clone, Copy, Default)]
pub struct Range {
    pub min_val: Option<f64>,
    pub max_val: Option<f64>,
}

/// A graph, and what its inputs and outputs mean.
#[derive(Deserialize)]
pub struct GraphModule {
    pub graph: Graph,
    pub signature: Signature,
}

/// What each input and each output of a graph is, in their order.
#[derive(Deserialize)]
pub struct Signature {
    pub input_specs: Vec<InputSpec>,
    /// Each has one key, its kind.
    pub output_specs: Vec<HashMap<String, IgnoredAny>>,
}

/// What an input of a graph is. Weights are inputs too.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputSpec {
    UserInput { arg: Argument },
    Parameter { arg: Named, parameter_name: String },
    Buffer { arg: Named, buffer_name: String },
    TensorConstant { arg: Named, tensor_constant_name: String },
    ConstantInput(IgnoredAny),
    CustomObj(IgnoredAny),
    Token(IgnoredAny),
}

/// Operations in the order in which they run, and what is known of each value by its name.
#[derive(Deserialize)]
pub struct Graph {
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub nodes: Vec<Node>,
    pub tensor_values: HashMap<String, TensorMeta>,
    pub sym_int_values: HashMap<String, SymInt>,
    #[serde(default)]
    pub sym_float_values: HashMap<String, SymInt>,
}

/// One call of an operation.
#[derive(Deserialize)]
pub struct Node {
    pub target: String,
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
    #[serde(default)]
    pub metadata: Metadata,
}

/// Where in the model's code a node came from.
#[derive(Deserialize, Default)]
pub struct Metadata {
    pub stack_trace: Option<String>,
    pub nn_module_stack: Option<String>,
}

/// An argument, under its name in the operation's schema.
#[derive(Deserialize)]
pub struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

/// A reference to a tensor of the graph.
#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

/// The body of a block such as `with torch.no_grad():`.
#[derive(Deserialize)]
pub struct Subgraph {
    pub graph: Box<Graph>,
}

/// A value, or the name of one that the graph computes.
#[derive(Deserialize)]
pub enum Argument {
    #[serde(rename = "as_none")]
    None(IgnoredAny),
    #[serde(rename = "as_tensor")]
    Tensor(Named),
    #[serde(rename = "as_tensors")]
    Tensors(Vec<Named>),
    #[serde(rename = "as_int", alias = "as_scalar_type", alias = "as_memory_format")]
    Int(i64),
    #[serde(rename = "as_ints")]
    Ints(Vec<i64>),
    #[serde(rename = "as_float")]
    Float(Float),
    #[serde(rename = "as_bool")]
    Bool(bool),
    #[serde(rename = "as_string")]
    Text(String),
    #[serde(rename = "as_name")]
    Symbolic(String),
    #[serde(rename = "as_sym_int", alias = "as_sym_float", alias = "as_optional_tensor")]
    Either(Box<Argument>),
    #[serde(rename = "as_sym_ints", alias = "as_optional_tensors")]
    List(Vec<Argument>),
    #[serde(rename = "as_graph")]
    Graph(Subgraph),
    /// A kind of value that no supported operation needs.
    #[serde(rename = "as_device", alias = "as_layout", alias = "as_floats", alias = "as_bools")]
    #[serde(alias = "as_strings", alias = "as_sym_bool", alias = "as_sym_bools")]
    #[serde(alias = "as_sym_floats", alias = "as_custom_obj", alias = "as_operator")]
    #[serde(alias = "as_complex", alias = "as_nested_tensors", alias = "as_int_lists")]
    #[serde(alias = "as_float_lists", alias = "as_string_to_argument")]
    Other(IgnoredAny),
}

/// A floating-point number. Infinities and NaN are written as words.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Float {
    Finite(f64),
    Word(String),
}

impl Float {
    pub fn value(&self) -> f64 {
        match self {
            Self::Finite(value) => *value,
            Self::Word(word) => word.parse().unwrap_or(f64::NAN),
        }
    }
}

/// What was known of a tensor when the model was exported.
#[derive(Deserialize)]
pub struct TensorMeta {
    /// A code for [`dtype`].
    pub dtype: i64,
    pub sizes: Vec<SymInt>,
    pub strides: Vec<SymInt>,
    pub requires_grad: bool,
}

/// A number that is fixed, or that depends on the sizes of the inputs.
#[derive(Deserialize)]
pub enum SymInt {
    #[serde(rename = "as_int", alias = "as_float")]
    Fixed(Float),
    #[serde(rename = "as_expr")]
    Expression {
        expr_str: String,
        /// Its value in the example.
        hint: Option<Argument>,
    },
}

/// The list of an archive's weights, by their names.
#[derive(Deserialize)]
pub struct Payloads {
    pub config: HashMap<String, Payload>,
}

/// Where in the archive a weight's values are.
#[derive(Deserialize)]
pub struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
}

/// The codes of the format's `ScalarType`.
mod scalar_type {
    pub const BYTE: i64 = 1;
    pub const CHAR: i64 = 2;
    pub const SHORT: i64 = 3;
    pub const INT: i64 = 4;
    pub const LONG: i64 = 5;
    pub const HALF: i64 = 6;
    pub const FLOAT: i64 = 7;
    pub const DOUBLE: i64 = 8;
    pub const FIRST_COMPLEX: i64 = 9;
    pub const LAST_COMPLEX: i64 = 11;
    pub const BOOL: i64 = 12;
    pub const BFLOAT16: i64 = 13;
    pub const FIRST_FLOAT8: i64 = 29;
    pub const LAST_FLOAT8: i64 = 33;
}

/// The runtime's type for one of the format's codes. An error names the tensors that oomph lacks.
pub fn dtype(code: i64) -> Result<DType, String> {
    use scalar_type::*;
    match code {
        BYTE | CHAR => Ok(DType::U8),
        // The runtime has no integers of 16 or 32 bits, so those take 64.
        SHORT | INT | LONG => Ok(DType::I64),
        HALF => Ok(DType::F16),
        FLOAT => Ok(DType::F32),
        DOUBLE => Ok(DType::F64),
        BOOL => Ok(DType::Bool),
        BFLOAT16 => Ok(DType::BF16),
        FIRST_COMPLEX..=LAST_COMPLEX => Err("complex tensors".into()),
        FIRST_FLOAT8..=LAST_FLOAT8 => Err("float8 tensors".into()),
        _ => Err(format!("tensors of type number {code}")),
    }
}

//! The parts of `torch.export`'s JSON that matter to memory. The names are those of the format.

use std::collections::HashMap;

use oomph::DType;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
pub struct ExportedProgram {
    pub graph_module: GraphModule,
    pub range_constraints: HashMap<String, Range>,
}

#[derive(Deserialize, Clone, Copy, Default)]
pub struct Range {
    pub min_val: Option<f64>,
    pub max_val: Option<f64>,
}

#[derive(Deserialize)]
pub struct GraphModule {
    pub graph: Graph,
    pub signature: Signature,
}

#[derive(Deserialize)]
pub struct Signature {
    pub input_specs: Vec<InputSpec>,
    /// Each has one key, its kind.
    pub output_specs: Vec<HashMap<String, IgnoredAny>>,
}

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

#[derive(Deserialize)]
pub struct Node {
    pub target: String,
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
    #[serde(default)]
    pub metadata: Metadata,
}

#[derive(Deserialize, Default)]
pub struct Metadata {
    pub stack_trace: Option<String>,
    pub nn_module_stack: Option<String>,
}

#[derive(Deserialize)]
pub struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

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
    /// What no supported operation needs to know.
    #[serde(rename = "as_device", alias = "as_layout", alias = "as_floats", alias = "as_bools")]
    #[serde(alias = "as_strings", alias = "as_sym_bool", alias = "as_sym_bools")]
    #[serde(alias = "as_sym_floats", alias = "as_custom_obj", alias = "as_operator")]
    #[serde(alias = "as_complex", alias = "as_nested_tensors", alias = "as_int_lists")]
    #[serde(alias = "as_float_lists", alias = "as_string_to_argument")]
    Other(IgnoredAny),
}

/// Infinities and NaN are written as words.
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

#[derive(Deserialize)]
pub struct TensorMeta {
    pub dtype: i64,
    pub sizes: Vec<SymInt>,
    pub strides: Vec<SymInt>,
    pub requires_grad: bool,
}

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

#[derive(Deserialize)]
pub struct Payloads {
    pub config: HashMap<String, Payload>,
}

#[derive(Deserialize)]
pub struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
}

/// The type that stands for one of the format's, or else its name. The runtime has no integers of
/// 16 or 32 bits, so those take 64.
pub fn dtype(code: i64) -> Result<DType, String> {
    Ok(match code {
        1 | 2 => DType::U8,
        3..=5 => DType::I64,
        6 => DType::F16,
        7 => DType::F32,
        8 => DType::F64,
        12 => DType::Bool,
        13 => DType::BF16,
        9..=11 => return Err("complex tensors".into()),
        29..=33 => return Err("float8 tensors".into()),
        _ => return Err(format!("tensors of type number {code}")),
    })
}

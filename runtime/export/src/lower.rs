//! From an archive's graph to a [`Program`].

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use oomph::DType;

use super::archive::Archive;
use super::expression::{Bindings, Expression};
use super::program::{Input, Modes, Program, Recorded, Slot, Step, Value, Weight};
use super::schema::{self, Argument, Graph, InputSpec, Node, SymInt};
use super::{operations, origin, printable, ties};

/// The most operations in a graph. A model of 100 transformer layers has about 10,000.
const MOST_NODES: usize = 100_000;
/// The most numbers in one argument, which is a shape or a list of sizes.
const LONGEST_LIST: usize = 100_000;

pub fn lower(archive: &Archive) -> Result<Program> {
    let schema::GraphModule { graph, signature } = &archive.program.graph_module;
    let name = origin::model_name(graph);
    let (weights, inputs, tensors, steps, outputs) = Default::default();
    let program =
        Program { name, tensors, weights, inputs, steps, outputs, assumes_all_trained: false };
    let mut lowering = Lowering { program, lacking: BTreeSet::new(), nodes: 0 };
    let mut scope = Scope { graph, slots: HashMap::new(), modes: Modes::default() };
    for spec in &signature.input_specs {
        lowering.input(&mut scope, spec)?;
    }
    graph.nodes.iter().try_for_each(|node| lowering.node(&mut scope, node))?;
    let Lowering { mut program, lacking, .. } = lowering;
    ensure!(
        lacking.is_empty(),
        "its graph uses what oomph lacks, so no figure would be right:\n    {}",
        Vec::from_iter(lacking).join("\n    ")
    );
    for (output, spec) in graph.outputs.iter().zip(&signature.output_specs) {
        let is_returned = spec.contains_key("user_output") || spec.contains_key("loss_output");
        if let (Argument::Tensor(tensor), true) = (output, is_returned) {
            program.outputs.push(scope.slot(&tensor.name)?);
        }
    }
    ensure!(!program.outputs.is_empty(), "the model returns no tensor");
    if archive.is_old && !program.weights.iter().any(|weight| weight.is_trained) {
        program.assumes_all_trained = true;
        for weight in program.weights.iter_mut().filter(|weight| weight.is_parameter) {
            weight.is_trained = program.tensors[weight.slot].dtype.is_floating_point();
        }
    }
    ties::find(&mut program, &archive.storages);
    free_after_last_use(&mut program);
    Ok(program)
}

/// As the Python code that PyTorch generates for a graph does.
fn free_after_last_use(program: &mut Program) {
    let mut is_needed = vec![false; program.tensors.len()];
    program.outputs.iter().for_each(|&slot| is_needed[slot] = true);
    for step in program.steps.iter_mut().rev() {
        let touched = step.reads().chain(step.results.iter().flatten().copied());
        step.frees =
            touched.filter(|&slot| !std::mem::replace(&mut is_needed[slot], true)).collect();
    }
}

struct Lowering {
    program: Program,
    /// All is collected before any is reported.
    lacking: BTreeSet<String>,
    nodes: usize,
}

/// A graph, or a block such as `with torch.no_grad():` within it.
struct Scope<'a> {
    graph: &'a Graph,
    slots: HashMap<&'a str, Slot>,
    modes: Modes,
}

fn expression(size: &SymInt) -> Result<Expression> {
    match size {
        SymInt::Fixed(value) => Ok(Expression::Number(value.value())),
        SymInt::Expression { expr_str, .. } => Expression::parse(expr_str),
    }
}

fn unknown(name: &str) -> String {
    format!("the graph is damaged: it does not define `{}`", printable(name))
}

impl Scope<'_> {
    fn slot(&self, name: &str) -> Result<Slot> {
        self.slots.get(name).copied().with_context(|| unknown(name))
    }

    fn value(&self, argument: &Argument) -> Result<Value> {
        Ok(match argument {
            Argument::None(_) | Argument::Graph(_) | Argument::Other(_) => Value::None,
            Argument::Tensor(tensor) => Value::Tensor(self.slot(&tensor.name)?),
            Argument::Tensors(tensors) => Value::List(
                tensors
                    .iter()
                    .map(|it| self.slot(&it.name).map(Value::Tensor))
                    .collect::<Result<_>>()?,
            ),
            Argument::Int(value) => Value::Int(*value),
            Argument::Ints(values) if values.len() > LONGEST_LIST => {
                bail!("an argument has more than {LONGEST_LIST} numbers")
            }
            Argument::Ints(values) => Value::List(values.iter().copied().map(Value::Int).collect()),
            Argument::Float(value) => Value::Float(value.value()),
            Argument::Bool(value) => Value::Bool(*value),
            Argument::Text(text) => Value::Text(text.clone()),
            Argument::Symbolic(name) => {
                let whole = self.graph.sym_int_values.get(name);
                let number = whole.or(self.graph.sym_float_values.get(name));
                Value::Symbolic(
                    expression(number.with_context(|| unknown(name))?)?,
                    whole.is_some(),
                )
            }
            Argument::Either(inner) => self.value(inner)?,
            Argument::List(items) => {
                Value::List(items.iter().map(|item| self.value(item)).collect::<Result<_>>()?)
            }
        })
    }
}

/// The names of a node's results. One that is no tensor has none.
fn result_names(outputs: &[Argument]) -> Vec<Option<&str>> {
    let mut names = Vec::new();
    for output in outputs {
        match output {
            Argument::Tensor(tensor) => names.push(Some(tensor.name.as_str())),
            Argument::Tensors(tensors) => {
                names.extend(tensors.iter().map(|it| Some(it.name.as_str())))
            }
            _ => names.push(None),
        }
    }
    names
}

impl Lowering {
    fn define<'a>(&mut self, scope: &mut Scope<'a>, name: &'a str) -> Result<Slot> {
        let meta = scope.graph.tensor_values.get(name).with_context(|| unknown(name))?;
        let dtype = schema::dtype(meta.dtype).unwrap_or_else(|kind| {
            self.lacking.insert(kind);
            DType::F32
        });
        let [sizes, strides] = [&meta.sizes, &meta.strides]
            .map(|all| all.iter().map(expression).collect::<Result<_>>());
        self.program.tensors.push(Recorded {
            dtype,
            sizes: sizes?,
            strides: strides.unwrap_or_default(),
        });
        scope.slots.insert(name, self.program.tensors.len() - 1);
        Ok(self.program.tensors.len() - 1)
    }

    fn input<'a>(&mut self, scope: &mut Scope<'a>, spec: &'a InputSpec) -> Result<()> {
        let (tensor, name) = match spec {
            InputSpec::Parameter { arg, parameter_name: name }
            | InputSpec::Buffer { arg, buffer_name: name }
            | InputSpec::TensorConstant { arg, tensor_constant_name: name } => (arg, Some(name)),
            InputSpec::UserInput { arg: Argument::Tensor(tensor) } => (tensor, None),
            _ => return Ok(()),
        };
        let slot = self.define(scope, &tensor.name)?;
        let meta = &scope.graph.tensor_values[&tensor.name];
        if let Some(name) = name {
            let is_parameter = matches!(spec, InputSpec::Parameter { .. });
            let (name, is_trained) = (printable(name), is_parameter && meta.requires_grad);
            self.program.weights.push(Weight {
                name,
                slot,
                is_parameter,
                is_trained,
                tied_to: None,
            });
            return Ok(());
        }
        let example = |size: &SymInt| match size {
            SymInt::Expression { hint: Some(Argument::Int(hint)), .. } => {
                Ok(usize::try_from(*hint)?)
            }
            _ => expression(size)?.size(&Bindings::new()),
        };
        let name = printable(&tensor.name);
        let example = meta.sizes.iter().map(example).collect::<Result<_>>();
        let example = example.with_context(|| format!("the input `{name}` has no example size"))?;
        self.program.inputs.push(Input { name, slot, example });
        Ok(())
    }

    fn node<'a>(&mut self, scope: &mut Scope<'a>, node: &'a Node) -> Result<()> {
        self.nodes += 1;
        ensure!(self.nodes <= MOST_NODES, "its graph has more than {MOST_NODES} operations");
        let target = node.target.trim_start_matches("torch.ops.");
        if target.starts_with("higher_order.wrap_with_") {
            return self.block(scope, node);
        }
        let argument = |it: &schema::NamedArgument| Ok((it.name.clone(), scope.value(&it.arg)?));
        let arguments = node.inputs.iter().map(argument).collect::<Result<_>>()?;
        let names = result_names(&node.outputs).into_iter();
        let results = names.map(|name| name.map(|name| self.define(scope, name)).transpose());
        let results: Vec<_> = results.collect::<Result<_>>()?;
        let Some((name, operation)) = operations::find(target) else {
            self.lacking.insert(printable(target));
            return Ok(());
        };
        // Sizes are read far from the module that asked for them, which is no call of that module.
        let stack = node.metadata.nn_module_stack.as_deref();
        let stack = stack.filter(|_| results.iter().any(Option::is_some));
        let modules = stack.and_then(|stack| origin::modules(&self.program.name, stack));
        let modules = modules
            .or_else(|| Some(self.program.steps.last()?.modules.clone()))
            .unwrap_or_default();
        let site = node.metadata.stack_trace.as_deref().and_then(origin::site);
        let (frees, modes) = (Vec::new(), scope.modes);
        self.program.steps.push(Step {
            name,
            operation,
            arguments,
            results,
            frees,
            modules,
            site,
            modes,
        });
        Ok(())
    }

    /// Inlines a block that runs under another grad mode or autocast.
    fn block<'a>(&mut self, scope: &mut Scope<'a>, node: &'a Node) -> Result<()> {
        use Argument::{Bool, Graph, Int};
        let mut modes = scope.modes;
        let arguments = Vec::from_iter(node.inputs.iter().map(|input| &input.arg));
        let (graph, given) = match &arguments[..] {
            [Bool(is_on), Graph(block), given @ ..] => {
                modes.no_grad = !is_on;
                (&*block.graph, given)
            }
            [_device, dtype, Bool(is_on), _caches, Graph(block), given @ ..] => {
                let half = if let Int(code) = dtype { schema::dtype(*code).ok() } else { None };
                modes.autocast = Some(if *is_on { half.unwrap_or(DType::F16) } else { DType::F32 });
                (&*block.graph, given)
            }
            _ => bail!("the graph is damaged: `{}` has no block", printable(&node.target)),
        };
        let mut inner = Scope { graph, slots: HashMap::new(), modes };
        for pair in graph.inputs.iter().zip(given) {
            if let (Argument::Tensor(own), Argument::Tensor(outer)) = pair {
                inner.slots.insert(&own.name, scope.slot(&outer.name)?);
            }
        }
        graph.nodes.iter().try_for_each(|node| self.node(&mut inner, node))?;
        for pair in result_names(&graph.outputs).into_iter().zip(result_names(&node.outputs)) {
            if let (Some(own), Some(outer)) = pair {
                scope.slots.insert(outer, inner.slot(own)?);
            }
        }
        Ok(())
    }
}

//! From an archive's graph to a [`Program`].

mod scope;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oomph::DType;

use crate::archive::Archive;
use crate::expression::Bindings;
use crate::lower::scope::{Scope, expression_of};
use crate::names::printable;
use crate::program::{
    Input, Modes, ModuleCall, NamedValue, Program, RecordedTensor, Slot, Step, Weight,
};
use crate::schema::{self, Argument, GraphModule, InputSpec, Named, Node, Signature, SymInt};
use crate::{operations, origin, ties};

/// The most operations in a graph. A model of 100 transformer layers has about 10,000.
const MOST_NODES: usize = 100_000;

/// The program of an archive. An error lists all that the graph uses and oomph lacks.
pub fn lower(archive: &Archive) -> Result<Program> {
    let GraphModule { graph, signature } = &archive.program.graph_module;
    let is_sequential = origin::model_is_sequential(graph);
    let program = Program { name: origin::model_name(graph), is_sequential, ..Program::default() };
    let mut lowering = Lowering { program, lacking: BTreeSet::new(), nodes: 0 };
    let mut scope = Scope::new(graph, Modes::default());
    let mut weights_by_name = HashMap::new();
    for spec in &signature.input_specs {
        lowering.add_input(&mut scope, &mut weights_by_name, spec)?;
    }
    lowering.add_nodes(&mut scope)?;

    let Lowering { mut program, lacking, .. } = lowering;
    let lacking: Vec<String> = lacking.into_iter().collect();
    ensure!(
        lacking.is_empty(),
        "its graph uses what oomph lacks, so no figure would be right:\n    {}",
        lacking.join("\n    ")
    );
    program.outputs = returned_slots(&scope, signature)?;
    ensure!(!program.outputs.is_empty(), "the model returns no tensor");

    if archive.is_old && !program.weights.iter().any(|weight| weight.is_trained) {
        train_all_parameters(&mut program);
    }
    ties::mark(&mut program, &archive.storages);
    free_after_last_use(&mut program);
    Ok(program)
}

/// The tensors that the model's caller gets. A graph's outputs also include updated buffers.
fn returned_slots(scope: &Scope<'_>, signature: &Signature) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    for (output, spec) in scope.graph.outputs.iter().zip(&signature.output_specs) {
        let is_returned = spec.contains_key("user_output") || spec.contains_key("loss_output");
        if is_returned && let Argument::Tensor(tensor) = output {
            slots.push(scope.slot(&tensor.name)?);
        }
    }
    Ok(slots)
}

fn train_all_parameters(program: &mut Program) {
    program.assumes_all_trained = true;
    for weight in program.weights.iter_mut().filter(|weight| weight.is_parameter) {
        weight.is_trained = program.tensors[weight.slot].dtype.is_floating_point();
    }
}

/// Frees each tensor after the last step that touches it, as PyTorch's generated code does.
fn free_after_last_use(program: &mut Program) {
    let mut is_needed_later = vec![false; program.tensors.len()];
    for &slot in &program.outputs {
        is_needed_later[slot] = true;
    }
    for step in program.steps.iter_mut().rev() {
        let mut frees = Vec::new();
        for slot in step.reads().chain(step.results.iter().flatten().copied()) {
            if !is_needed_later[slot] {
                frees.push(slot);
                is_needed_later[slot] = true;
            }
        }
        step.frees = frees;
    }
}

/// A program while it is being built.
struct Lowering {
    program: Program,
    /// The operations and types that oomph lacks. They are collected, to be reported together.
    lacking: BTreeSet<String>,
    /// The number of nodes so far, those in blocks included.
    nodes: usize,
}

impl Lowering {
    /// Gives the tensor of this name a new slot.
    fn define<'a>(&mut self, scope: &mut Scope<'a>, name: &'a str) -> Result<Slot> {
        let meta = scope.meta(name)?;
        let dtype = schema::dtype(meta.dtype).unwrap_or_else(|lacking| {
            self.lacking.insert(lacking);
            DType::F32
        });
        let sizes = meta.sizes.iter().map(expression_of).collect::<Result<_>>()?;
        // Strides only refine the layout, so a graph can run without them.
        let strides = meta.strides.iter().map(expression_of).collect::<Result<_>>();

        let slot = self.program.tensors.len();
        let strides = strides.unwrap_or_default();
        self.program.tensors.push(RecordedTensor { dtype, sizes, strides });
        scope.bind(name, slot);
        Ok(slot)
    }

    /// Adds an input of the graph, which is a weight or an input of the model.
    /// `weights_by_name` has the index of each weight so far.
    fn add_input<'a>(
        &mut self,
        scope: &mut Scope<'a>,
        weights_by_name: &mut HashMap<&'a str, usize>,
        spec: &'a InputSpec,
    ) -> Result<()> {
        let (tensor, name) = match spec {
            InputSpec::Parameter { arg, parameter_name: name }
            | InputSpec::Buffer { arg, buffer_name: name }
            | InputSpec::TensorConstant { arg, tensor_constant_name: name } => (arg, name),
            InputSpec::UserInput { arg: Argument::Tensor(tensor) } => {
                return self.add_model_input(scope, tensor);
            }
            _ => return Ok(()),
        };
        // From 2.5 on, a strict export gives all the inputs of a tied weight one of its names.
        if let Some(&index) = weights_by_name.get(name.as_str()) {
            let weight = &mut self.program.weights[index];
            weight.is_listed_again = true;
            scope.bind(&tensor.name, weight.slot);
            return Ok(());
        }
        weights_by_name.insert(name, self.program.weights.len());

        let slot = self.define(scope, &tensor.name)?;
        let is_parameter = matches!(spec, InputSpec::Parameter { .. });
        self.program.weights.push(Weight {
            name: printable(name),
            slot,
            is_parameter,
            is_trained: is_parameter && scope.meta(&tensor.name)?.requires_grad,
            tied_to: None,
            is_listed_again: false,
        });
        Ok(())
    }

    fn add_model_input<'a>(&mut self, scope: &mut Scope<'a>, tensor: &'a Named) -> Result<()> {
        let slot = self.define(scope, &tensor.name)?;
        let name = printable(&tensor.name);
        let sizes = &scope.meta(&tensor.name)?.sizes;
        let example = sizes.iter().map(example_length).collect::<Result<_>>();
        let example = example.with_context(|| format!("the input `{name}` has no example size"))?;
        self.program.inputs.push(Input { name, slot, example });
        Ok(())
    }

    fn add_nodes(&mut self, scope: &mut Scope<'_>) -> Result<()> {
        for node in &scope.graph.nodes {
            self.nodes += 1;
            ensure!(self.nodes <= MOST_NODES, "its graph has more than {MOST_NODES} operations");
            let traceback = node.metadata.stack_trace.as_deref();
            self.program.had_checkpoints |= traceback.is_some_and(origin::shows_checkpoint);
            let target = node.target.trim_start_matches("torch.ops.");
            if target.starts_with("higher_order.wrap_with_") {
                self.inline_block(scope, node)?;
            } else {
                self.add_step(scope, node, target)?;
            }
        }
        Ok(())
    }

    /// Adds a node that calls `target`, such as `aten.add.Tensor`.
    fn add_step<'a>(&mut self, scope: &mut Scope<'a>, node: &'a Node, target: &str) -> Result<()> {
        let mut arguments = Vec::new();
        for input in &node.inputs {
            arguments
                .push(NamedValue { name: input.name.clone(), value: scope.value(&input.arg)? });
        }
        let mut results = Vec::new();
        for name in tensor_names(&node.outputs) {
            results.push(name.map(|name| self.define(scope, name)).transpose()?);
        }
        let Some(found) = operations::find(target) else {
            self.lacking.insert(printable(target));
            return Ok(());
        };

        self.program.steps.push(Step {
            name: found.name,
            operation: found.id,
            modules: self.modules_of(node, &results),
            arguments,
            results,
            frees: Vec::new(),
            site: node.metadata.stack_trace.as_deref().and_then(origin::site),
            modes: scope.modes,
        });
        Ok(())
    }

    /// The calls of modules that a node is within. One that does not say stays in the last step's.
    fn modules_of(&self, node: &Node, results: &[Option<Slot>]) -> Arc<[ModuleCall]> {
        // Sizes are read far from the module that asked for them, which is no call of that module.
        let makes_tensor = results.iter().any(Option::is_some);
        if makes_tensor
            && let Some(stack) = &node.metadata.nn_module_stack
            && let Some(modules) = origin::modules(&self.program.name, stack)
        {
            return modules;
        }
        self.program.steps.last().map(|step| step.modules.clone()).unwrap_or_default()
    }

    /// Adds the nodes of a block that runs under another grad mode or autocast.
    fn inline_block<'a>(&mut self, outer: &mut Scope<'a>, node: &'a Node) -> Result<()> {
        let arguments: Vec<&Argument> = node.inputs.iter().map(|input| &input.arg).collect();
        let mut modes = outer.modes;
        let (block, given) = match &arguments[..] {
            [Argument::Bool(is_grad_enabled), Argument::Graph(block), given @ ..] => {
                // A reentrant checkpoint switches gradients off only until backward runs it again.
                let mut tracebacks =
                    block.graph.nodes.iter().map(|node| &node.metadata.stack_trace);
                if !tracebacks.any(|text| text.as_deref().is_some_and(origin::is_in_checkpoint)) {
                    modes.no_grad = !is_grad_enabled;
                }
                (block, given)
            }
            [
                _device,
                dtype,
                Argument::Bool(is_on),
                _caches,
                Argument::Graph(block),
                given @ ..,
            ] => {
                modes.autocast = Some(if *is_on { autocast_type(dtype) } else { DType::F32 });
                (block, given)
            }
            _ => bail!("the graph is damaged: `{}` has no block", printable(&node.target)),
        };

        let mut inner = Scope::new(&block.graph, modes);
        for pair in block.graph.inputs.iter().zip(given) {
            if let (Argument::Tensor(parameter), Argument::Tensor(argument)) = pair {
                inner.bind(&parameter.name, outer.slot(&argument.name)?);
            }
        }
        self.add_nodes(&mut inner)?;
        for pair in tensor_names(&block.graph.outputs).into_iter().zip(tensor_names(&node.outputs))
        {
            if let (Some(inner_name), Some(outer_name)) = pair {
                outer.bind(outer_name, inner.slot(inner_name)?);
            }
        }
        Ok(())
    }
}

/// The type that a `torch.autocast` block names, or else CUDA's default.
fn autocast_type(argument: &Argument) -> DType {
    match argument {
        Argument::Int(code) => schema::dtype(*code).unwrap_or(DType::F16),
        _ => DType::F16,
    }
}

/// The length that an axis had when the model was exported.
fn example_length(size: &SymInt) -> Result<usize> {
    match size {
        SymInt::Expression { hint: Some(Argument::Int(hint)), .. } => Ok(usize::try_from(*hint)?),
        _ => expression_of(size)?.size(&Bindings::new()),
    }
}

/// The name of each result, with lists flattened. A result that is no tensor has none.
fn tensor_names(outputs: &[Argument]) -> Vec<Option<&str>> {
    let mut names = Vec::new();
    for output in outputs {
        match output {
            Argument::Tensor(tensor) => names.push(Some(tensor.name.as_str())),
            Argument::Tensors(tensors) => {
                names.extend(tensors.iter().map(|tensor| Some(tensor.name.as_str())));
            }
            _ => names.push(None),
        }
    }
    names
}

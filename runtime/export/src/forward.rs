//! Running a program on the current device.

use oomph::imported::{at_line, in_module, is_autocast_on};
use oomph::{DType, Tensor, autocast, no_grad};

use super::call::Call;
use super::expression::Bindings;
use super::operations::Operation;
use super::program::{Program, Step};

/// The model's outputs. `given` has the weights and the inputs in their slots.
pub fn forward(
    program: &Program,
    bindings: &Bindings,
    given: &[Option<Tensor>],
) -> Vec<Option<Tensor>> {
    let casts = |step: &Step| step.modes.autocast.is_some_and(|dtype| dtype != DType::F32);
    let has_recorded_types = !is_autocast_on() && !program.steps.iter().any(casts);
    let mut pass = Pass { program, bindings, tensors: given.to_vec(), has_recorded_types };
    in_module(&program.name, || pass.run(&program.steps, 0));
    program.outputs.iter().map(|&slot| pass.tensors[slot].clone()).collect()
}

struct Pass<'a> {
    program: &'a Program,
    bindings: &'a Bindings,
    tensors: Vec<Option<Tensor>>,
    has_recorded_types: bool,
}

impl Pass<'_> {
    /// Runs steps that are all within the same `depth` calls of modules.
    fn run(&mut self, steps: &[Step], depth: usize) {
        for run in steps.chunk_by(|a, b| a.modules.get(depth) == b.modules.get(depth)) {
            match run[0].modules.get(depth) {
                Some(call) => in_module(&call.path, || self.run(run, depth + 1)),
                None => run.iter().for_each(|step| self.step(step)),
            }
        }
    }

    fn step(&mut self, step: &Step) {
        let Self { program, bindings, .. } = *self;
        let call = Call { program, step, bindings, tensors: &self.tensors };
        let plain = || match step.operation {
            Operation::One(operation) => vec![operation(&call)],
            Operation::Several(operation) => operation(&call),
        };
        let cast = || step.modes.autocast.map_or_else(plain, |dtype| autocast(dtype, plain));
        let results =
            at_line(step.site.clone(), || if step.modes.no_grad { no_grad(cast) } else { cast() });
        let results = Vec::from_iter(
            step.results.iter().zip(results).filter_map(|(slot, result)| Some(((*slot)?, result))),
        );
        for (slot, result) in &results {
            let recorded = &program.tensors[*slot];
            let shape = recorded.shape(bindings).unwrap_or_else(|problem| call.refuse(problem));
            if shape != result.shape()
                || self.has_recorded_types && recorded.dtype != result.dtype()
            {
                call.refuse(format!(
                    "oomph's result is {} {:?}, and the archive records {} {shape:?}",
                    result.dtype(),
                    result.shape(),
                    recorded.dtype
                ));
            }
        }
        results.into_iter().for_each(|(slot, result)| self.tensors[slot] = Some(result));
        step.frees.iter().for_each(|&slot| self.tensors[slot] = None);
    }
}

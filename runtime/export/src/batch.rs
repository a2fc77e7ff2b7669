//! Which of the inputs' sizes are dynamic, and which of those is the batch.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::expression::{Bindings, Expression};
use super::program::Program;
use super::schema::Range;
use crate::Misuse;

/// No search goes further, and nothing that needs memory gets here.
const LARGEST_BATCH: usize = 1 << 40;
const MAKE_DYNAMIC: &str = "Export it with `dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)` and an example batch of at least 2";

/// A value of `--size`.
#[derive(Clone)]
pub struct Size {
    input: String,
    axis: usize,
    length: usize,
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (input, rest) = text.split_once(':')?;
            let (axis, length) = rest.split_once('=')?;
            Some(Self {
                input: input.into(),
                axis: axis.parse().ok()?,
                length: length.parse().ok()?,
            })
        };
        parse().ok_or("write INPUT:AXIS=N, as in input_ids:1=512")
    }
}

pub struct Sizes {
    /// The batch that the model was exported with.
    pub example: usize,
    /// The batches that the archive allows, if there is a choice.
    pub allowed: Option<RangeInclusive<usize>>,
    /// The inputs' sizes that are the batch.
    batches: Vec<Expression>,
    others: Bindings,
}

/// The values that the archive allows a size. PyTorch records a least size of 2 and still takes 1.
fn allowed(size: &Expression, ranges: &HashMap<String, Range>) -> RangeInclusive<usize> {
    let range = size.symbol().and_then(|symbol| ranges.get(symbol)).copied().unwrap_or_default();
    let at = |bound: Option<f64>| Some((size.at(bound?)? as usize).clamp(1, LARGEST_BATCH));
    at(range.min_val.filter(|&least| least > 2.0)).unwrap_or(1)
        ..=at(range.max_val).unwrap_or(LARGEST_BATCH)
}

fn in_words(range: &RangeInclusive<usize>) -> String {
    match *range.end() {
        LARGEST_BATCH => format!("from {}", range.start()),
        end => format!("from {} to {end}", range.start()),
    }
}

impl Sizes {
    pub fn new(
        program: &Program,
        ranges: &HashMap<String, Range>,
        batch_axis: usize,
        chosen: &[Size],
    ) -> Result<Self> {
        let (mut others, mut on_axis) = (Bindings::new(), Vec::new());
        for input in &program.inputs {
            let sizes = program.tensors[input.slot].sizes.iter().zip(input.example.iter().copied());
            others.extend(sizes.clone().filter_map(|(size, example)| size.solve(example)));
            on_axis.extend(sizes.skip(batch_axis).take(1));
        }
        ensure!(
            batch_axis == 0 || !on_axis.is_empty(),
            Misuse(format!("No input has an axis {batch_axis}."))
        );
        let first = on_axis.iter().find(|(size, _)| size.symbol().is_some()).or(on_axis.first());
        let example = first.map_or(1, |first| first.1);
        // Inputs have a symbol each unless an operation has shown them to be equal.
        on_axis.retain(|(size, length)| size.symbol().is_some() && *length == example);
        let batches = Vec::from_iter(on_axis.into_iter().map(|(size, _)| size.clone()));
        for size in chosen {
            let bound = size.bind(program, ranges, &batches);
            others.extend([bound.map_err(|problem| Misuse(format!("`--size`: {problem}.")))?]);
        }
        let ranges = batches.iter().map(|size| allowed(size, ranges));
        let allowed = ranges.reduce(|a, b| *a.start().max(b.start())..=*a.end().min(b.end()));
        ensure!(
            !allowed.as_ref().is_some_and(|it| it.is_empty()),
            "the archive allows no batch size"
        );
        Ok(Self { example, allowed, batches, others })
    }

    /// The value of each symbol at this batch.
    pub fn bind(&self, batch: usize) -> Result<Bindings> {
        match &self.allowed {
            None if batch != self.example => bail!(
                "The model was exported with a fixed batch of {}, so it cannot run with {batch}. {MAKE_DYNAMIC}. If the batch is not the first axis, give `--batch-axis`.",
                self.example
            ),
            Some(range) if !range.contains(&batch) => {
                bail!(
                    "The model was exported for batches {}, so it cannot run with {batch}.",
                    in_words(range)
                )
            }
            _ => {}
        }
        let mut bindings = self.others.clone();
        for size in &self.batches {
            let problem = || {
                format!(
                    "The model was exported for batches such as multiples of a number, so it cannot run with {batch}."
                )
            };
            bindings.extend([size.solve(batch).with_context(problem)?]);
        }
        Ok(bindings)
    }
}

impl Size {
    fn bind(
        &self,
        program: &Program,
        ranges: &HashMap<String, Range>,
        batches: &[Expression],
    ) -> Result<(String, f64)> {
        let Self { input: name, axis, length } = self;
        let Some(input) = program.inputs.iter().find(|input| input.name == *name) else {
            let names = Vec::from_iter(program.inputs.iter().map(|input| input.name.as_str()));
            bail!("the model has no input `{name}`. Its inputs are {}", names.join(", "))
        };
        let size =
            program.tensors[input.slot].sizes.get(*axis).filter(|size| size.symbol().is_some());
        let size =
            size.with_context(|| format!("`{name}` was not exported with a dynamic axis {axis}"))?;
        ensure!(
            batches.iter().all(|batch| batch.symbol() != size.symbol()),
            "that is the batch, so give `--batch`"
        );
        let range = allowed(size, ranges);
        ensure!(range.contains(length), "that axis was exported for sizes {}", in_words(&range));
        size.solve(*length).with_context(|| {
            format!("that axis was exported for sizes of a form that {length} does not have")
        })
    }
}
